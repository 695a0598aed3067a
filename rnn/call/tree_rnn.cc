#include "lode/rnn/tree_rnn.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"
#include "lode/rnn/run/loop.h"
#include "lode/rnn/run/stepwise.h"
#include "lode/rnn/trace/step_tracer.h"

namespace lode {
namespace {

using internal::Graph;
using internal::Plan;

using internal::Trace;
using internal::Waves;

// The numbers 0, 1, ... grouped by `keys`, which are below `groups`; negative keys are left out.
struct Buckets {
  Buckets(const std::vector<int64_t>& keys, int64_t groups) : offsets(groups + 1) {
    for (const int64_t key : keys) offsets[key + 1] += key >= 0 ? 1 : 0;
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    members.resize(offsets.back());
    std::vector<int64_t> next = offsets;
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      if (keys[i] >= 0) members[next[keys[i]]++] = i;
    }
  }
  std::vector<int64_t> offsets;
  std::vector<int64_t> members;
};

// A forest's nodes by height. A node's place in that order is its row of the state arrays.
class Heights {
 public:
  explicit Heights(const Forest& forest)
      : forest_(forest),
        by_height_(forest.heights(),
                   forest.heights().empty() ? 1 : std::ranges::max(forest.heights()) + 1),
        by_parent_(forest.parents(), std::ssize(forest.parents())),
        places_(internal::Inverse(by_height_.members)) {}

  int64_t count() const { return std::ssize(by_height_.offsets) - 1; }
  const std::vector<int64_t>& places() const { return places_; }

  // The nodes of the heights [begin, end).
  Waves Take(int64_t begin, int64_t end) const {
    const std::vector<int64_t>& starts = by_height_.offsets;
    Waves schedule = {.items = {by_height_.members.begin() + starts[begin],
                                by_height_.members.begin() + starts[end]},
                      .lane_count = std::ssize(forest_.roots()),
                      .is_tree = true,
                      .first_state = starts[begin]};
    for (int64_t height = begin; height < end; ++height)
      schedule.offsets.push_back(starts[height + 1] - starts[begin]);
    const absl::Span<const int64_t> trees = forest_.lod().Offsets(forest_.lod().levels() - 1);
    for (const int64_t node : schedule.items) {
      schedule.lanes.push_back(internal::SequenceOf(trees, node));
      for (int64_t i = by_parent_.offsets[node]; i < by_parent_.offsets[node + 1]; ++i) {
        schedule.children.push_back(places_[by_parent_.members[i]]);
      }
      schedule.child_offsets.push_back(std::ssize(schedule.children));
    }
    return schedule;
  }

 private:
  const Forest& forest_;
  Buckets by_height_;
  Buckets by_parent_;
  std::vector<int64_t> places_;
};

Trace TraceNode(const Forest& forest, const StepFunction& function) {
  const LoD& lod = forest.lod();
  return internal::StepTracer::Record(
      {"TreeRnn", internal::Domain::kTree, internal::Carrier(lod, "TreeRnn"), lod.levels() - 1},
      [&](Step& step, internal::StepTracer&) { function(step); });
}

// Runs a traced function on some waves, and returns its outputs in their order.
std::vector<Tensor> RunWaves(const Forest& forest, Trace trace, Waves schedule, bool only_leaves,
                             Executor executor, std::vector<Tensor>& states) {
  executor = internal::Choose(executor);
  const auto plan = std::make_shared<Plan>(MakePlan(std::move(trace.graph), executor));
  if (only_leaves) Unhoist(*plan);
  const Graph& graph = plan->graph;
  const int depth = forest.lod().levels();
  internal::Frame frame = Bind(graph, trace.arguments, trace.captured, forest.lod(),
                               only_leaves ? forest.leaf_lod() : LoD())
                              .frame;
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source != internal::Value::kInput) continue;
    const LoD lod = frame[v].lod();
    const bool by_node = lod.Outer(depth) == forest.lod();
    frame[v] = by_node ? internal::Arrange(frame[v], depth, schedule.items)
                       : frame[v].WithLoD(lod.Inner(depth));
  }
  for (size_t m = states.size(); m < graph.memories.size(); ++m)
    states.push_back(internal::Access::Allocate(graph.memories[m].type));
  if (executor == Executor::kStepwise)
    return RunStepwise(graph, frame, schedule, forest.lod(), states);
  plan->Replay(internal::Stage::kConstant, frame);
  plan->Replay(internal::Stage::kStatic, frame);
  return RunPlan(plan, std::make_shared<const Waves>(std::move(schedule)), std::move(frame),
                 states);
}

RnnResult Finish(const Forest& forest, const Heights& heights, const std::vector<Tensor>& outputs,
                 const std::vector<Tensor>& states) {
  RnnResult result;
  for (const Tensor& output : outputs)
    result.outputs.push_back(internal::ArrangeUnder(forest.lod(), output, heights.places()));
  std::vector<int64_t> roots = forest.roots();
  for (int64_t& root : roots) root = root < 0 ? -1 : heights.places()[root];
  const LoD coarse = forest.lod().Outer(forest.lod().levels() - 1);
  for (const Tensor& state : states)
    result.finals.push_back(internal::TakeRows(state, roots, coarse, internal::Repeats::kNone));
  return result;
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
  const Heights heights(forest);
  std::vector<Tensor> states;
  const std::vector<Tensor> outputs =
      RunWaves(forest, TraceNode(forest, function), heights.Take(0, heights.count()), false,
               options.executor, states);
  return Finish(forest, heights, outputs, states);
}

RnnResult TreeRnn(const Forest& forest, const StepFunction& leaf, const StepFunction& branch,
                  const TreeOptions& options) {
  Trace leaves = TraceNode(forest, leaf);
  Trace branches = TraceNode(forest, branch);
  if (!SameSignature(leaves.graph, branches.graph)) {
    internal::Fail("TreeRnn", "the leaf function has ", Signature(leaves.graph),
                   ", but the branch function has ", Signature(branches.graph));
  }
  const Heights heights(forest);
  std::vector<Tensor> states;
  std::vector<Tensor> outputs =
      RunWaves(forest, std::move(leaves), heights.Take(0, 1), true, options.executor, states);
  const std::vector<Tensor> above =
      RunWaves(forest, std::move(branches), heights.Take(1, heights.count()), false,
               options.executor, states);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Concat({outputs[i], above[i]}, 0);
  return Finish(forest, heights, outputs, states);
}

Explanation Explain(const Forest& forest, const StepFunction& function,
                    const TreeOptions& options) {
  return Explanation(
      Draw(MakePlan(TraceNode(forest, function).graph, options.executor), options.executor));
}

}  // namespace lode
