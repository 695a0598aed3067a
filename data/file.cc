#include "lode/data/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "lode/data/input.h"

namespace lode {
namespace {

using internal::Descriptor;
using internal::FailSystem;

[[noreturn]] void FailWriting(int number) {
  errno = number;
  FailSystem("write it");
}

// Up to and with the last slash; empty for a bare name.
std::string FolderOf(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// Where a chain of symbolic links ends, whether or not a file is there yet.
std::string FollowLinks(std::string path) {
  for (int hop = 0; hop < 40; ++hop) {
    std::string target(PATH_MAX, '\0');
    const ssize_t size = readlink(path.c_str(), target.data(), target.size());
    if (size <= 0) return path;
    target.resize(size);
    path = target[0] == '/' ? target : FolderOf(path) + target;
  }
  FailWriting(ELOOP);
}

// The type and permissions of what is at `path`, or 0 if nothing is. Fails if it is not writable.
mode_t WritableMode(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT || path.ends_with('/')) FailWriting(errno);
    return 0;
  }
  if (S_ISDIR(status.st_mode)) FailWriting(EISDIR);
  if (access(path.c_str(), W_OK) != 0) FailWriting(errno);
  return status.st_mode;
}

bool IsDevice(mode_t mode) { return mode != 0 && !S_ISREG(mode); }

void WriteAll(const Descriptor& file, absl::Span<const std::string_view> pieces) {
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t written = write(file.get(), piece.data(), piece.size());
      if (written < 0 && errno != EINTR) FailWriting(errno);
      if (written > 0) piece.remove_prefix(written);
    }
  }
}

// Writing past `ulimit -f` would end the process with a signal.
void RequireWithinSizeLimit(absl::Span<const std::string_view> pieces) {
  size_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  rlimit limit = {};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) FailWriting(EFBIG);
}

// The file that will replace another. Its name is fixed, so that one left by a crash is reused by
// the next write, and a lock on it makes writers take turns.
class Draft {
 public:
  explicit Draft(const std::string& path)
      : target_(FollowLinks(path)),
        folder_(FolderOf(target_)),
        path_(folder_ + '.' + target_.substr(folder_.size(), 200) + ".lode-draft"),
        file_(OpenLocked(path_)) {}
  ~Draft() {
    if (!committed_) unlink(path_.c_str());
  }

  void Commit(absl::Span<const std::string_view> pieces, mode_t mode) {
    if (ftruncate(file_.get(), 0) != 0) FailWriting(errno);
    if (mode != 0) fchmod(file_.get(), mode & 0777);  // Some file systems have no permissions.
    WriteAll(file_, pieces);
    if (fsync(file_.get()) != 0 || rename(path_.c_str(), target_.c_str()) != 0) FailWriting(errno);
    committed_ = true;
    const Descriptor folder(open((folder_ + '.').c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder.get() >= 0) fsync(folder.get());  // Not every file system can sync a folder.
  }

 private:
  static Descriptor OpenLocked(const std::string& path) {
    while (true) {
      Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
      if (file.get() < 0) FailWriting(errno);
      if (flock(file.get(), LOCK_EX) != 0 && errno == EINTR) continue;
      struct stat held = {};
      struct stat named = {};
      if (fstat(file.get(), &held) != 0) FailWriting(errno);
      // The writer that held the lock may have renamed or removed this very file.
      if (stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) return file;
    }
  }

  std::string target_;
  std::string folder_;
  std::string path_;
  Descriptor file_;
  bool committed_ = false;
};

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  return internal::ReadWith(internal::Source::File(path),
                            [](internal::Input& input) { return input.Read(SIZE_MAX); });
}

absl::Status internal::WritePieces(const std::string& path,
                                   absl::Span<const std::string_view> pieces) {
  return Guard(path, [&] {
    const mode_t mode = WritableMode(path);
    if (IsDevice(mode)) {
      const Descriptor device(open(path.c_str(), O_WRONLY | O_CLOEXEC));
      if (device.get() < 0) FailWriting(errno);
      WriteAll(device, pieces);
    } else {
      RequireWithinSizeLimit(pieces);
      Draft(path).Commit(pieces, mode);
    }
  });
}

absl::Status WriteFile(const std::string& path, std::string_view bytes) {
  return internal::WritePieces(path, {bytes});
}

absl::Status CheckWritable(const std::string& path) {
  return internal::Guard(path, [&] {
    if (!IsDevice(WritableMode(path))) const Draft trial(path);
  });
}

void EnterLaunchDirectory() {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  if (folder == nullptr) return;
  // A script that Bazel ran may have moved on before it started this program.
  std::string current(PATH_MAX, '\0');
  if (getcwd(current.data(), current.size()) == nullptr) return;
  if (current.find(".runfiles") == std::string::npos) return;
  internal::Require(chdir(folder) == 0, "EnterLaunchDirectory", "cannot enter ", folder);
}

}  // namespace lode
