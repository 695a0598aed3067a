#include "lode/data/internal/fields.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"

namespace lode::internal {

Fields SplitAtAny(std::string_view text, std::string_view separators) {
  std::array<bool, 256> separates = {};
  for (const uint8_t separator : separators) separates[separator] = true;
  Fields fields;
  size_t begin = 0;
  for (size_t end = 0; end <= text.size(); ++end) {
    if (end < text.size() && !separates[static_cast<uint8_t>(text[end])]) continue;
    if (end > begin) fields.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return fields;
}

size_t Commonest(const std::vector<size_t>& widths) {
  std::map<size_t, int64_t> counts;
  size_t best = 0;
  for (const size_t width : widths) {
    const int64_t count = ++counts[width];
    if (count > counts[best]) best = width;
  }
  return best;
}

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

std::optional<double> ParseNumber(std::string_view text) {
  double sign = 1;
  for (const std::string_view prefix : {"+", "-", "\u2212"}) {
    if (!text.starts_with(prefix)) continue;
    if (prefix != "+") sign = -1;
    text.remove_prefix(prefix.size());
    break;
  }
  if (text.empty() || text[0] == '-' || text.starts_with("0x") || text.starts_with("0X")) return {};
  double value = 0;
  const char* end = text.data() + text.size();
  const absl::from_chars_result result = absl::from_chars(text.data(), end, value);
  if (result.ptr != end) return std::nullopt;
  const bool overflows = result.ec == std::errc::result_out_of_range && value > 1;
  return sign * (overflows ? HUGE_VAL : value);
}

}  // namespace lode::internal
