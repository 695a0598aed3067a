#include "lode/nn/mamba.h"

#include <vector>

#include "lode/nn/init.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cumulative.h"
#include "lode/ops/layout.h"
#include "lode/ops/matmul.h"
#include "lode/ops/reduce.h"
#include "lode/ops/transpose.h"
#include "lode/rnn/dynamic_rnn.h"

namespace lode {
namespace {

MambaOptions Completed(int64_t width, MambaOptions options) {
  options.dt_rank = options.dt_rank.value_or((width + 15) / 16);
  const Shape sizes = {width, options.state_size, options.conv_size, options.expand,
                       *options.dt_rank};
  internal::RequirePositive("Mamba", "the width, state_size, conv_size, expand and dt_rank", sizes);
  return options;
}

// The logarithms of 1, 2, 3, ... in each row.
Tensor CountingLogRates(const Shape& shape, DType dtype, Random /*random*/) {
  return Log(CumulativeSum(Tensor::Full(shape, 1, dtype)));
}

}  // namespace

Mamba::Mamba(const Parameters& parameters, int64_t width, const MambaOptions& options)
    : options_(Completed(width, options)),
      channels_(options.expand * width),
      a_log_(parameters.Add("A_log", {channels_, options.state_size}, CountingLogRates)),
      d_(parameters.Add("D", {channels_}, init::Constant(1))),
      in_(parameters / "in_proj", width, 2 * channels_, {.bias = options.bias}),
      conv_(parameters / "conv1d", channels_, options.conv_size, options.conv_bias),
      select_(parameters / "x_proj", channels_, *options_.dt_rank + 2 * options.state_size,
              {.bias = false}),
      interval_(parameters / "dt_proj", *options_.dt_rank, channels_,
                {.bias_init = internal::TimeStepBias}),
      out_(parameters / "out_proj", channels_, width, {.bias = options.bias}),
      form_{"Mamba", width, {options.state_size, channels_}, {conv_.history_shape()}} {}

// One half of the first product. Cutting the weight rather than the result copies nothing.
Tensor Mamba::Project(const Tensor& x, int64_t half) const {
  const auto own = [&](const Parameter& both) {
    return both.defined() ? Split(both, 2, 0)[half] : Tensor();
  };
  return Affine(x, own(in_.weight()), own(in_.bias()));
}

Tensor Mamba::Advance(Step& step, const Tensor& x, const Tensor& convolved,
                      const Tensor& initial) const {
  const Tensor u = Silu(convolved);
  const std::vector<Tensor> selected =
      Split(select_(u), {*options_.dt_rank, options_.state_size, options_.state_size});
  const Tensor dt = Softplus(interval_(selected[0]));
  const Tensor b = Unsqueeze(selected[1], 2);
  const Tensor c = Unsqueeze(selected[2], 2);

  const StepMemory h = internal::MemoryFrom(step, initial, form_.memory, x.dtype());
  const Tensor decay = Exp(Unsqueeze(dt, 1) * -Exp(Transpose(a_log_)));
  const Tensor next = decay * h.previous() + b * Unsqueeze(dt * u, 1);
  h.Update(next);
  return out_((Sum(c * next, 1) + d_ * u) * Silu(Project(x, 1)));
}

Tensor Mamba::operator()(Step& step, const Tensor& x, const RecurrentState& state) const {
  const RecurrentState from = form_.ForStep(x, state);
  return Advance(step, x, conv_(step, Project(x, 0), from.c[0]), from.h[0]);
}

RecurrentResult Mamba::operator()(const Tensor& x, const RecurrentState& state) const {
  RecurrentState from = form_.ForSequences(x, state);
  const Tensor convolved = conv_(Project(x, 0), from.c[0]);
  const auto function = [&](Step& step) {
    step.Output(Advance(step, step.Input(x), step.Input(convolved), from.h[0]));
  };
  const RnnResult run = DynamicRnn(
      x.lod(), function, {.executor = options_.executor, .recompute = options_.recompute});
  return {run.outputs[0], SequencePool(run.outputs[0], Pool::kLast), {run.finals, from.c}};
}

}  // namespace lode
