// A recurrence over bands, as one over a batch in which each band is a sequence.
#include <vector>

#include "lode/graph/run/waves.h"
#include "lode/ops/index/take.h"
#include "lode/ops/layout.h"
#include "lode/rnn/call/recurrence_op.h"

namespace lode::internal {

Tensors ExpandBands(const RecurrenceOp& op, absl::Span<const Tensor> inputs) {
  const int64_t bands = op.bands;
  const auto merged = [&](const Tensor& x) {
    return Reshape(x.WithLoD({}), x.shape().Without(1).With(0, x.dim(0) * bands));
  };
  const auto parted = [&](const Tensor& x, const LoD& lod) {
    const Shape shape = x.shape().With(0, bands).Inserting(0, x.dim(0) / bands);
    return Reshape(x.WithLoD({}), shape).WithLoD(lod);
  };

  const LoD lod = inputs[0].lod();
  const absl::Span<const int64_t> offsets = lod.Offsets(-1);
  std::vector<int64_t> lengths;
  std::vector<int64_t> order;  // The merged rows of each band of each sequence, in turn.
  order.reserve(CheckedElements({lod.rows(), bands}));
  for (size_t s = 0; s + 1 < offsets.size(); ++s) {
    lengths.insert(lengths.end(), bands, offsets[s + 1] - offsets[s]);
    for (int64_t band = 0; band < bands; ++band) {
      for (int64_t row = offsets[s]; row < offsets[s + 1]; ++row)
        order.push_back(row * bands + band);
    }
  }
  const LoD apart = LoD::FromLengths({lengths});

  const Graph& step = op.body.executable()->graph();
  Tensors operands(inputs.begin(), inputs.end());
  operands[0] = Carrier(apart, RecurrenceOp::kTraits.name);
  for (const Value& value : step.values) {
    if (value.source != Value::kInput) continue;
    const Tensor& x = inputs[1 + value.index];
    Require(x.lod() == lod, "Input", "the tensor's LoD ", x.lod(),
            " differs from the recurrence's, ", lod);
    operands[1 + value.index] = TakeRows(merged(x), order, apart, Repeats::kNone);
  }
  for (const Graph::Memory& memory : step.memories) {
    if (memory.initial < 0) continue;
    const Tensor start = RowForEachSequence(inputs[1 + memory.initial], inputs[0], -1);
    Require(start.dim(0) == lod.sequences(-1), "Memory", "the tensor is ", start.shape(),
            ", but needs one row, or a row for each of ", lod.sequences(-1), " sequences");
    operands[1 + memory.initial] = merged(start);
  }

  RnnOptions options = op.options;
  options.level = 0;
  Tensors results = RecurrenceOp{op.body, options}.Expand(operands);
  const std::vector<int64_t> back = Inverse(order);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = i < step.outputs.size()
                     ? parted(TakeRows(results[i].WithLoD({}), back, {}, Repeats::kNone), lod)
                     : parted(results[i], lod.Outer(-1));
  }
  return results;
}

}  // namespace lode::internal
