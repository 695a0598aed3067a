#include "lode/data/internal/lines.h"

#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

void Lines::Fill() {
  if (!looking_ahead_) buffer_.erase(0, std::exchange(place_.start, 0));
  ended_ = !decoder_.Append(buffer_);
}

int Lines::Peek(size_t offset) {
  while (place_.start + offset >= buffer_.size()) {
    if (ended_) return -1;
    Fill();
  }
  return static_cast<uint8_t>(buffer_[place_.start + offset]);
}

std::string_view Lines::Ahead(size_t count) {
  Peek(count - 1);
  return std::string_view(buffer_).substr(place_.start, count);
}

bool Lines::Ready(int milliseconds) {
  while (!ended_ && buffer_.size() - place_.start < 2 * kPieceBytes &&
         buffer_.find('\n', place_.start) == std::string::npos) {
    if (!decoder_.Ready(milliseconds)) return false;
    Fill();
  }
  return true;
}

void Lines::LookAhead(absl::FunctionRef<void()> scout) {
  const Place place = place_;
  looking_ahead_ = true;
  scout();
  looking_ahead_ = false;
  place_ = place;
  whole_ = written_ = {};
}

void Lines::Omit(const std::vector<int64_t>& numbers) {
  if (numbers.empty()) return;
  int64_t last = 0;
  LookAhead([&] {
    while (NextUnchecked()) {
      if (!blank()) last = number();
    }
  });
  for (const int64_t line : numbers) omitted_.insert(line < 0 ? last + 1 + line : line);
}

bool Lines::Advance(size_t piece_bytes) {
  if (Peek(0) < 0) {
    if (!any_text_) RefuseLine(1, "the file is empty");
    return false;
  }
  if (!std::exchange(place_.goes_on, false)) ++place_.number;
  size_t size = 0;
  for (int byte = Peek(0); byte >= 0 && byte != '\n' && byte != '\r'; byte = Peek(++size)) {
    if (byte == 0) Refuse("a zero byte: this is not UTF-8 text, or UTF-16 with a byte-order mark");
    if (size == kMaxLineBytes) {
      Refuse("the line is longer than the limit of ", kMaxLineBytes, " bytes");
    }
    place_.goes_on = size >= piece_bytes && (byte == ' ' || byte == '\t');
    if (place_.goes_on) break;
  }
  size_t end = Peek(size) < 0 ? size : size + 1;
  if (Peek(size) == '\r') {
    // Windows doubles the CR when a program writes CR LF to a text stream.
    if (Peek(end) == '\r' && Peek(end + 1) == '\n') ++end;
    if (Peek(end) == '\n') ++end;
  }
  whole_ = std::string_view(buffer_).substr(place_.start, end);
  written_ = whole_.substr(0, size);
  place_.start += end;

  // Files that were joined have a mark each. One that is a token of its own stays.
  while (written_.starts_with(kByteOrderMark) &&
         (number() == 1 || written_.find_first_of(" \t") != kByteOrderMark.size())) {
    written_.remove_prefix(kByteOrderMark.size());
  }
  if (written_ == "\x1A") written_.remove_suffix(1);  // The end-of-file mark of MS-DOS.
  any_text_ = any_text_ || !blank();
  if (omitted_.contains(number())) written_ = written_.substr(0, 0);
  return true;
}

bool Lines::Checked() const {
  if (const auto fault = FaultInText(written_)) {
    Refuse(decoder_.is_utf16() ? "broken UTF-16" : *fault, "; save the file as UTF-8");
  }
  return true;
}

std::string Lines::text() const { return Composed(written_); }

bool Lines::blank() const { return Trimmed(written_).empty(); }

}  // namespace lode::internal
