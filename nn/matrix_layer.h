// What the layers whose memory is a matrix share.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lode/graph/parameters.h"
#include "lode/nn/recurrent.h"

namespace lode::internal {

// A causal depthwise convolution that carries its history: each sequence's last `size - 1` rows.
// Its two forms give the same bits.
class ShortConvolution {
 public:
  ShortConvolution(const Parameters& parameters, int64_t channels, int64_t size, bool bias);

  // Over whole sequences. Moves `history`, undefined for zeros, on to their ends.
  Tensor operator()(const Tensor& x, Tensor& history) const;
  // One time step, which adds the history to `step` as a memory.
  Tensor operator()(Step& step, const Tensor& x, const Tensor& history) const;

  // The shape of one sequence's history.
  Shape history_shape() const { return {size_ - 1, channels_}; }

 private:
  Tensor bias() const { return bias_.defined() ? bias_.value() : Tensor(); }

  int64_t channels_;
  int64_t size_;
  Parameter weight_;
  Parameter bias_;
};

// A memory that starts from `initial` or, if that is undefined, from rows of zeros.
StepMemory MemoryFrom(Step& step, const Tensor& initial, const Shape& row, DType dtype);

// What a call of a layer must be given.
struct MatrixLayerForm {
  std::string_view name;
  int64_t width;
  Shape memory;  // These are of one sequence.
  std::vector<Shape> histories;

  // Checks a call on one step or on whole sequences. Returns `state`, with undefined tensors in
  // place of an empty list.
  RecurrentState ForStep(const Tensor& x, RecurrentState state) const;
  RecurrentState ForSequences(const Tensor& x, const RecurrentState& state) const;
};

// Throws in the name of `who` unless all `sizes`, which users know as `names`, are positive.
void RequirePositive(std::string_view who, std::string_view names, const Shape& sizes);

// Biases whose softplus, the length of a time step, is log-uniform between 0.001 and 0.1.
Tensor TimeStepBias(const Shape& shape, DType dtype, Random random);

}  // namespace lode::internal
