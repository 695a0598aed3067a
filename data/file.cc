#include "lode/data/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "lode/data/internal/input.h"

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

// A link such as /proc/self/fd/1, where /dev/stdout leads, stands for a file that is open already.
bool IsOpenFile(const std::string& path) {
  struct statfs system = {};
  std::error_code absent;
  return std::filesystem::is_symlink(path, absent) &&
         statfs((FolderOf(path) + '.').c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

// Where a chain of symbolic links ends, whether or not a file is there yet.
std::string FollowLinks(std::string path) {
  for (int hop = 0; hop < 40; ++hop) {
    std::string target(PATH_MAX, '\0');
    const ssize_t size = readlink(path.c_str(), target.data(), target.size());
    if (size <= 0 || IsOpenFile(path)) return path;
    target.resize(size);
    path = target[0] == '/' ? target : FolderOf(path) + target;
  }
  FailWriting(ELOOP);
}

// The number of this process's descriptor that `target` stands for, or -1.
int OwnDescriptor(const std::string& target) {
  const std::string folder = FolderOf(target);
  std::error_code absent;
  if (!std::filesystem::equivalent(folder + '.', "/proc/self/fd", absent)) return -1;
  int number = -1;
  if (!absl::SimpleAtoi(target.substr(folder.size()), &number)) FailWriting(ENOENT);
  const int flags = fcntl(number, F_GETFL);
  if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY) FailWriting(EBADF);
  return number;
}

// Whether `target` is to be written to as it is, and not replaced. Fails if it is not writable.
bool IsStream(const std::string& target) {
  if (OwnDescriptor(target) >= 0) return true;
  struct stat status = {};
  if (stat(target.c_str(), &status) != 0) {
    if (errno != ENOENT || target.ends_with('/')) FailWriting(errno);
    return false;
  }
  if (S_ISDIR(status.st_mode)) FailWriting(EISDIR);
  if (access(target.c_str(), W_OK) != 0) FailWriting(errno);
  return !S_ISREG(status.st_mode) || IsOpenFile(target);
}

// A copy of a descriptor shares its position, so the bytes land after what the program has printed.
Descriptor OpenStream(const std::string& target) {
  const int own = OwnDescriptor(target);
  if (own == STDOUT_FILENO) std::fflush(stdout);
  Descriptor stream(own >= 0 ? fcntl(own, F_DUPFD_CLOEXEC, 0)
                             : open(target.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (stream.get() < 0) FailWriting(errno);
  return stream;
}

// Gives `file` the owner, group and permissions of the one at `path`, as far as the system allows:
// only root may give a file away, and some file systems have none of these.
void CopyAccess(const std::string& path, const Descriptor& file) {
  struct stat old = {};
  if (stat(path.c_str(), &old) != 0) return;
  const bool group = fchown(file.get(), -1, old.st_gid) == 0;
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(path.c_str(), kAccessList, list.data(), list.size());
  if (size > 0) fsetxattr(file.get(), kAccessList, list.data(), size, 0);
  fchmod(file.get(), old.st_mode & 0777);
  const bool owner = fchown(file.get(), old.st_uid, -1) == 0;
  if (!owner || !group) {
    LogWarning(path + ": the new file cannot keep the old one's " + (owner ? "group" : "owner"));
  }
}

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
  explicit Draft(std::string target)
      : target_(std::move(target)),
        folder_(FolderOf(target_)),
        path_(folder_ + '.' + target_.substr(folder_.size(), 200) + ".lode-draft"),
        file_(OpenLocked(path_)) {}
  ~Draft() {
    if (!committed_) unlink(path_.c_str());
  }

  void Commit(absl::Span<const std::string_view> pieces) {
    if (ftruncate(file_.get(), 0) != 0) FailWriting(errno);
    CopyAccess(target_, file_);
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
  return internal::ReadWith(internal::Location::File(path),
                            [](internal::Input& input) { return input.Read(SIZE_MAX); });
}

absl::Status internal::WritePieces(const std::string& path,
                                   absl::Span<const std::string_view> pieces) {
  return Guard(path, [&] {
    const std::string target = FollowLinks(path);
    if (IsStream(target)) {
      WriteAll(OpenStream(target), pieces);
    } else {
      RequireWithinSizeLimit(pieces);
      Draft(target).Commit(pieces);
    }
  });
}

absl::Status WriteFile(const std::string& path, std::string_view bytes) {
  return internal::WritePieces(path, {bytes});
}

absl::Status CheckWritable(const std::string& path) {
  return internal::Guard(path, [&] {
    const std::string target = FollowLinks(path);
    if (!IsStream(target)) const Draft trial(target);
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
