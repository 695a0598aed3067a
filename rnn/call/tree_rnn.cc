#include "lode/rnn/tree_rnn.h"

#include <algorithm>
#include <string>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/rnn/call/recurrence_op.h"
#include "lode/rnn/run/stepwise.h"
#include "lode/rnn/run/trees.h"

namespace lode {
namespace {

using internal::Body;
using internal::Graph;
using internal::Tensors;
using internal::Trace;

// Its operands are the forest's parents, then those of each body.
struct TreeOp {
  static constexpr OpTraits kTraits = {.name = "TreeRnn", .constant = {0}};
  Body node;
  Body branch;  // If it is defined, `node` is for the leaves alone.
  TreeOptions options;

  void Fields(FieldVisitor& visit) {
    node.Visit(visit, "step");
    branch.Visit(visit, "branch");
    visit("executor", options.executor);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    Operands lined_up = {0};
    node.LineUp(rule, 1, lined_up);
    branch.LineUp(rule, 1 + node.operand_count(), lined_up);
    rule.PerSequence(lined_up);
    if (rule.tracing()) node.Declare(rule, 1, rule.lod(0));
  }

  Tensors Expand(absl::Span<const Tensor> inputs) const {
    const Forest forest(inputs[0]);
    const LoD leaves = branch.defined() ? forest.leaf_lod() : LoD();
    std::vector<internal::NodeFunction> functions;
    functions.push_back({node.executable(), node.executor(),
                         node.Bind(inputs.subspan(1), forest.lod(), leaves).frame});
    if (branch.defined()) {
      functions.push_back({branch.executable(), branch.executor(),
                           branch.Bind(inputs.last(branch.operand_count()), forest.lod()).frame});
    }
    return internal::Flatten(RunTrees(forest, std::move(functions)));
  }

  Tensors Compose(absl::Span<const Tensor> inputs) const {
    internal::Require(node.defined() && options.executor <= Executor::kStepwise &&
                          std::ssize(inputs) == 1 + node.operand_count() + branch.operand_count(),
                      kTraits.name, "its fields do not fit its ", inputs.size(), " operands");
    const absl::Span<const Tensor> first = inputs.subspan(1);
    const absl::Span<const Tensor> second = inputs.last(branch.operand_count());
    if (node.Fits(first, options.executor) &&
        (!branch.defined() || branch.Fits(second, options.executor))) {
      return Run(internal::Op::Of(*this), inputs);
    }
    return internal::Flatten(Replay(inputs));
  }

  Tensors Dual(absl::Span<const Tensor> inputs, Tensors& tangents) const {
    return node.Separate(Replay(inputs, tangents), tangents);
  }

  RnnResult Replay(absl::Span<const Tensor> inputs, absl::Span<const Tensor> tangents = {}) const {
    const auto replayed = [&](const Body& body, size_t first) {
      return body.Replayed(inputs.subspan(first),
                           tangents.empty() ? tangents : tangents.subspan(first));
    };
    const Forest forest(inputs[0]);
    if (!branch.defined()) return TreeRnn(forest, replayed(node, 1), options);
    return TreeRnn(forest, replayed(node, 1), replayed(branch, 1 + node.operand_count()), options);
  }
};

RnnResult ApplyTree(const TreeOp& op, const std::vector<Tensor>& operands) {
  return internal::Unflatten(ApplyAll(op, operands), op.node.executable()->graph().outputs.size());
}

Trace TraceNode(const Forest& forest, const StepFunction& function) {
  const LoD& lod = forest.lod();
  return internal::StepTracer::Record(
      {"TreeRnn", internal::Domain::kTree, internal::Carrier(lod, "TreeRnn"), lod.levels() - 1},
      [&](Step& step, internal::StepTracer&) { function(step); });
}

// The memories and outputs of a graph, in words.
std::string Signature(const Graph& graph) {
  std::string text = "memories";
  for (const Graph::Memory& memory : graph.memories) text += ' ' + Describe(memory.type, "nodes");
  text += " and outputs";
  for (const int output : graph.outputs) text += ' ' + Describe(graph.values[output].type, "nodes");
  return text;
}

bool SameSignature(const Graph& a, const Graph& b) {
  const auto same = [&](int in_a, int in_b) {
    const internal::TensorType& x = a.values[in_a].type;
    const internal::TensorType& y = b.values[in_b].type;
    return x.shape == y.shape && x.dtype == y.dtype && x.lod == y.lod;
  };
  return std::ranges::equal(a.outputs, b.outputs, same) &&
         std::ranges::equal(a.memories, b.memories, same, &Graph::Memory::next,
                            &Graph::Memory::next);
}

}  // namespace

RnnResult TreeRnn(const Forest& forest, const StepFunction& function, const TreeOptions& options) {
  std::vector<Tensor> operands = {forest.parent_tensor()};
  return ApplyTree({{TraceNode(forest, function), options.executor, operands}, {}, options},
                   operands);
}

RnnResult TreeRnn(const Forest& forest, const StepFunction& leaf, const StepFunction& branch,
                  const TreeOptions& options) {
  Trace leaves = TraceNode(forest, leaf);
  Trace branches = TraceNode(forest, branch);
  if (!SameSignature(leaves.graph, branches.graph)) {
    internal::Fail("TreeRnn", "the leaf function has ", Signature(leaves.graph),
                   ", but the branch function has ", Signature(branches.graph));
  }
  std::vector<Tensor> operands = {forest.parent_tensor()};
  return ApplyTree({{std::move(leaves), options.executor, operands, /*one_wave=*/true},
                    {std::move(branches), options.executor, operands},
                    options},
                   operands);
}

std::vector<const Body*> internal::BodiesOf(const Op& op) {
  if (const auto* recurrence = op.As<RecurrenceOp>()) return {&recurrence->body};
  const auto* tree = op.As<TreeOp>();
  if (tree == nullptr) return {};
  if (!tree->branch.defined()) return {&tree->node};
  return {&tree->node, &tree->branch};
}

Explanation Explain(const Forest& forest, const StepFunction& function,
                    const TreeOptions& options) {
  const internal::Plan plan =
      internal::PlanFor(options.executor, TraceNode(forest, function).graph);
  return Explanation(Draw(plan, options.executor == Executor::kPlanned));
}

}  // namespace lode
