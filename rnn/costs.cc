// What a program costs in cache and in memory.
#include <algorithm>

#include "lode/rnn/program.h"

namespace lode::internal {

int64_t Program::TileRows() const {
  // With no weights to share among rows, a tile's wide values should fit L1 with their gradients.
  constexpr int64_t kWideTileBytes = int64_t{12} * 1024;
  if (wide_bytes > weight_bytes) return std::max<int64_t>(kWideTileBytes / wide_bytes, 1);
  // The product reads its weights again for every 6 rows. From L2 that is free, so tiles can be
  // small enough for each value to be in L1 when it is read. Larger weights want more rows a pass.
  constexpr int64_t kRows = 6;
  constexpr int64_t kTileBytes = int64_t{96} * 1024;
  constexpr int64_t kWeightBytes = int64_t{320} * 1024;
  constexpr int64_t kMostStrips = 8;
  const int64_t strips =
      weight_bytes > kWeightBytes ? kMostStrips : kTileBytes / (kRows * row_bytes + 1);
  return kRows * std::clamp<int64_t>(strips, 1, kMostStrips);
}

int64_t Program::WindowSteps() const {
  // A window should stay in L2, but a very short one would save little memory.
  constexpr int64_t kWindowBytes = int64_t{384} * 1024;
  return std::clamp<int64_t>(kWindowBytes / (TileRows() * window_bytes + 1), 8, 32);
}

int64_t Program::CheckpointBytes() const {
  int64_t bytes = 0;
  for (const Checkpoint& memory : checkpoints) bytes += slabs[memory.state].row_bytes();
  return bytes;
}

Program CompileForTraining(const Plan& plan) {
  std::vector<bool> wanted;
  for (int v = 0; v < plan.graph.value_count(); ++v)
    wanted.push_back(plan.stages[v] < Stage::kLoop && IsFloat(plan.graph.values[v].type.dtype));
  return CompileForward(plan, wanted);
}

int64_t KeptBytes(const Plan& plan, const Program& program) {
  const Graph& graph = plan.graph;
  std::vector<bool> kept(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (plan.StageOf(node) <= Stage::kStatic ||
        (plan.StageOf(node) == Stage::kLoop && node.rowwise))
      continue;
    const OpTraits& traits = node.op.traits();
    for (int i = 0; i < std::ssize(node.inputs); ++i)
      kept[node.inputs[i]] = kept[node.inputs[i]] || traits.reads_inputs.Has(i);
    for (int i = 0; i < std::ssize(node.outputs); ++i)
      kept[node.outputs[i]] = traits.reads_outputs.Has(i);
  }
  int64_t bytes = program.CheckpointBytes() / program.WindowSteps();
  for (int v = graph.value_count() - 1; v >= 0; --v) {
    const Program::Entry& entry = program.entries[v];
    if (entry.value.defined() && !entry.is_view) {
      const Slab& slab = program.slabs[entry.value.slab];
      kept[v] = kept[v] || (slab.extent == Extent::kTokens && slab.read_backward);
    }
    const Value& value = graph.values[v];
    if (!kept[v] || value.source == Value::kCaptured || value.ragged()) continue;
    const Node* maker = graph.Maker(v);
    if (maker != nullptr && maker->view_offset >= 0 && plan.stages[v] != Stage::kLoop &&
        graph.values[maker->inputs[0]].type.shape.cols() == value.type.shape.cols()) {
      kept[maker->inputs[0]] = true;  // They share their memory.
    } else {
      bytes += value.type.shape.cols() * SizeOf(value.type.dtype);
    }
  }
  return bytes;
}

}  // namespace lode::internal
