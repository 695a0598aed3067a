#include "lode/ops/sequence/windows.h"

#include <vector>

#include "lode/framework/allowance.h"
#include "lode/ops/kernel/blocks.h"

namespace lode::internal {

void WindowFields(FieldVisitor& visit, WindowOptions& options) {
  visit("causal", options.causal);
  visit("dilation", options.dilation);
  visit("start", options.start);
  visit("stride", options.stride);
  visit("padding", options.padding);
}

void CheckWindows(const Rule& rule, int64_t size, const WindowOptions& options) {
  constexpr int64_t kMost = kWidestWindow;
  rule.Require(size > 0 && size <= kMost && options.dilation > 0 && options.dilation <= kMost,
               "the size is ", size, " and the dilation ", options.dilation,
               ", but both must be between 1 and ", kMost);
  rule.Require(options.stride > 0 && options.stride <= kMost, "the stride is ", options.stride,
               ", but must be between 1 and ", kMost);
  rule.Require(!options.causal || !options.start, "give causal or start, not both");
  rule.Require(!options.padding || (!options.causal && !options.start),
               options.causal ? "causal" : "start",
               " decides the padding in time, so leave that out; to pad only a picture's height, "
               "give {0, n}");
  const int64_t start = options.start.value_or(0);
  rule.Require(start >= -kMost && start <= kMost, "the start ", start, " is too far");
  const int64_t padding = options.padding.value_or(0);
  rule.Require(padding >= 0 && padding <= kMost, "the padding is ", padding,
               ", but must be between 0 and ", kMost);
}

Reach ReachOf(int64_t size, const WindowOptions& options) {
  const int64_t after_first = (size - 1) * options.dilation;
  const int64_t before = options.causal ? after_first : size / 2 * options.dilation;
  return {.start = options.start.value_or(-options.padding.value_or(before)),
          .span = after_first + 1,
          .stride = options.stride,
          .extra = options.padding ? 2 * *options.padding - after_first : 0,
          .same_everywhere = true};
}

Reach TransposedReachOf(int64_t size, const WindowOptions& options, int64_t more) {
  const int64_t padding = options.padding.value_or(0);
  // How far a window goes beyond its own stride of results.
  const int64_t overlap = (size - 1) * options.dilation + 1 - options.stride;
  const int64_t back = std::max<int64_t>(overlap, 0);
  return {.start = padding - back,
          .span = back + 1,
          .extra = overlap + more - 2 * padding,
          .same_everywhere = true,
          .spread = options.stride,
          .clipped = true};
}

LoD InferReach(Rule& rule, const Reach& reach) {
  rule.PerSequence({0});
  const int level = LevelOf(rule, 0);
  if (reach.extra == 0 && reach.stride == reach.spread && reach.last == 0) return rule.lod(0);
  // No shape shows the rows that are added to sequences of unknown lengths.
  constexpr uint64_t kForRow = 64;
  const int64_t added = (std::max<int64_t>(reach.extra, 0) + reach.spread - 1) / reach.stride;
  if (rule.tracing()) Spend(kForRow * std::min(added, kWidestWindow), "the number of added rows");
  CheckedElements({rule.lod(0).rows(), reach.spread});
  std::vector<int64_t> lengths = rule.lod(0).Lengths(level);
  for (int64_t& length : lengths) length = reach.Count(length);
  return rule.lod(0).Outer(level).Nest(LoD::FromLengths({lengths}));
}

int64_t Windows::Inside(int64_t begin, int64_t end) const {
  const int64_t s = SequenceOf(windows_, begin);
  if (end > windows_[s + 1]) return -1;
  const auto [first, low, high] = PlaceOf(begin, s);
  const int64_t across = (sweep_.size - 1) * sweep_.dilation;
  const int64_t highest = first + (end - 1 - begin) * sweep_.stride + std::max<int64_t>(across, 0);
  return first + std::min<int64_t>(across, 0) >= low && highest < high ? first : -1;
}

std::pair<int64_t, int64_t> Windows::Spanning(int64_t begin, int64_t end) const {
  // The first window of the sequence of `row` that starts no earlier than `offset` rows after it.
  const auto starting = [&](int64_t row, int64_t offset) {
    const int64_t s = SequenceOf(rows_, row);
    const int64_t own = CeilingOf(row + offset - rows_[s] - sweep_.start, sweep_.stride);
    return std::clamp(windows_[s] + own, windows_[s], windows_[s + 1]);
  };
  return {starting(begin, (1 - sweep_.size) * sweep_.dilation), starting(end - 1, 1)};
}

}  // namespace lode::internal
