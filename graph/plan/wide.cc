#include "lode/graph/plan/wide.h"

#include <algorithm>

#include "lode/graph/plan/sets.h"

#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

// Smaller values are best run many rows at a time, which shares the cost of each kernel call.
constexpr int64_t kLeastElements = 256;

}  // namespace

bool Widens(const Graph& graph, const Node& node) {
  return node.rowwise && AsProduct(node.op) == nullptr &&
         std::ranges::all_of(node.inputs, [&](int input) {
           return graph.values[input].source == Value::kCaptured ||
                  Dwarfs(graph, node.outputs[0], input);
         });
}

std::vector<bool> FindWide(const Graph& graph) {
  const auto is_large = [](const Value& value) {
    return value.source != Value::kCaptured && value.type.shape.rank() > 2 &&
           value.type.shape.cols() >= kLeastElements;
  };
  if (std::ranges::none_of(graph.values, is_large)) return {};

  Sets sets(graph.value_count());
  std::vector<int> large;  // Those that a node widens to, or narrows from.
  for (const Node& node : graph.nodes) {
    const int output = node.outputs[0];
    if (!node.rowwise) continue;
    if (Widens(graph, node)) large.push_back(output);
    for (const int input : node.inputs) {
      if (graph.values[input].source == Value::kCaptured || Dwarfs(graph, output, input)) continue;
      if (!Dwarfs(graph, input, output)) {
        sets.Join(input, output);
      } else if (node.view_offset < 0 && AsProduct(node.op) == nullptr) {
        large.push_back(input);
      }
    }
  }
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].reads_memory()) sets.Join(v, graph.memories[graph.values[v].index].next);
  }

  std::vector<bool> has_memory(graph.values.size());
  std::vector<bool> wide(graph.values.size());
  for (const Graph::Memory& memory : graph.memories) has_memory[sets.Of(memory.next)] = true;
  for (const int v : large) {
    if (is_large(graph.values[v]) && has_memory[sets.Of(v)]) wide[sets.Of(v)] = true;
  }
  for (int v = 0; v < graph.value_count(); ++v) wide[v] = wide[sets.Of(v)];
  return std::ranges::count(wide, true) > 0 ? wide : std::vector<bool>();
}

}  // namespace lode::internal
