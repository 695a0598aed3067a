#include "lode/train/internal/claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <utility>

namespace lode::internal {
namespace {

// A hidden name in the folder where the file is written: that at the end of its links, which the
// caller has found to have an end.
std::string Beside(std::filesystem::path path, const char* suffix) {
  std::error_code none;
  while (is_symlink(path, none)) path = path.parent_path() / read_symlink(path, none);
  return absolute(path.parent_path() / Text('.', path.filename().string().substr(0, 200), suffix),
                  none);
}

Descriptor Lock(const std::string& path) {
  while (true) {
    Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
    if (file.get() < 0) FailSystem("make its lock " + path);
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw FileError{absl::StatusCode::kFailedPrecondition,
                      "another run is training to it; wait for that one, or choose another path"};
    }
    // The run that held the lock may have removed this very file.
    struct stat status = {};
    if (fstat(file.get(), &status) != 0 || status.st_nlink > 0) return file;
  }
}

}  // namespace

PathLock::PathLock(const std::string& path)
    : path_(Beside(path, ".lode-lock")), file_(Lock(path_)) {}

PathLock::~PathLock() { unlink(path_.c_str()); }

Descriptor ReserveRoom(const std::string& path, int64_t bytes, int64_t present) {
  std::string name = Beside(path, ".XXXXXX");
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (file.get() < 0) FailSystem("write it");
  unlink(name.c_str());
  // Going past `ulimit -f` would end the process with a signal.
  rlimit limit = {};
  const bool allowed =
      getrlimit(RLIMIT_FSIZE, &limit) != 0 || !std::cmp_greater(bytes, limit.rlim_cur);
  errno = !allowed ? EFBIG : bytes > present ? posix_fallocate(file.get(), 0, bytes - present) : 0;
  if (errno == EFBIG || errno == ENOSPC || errno == EDQUOT) {
    FailSystem("write it: the run needs room for the model and two checkpoints");
  }
  return file;
}

}  // namespace lode::internal
