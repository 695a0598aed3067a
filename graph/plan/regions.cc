#include "lode/graph/plan/regions.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "lode/graph/plan/open.h"
#include "lode/graph/plan/sets.h"

namespace lode::internal {
namespace {

// What a call brings to a region.
struct Share {
  int64_t weights = 0;
  bool convolves = false;  // It reads other rows than its own, which must all be there by then.
};

// None if the call cannot run in tiles, or is better run on all the rows.
std::optional<Share> ShareOf(const Graph& graph, const Node& node, const std::vector<int>& uses) {
  if (node.op.def().expand != nullptr || !TakesPlainRows(graph, node)) return std::nullopt;
  Node call;
  const Graph kernels = Open({Excerpt(graph, {node}, uses, call)}, std::nullopt).graph;
  const std::vector<bool> fixed = kernels.FromWeightsAlone();
  if (std::ranges::any_of(kernels.outputs, [&](int v) { return fixed[v]; })) return std::nullopt;
  Share share;
  for (const Node& kernel : kernels.nodes) {
    if (fixed[kernel.outputs[0]]) continue;
    const bool convolves = kernel.tiles && kernels.Maker(kernel.inputs[0]) == nullptr;
    if (!kernel.rowwise && !convolves) return std::nullopt;
    share.convolves |= convolves;
    for (const int input : kernel.inputs)
      share.weights += fixed[input] ? kernels.values[input].type.shape.elements() : 0;
  }
  return share.weights <= kMostTiledWeights ? std::optional(share) : std::nullopt;
}

// The kernels of a region, as a loop that has them all. A convolution's input is shared by all
// tiles, as its weights are.
Plan PlanRegion(Graph kernels, int operands) {
  for (Value& value : kernels.values) {
    if (value.source == Value::kCaptured) value.index += operands;
    if (value.source == Value::kStatic) value.source = Value::kCaptured;
    value.type.lod = {};
  }
  std::vector<Stage> stages = EarliestStages(kernels);
  for (Node& node : kernels.nodes) {
    if (stages[node.outputs[0]] == Stage::kConstant) continue;
    for (const int output : node.outputs) stages[output] = Stage::kLoop;
    if (node.rowwise) continue;
    const Value rows = kernels.values[node.inputs[0]];
    node.inputs[0] = kernels.AddValue({rows.type, Value::kCaptured, rows.index});
    stages.push_back(Stage::kConstant);
    node.rowwise = true;
    node.lined_up = {};
  }
  return {.graph = std::move(kernels), .stages = std::move(stages), .is_region = true};
}

class RegionFinder {
 public:
  explicit RegionFinder(const Graph& graph)
      : graph_(graph),
        uses_(graph.UseCounts()),
        same_rows_(graph.value_count()),
        inside_(uses_.size()) {}

  // Nodes that do not read the open region go before it, so that it may grow past them.
  std::vector<Node> Run() && {
    std::vector<std::optional<Share>> shares;
    shares.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) {
      if (!shares.emplace_back(ShareOf(graph_, node, uses_))) continue;
      for (const int input : node.inputs) {
        if (graph_.values[input].type.shape.rows() == 0) same_rows_.Join(input, node.outputs[0]);
      }
    }
    for (size_t n = 0; n < shares.size(); ++n) {
      const Node& node = graph_.nodes[n];
      const std::optional<Share>& share = shares[n];
      if (share ? !Continues(node, *share) : ReadsRegion(node)) Close();
      (share ? open_ : done_).push_back(node);
      for (const int output : node.outputs) inside_[output] = share.has_value();
      if (share) weights_ += share->weights;
    }
    Close();
    return std::move(done_);
  }

 private:
  bool ReadsRegion(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](int input) { return inside_[input]; });
  }

  bool Continues(const Node& node, const Share& share) {
    constexpr size_t kMostNodes = 256;
    return !open_.empty() && open_.size() < kMostNodes &&
           weights_ + share.weights <= kMostTiledWeights &&
           !(share.convolves && ReadsRegion(node)) &&
           same_rows_.Of(node.outputs[0]) == same_rows_.Of(open_[0].outputs[0]);
  }

  void Close() {
    if (open_.size() > 1) {
      Node call;
      RegionOp region = {Excerpt(graph_, open_, uses_, call)};
      Model kernels = Open({region.calls}, std::nullopt);
      region.tiled = std::make_shared<const Executable>(
          PlanRegion(std::move(kernels.graph), static_cast<int>(call.inputs.size())));
      region.constants = std::move(kernels.constants);
      call.op = Op::Of(std::move(region));
      done_.push_back(std::move(call));
    } else {
      done_.insert(done_.end(), open_.begin(), open_.end());
    }
    for (const Node& node : std::exchange(open_, {})) {
      for (const int output : node.outputs) inside_[output] = false;
    }
    weights_ = 0;
  }

  const Graph& graph_;
  const std::vector<int> uses_;
  Sets same_rows_;
  std::vector<bool> inside_;  // By value: whether the open region makes it.
  std::vector<Node> open_;
  int64_t weights_ = 0;
  std::vector<Node> done_;
};

}  // namespace

Graph FindRegions(Graph graph) {
  graph.nodes = RegionFinder(graph).Run();
  graph.Renumber();
  return graph;
}

}  // namespace lode::internal
