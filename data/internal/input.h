// What every reader stands on: a source of bytes, and errors that name it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lode/framework/error.h"
#include "lode/framework/log.h"

namespace lode::internal {

// Thrown inside a reader or a writer, and turned into a status at its edge by `Guard`.
struct FileError {
  absl::StatusCode code;
  std::string cause;
  int64_t line = 0;  // From 1; 0 if no one line is at fault.
  int number = 0;    // Unless it is 0, the `errno` that decides the code.
};

// Throws a `FileError` for bad content.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Refuse(const Parts&... parts) {
  throw FileError{absl::StatusCode::kInvalidArgument, Text(parts...)};
}
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void RefuseLine(int64_t line, const Parts&... parts) {
  throw FileError{absl::StatusCode::kInvalidArgument, Text(parts...), line};
}

// Throws a `FileError` for `errno`: "cannot <action>: No space left on device".
[[noreturn]] void FailSystem(std::string_view action);

// A file's own text for a message: in quotes, shortened, with control characters escaped.
std::string Quoted(std::string_view text);

// Runs `body`. A `FileError`, an `Error` or a lack of memory becomes "<name>:<line>: <cause>".
absl::Status Guard(std::string_view name, absl::FunctionRef<void()> body);

// Owns a file descriptor; -1 is none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor();
  int get() const { return number_; }

 private:
  int number_;
};

// A file, or bytes in memory that stand in for one.
struct Location {
  static Location File(const std::string& path);
  static Location Memory(std::string_view bytes) { return {"<memory>", "", bytes, true}; }

  std::string name;  // For messages.
  std::string path;
  std::string_view bytes;
  bool in_memory = false;
};

// Reads a source from start to end. Its members throw `FileError`.
class Input {
 public:
  explicit Input(const Location& source);

  // Up to `count` bytes, and fewer only at the end. Memory grows only as bytes arrive.
  std::string Read(size_t count);
  // Those that have arrived, up to `count`. It waits for the first, and gives none only at the end.
  std::string ReadSome(size_t count);
  size_t ReadSome(char* destination, size_t count);
  // Whether `ReadSome` would return within this time.
  bool Ready(int milliseconds) const;
  // Exactly `count` bytes.
  void Fill(void* destination, size_t count);
  // Refuses the file unless exactly `count` bytes are left, so that a header's word is not taken
  // for the size of an allocation.
  void RequireRemaining(uint64_t count);

  // Of a regular file, counted from where it was when it was opened: its size, or -1 for a pipe;
  // and a move to another place.
  int64_t size() const { return size_; }
  void Seek(int64_t position);

  const std::string& name() const { return name_; }
  // Logs "<name>:<line>: <parts>", without the line if it is 0.
  template <class... Parts>
  void Warn(int64_t line, const Parts&... parts) const {
    LogWarning(Text(name_, line > 0 ? Text(':', line) : "", ": ", parts...));
  }

 private:
  size_t Take(char* destination, size_t count);

  std::string name_;
  Descriptor file_;
  std::string spooled_;     // The rest of a pipe, once it has been measured.
  std::string_view bytes_;  // What is left, if it is in memory.
  int64_t remaining_ = -1;  // Negative for a pipe that has not been measured.
  int64_t size_ = -1;
  bool in_memory_;
};

// The result of `parse(input)`, or the error that `Guard` makes of what it throws.
template <class Parse, class Result = std::invoke_result_t<Parse, Input&>>
absl::StatusOr<Result> ReadWith(const Location& source, const Parse& parse) {
  Result result;
  const absl::Status status = Guard(source.name, [&] {
    Input input(source);
    result = parse(input);
  });
  if (!status.ok()) return status;
  return result;
}

}  // namespace lode::internal
