// A call of a region.
#include <algorithm>
#include <optional>

#include "lode/autograd/recording.h"
#include "lode/graph/plan/regions.h"
#include "lode/graph/run/stages.h"

namespace lode::internal {
namespace {

// The rows and the LoD that the operands share, if they have the types that the region was planned
// for. They may differ, since a single row broadcasts.
std::optional<TensorType> CommonRows(const Graph& calls, absl::Span<const Tensor> operands) {
  std::optional<TensorType> common;
  for (const Value& value : calls.values) {
    if (value.source == Value::kComputed) continue;
    const Tensor& operand = operands[value.index];
    const auto& [shape, dtype, lod] = Access::Type(operand);
    if (Access::IsTraced(operand) || lod.levels() != value.type.lod.levels()) return std::nullopt;
    if (value.source != Value::kInput) continue;
    if (!common) common = {shape, dtype, lod};
    if (common->lod.levels() == 0) common->lod = lod;
    if (shape.rows() < kFewestTiledRows || shape != value.type.shape.With(0, common->shape[0]) ||
        (lod.levels() > 0 && lod != common->lod)) {
      return std::nullopt;
    }
  }
  return common;
}

Tensors RunInTiles(const RegionOp& region, absl::Span<const Tensor> operands,
                   const TensorType& rows) {
  const Graph& graph = region.tiled->graph();
  Frame frame(graph.values.size());
  for (int v = 0; v < graph.value_count(); ++v) {
    const auto [type, source, index, child] = graph.values[v];
    if (source == Value::kComputed) continue;
    const int64_t constant = index - std::ssize(operands);
    frame[v] = constant >= 0 ? region.constants[constant] : operands[index];
    Recording::Tracks(frame[v], RegionOp::kTraits.name);
  }
  region.tiled->plan().Replay(Stage::kConstant, frame);
  RunRegion(region.tiled, rows.shape[0], frame);
  Tensors results;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const bool has_lod = region.calls.values[region.calls.outputs[i]].type.lod.levels() > 0;
    results.push_back(frame[graph.outputs[i]].WithLoD(has_lod ? rows.lod : LoD()));
  }
  return results;
}

}  // namespace

Tensors RegionOp::Compose(absl::Span<const Tensor> inputs) const {
  const Recording* tape = Recording::Active();
  const bool checks = tape != nullptr && tape->options().check_finite;
  if (const auto rows = checks ? std::nullopt : CommonRows(calls, inputs)) {
    try {
      return RunInTiles(*this, inputs, *rows);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The calls will say it again, and count the rows from the batch's first.
    }
  }
  const Frame frame = Interpret(calls, [&](const Value& source) { return inputs[source.index]; });
  return AsTensors(calls.OutputsIn(frame));
}

}  // namespace lode::internal
