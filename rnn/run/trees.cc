#include "lode/rnn/run/trees.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "lode/graph/run/stages.h"
#include "lode/ops/index/take.h"
#include "lode/ops/layout.h"
#include "lode/rnn/run/stepwise.h"

namespace lode::internal {
namespace {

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
        places_(Inverse(by_height_.members)) {}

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
      schedule.lanes.push_back(SequenceOf(trees, node));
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

// Runs a function on some waves, and returns its outputs in their order.
std::vector<Tensor> RunWaves(const Forest& forest, NodeFunction function, Waves schedule,
                             std::vector<Tensor>& states) {
  auto& [executable, executor, frame] = function;
  const Graph& graph = executable->graph();
  const int depth = forest.lod().levels();
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source != Value::kInput) continue;
    const LoD lod = frame[v].lod();
    const bool by_node = lod.Outer(depth) == forest.lod();
    frame[v] =
        by_node ? Arrange(frame[v], depth, schedule.items) : frame[v].WithLoD(lod.Inner(depth));
  }
  for (size_t m = states.size(); m < graph.memories.size(); ++m)
    states.push_back(Access::Allocate(graph.memories[m].type));
  if (executor == Executor::kStepwise)
    return RunStepwise(graph, frame, schedule, forest.lod(), states);
  executable->plan().Replay(Stage::kConstant, frame);
  executable->plan().Replay(Stage::kStatic, frame);
  return RunPlan(executable, std::make_shared<const Waves>(std::move(schedule)), std::move(frame),
                 states);
}

}  // namespace

RnnResult RunTrees(const Forest& forest, std::vector<NodeFunction> functions) {
  const Heights heights(forest);
  const int64_t split = functions.size() > 1 ? 1 : heights.count();
  std::vector<Tensor> states;
  std::vector<Tensor> outputs =
      RunWaves(forest, std::move(functions[0]), heights.Take(0, split), states);
  if (functions.size() > 1) {
    const std::vector<Tensor> above =
        RunWaves(forest, std::move(functions[1]), heights.Take(split, heights.count()), states);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Concat({outputs[i], above[i]}, 0);
  }
  RnnResult result;
  for (const Tensor& output : outputs)
    result.outputs.push_back(ArrangeUnder(forest.lod(), output, heights.places()));
  std::vector<int64_t> roots = forest.roots();
  for (int64_t& root : roots) root = root < 0 ? -1 : heights.places()[root];
  const LoD coarse = forest.lod().Outer(forest.lod().levels() - 1);
  for (const Tensor& state : states)
    result.finals.push_back(TakeRows(state, roots, coarse, Repeats::kNone));
  return result;
}

}  // namespace lode::internal
