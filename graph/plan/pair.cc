// The pass that lets independent recurrences run side by side.
#include <algorithm>
#include <array>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/autograd/fork.h"
#include "lode/graph/plan/plan.h"

namespace lode::internal {
namespace {

// Its operands and outputs are those of the first node, and then those of the second.
struct PairOp {
  static constexpr OpTraits kTraits = {.name = "SideBySide", .of_planner = true};

  std::array<Node, 2> nodes;
  int64_t weights;  // Of one of them.

  Tensors Compose(absl::Span<const Tensor> inputs) const {
    const int64_t cycles = std::min<int64_t>(ShapeOf(inputs[0]).rows(), 1 << 20) * (weights / 16);
    const auto both = SideBySide(2, cycles, [&](int64_t i) {
      const size_t count = nodes[i].inputs.size();
      Tensors own = Rerun(nodes[i].op, i == 0 ? inputs.first(count) : inputs.last(count));
      own.resize(nodes[i].outputs.size());
      return std::vector(own.begin(), own.end());
    });
    Tensors outputs(both[0].begin(), both[0].end());
    outputs.insert(outputs.end(), both[1].begin(), both[1].end());
    return outputs;
  }
};

Node Paired(const Node& first, const Node& second, int64_t weights) {
  Node both = {Op::Of(PairOp{{first, second}, weights}), first.inputs, first.outputs};
  both.inputs.insert(both.inputs.end(), second.inputs.begin(), second.inputs.end());
  both.outputs.insert(both.outputs.end(), second.outputs.begin(), second.outputs.end());
  return both;
}

}  // namespace

// An op that is made of others and reads weights, such as a recurrence, leaves threads waiting. So
// it is held back until its result is needed, and runs beside the next such op if that comes first.
Graph PairRecurrences(Graph graph) {
  const std::vector<bool> fixed = graph.FromWeightsAlone();
  std::vector<Node> nodes;
  const Node* held = nullptr;
  for (const Node& node : graph.nodes) {
    int64_t weights = 0;
    for (const int input : node.inputs) {
      const Shape& shape = graph.values[input].type.shape;
      if (fixed[input] && shape.rank() > 1) weights += shape.elements();
      if (held != nullptr && graph.Maker(input) == held)
        nodes.push_back(*std::exchange(held, nullptr));
    }
    if (fixed[node.outputs[0]] || weights == 0 || node.op.def().expand == nullptr) {
      nodes.push_back(node);
    } else if (held != nullptr) {
      nodes.push_back(Paired(*std::exchange(held, nullptr), node, weights));
    } else {
      held = &node;
    }
  }
  if (held != nullptr) nodes.push_back(*held);
  graph.nodes = std::move(nodes);
  graph.Renumber();
  return graph;
}

}  // namespace lode::internal
