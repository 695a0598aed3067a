// Convolution over sequences.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/graph/parameters.h"
#include "lode/ops/convolution.h"

namespace lode {

// All but `bias` are those of `WindowOptions`.
struct ConvolutionOptions {
  bool causal = false;
  int64_t dilation = 1;
  std::optional<int64_t> start = {};
  // Whether a bias is added.
  bool bias = true;
  int64_t stride = 1;
  int64_t groups = 1;
  std::optional<int64_t> padding = {};
};

// `SequenceConv` with the parameters of PyTorch's `Conv1d`: "weight" [outputs, inputs / groups,
// size] and "bias" [outputs]. Given `padding`, it equals that layer on each sequence. By default it
// pads with `size / 2 * dilation`, and keeps one row for each `stride` rows, rounded up.
class Convolution {
 public:
  Convolution(const Parameters& parameters, int64_t inputs, int64_t outputs, int64_t size,
              const ConvolutionOptions& options = {});

  // [N, inputs] with a LoD, to a row of `outputs` for each window.
  Tensor operator()(const Tensor& x) const;

 private:
  WindowOptions window_;
  Parameter weight_;
  Parameter bias_;
};

}  // namespace lode
