#include "lode/graph/graph.h"

#include <algorithm>

#include "lode/autograd/apply.h"
#include "lode/autograd/trials.h"
#include "lode/framework/allowance.h"

namespace lode::internal {
namespace {

absl::InlinedVector<Tensor, 4> InputsOf(const Node& node, const Frame& frame) {
  absl::InlinedVector<Tensor, 4> inputs;
  inputs.reserve(node.inputs.size());
  for (const int input : node.inputs) inputs.push_back(frame[input]);
  return inputs;
}

// An op that is composed anew may not give the outputs that only its gradient kernel read.
void Put(Tensors outputs, const Node& node, Frame& frame) {
  RequireAsTried(node.op, node.tried_sizes, outputs);
  for (size_t i = 0; i < std::min(outputs.size(), node.outputs.size()); ++i)
    frame[node.outputs[i]] = std::move(outputs[i]);
}

}  // namespace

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

std::vector<bool> Graph::FromWeightsAlone() const {
  std::vector<bool> fixed(values.size());
  for (int v = 0; v < value_count(); ++v) fixed[v] = values[v].source != Value::kInput;
  for (const Node& node : nodes) {
    const bool own = std::ranges::all_of(node.inputs, [&](int input) { return fixed[input]; });
    for (const int output : node.outputs) fixed[output] = own && !node.op.traits().draws;
  }
  return fixed;
}

std::vector<Tensor> Graph::OutputsIn(const Frame& frame) const {
  std::vector<Tensor> all(outputs.size());
  std::ranges::transform(outputs, all.begin(), [&](int v) { return frame[v]; });
  return all;
}

void Replay(const Node& node, Frame& frame) {
  Put(Run(node.op, InputsOf(node, frame)), node, frame);
}

void Rerun(const Node& node, Frame& frame) {
  Put(Rerun(node.op, InputsOf(node, frame)), node, frame);
}

void Interpret(const Graph& graph, Frame& frame) {
  // Graphs within graphs are run many times over, which a small file must not make endless.
  constexpr uint64_t kForValue = 256;
  Spend(kForValue * (graph.values.size() + 1), "the work of running its ops");
  std::vector<int> uses = graph.UseCounts();
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs)
      Require(frame[input].defined(), node.op.name(), "an operand is an output that no op gives");
    if (!frame[node.outputs[0]].defined()) Rerun(node, frame);
    for (const int input : node.inputs) {
      if (--uses[input] == 0) frame[input] = {};
    }
    for (const int output : node.outputs) {
      if (uses[output] == 0) frame[output] = {};
    }
  }
}

Frame Interpret(const Graph& graph, absl::FunctionRef<Tensor(const Value&)> source) {
  Frame frame(graph.values.size());
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source != Value::kComputed) frame[v] = source(graph.values[v]);
  }
  Interpret(graph, frame);
  return frame;
}

}  // namespace lode::internal
