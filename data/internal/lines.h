// A text file, line by line.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/data/internal/input.h"
#include "lode/data/internal/text_decoder.h"

namespace lode::internal {

inline constexpr size_t kMaxLineBytes = 16 << 20;

// A file's lines, one at a time, as valid UTF-8. Its members throw `FileError`, and the views that
// they give last until the next call that is not const.
class Lines {
 public:
  explicit Lines(Input& input) : input_(input), decoder_(input) {}

  // Moves to the next line; false at the end. Refuses a file that has only white space.
  bool Next() { return NextUnchecked() && Checked(); }
  // The same, but a long line comes in pieces that end after a space, and so has no limit.
  bool NextPiece() { return Advance(kPieceBytes) && Checked(); }
  // The same as `Next`, but the line need not be UTF-8.
  bool NextUnchecked() { return Advance(SIZE_MAX); }
  // Whether the next line or piece has arrived, waiting this long each time the input pauses.
  bool Ready(int milliseconds);

  // Runs `scout`, which may read on, and then goes back to before the lines that it read.
  void LookAhead(absl::FunctionRef<void()> scout);
  // The `count` bytes after this line, and fewer only at the end. `Skip` passes over some of them.
  std::string_view Ahead(size_t count);
  void Skip(size_t count) { place_.start += count; }

  // From now on these lines are read as blank. A negative number counts back from the last that is
  // not blank.
  void Omit(const std::vector<int64_t>& numbers);

  // From 1.
  int64_t number() const { return place_.number; }
  // Whether this is a piece, and its line goes on.
  bool goes_on() const { return place_.goes_on; }
  // The line with composed accents, without its end or a byte-order mark.
  std::string text() const;
  // The same with its accents as they were written; a part of `whole()`.
  std::string_view written() const { return written_; }
  // The line exactly as a UTF-8 file has it, with its end.
  std::string_view whole() const { return whole_; }
  // Whether it holds only white space.
  bool blank() const;

  const Input& input() const { return input_; }

  template <class... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    RefuseLine(number(), parts...);
  }

 private:
  static constexpr size_t kPieceBytes = 1 << 14;

  struct Place {
    size_t start = 0;  // Of the unread text in `buffer_`.
    int64_t number = 0;
    bool goes_on = false;
  };

  void Fill();
  // The byte at `offset` from the start of the unread text, or -1 past the end of the file.
  int Peek(size_t offset);
  bool Advance(size_t piece_bytes);
  bool Checked() const;

  Input& input_;
  TextDecoder decoder_;
  std::string buffer_;
  Place place_;
  std::set<int64_t> omitted_;
  bool looking_ahead_ = false;
  bool ended_ = false;
  bool any_text_ = false;
  std::string_view whole_;
  std::string_view written_;
};

// `ReadWith` for a text file.
template <class Parse>
auto ReadLinesWith(const std::string& path, const Parse& parse) {
  return ReadWith(Location::File(path), [&](Input& input) {
    Lines lines(input);
    return parse(lines);
  });
}

}  // namespace lode::internal
