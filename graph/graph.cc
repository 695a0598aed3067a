#include "lode/graph/graph.h"

#include "lode/autograd/apply.h"

namespace lode::internal {

void Graph::Renumber() {
  for (int node = 0; node < std::ssize(nodes); ++node) {
    for (const int output : nodes[node].outputs) values[output].index = node;
  }
}

std::vector<int> Graph::UseCounts() const {
  std::vector<int> uses(values.size());
  for (const Node& node : nodes) {
    for (const int input : node.inputs) ++uses[input];
  }
  for (const Memory& memory : memories) ++uses[memory.next];
  for (const int output : outputs) ++uses[output];
  return uses;
}

void Replay(const Node& node, Frame& frame) {
  absl::InlinedVector<Tensor, 4> inputs;
  for (const int input : node.inputs) inputs.push_back(frame[input]);
  Tensors outputs = Run(node.op, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) frame[node.outputs[i]] = std::move(outputs[i]);
}

}  // namespace lode::internal
