#include <algorithm>
#include <ranges>
#include <utility>

#include "lode/graph/plan/plan.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/layout.h"
#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

// One term of a sum: `value`, or its product with `weight`.
struct Term {
  int value;
  int weight = -1;
  Op product;
};
using Terms = absl::InlinedVector<Term, 6>;

class Reorderer {
 public:
  explicit Reorderer(Graph& graph)
      : graph_(graph), uses_(graph.UseCounts()), stages_(EarliestStages(graph)) {}

  // Appends nodes that compute what `node` does, last first. The sums and products that they take
  // in lose their use, and are left for `Prune`.
  void Rewrite(const Node& node, std::vector<Node>& reversed) {
    Terms terms;
    if (uses_[node.outputs[0]] > 0 && IsSum(node)) Collect(node, terms);
    const auto is_product = [](const Term& term) { return term.weight >= 0; };
    if (terms.size() < 2 || std::ranges::none_of(terms, is_product)) {
      reversed.push_back(node);
      return;
    }
    std::ranges::stable_sort(terms, {}, [&](const Term& term) {
      return std::pair(stages_[term.value], is_product(term));
    });
    const size_t first = reversed.size();
    int sum = -1;
    for (const Term& term : terms) {
      if (sum < 0 && !is_product(term)) {
        sum = term.value;
        continue;
      }
      Node next = {.op = is_product(term) ? term.product : AddOp(),
                   .inputs = {term.value},
                   .dtype = node.dtype};
      if (is_product(term)) next.inputs.push_back(term.weight);
      if (sum >= 0) next.inputs.push_back(sum);
      if (!IsBias(term.value)) next.lined_up.Add(0);
      if (sum >= 0 && !IsBias(sum)) next.lined_up.Add(static_cast<int>(next.inputs.size()) - 1);
      const TensorType type = graph_.values[IsBias(term.value) ? term.value : node.outputs[0]].type;
      sum = &term == &terms.back() ? node.outputs[0] : graph_.AddValue({type});
      next.outputs = {sum};
      reversed.push_back(std::move(next));
    }
    std::reverse(reversed.begin() + static_cast<ptrdiff_t>(first), reversed.end());
  }

 private:
  const Shape& ShapeOf(int value) const { return graph_.values[value].type.shape; }
  bool IsBias(int value) const { return ShapeOf(value).rank() == 1; }

  // A product of matrices, or an addition of such matrices and biases.
  bool IsSum(const Node& node) const {
    const Shape& shape = ShapeOf(node.outputs[0]);
    if (!node.rowwise || shape.rank() != 2) return false;
    return AsProduct(node.op) != nullptr ||
           (node.op.traits().adds && std::ranges::all_of(node.inputs, [&](int input) {
              return ShapeOf(input) == shape || ShapeOf(input) == Shape{shape[1]};
            }));
  }

  // The terms from left to right. A sum may be too deep for recursion.
  void Collect(const Node& root, Terms& terms) {
    absl::InlinedVector<int, 8> pending;
    const auto open = [&](const Node& node) {
      const ProductForm* form = AsProduct(node.op);
      if (form != nullptr) CollectProduct(node, *form, terms);
      pending.insert(pending.end(), node.inputs.rbegin(),
                     node.inputs.rend() - (form != nullptr ? 2 : 0));
    };
    for (open(root); !pending.empty();) {
      const int value = pending.back();
      pending.pop_back();
      const Node* maker = graph_.Maker(value);
      if (maker != nullptr && uses_[value] == 1 && IsSum(*maker)) {
        uses_[value] = 0;
        open(*maker);
      } else {
        terms.push_back({value});
      }
    }
  }

  void CollectProduct(const Node& node, ProductForm form, Terms& terms) const {
    const Node* concat = graph_.Maker(node.inputs[0]);
    // Parts that all become known together are better as one product.
    const auto earlier = [&](int part) { return stages_[part] < stages_[node.inputs[0]]; };
    if (concat == nullptr || !concat->op.traits().joins ||
        std::ranges::none_of(concat->inputs, earlier)) {
      terms.push_back({node.inputs[0], node.inputs[1], node.op});
      return;
    }
    form.offset = 0;
    for (const int part : concat->inputs) {
      terms.push_back({part, node.inputs[1], ProductOp(form)});
      form.offset += ShapeOf(part)[1];
    }
  }

  Graph& graph_;
  std::vector<int> uses_;
  const std::vector<Stage> stages_;
};

}  // namespace

Graph ReorderSums(Graph graph) {
  Reorderer reorderer(graph);
  std::vector<Node> nodes;
  nodes.reserve(2 * graph.nodes.size());
  for (const Node& node : std::views::reverse(graph.nodes)) reorderer.Rewrite(node, nodes);
  std::ranges::reverse(nodes);
  graph.nodes = std::move(nodes);
  graph.Renumber();
  return graph;
}

}  // namespace lode::internal
