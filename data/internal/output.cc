#include "lode/data/internal/output.h"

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
#include <filesystem>

#include "absl/strings/numbers.h"

namespace lode::internal {
namespace {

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

// Opens the first draft of `target` that no other writer holds, and puts its name in `path`. The
// names are fixed, so that one left by a crash is reused by the next write.
Descriptor OpenDraft(const std::string& target, std::string& path) {
  const std::string folder = FolderOf(target);
  const std::string first = folder + '.' + target.substr(folder.size(), 200) + ".lode-draft";
  for (int number = 1;;) {
    path = number == 1 ? first : Text(first, '-', number);
    Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
    if (file.get() < 0) FailWriting(errno);
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      ++number;
      continue;
    }
    struct stat held = {};
    struct stat named = {};
    if (fstat(file.get(), &held) != 0) FailWriting(errno);
    // The writer that held the lock may have renamed or removed this very file.
    if (stat(path.c_str(), &named) != 0 || named.st_ino != held.st_ino) continue;
    if (ftruncate(file.get(), 0) != 0) FailWriting(errno);
    return file;
  }
}

// The program may change its directory while a draft is open.
std::string TargetOf(const std::string& path) {
  std::error_code fault;
  const std::string target = std::filesystem::absolute(FollowLinks(path), fault);
  if (fault) FailWriting(fault.value());
  return target;
}

}  // namespace

Output::Output(const std::string& path)
    : target_(TargetOf(path)),
      file_(IsStream(target_) ? OpenStream(target_) : OpenDraft(target_, draft_)) {}

Output::~Output() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void Output::Check(const std::string& path) {
  if (!IsStream(TargetOf(path))) const Output trial(path);
}

void Output::Write(std::string_view bytes) {
  if (seekable()) {
    // Before the first byte, which others may have no right to read.
    if (!std::exchange(has_access_, true)) CopyAccess(target_, file_);
    // Writing past `ulimit -f` would end the process with a signal.
    position_ += bytes.size();
    rlimit limit = {};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && position_ > limit.rlim_cur) FailWriting(EFBIG);
  }
  while (!bytes.empty()) {
    const ssize_t written = write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) FailWriting(errno);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void Output::Seek(int64_t position) {
  if (lseek(file_.get(), position, SEEK_SET) < 0) FailWriting(errno);
  position_ = position;
}

void Output::Commit() {
  if (draft_.empty()) return;
  Write({});  // An empty file keeps the old one's access too.
  if (fsync(file_.get()) != 0 || rename(draft_.c_str(), target_.c_str()) != 0) FailWriting(errno);
  draft_.clear();
  const Descriptor folder(open(FolderOf(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() >= 0) fsync(folder.get());  // Not every file system can sync a folder.
}

}  // namespace lode::internal
