#include "lode/data/internal/input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <system_error>

#include "absl/strings/escaping.h"
#include "lode/data/internal/unicode.h"

namespace lode::internal {
namespace {

int OpenForReading(const std::string& path) {
  const int number = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                 : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) FailSystem("open it");
  return number;
}

}  // namespace

void FailSystem(std::string_view action) {
  const int number = errno;
  throw FileError{absl::StatusCode::kUnknown,
                  Text("cannot ", action, ": ", std::generic_category().message(number)), 0,
                  number};
}

std::string Quoted(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 80);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  const auto escape =
      FaultInText(text.substr(0, size)) ? absl::CHexEscape : absl::Utf8SafeCHexEscape;
  return Text('"', escape({text.data(), size}), size < text.size() ? "..." : "", '"');
}

absl::Status Guard(std::string_view name, absl::FunctionRef<void()> body) {
  if (name.empty()) return absl::InvalidArgumentError("the path is empty");
  try {
    body();
    return absl::OkStatus();
  } catch (const FileError& error) {
    return {error.number != 0 ? absl::ErrnoToStatusCode(error.number) : error.code,
            Text(name, error.line > 0 ? Text(':', error.line) : "", ": ", error.cause)};
  } catch (const Error& error) {
    return absl::InvalidArgumentError(Text(name, ": ", error.what()));
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(Text(name, ": there is not enough memory for it"));
  }
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Location Location::File(const std::string& path) { return {path == "-" ? "<stdin>" : path, path}; }

Input::Input(const Location& source)
    : name_(source.name),
      file_(source.in_memory ? -1 : OpenForReading(source.path)),
      bytes_(source.bytes),
      in_memory_(source.in_memory) {
  struct stat status = {};
  if (in_memory_) {
    remaining_ = std::ssize(bytes_);
  } else if (fstat(file_.get(), &status) == 0 && S_ISREG(status.st_mode)) {
    size_ = remaining_ = status.st_size - lseek(file_.get(), 0, SEEK_CUR);
  }
}

size_t Input::ReadSome(char* destination, size_t count) {
  ssize_t taken = 0;
  if (in_memory_) {
    taken = static_cast<ssize_t>(bytes_.copy(destination, count));
    bytes_.remove_prefix(taken);
  }
  while (!in_memory_ && (taken = read(file_.get(), destination, count)) < 0) {
    if (errno != EINTR) FailSystem("read it");
  }
  remaining_ -= taken;
  return taken;
}

size_t Input::Take(char* destination, size_t count) {
  size_t taken = 0;
  while (taken < count) {
    const size_t got = ReadSome(destination + taken, count - taken);
    if (got == 0) break;
    taken += got;
  }
  return taken;
}

std::string Input::ReadSome(size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(ReadSome(bytes.data(), count));
  return bytes;
}

void Input::Seek(int64_t position) {
  if (lseek(file_.get(), position - (size_ - remaining_), SEEK_CUR) < 0) FailSystem("read it");
  remaining_ = size_ - position;
}

bool Input::Ready(int milliseconds) const {
  pollfd request = {file_.get(), POLLIN, 0};
  return in_memory_ || poll(&request, 1, milliseconds) > 0;
}

std::string Input::Read(size_t count) {
  std::string bytes;
  while (bytes.size() < count) {
    const size_t size = bytes.size();
    const size_t step = std::min<size_t>(count - size, remaining_ >= 0 ? remaining_ + 1 : 1 << 16);
    bytes.resize(size + step);
    bytes.resize(size + Take(bytes.data() + size, step));
    if (bytes.size() < size + step) break;
  }
  return bytes;
}

void Input::Fill(void* destination, size_t count) {
  if (Take(static_cast<char*>(destination), count) < count) Refuse("the file is cut short");
}

void Input::RequireRemaining(uint64_t count) {
  if (remaining_ < 0) {
    spooled_ = Read(std::max(count, count + 1));
    bytes_ = spooled_;
    remaining_ = std::ssize(bytes_);
    in_memory_ = true;
  }
  if (std::cmp_less(remaining_, count)) {
    Refuse("the file is cut short: its header describes ", count, " bytes of data, but ",
           remaining_, " follow");
  }
  if (std::cmp_greater(remaining_, count)) {
    Refuse("more bytes follow the ", count, " bytes of data that the header describes");
  }
}

}  // namespace lode::internal
