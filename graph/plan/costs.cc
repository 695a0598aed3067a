// What a program costs in cache and in memory.
#include <algorithm>
#include <optional>
#include <ranges>

#include "lode/autograd/reads.h"
#include "lode/graph/plan/routine.h"

namespace lode::internal {
namespace {

// A captured scalar is most likely a number in a formula.
bool IsTrained(const Value& value) {
  return IsFloat(value.type.dtype) && value.type.shape.rank() > 0;
}

// A region has few values alive at a time, and the widest should take half of L1. Weights that lie
// beyond L1 want more rows a pass, and a call costs as much as a few dozen narrow rows.
int64_t RegionTileRows(const Program& program) {
  constexpr int64_t kValueBytes = int64_t{24} * 1024;
  int64_t widest = 1;
  for (const Slab& slab : program.slabs) {
    if (slab.extent == Extent::kTile || slab.extent == Extent::kTokens)
      widest = std::max(widest, slab.row_bytes());
  }
  const int64_t least = program.weight_bytes > kValueBytes ? 48 : 8;
  return std::clamp<int64_t>(kValueBytes / widest, least, 192) / 8 * 8;
}

// Marks the values that a program holds for every token.
void MarkKept(const Program& program, std::vector<bool>& kept) {
  for (size_t v = 0; v < kept.size(); ++v) {
    const Program::Entry& entry = program.entries[v];
    if (!entry.value.defined() || entry.is_view) continue;
    const Slab& slab = program.slabs[entry.value.slab];
    if (slab.extent == Extent::kTokens && slab.read_backward) kept[v] = true;
  }
}

// The same for a node that runs as an ordinary op, after its readers have been marked.
void MarkKept(const Graph& graph, const Node& node, std::vector<bool>& kept) {
  const int count = static_cast<int>(node.inputs.size());
  const auto takes = [&](int i) { return IsTrained(graph.values[node.inputs[i]]); };
  for (int i = 0; i < count; ++i) {
    if (GradientReads(node.op, i, count, takes)) kept[node.inputs[i]] = true;
  }
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    if (node.op.traits().reads_outputs.Has(i)) kept[node.outputs[i]] = true;
  }
  const int from = node.inputs[0];
  const int to = node.outputs[0];
  const auto cols = [&](int v) { return graph.values[v].type.shape.cols(); };
  if (kept[to] && node.view_offset >= 0 && cols(to) == cols(from)) {  // They share their memory.
    kept[to] = false;
    kept[from] = true;
  }
}

}  // namespace

int64_t Program::TileRows() const {
  if (is_region) return RegionTileRows(*this);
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
  std::vector<bool> wanted(plan.graph.values.size());
  for (int v = 0; v < plan.graph.value_count(); ++v)
    wanted[v] = plan.stages[v] < Stage::kLoop && IsTrained(plan.graph.values[v]);
  return CompileForward(plan, wanted);
}

int64_t KeptBytes(const Plan& plan, const Program& program) {
  const Graph& graph = plan.graph;
  std::vector<bool> kept(graph.values.size());
  MarkKept(program, kept);
  for (const Stage stage : {Stage::kAfter, Stage::kLoop, Stage::kBefore}) {
    const std::optional<Plan> tiled = stage != Stage::kLoop ? Tile(plan, stage) : std::nullopt;
    if (tiled) {
      MarkKept(CompileForTraining(*tiled), kept);
      continue;
    }
    for (const Node& node : std::views::reverse(graph.nodes)) {
      if (plan.StageOf(node) == stage && (stage != Stage::kLoop || !node.rowwise))
        MarkKept(graph, node, kept);
    }
  }
  int64_t bytes = program.CheckpointBytes() / program.WindowSteps();
  for (int v = 0; v < graph.value_count(); ++v) {
    const Value& value = graph.values[v];
    if (kept[v] && value.source != Value::kCaptured && !value.ragged())
      bytes += value.type.shape.cols() * SizeOf(value.type.dtype);
  }
  return bytes;
}

}  // namespace lode::internal
