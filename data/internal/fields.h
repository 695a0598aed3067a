// Cutting a line into fields, and reading numbers from them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace lode::internal {

using Fields = std::vector<std::string_view>;

inline constexpr std::string_view kAsciiSpace = " \t\n\v\f\r";

// The pieces between runs of `separators`.
Fields SplitAtAny(std::string_view text, std::string_view separators = kAsciiSpace);

// From the start of one piece of a text to the end of a later one.
inline std::string_view Spanning(std::string_view first, std::string_view last) {
  return {first.data(), last.data() + last.size()};
}

// The width that most lines have; in a tie, the one that got there first. 0 if there are none.
size_t Commonest(const std::vector<size_t>& widths);

// Whether `text` is one or more ASCII digits.
bool IsDigits(std::string_view text);

// The value of a decimal number, whatever the locale. It may be infinite or NaN.
std::optional<double> ParseNumber(std::string_view text);

}  // namespace lode::internal
