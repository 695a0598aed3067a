#include "lode/nn/delta_net.h"

#include <cmath>
#include <vector>

#include "lode/nn/init.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/layout.h"
#include "lode/ops/norm.h"
#include "lode/ops/reduce.h"
#include "lode/rnn/dynamic_rnn.h"

namespace lode {
namespace {

constexpr std::string_view kGatedDeltaNet = "GatedDeltaNet";

GatedDeltaNetOptions Completed(int64_t width, int64_t heads, int64_t key_size,
                               GatedDeltaNetOptions options) {
  options.value_heads = options.value_heads.value_or(heads);
  options.value_size = options.value_size.value_or(2 * key_size);
  internal::RequirePositive(
      kGatedDeltaNet, "the width, heads, key_size, value_heads, value_size and conv_size",
      {width, heads, key_size, *options.value_heads, *options.value_size, options.conv_size});
  internal::Require(*options.value_heads % heads == 0, kGatedDeltaNet, "value_heads, ",
                    *options.value_heads, ", is not a multiple of the ", heads, " heads");
  return options;
}

Tensor RandomLogRates(const Shape& shape, DType dtype, Random random) {
  return Log(init::Uniform(0, 16)(shape, dtype, random));
}

Linear Projection(const Parameters& parameters, int64_t inputs, int64_t outputs) {
  return {parameters, inputs, outputs, {.bias = false}};
}

}  // namespace

GatedDeltaNet::GatedDeltaNet(const Parameters& parameters, int64_t width, int64_t heads,
                             int64_t key_size, const GatedDeltaNetOptions& options)
    : options_(Completed(width, heads, key_size, options)),
      heads_(heads),
      key_size_(key_size),
      value_heads_(*options_.value_heads),
      value_size_(*options_.value_size),
      a_log_(parameters.Add("A_log", {value_heads_}, RandomLogRates)),
      dt_bias_(parameters.Add("dt_bias", {value_heads_}, internal::TimeStepBias)),
      in_{Projection(parameters / "q_proj", width, heads * key_size),
          Projection(parameters / "k_proj", width, heads * key_size),
          Projection(parameters / "v_proj", width, value_heads_ * value_size_)},
      forget_(Projection(parameters / "a_proj", width, value_heads_)),
      write_(Projection(parameters / "b_proj", width, value_heads_)),
      conv_{{{parameters / "q_conv1d", heads * key_size, options.conv_size, options.conv_bias},
             {parameters / "k_conv1d", heads * key_size, options.conv_size, options.conv_bias},
             {parameters / "v_conv1d", value_heads_ * value_size_, options.conv_size,
              options.conv_bias}}},
      gate_(options.gate ? Projection(parameters / "g_proj", width, value_heads_ * value_size_)
                         : std::optional<Linear>()),
      norm_(parameters / "o_norm", value_size_, {options.epsilon}),
      out_(Projection(parameters / "o_proj", value_heads_ * value_size_, width)),
      form_{kGatedDeltaNet,
            width,
            {value_heads_, key_size, value_size_},
            {conv_[0].history_shape(), conv_[1].history_shape(), conv_[2].history_shape()}} {}

// Queries or keys of this length, as [live, value_heads, key_size, 1].
Tensor GatedDeltaNet::Directions(const Tensor& convolved, double length) const {
  // The authors divide by sqrt(sum of squares + 1e-6).
  const auto size = static_cast<double>(key_size_);
  const Tensor gain = Tensor::Full({key_size_}, length / std::sqrt(size), convolved.dtype());
  Tensor each = RmsNorm(Reshape(Silu(convolved), {-1, heads_, key_size_}), gain, {1e-6 / size});
  if (value_heads_ > heads_) each = Concat(std::vector(value_heads_ / heads_, each), 2);
  return Reshape(each, {-1, value_heads_, key_size_, 1});
}

Tensor GatedDeltaNet::Advance(Step& step, const Tensor& x, const Three<Tensor>& convolved,
                              const Tensor& initial) const {
  const Tensor q = Directions(convolved[0], 1 / std::sqrt(static_cast<double>(key_size_)));
  const Tensor k = Directions(convolved[1], 1);
  const Tensor v = Reshape(Silu(convolved[2]), {-1, value_heads_, value_size_});
  const Tensor decay = Exp(-Exp(a_log_) * Softplus(forget_(x) + dt_bias_));
  Tensor strength = Sigmoid(write_(x));
  if (options_.negative_eigenvalues) strength = 2 * strength;

  const StepMemory s = internal::MemoryFrom(step, initial, form_.memory, x.dtype());
  const Tensor kept = Reshape(decay, {-1, value_heads_, 1, 1}) * s.previous();
  const Tensor correction = Unsqueeze(strength, 2) * (v - Sum(k * kept, 2));
  const Tensor next = kept + k * Unsqueeze(correction, 2);
  s.Update(next);

  const Tensor y = Reshape(norm_(Sum(q * next, 2)), {-1, value_heads_ * value_size_});
  return out_(gate_ ? y * Silu((*gate_)(x)) : y);
}

Tensor GatedDeltaNet::operator()(Step& step, const Tensor& x, const RecurrentState& state) const {
  const RecurrentState from = form_.ForStep(x, state);
  const auto convolved = [&](int i) { return conv_[i](step, in_[i](x), from.c[i]); };
  return Advance(step, x, {convolved(0), convolved(1), convolved(2)}, from.h[0]);
}

RecurrentResult GatedDeltaNet::operator()(const Tensor& x, const RecurrentState& state) const {
  RecurrentState from = form_.ForSequences(x, state);
  Three<Tensor> convolved;
  for (int i = 0; i < 3; ++i) convolved[i] = conv_[i](in_[i](x), from.c[i]);
  const auto function = [&](Step& step) {
    const auto now = [&](int i) { return step.Input(convolved[i]); };
    step.Output(Advance(step, step.Input(x), {now(0), now(1), now(2)}, from.h[0]));
  };
  const RnnResult run = DynamicRnn(
      x.lod(), function, {.executor = options_.executor, .recompute = options_.recompute});
  return {run.outputs[0], SequencePool(run.outputs[0], Pool::kLast), {run.finals, from.c}};
}

}  // namespace lode
