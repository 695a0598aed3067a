#include "lode/ops/sequence/windows.h"

#include <vector>

#include "lode/ops/kernel/blocks.h"

namespace lode::internal {

void CheckWindows(std::string_view who, int64_t size, const WindowOptions& options) {
  constexpr int64_t kMost = int64_t{1} << 30;  // Keeps every tap's position from overflowing.
  Require(size > 0 && size <= kMost && options.dilation > 0 && options.dilation <= kMost, who,
          "the size is ", size, " and the dilation ", options.dilation,
          ", but both must be between 1 and ", kMost);
  Require(options.stride > 0 && options.stride <= kMost, who, "the stride is ", options.stride,
          ", but must be between 1 and ", kMost);
  Require(!options.causal || !options.start, who, "give causal or start, not both");
  Require(!options.padding || (!options.causal && !options.start), who,
          "causal and start decide the padding, so it cannot be given with either");
  const int64_t start = options.start.value_or(0);
  Require(start >= -kMost && start <= kMost, who, "the start ", start, " is too far");
  const int64_t padding = options.padding.value_or(0);
  Require(padding >= 0 && padding <= kMost, who, "the padding is ", padding,
          ", but must be between 0 and ", kMost);
}

LoD InferWindows(Rule& rule, int64_t size, const WindowOptions& options) {
  rule.PerSequence({0});
  const int level = LevelOf(rule, 0);
  // How many more places there are for a window than there are rows.
  const int64_t extra = options.padding ? 2 * *options.padding - (size - 1) * options.dilation : 0;
  if (extra == 0 && options.stride == 1) return rule.lod(0);
  std::vector<int64_t> lengths = rule.lod(0).Lengths(level);
  for (int64_t& length : lengths)
    length = length > 0 && length + extra > 0 ? (length + extra - 1) / options.stride + 1 : 0;
  return rule.lod(0).Outer(level).Nest(LoD::FromLengths({lengths}));
}

Windows::Windows(int64_t size, const WindowOptions& options, absl::Span<const int64_t> rows,
                 absl::Span<const int64_t> windows)
    : size_(size),
      dilation_(options.dilation),
      stride_(options.stride),
      start_(options.start.value_or(
          -options.padding.value_or((options.causal ? size - 1 : size / 2) * options.dilation))),
      rows_(rows),
      windows_(windows) {}

}  // namespace lode::internal
