// The selective state-space layer of Gu and Dao 2023.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/nn/linear.h"
#include "lode/nn/matrix_layer.h"
#include "lode/nn/recurrent.h"

namespace lode {

// How a `Mamba` is built and run. The defaults are its authors'.
struct MambaOptions {
  // The states of each channel: their `d_state`.
  int64_t state_size = 16;
  // The taps of the convolution: their `d_conv`.
  int64_t conv_size = 4;
  // The channels for each input.
  int64_t expand = 2;
  // The rank of the map to the time steps; by default a sixteenth of the width, rounded up.
  std::optional<int64_t> dt_rank = {};
  // Whether the convolution has a bias, and whether the first and last products have.
  bool conv_bias = true;
  bool bias = false;
  // As in `RnnOptions`.
  Executor executor = Executor::kPlanned;
  bool recompute = false;
};

// The module `Mamba` of `mamba_ssm`, with its parameters' names, shapes and initial values. It is
// the mixer alone, with no norm and no residual connection. In its state, `h` holds the memory
// [sequences, state_size, channels], and `c` the convolution's last inputs [sequences,
// conv_size - 1, channels].
class Mamba {
 public:
  Mamba(const Parameters& parameters, int64_t width, const MambaOptions& options = {});

  // Runs over the innermost sequences of `x` [rows, width]. The output has the same shape.
  RecurrentResult operator()(const Tensor& x, const RecurrentState& state = {}) const;

  // One time step, with the same bits, as part of a step function of your own. Adds the memories
  // of `c` and then `h` to `step`, and returns the output.
  Tensor operator()(Step& step, const Tensor& x, const RecurrentState& state = {}) const;

 private:
  Tensor Project(const Tensor& x, int64_t half) const;
  Tensor Advance(Step& step, const Tensor& x, const Tensor& convolved, const Tensor& initial) const;

  MambaOptions options_;
  int64_t channels_;
  Parameter a_log_, d_;
  Linear in_;
  internal::ShortConvolution conv_;
  Linear select_, interval_, out_;
  internal::MatrixLayerForm form_;
};

}  // namespace lode
