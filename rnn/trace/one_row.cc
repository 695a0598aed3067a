#include "lode/rnn/trace/one_row.h"

#include <algorithm>

namespace lode::internal {
namespace {

// A step's `type` with the first levels of `like`. Below those, each sequence has one child.
TensorType UnderLevels(const TensorType& type, const LoD& like) {
  if (type.shape.rank() == 0 || type.shape[0] != 0) return type;
  LoD lod = like.Outer(std::min(like.levels(), type.lod.levels()));
  const int64_t rows = lod.levels() > 0 ? lod.rows() : 1;
  while (lod.levels() < type.lod.levels())
    lod = lod.Nest(LoD::FromLengths({std::vector<int64_t>(rows, 1)}));
  return {type.shape.With(0, rows), type.dtype, lod};
}

}  // namespace

std::vector<TensorType> TypesForOneRow(const Graph& step) {
  std::vector<TensorType> types(step.values.size());
  std::ranges::transform(step.values, types.begin(), [](const Value& value) {
    return value.source == Value::kCaptured ? value.type : UnderLevels(value.type, {});
  });
  for (const Node& node : step.nodes) {
    if (node.rowwise) continue;
    LoD deepest;
    Tensors operands;
    for (const int v : node.inputs) {
      operands.push_back(Access::Hollow(types[v], {.kind = Origin::kTraced}));
      if (step.values[v].ragged() && types[v].lod.levels() > deepest.levels())
        deepest = types[v].lod;
    }
    Verdict verdict;
    try {
      if (node.op.def().expand == nullptr) node.op.Infer(operands, verdict);
    } catch (const Error&) {
      verdict.outputs.clear();
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const int v = node.outputs[i];
      types[v] = i < verdict.outputs.size() ? verdict.outputs[i]
                                            : UnderLevels(step.values[v].type, deepest);
    }
  }
  return types;
}

}  // namespace lode::internal
