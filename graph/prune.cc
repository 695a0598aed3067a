#include <algorithm>
#include <ranges>

#include "lode/graph/graph.h"

namespace lode::internal {

Graph Prune(Graph graph) {
  std::vector<int> uses = graph.UseCounts();
  const auto unused = [&](const Node& node) {
    return !node.op.traits().draws &&
           std::ranges::all_of(node.outputs, [&](int output) { return uses[output] == 0; });
  };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!unused(node)) continue;
    for (const int input : node.inputs) --uses[input];
  }
  std::erase_if(graph.nodes, unused);
  graph.Renumber();
  return graph;
}

}  // namespace lode::internal
