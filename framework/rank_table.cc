#include "lode/framework/rank_table.h"

#include <algorithm>

#include "lode/framework/error.h"

namespace lode {

void LoDRankTable::Reset(const LoD& lod, int level) {
  internal::Require(level >= 0 && level < lod.levels(), "LoDRankTable", "cannot rank level ", level,
                    " of a LoD with ", lod.levels(), " levels");
  const absl::Span<const int64_t> offsets = lod.Offsets(level);
  items_.resize(offsets.size() - 1);
  for (int64_t i = 0; i < std::ssize(items_); ++i) items_[i] = {i, offsets[i + 1] - offsets[i]};
  std::sort(items_.begin(), items_.end(), [](const Item& a, const Item& b) {
    return a.length != b.length ? a.length > b.length : a.index < b.index;
  });
  lod_ = lod.Outer(level + 1);
  coarse_lod_ = lod_.Outer(level);
}

int64_t LoDRankTable::Alive(int64_t step) const {
  const auto alive = [step](const Item& item) { return item.length > step; };
  return std::partition_point(items_.begin(), items_.end(), alive) - items_.begin();
}

}  // namespace lode
