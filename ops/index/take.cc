#include "lode/ops/index/take.h"

#include <utility>

#include "lode/ops/gather.h"
#include "lode/ops/layout.h"

namespace lode::internal {

Tensor TakeRows(const Tensor& x, absl::Span<const int64_t> rows, const LoD& lod, Repeats repeats) {
  return GatherOrZero(x, Tensor::From<int64_t>(rows).WithLoD(lod), repeats == Repeats::kNone);
}

Tensor TakeItems(const Tensor& x, int depth, std::vector<int64_t> items, Repeats repeats) {
  const Selection selection = Select(LoDOf(x), depth, std::move(items));
  return TakeRows(x, selection.rows, selection.lod, repeats);
}

Tensor SliceItems(const Tensor& x, int64_t begin, int64_t end) {
  if (begin == 0 && end == ItemCount(Access::Type(x))) return x;
  const LoD& lod = LoDOf(x);
  std::vector<std::vector<int64_t>> levels;
  for (int level = 0; level < lod.levels(); ++level) {
    const absl::Span<const int64_t> offsets = lod.Offsets(level).subspan(begin, end - begin + 1);
    begin = offsets.front();
    end = offsets.back();
    for (int64_t& offset : levels.emplace_back(offsets.begin(), offsets.end())) offset -= begin;
  }
  return Slice(x, begin, end, 0).WithLoD(LoD::FromOffsets(std::move(levels)));
}

}  // namespace lode::internal
