// Sliding windows over innermost sequences. A window never crosses a boundary: what lies beyond its
// sequence is padding. Unless `stride` or `padding` is given there is one window for each row, and
// the LoD stays.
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
  // The distance between windows; the first is that of the first row.
  int64_t stride = 1;
  // Of `SequenceConv` only: cuts the inputs and the outputs into this many parts, and each part of
  // the outputs sees its own part of the inputs. As many as there are inputs is depthwise.
  int64_t groups = 1;
  // In place of `causal` or `start`: this many zeros lie on each side of a sequence, and there are
  // as many windows as fit, as in PyTorch. That may be none, and is none for an empty sequence.
  std::optional<int64_t> padding = {};
};

// The `size` taps of each window of `x` [N, ...], as [M, ..., size], padded with zeros. Any dtype.
Tensor SequenceWindows(const Tensor& x, int64_t size, const WindowOptions& options = {});

// The int64 vector `ids` as [N, size]: each id and those after it, padded with `padding`.
Tensor SequenceEnumerate(const Tensor& ids, int64_t size, int64_t padding = 0);

// The convolution of `x` [N, inputs] with `weight` [outputs, inputs / groups, size], as PyTorch
// defines it, plus `bias` [outputs] if it is given. The result has a row of outputs for each
// window.
Tensor SequenceConv(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                    const WindowOptions& options = {});

}  // namespace lode
