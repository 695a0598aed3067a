#include "lode/audio/internal/being_read.h"

#include <sys/stat.h>

#include <set>

#include "lode/framework/error.h"
#include "lode/framework/mutex.h"

namespace lode::internal {
namespace {

Mutex being_read_mutex;

// The caller holds the mutex. It is never destroyed, since a reader may be static.
std::multiset<std::string>& FilesBeingRead() {
  static auto* files = new std::multiset<std::string>;
  return *files;
}

// The same for all of a file's names; empty if there is none.
std::string FileAt(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 ? Text(status.st_dev, ':', status.st_ino) : "";
}

}  // namespace

BeingRead::BeingRead(const std::string& path) : file_(FileAt(path == "-" ? "/dev/stdin" : path)) {
  const std::lock_guard lock(being_read_mutex);
  FilesBeingRead().insert(file_);
}

BeingRead::~BeingRead() {
  const std::lock_guard lock(being_read_mutex);
  FilesBeingRead().erase(FilesBeingRead().find(file_));
}

bool BeingRead::Is(const std::string& path) {
  const std::string file = FileAt(path);
  const std::lock_guard lock(being_read_mutex);
  return !file.empty() && FilesBeingRead().contains(file);
}

}  // namespace lode::internal
