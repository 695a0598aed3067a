#include "lode/ops/kernel/rows.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace lode::internal {
namespace {

using Keyed = std::vector<std::pair<int64_t, int64_t>>;

// Sorts ids, which are not negative, with their ascending positions, a byte at a time. Comparing
// them would mispredict every other branch, while the other threads wait.
void SortByKey(Keyed& pairs) {
  if (pairs.size() < 64) return std::sort(pairs.begin(), pairs.end());
  const int64_t most = std::ranges::max(pairs).first;
  Keyed other(pairs.size());
  for (int shift = 0; shift < 64 && (most >> shift) > 0; shift += 8) {
    std::array<size_t, 257> starts = {};
    for (const auto& pair : pairs) ++starts[((pair.first >> shift) & 255) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const auto& pair : pairs) other[starts[(pair.first >> shift) & 255]++] = pair;
    pairs.swap(other);
  }
}

}  // namespace

RowGroups::RowGroups(View<const int64_t> all, int64_t skipped) {
  Keyed sorted;
  sorted.reserve(all.size());
  for (int64_t r = 0; r < all.rows; ++r) {
    for (int64_t c = 0; c < all.cols; ++c) {
      if (all[r][c] >= 0 && all[r][c] != skipped) sorted.emplace_back(all[r][c], r * all.cols + c);
    }
  }
  SortByKey(sorted);
  positions.reserve(sorted.size());
  for (const auto& [id, position] : sorted) {
    if (ids.empty() || id != ids.back()) {
      ids.push_back(id);
      offsets.push_back(std::ssize(positions));
    }
    positions.push_back(position);
  }
  offsets.push_back(std::ssize(positions));
}

}  // namespace lode::internal
