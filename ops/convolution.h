// Sliding windows over innermost sequences. A window never crosses a boundary: what lies beyond its
// sequence is padding. There is one window for each row, so the LoD stays.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/framework/tensor.h"

namespace lode {

// Where a row's window lies. By default `size / 2` of its taps come before the row.
struct WindowOptions {
  // The window ends at the row, so nothing later is seen.
  bool causal = false;
  // The distance between taps.
  int64_t dilation = 1;
  // In place of either: how far the first tap lies from the row, negative for before it.
  std::optional<int64_t> start = {};
};

// The `size` taps of each row of `x` [N, ...], as [N, ..., size], padded with zeros. Any dtype.
Tensor SequenceWindows(const Tensor& x, int64_t size, const WindowOptions& options = {});

// The int64 vector `ids` as [N, size]: each id and those after it, padded with `padding`.
Tensor SequenceEnumerate(const Tensor& ids, int64_t size, int64_t padding = 0);

// The convolution of `x` [N, inputs] with `weight` [outputs, inputs, size], as PyTorch defines it,
// plus `bias` [outputs] if it is given. The result is [N, outputs].
Tensor SequenceConv(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                    const WindowOptions& options = {});

}  // namespace lode
