#include "lode/nn/matrix_layer.h"

#include <algorithm>
#include <cmath>

#include "lode/framework/tracer.h"
#include "lode/nn/init.h"
#include "lode/nn/sequence_input.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/convolution.h"
#include "lode/ops/layout.h"
#include "lode/ops/padding.h"
#include "lode/ops/sequence.h"
#include "lode/ops/sequence/depthwise.h"
#include "lode/rnn/run/bind.h"

namespace lode::internal {

ShortConvolution::ShortConvolution(const Parameters& parameters, int64_t channels, int64_t size,
                                   bool bias)
    : channels_(channels), size_(size) {
  const double bound = 1 / std::sqrt(static_cast<double>(size));
  weight_ = parameters.Add("weight", {channels, 1, size}, init::Uniform(-bound, bound));
  if (bias) bias_ = parameters.Add("bias", {channels}, init::Uniform(-bound, bound));
}

Tensor ShortConvolution::operator()(const Tensor& x, Tensor& history) const {
  const bool fresh = !history.defined();
  if (fresh) history = Tensor::Zeros({1, size_ - 1, channels_}, x.dtype());
  const Tensor lengths = SequenceLengths(x);
  const Tensor kept = 0 * lengths + static_cast<double>(size_ - 1);
  const Tensor all = SequenceConcat({SequenceUnpad(RowForEachSequence(history, x, -1), kept), x});
  history = SequencePad(SequenceSlice(all, lengths, kept), {.length = size_ - 1});
  // This form streams, where the last history is not used.
  if (fresh) return SequenceConv(x, weight_, bias(), {.causal = true, .groups = channels_});
  return SequenceConv(all, weight_, bias(), {.groups = channels_, .padding = 0});
}

Tensor ShortConvolution::operator()(Step& step, const Tensor& x, const Tensor& history) const {
  const StepMemory past = MemoryFrom(step, history, history_shape(), x.dtype());
  const Tensor window = Concat({past.previous(), Unsqueeze(x, 1)});
  past.Update(Slice(window, 1, size_));
  return ConvolveWindows(window, weight_, bias());
}

StepMemory MemoryFrom(Step& step, const Tensor& initial, const Shape& row, DType dtype) {
  return initial.defined() ? step.Memory(initial) : step.Memory(row, dtype);
}

RecurrentState MatrixLayerForm::ForStep(const Tensor& x, RecurrentState state) const {
  RequireRowsOf(width, x, "x", name);
  const auto fit = [&](std::vector<Tensor>& given, const std::vector<Shape>& rows, char list) {
    Require(given.empty() || given.size() == rows.size(), name, "the state has ", given.size(),
            " tensors in ", list, ", but the layer has ", rows.size());
    for (size_t i = 0; i < given.size(); ++i) {
      Require(given[i].rank() > 0 && ShapeOf(given[i]).Without(0) == rows[i], name, "state.", list,
              "[", i, "] is ", ShapeOf(given[i]), ", but must have rows of ", rows[i]);
    }
    given.resize(rows.size());
  };
  fit(state.h, {memory}, 'h');
  fit(state.c, histories, 'c');
  return state;
}

RecurrentState MatrixLayerForm::ForSequences(const Tensor& x, const RecurrentState& state) const {
  RecurrentState full = ForStep(x, state);
  RequireSequences(x, "x", name);
  const int64_t sequences = LoDOf(x).sequences(-1);
  for (const Tensor& history : state.c) {
    if (IsKept({x, history}, name)) continue;  // The counts are those of a later call.
    Require(ShapeOf(history)[0] == sequences || ShapeOf(history)[0] == 1, name,
            "the state has the history ", ShapeOf(history), ", but x has ", sequences,
            " sequences");
  }
  return full;
}

void RequirePositive(std::string_view who, std::string_view names, const Shape& sizes) {
  Require(std::ranges::min(sizes) > 0, who, names, " are ", sizes, ", but must all be positive");
}

Tensor TimeStepBias(const Shape& shape, DType dtype, Random random) {
  const Tensor steps =
      Exp(init::Uniform(std::log(0.001), std::log(0.1))(shape, DType::kFloat64, random));
  return Cast(Log(Exp(steps) - 1), dtype);
}

}  // namespace lode::internal
