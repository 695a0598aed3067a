#include "lode/data/internal/lines.h"

#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

constexpr size_t kChunk = 1 << 16;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

Lines::Lines(Input& input) : input_(input) {
  const std::string start = input.Read(2);
  if (start == "\xFF\xFE") {
    charset_ = Charset::kUtf16Little;
  } else if (start == "\xFE\xFF") {
    charset_ = Charset::kUtf16Big;
  } else if (start == "\x1F\x8B") {
    Refuse("the file is compressed with gzip; unpack it first");
  } else {
    buffer_ = start;
  }
}

// Broken UTF-16 becomes broken UTF-8, which is then reported at its own line.
void Lines::DecodeUtf16(bool last) {
  const auto unit = [&](size_t at) {
    const size_t high = charset_ == Charset::kUtf16Little ? 1 : 0;
    return static_cast<uint8_t>(undecoded_[at + high]) << 8 |
           static_cast<uint8_t>(undecoded_[at + 1 - high]);
  };
  size_t at = 0;
  for (; at + (last ? 2 : 4) <= undecoded_.size(); at += 2) {
    int code = unit(at);
    if (code >> 10 == 0x36 && at + 4 <= undecoded_.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    AppendCodePoint(code, buffer_);
  }
  undecoded_.erase(0, at);
  if (last && !undecoded_.empty()) buffer_ += '\xFF';
}

int Lines::Peek(size_t offset) {
  while (start_ + offset >= buffer_.size()) {
    if (ended_) return -1;
    buffer_.erase(0, std::exchange(start_, 0));
    const std::string chunk = input_.Read(kChunk);
    ended_ = chunk.size() < kChunk;
    (charset_ == Charset::kUtf8 ? buffer_ : undecoded_) += chunk;
    if (charset_ != Charset::kUtf8) DecodeUtf16(ended_);
  }
  return static_cast<uint8_t>(buffer_[start_ + offset]);
}

bool Lines::Next() {
  if (Peek(0) < 0) {
    if (!any_text_) RefuseLine(1, "the file is empty");
    return false;
  }
  ++number_;
  size_t size = 0;
  for (int byte = Peek(0); byte >= 0 && byte != '\n' && byte != '\r'; byte = Peek(++size)) {
    if (byte == 0) Refuse("a zero byte: this is not UTF-8 text, or UTF-16 with a byte-order mark");
    if (size == kMaxLineBytes) {
      Refuse("the line is longer than the limit of ", kMaxLineBytes, " bytes");
    }
  }
  size_t end = Peek(size) < 0 ? size : size + 1;
  if (Peek(size) == '\r') {
    // Windows doubles the CR when a program writes CR LF to a text stream.
    if (Peek(end) == '\r' && Peek(end + 1) == '\n') ++end;
    if (Peek(end) == '\n') ++end;
  }
  whole_ = std::string_view(buffer_).substr(start_, end);
  written_ = whole_.substr(0, size);
  start_ += end;

  if (const auto fault = FaultInText(written_)) {
    Refuse(charset_ == Charset::kUtf8 ? *fault : "broken UTF-16", "; save the file as UTF-8");
  }
  // Files that were joined have a mark each. One that is a token of its own stays.
  while (written_.starts_with(kByteOrderMark) &&
         (number_ == 1 || written_.find_first_of(" \t") != kByteOrderMark.size())) {
    written_.remove_prefix(kByteOrderMark.size());
  }
  if (written_ == "\x1A") written_.remove_suffix(1);  // The end-of-file mark of MS-DOS.
  any_text_ = any_text_ || !blank();
  return true;
}

std::string Lines::text() const { return Composed(written_); }

bool Lines::blank() const { return Trimmed(written_).empty(); }

}  // namespace lode::internal
