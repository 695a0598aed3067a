// Small steps over UTF-8 that the readers share.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lode::internal {

using Fields = std::vector<std::string_view>;

inline constexpr std::string_view kAsciiSpace = " \t\n\v\f\r";

// What is wrong with `text`, if it is not UTF-8 that can be normalised in linear time.
std::optional<std::string> FaultInText(std::string_view text);

// Appends a code point as UTF-8.
void AppendCodePoint(int code, std::string& text);

// `text` without white space of any script at either end.
std::string_view Trimmed(std::string_view text);

// The pieces between runs of `separators`.
Fields SplitAtAny(std::string_view text, std::string_view separators = kAsciiSpace);

// What `Words` gives, as views.
Fields SplitWords(std::string_view text);

// From the start of one piece of a text to the end of a later one.
inline std::string_view Spanning(std::string_view first, std::string_view last) {
  return {first.data(), last.data() + last.size()};
}

// Whether `text` is one or more ASCII digits.
bool IsDigits(std::string_view text);

// The value of a decimal number, whatever the locale. It may be infinite or NaN.
std::optional<double> ParseNumber(std::string_view text);

}  // namespace lode::internal
