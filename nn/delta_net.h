// The gated delta rule of Yang, Kautz and Hatamizadeh 2024.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "lode/nn/linear.h"
#include "lode/nn/matrix_layer.h"
#include "lode/nn/normalization.h"
#include "lode/nn/recurrent.h"

namespace lode {

// How a `GatedDeltaNet` is built and run. The defaults are its authors'.
struct GatedDeltaNetOptions {
  // The size of a head's values; by default twice that of its keys. Their `head_dim * expand_v`.
  std::optional<int64_t> value_size = {};
  // A multiple of the heads, which then share their queries and keys: their `num_v_heads`.
  std::optional<int64_t> value_heads = {};
  // Whether the output is gated: their `use_gate`.
  bool gate = true;
  // Doubles the strength of a write, so that it can turn a memory over: their `allow_neg_eigval`.
  bool negative_eigenvalues = false;
  // The taps of the convolutions, and whether they have a bias.
  int64_t conv_size = 4;
  bool conv_bias = false;
  // Of the output's norm.
  double epsilon = 1e-5;
  // As in `RnnOptions`.
  Executor executor = Executor::kPlanned;
  bool recompute = false;
};

// The module `GatedDeltaNet` of `flash-linear-attention`, with its parameters' names, shapes and
// initial values. It is the mixer alone, with no residual connection. In its state, `h` holds the
// memory [sequences, value_heads, key_size, value_size], and `c` the last inputs of the
// convolutions of the queries, the keys and the values, each [sequences, conv_size - 1, channels].
class GatedDeltaNet {
 public:
  GatedDeltaNet(const Parameters& parameters, int64_t width, int64_t heads, int64_t key_size,
                const GatedDeltaNetOptions& options = {});

  // Runs over the innermost sequences of `x` [rows, width]. The output has the same shape.
  RecurrentResult operator()(const Tensor& x, const RecurrentState& state = {}) const;

  // One time step, with the same bits, as part of a step function of your own. Adds the memories
  // of `c` and then `h` to `step`, and returns the output.
  Tensor operator()(Step& step, const Tensor& x, const RecurrentState& state = {}) const;

 private:
  // One for each of the queries, the keys and the values.
  template <class T>
  using Three = std::array<T, 3>;

  Tensor Directions(const Tensor& convolved, double length) const;
  Tensor Advance(Step& step, const Tensor& x, const Three<Tensor>& convolved,
                 const Tensor& initial) const;

  GatedDeltaNetOptions options_;
  int64_t heads_, key_size_, value_heads_, value_size_;
  Parameter a_log_, dt_bias_;
  Three<Linear> in_;
  Linear forget_, write_;
  Three<internal::ShortConvolution> conv_;
  std::optional<Linear> gate_;
  RmsNormalization norm_;
  Linear out_;
  internal::MatrixLayerForm form_;
};

}  // namespace lode
