// Convolution over sequences.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/nn/parameters.h"
#include "lode/ops/convolution.h"

namespace lode {

// The first three are those of `WindowOptions`.
struct ConvolutionOptions {
  bool causal = false;
  int64_t dilation = 1;
  std::optional<int64_t> start = {};
  // Whether a bias is added.
  bool bias = true;
};

// `SequenceConv` with the parameters of PyTorch's `Conv1d`: "weight" [outputs, inputs, size] and
// "bias" [outputs]. It equals that layer with `padding = size / 2 * dilation`, cut to the length.
class Convolution {
 public:
  Convolution(const Parameters& parameters, int64_t inputs, int64_t outputs, int64_t size,
              const ConvolutionOptions& options = {});

  // [N, inputs] with a LoD, to [N, outputs] with the same.
  Tensor operator()(const Tensor& x) const;

 private:
  WindowOptions window_;
  Parameter weight_;
  Parameter bias_;
};

}  // namespace lode
