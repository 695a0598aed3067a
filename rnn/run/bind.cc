#include "lode/rnn/run/bind.h"

#include "lode/autograd/recording.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/gather.h"
#include "lode/ops/index/take.h"
#include "lode/ops/sequence.h"

namespace lode::internal {
namespace {

// `tensor` with only its last `levels` levels, having checked that this leaves one item for each
// sequence of `lod`.
Tensor OneForEachSequence(const Tensor& tensor, int levels, const LoD& lod, std::string_view who) {
  const int level = lod.levels() - 1;
  const int above = LoDOf(tensor).levels() - levels;
  Tensor own = above == 0 ? tensor : tensor.WithLoD(LoDOf(tensor).Inner(above));
  const int64_t count = ItemCount(Access::Type(own));
  Require(count == lod.sequences(level), who, "the tensor ", tensor.shape(), " has ", count,
          levels > 0 ? " sequences" : " rows", ", but the recurrence has ", lod.sequences(level),
          " sequences and needs one for each");
  if (above > 0 && above == level && LoDOf(tensor).Outer(level) != lod.Outer(level)) {
    Fail(who, "the tensor's LoD ", LoDOf(tensor),
         " groups the sequences differently from the recurrence's, ", lod);
  }
  return own;
}

}  // namespace

Bound Bind(const Graph& graph, absl::Span<const Tensor> arguments,
           absl::Span<const Tensor> captured, const LoD& lod, const LoD& other_input_lod) {
  for (const absl::Span<const Tensor> tensors : {arguments, captured}) {
    for (const Tensor& tensor : tensors) Recording::Tracks(tensor, "DynamicRnn");
  }
  Bound bound = {Frame(graph.values.size())};
  for (int v = 0; v < graph.value_count(); ++v) {
    const Value& value = graph.values[v];
    if (value.source == Value::kCaptured) {
      bound.frame[v] = captured[value.index];
    } else if (value.source == Value::kStatic) {
      bound.frame[v] = OneForEachSequence(arguments[value.index], value.type.lod.levels(), lod,
                                          value.ragged() ? "StaticSequence" : "Static");
    } else if (value.source == Value::kInput && value.index >= 0) {
      bound.frame[v] = arguments[value.index];
      const LoD own = LoDOf(bound.frame[v]).Outer(lod.levels());
      Require(own == lod || own == other_input_lod, "Input", "the tensor's LoD ", own,
              " differs from the recurrence's, ", lod);
    }
  }
  for (const Graph::Memory& memory : graph.memories) {
    const int64_t count = lod.sequences(lod.levels() - 1);
    if (memory.initial < 0) {
      bound.initial.push_back(Access::Zeros({memory.type.shape.With(0, count), memory.type.dtype}));
      continue;
    }
    const Tensor& given = arguments[memory.initial];
    const bool for_all = given.dim(0) == 1 && LoDOf(given).levels() == 0 && count != 1;
    bound.initial.push_back(for_all ? TakeRows(given, std::vector<int64_t>(count))
                                    : OneForEachSequence(given, 0, lod, "Memory"));
  }
  return bound;
}

Tensor RowForEachSequence(const Tensor& initial, const Tensor& like, int level) {
  // A step tensor shows no rows and no sequences, so the choice never depends on what is alive.
  const bool single =
      initial.rank() > 0 && ShapeOf(initial)[0] == 1 && LoDOf(initial).levels() == 0;
  if (!single || !like.defined() || LoDOf(like).sequences(level) == 1) return initial;
  return Gather(initial, 0 * SequenceLengths(like, level));
}

}  // namespace lode::internal
