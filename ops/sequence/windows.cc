#include "lode/ops/sequence/windows.h"

#include <utility>
#include <vector>

#include "lode/framework/allowance.h"
#include "lode/ops/kernel/blocks.h"

namespace lode::internal {
namespace {

void CheckWindows(const Rule& rule, int64_t size, const WindowOptions& options) {
  constexpr int64_t kMost = int64_t{1} << 30;  // Keeps every tap's position from overflowing.
  rule.Require(size > 0 && size <= kMost && options.dilation > 0 && options.dilation <= kMost,
               "the size is ", size, " and the dilation ", options.dilation,
               ", but both must be between 1 and ", kMost);
  rule.Require(options.stride > 0 && options.stride <= kMost, "the stride is ", options.stride,
               ", but must be between 1 and ", kMost);
  rule.Require(!options.causal || !options.start, "give causal or start, not both");
  rule.Require(!options.padding || (!options.causal && !options.start),
               "causal and start decide the padding, so it cannot be given with either");
  const int64_t start = options.start.value_or(0);
  rule.Require(start >= -kMost && start <= kMost, "the start ", start, " is too far");
  const int64_t padding = options.padding.value_or(0);
  rule.Require(padding >= 0 && padding <= kMost, "the padding is ", padding,
               ", but must be between 0 and ", kMost);
}

}  // namespace

void WindowFields(FieldVisitor& visit, WindowOptions& options) {
  visit("causal", options.causal);
  visit("dilation", options.dilation);
  visit("start", options.start);
  visit("stride", options.stride);
  visit("padding", options.padding);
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

LoD InferWindows(Rule& rule, int64_t size, const WindowOptions& options) {
  CheckWindows(rule, size, options);
  rule.PerSequence({0});
  const int level = LevelOf(rule, 0);
  const Reach reach = ReachOf(size, options);
  if (reach.extra == 0 && reach.stride == 1) return rule.lod(0);
  // No shape shows the rows that padding adds to sequences of unknown lengths.
  constexpr int64_t kForRow = 64;
  if (rule.tracing() && reach.extra > 0)
    Spend(kForRow * (reach.extra / reach.stride), "the padding");
  std::vector<int64_t> lengths = rule.lod(0).Lengths(level);
  for (int64_t& length : lengths) length = reach.Count(length);
  return rule.lod(0).Outer(level).Nest(LoD::FromLengths({lengths}));
}

Windows::Windows(int64_t size, const WindowOptions& options, absl::Span<const int64_t> rows,
                 absl::Span<const int64_t> windows)
    : size_(size),
      dilation_(options.dilation),
      stride_(options.stride),
      start_(ReachOf(size, options).start),
      rows_(rows),
      windows_(windows) {}

Windows Windows::Mirrored() const {
  Windows other = *this;
  std::swap(other.rows_, other.windows_);
  other.start_ = -start_;
  other.dilation_ = -dilation_;
  return other;
}

int64_t Windows::Inside(int64_t begin, int64_t end) const {
  const int64_t s = SequenceOf(windows_, begin);
  if (end > windows_[s + 1]) return -1;
  const int64_t first = rows_[s] + (begin - windows_[s]) * stride_ + start_;
  const int64_t across = (size_ - 1) * dilation_;
  const int64_t highest = first + (end - 1 - begin) * stride_ + std::max<int64_t>(across, 0);
  return first + std::min<int64_t>(across, 0) >= rows_[s] && highest < rows_[s + 1] ? first : -1;
}

}  // namespace lode::internal
