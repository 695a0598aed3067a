// The one place where a file's bytes become text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lode/data/input.h"

namespace lode::internal {

inline constexpr size_t kMaxLineBytes = 16 << 20;

// A file's lines, one at a time, as valid UTF-8. Its members throw `FileError`.
class Lines {
 public:
  explicit Lines(Input& input);

  // Moves to the next line; false at the end. Refuses a file that has only white space.
  bool Next();

  // From 1.
  int64_t number() const { return number_; }
  // The line with composed accents, without its end or a byte-order mark.
  std::string text() const;
  // The same with its accents as they were written; a part of `whole()`.
  std::string_view written() const { return written_; }
  // The line exactly as a UTF-8 file has it, with its end. Valid until `Next`.
  std::string_view whole() const { return whole_; }
  // Whether it holds only white space.
  bool blank() const;

  template <class... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    RefuseLine(number_, parts...);
  }

 private:
  enum class Charset : uint8_t { kUtf8, kUtf16Little, kUtf16Big };

  // The byte at `offset` from the start of the unread text, or -1 past the end of the file.
  int Peek(size_t offset);
  void DecodeUtf16(bool last);

  Input& input_;
  Charset charset_ = Charset::kUtf8;
  std::string undecoded_;
  std::string buffer_;
  size_t start_ = 0;
  bool ended_ = false;
  bool any_text_ = false;
  int64_t number_ = 0;
  std::string_view whole_;
  std::string_view written_;
};

// `ReadWith` for a text file.
template <class Parse>
auto ReadLinesWith(const std::string& path, const Parse& parse) {
  return ReadWith(Source::File(path), [&](Input& input) {
    Lines lines(input);
    return parse(lines);
  });
}

}  // namespace lode::internal
