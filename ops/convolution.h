// Sliding windows over innermost sequences. A window never crosses a boundary: what lies beyond its
// sequence is padding. Unless `stride` or `padding` is given there is one window for each row, and
// the LoD stays.
#pragma once

#include <concepts>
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

// Sizes in a picture, whose rows are [height, channels]: two integers, or one for both.
struct Size2d {
  Size2d(std::integral auto both) : Size2d(both, both) {}
  Size2d(std::integral auto in_time, std::integral auto in_height)
      : time(static_cast<int64_t>(in_time)), height(static_cast<int64_t>(in_height)) {}

  int64_t time;
  int64_t height;
};

// Where the windows of a picture lie. There are as many as fit, as in PyTorch, whose axis H is
// time.
struct Window2dOptions {
  // In place of a padding in time: a window ends at its row, so all its zeros lie before.
  bool causal = false;
  // These three are as in `WindowOptions`.
  Size2d stride = 1;
  Size2d dilation = 1;
  int64_t groups = 1;
  // The zeros on each side.
  Size2d padding = 0;
};

// PyTorch's `conv2d` of each sequence of `x` [N, height, inputs], with `weight` [outputs, inputs /
// groups, time, height] and perhaps `bias` [outputs]. The result is [M, height, outputs].
Tensor SequenceConv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const Window2dOptions& options = {});

// The convolution whose transpose is taken, as in PyTorch. `Size` is an integer or a `Size2d`.
template <class Size>
struct TransposedOptions {
  // The results for each row.
  Size stride = 1;
  Size dilation = 1;
  int64_t groups = 1;
  // The results that are dropped at each end.
  Size padding = 0;
  // Further results at the end: fewer than the stride or the dilation.
  Size output_padding = 0;
};

// PyTorch's `conv_transpose1d` of each sequence of `x` [N, inputs], with `weight` [inputs, outputs
// / groups, size] and perhaps `bias` [outputs]. A sequence of n rows gives (n - 1) stride +
// dilation (size - 1) + 1 + output_padding - 2 padding, or none. An empty one stays empty.
Tensor SequenceConvTransposed(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                              const TransposedOptions<int64_t>& options = {});

// The same for `x` [N, height, inputs] and `weight` [inputs, outputs / groups, time, height].
Tensor SequenceConvTransposed2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                const TransposedOptions<Size2d>& options = {});

}  // namespace lode
