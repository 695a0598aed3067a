#include "lode/data/internal/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <new>

#include "absl/strings/str_cat.h"
#include "lode/data/text.h"
#include "lode/framework/error.h"

namespace lode {
namespace {

// Putting a run of marks in order takes quadratic time.
constexpr int kMaxCombiningMarks = 256;

const uint8_t* Bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

struct CodePoint {
  int32_t code = -1;
  int64_t size = 0;  // In bytes; not positive for bad UTF-8.
};

CodePoint First(std::string_view text) {
  CodePoint point;
  if (!text.empty()) point.size = utf8proc_iterate(Bytes(text), std::ssize(text), &point.code);
  return point;
}

// True if all is below U+0300, where the combining marks begin.
bool IsSurelyComposed(std::string_view text) {
  return std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; });
}

bool IsSpace(int32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

void RequireText(std::string_view who, std::string_view text) {
  if (const auto fault = internal::FaultInText(text)) internal::Fail(who, *fault);
}

}  // namespace

std::vector<std::string> Characters(std::string_view text) {
  RequireText("Characters", text);
  std::vector<std::string> characters;
  for (; !text.empty(); text.remove_prefix(characters.back().size())) {
    characters.emplace_back(text.substr(0, First(text).size));
  }
  return characters;
}

std::string Lowercase(std::string_view text) {
  RequireText("Lowercase", text);
  std::string lower;
  while (!text.empty()) {
    const CodePoint point = First(text);
    std::array<uint8_t, 4> bytes = {};
    const int64_t size = utf8proc_encode_char(utf8proc_tolower(point.code), bytes.data());
    lower.append(bytes.begin(), bytes.begin() + size);
    text.remove_prefix(point.size);
  }
  return lower;
}

std::string Composed(std::string_view text) {
  RequireText("Composed", text);
  if (IsSurelyComposed(text)) return std::string(text);
  uint8_t* composed = nullptr;
  const int64_t size = utf8proc_map(Bytes(text), std::ssize(text), &composed,
                                    utf8proc_option_t(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(composed, std::free);
  if (size < 0) throw std::bad_alloc();
  return {composed, composed + size};
}

namespace internal {

std::optional<std::string> FaultInText(std::string_view text) {
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; })) return std::nullopt;
  int marks = 0;
  for (size_t at = 0; at < text.size();) {
    const CodePoint point = First(text.substr(at));
    if (point.size <= 0) {
      return absl::StrCat("invalid UTF-8 at byte ", at + 1, " (0x", absl::Hex(Bytes(text)[at]),
                          ")");
    }
    const utf8proc_category_t category = utf8proc_category(point.code);
    marks = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? marks + 1 : 0;
    if (marks > kMaxCombiningMarks) {
      return Text("more combining marks in a row than the limit of ", kMaxCombiningMarks);
    }
    at += point.size;
  }
  return std::nullopt;
}

std::string_view Trimmed(std::string_view text) {
  for (CodePoint point = First(text); IsSpace(point.code); point = First(text)) {
    text.remove_prefix(point.size);
  }
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && (text[last] & 0xC0) == 0x80) --last;
    const CodePoint point = First(text.substr(last));
    if (!IsSpace(point.code) || last + point.size != text.size()) break;
    text = text.substr(0, last);
  }
  return text;
}

Fields SplitWords(std::string_view text) {
  text = Trimmed(text);
  Fields words = SplitAtAny(text);
  if (words.size() != 1) return words;
  words.clear();
  size_t begin = 0;
  for (size_t end = 0; end <= text.size(); ++end) {
    const CodePoint point = First(text.substr(end));
    if (end < text.size() && !IsSpace(point.code)) continue;
    if (end > begin) words.push_back(text.substr(begin, end - begin));
    begin = end + point.size;
  }
  return words;
}

}  // namespace internal
}  // namespace lode
