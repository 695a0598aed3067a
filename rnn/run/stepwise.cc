#include "lode/rnn/run/stepwise.h"

#include <algorithm>
#include <memory>

#include "lode/autograd/recording.h"
#include "lode/ops/index/take.h"
#include "lode/ops/layout.h"
#include "lode/rnn/rank_ops.h"

namespace lode::internal {
namespace {

// Runs a graph's nodes, telling a tape that looks for a NaN which items they work on. The ops that
// only move rows between steps go unchecked, so that the fault is laid at one of the user's.
class StepRunner {
 public:
  StepRunner(const Graph& graph, LoD lod, std::string_view unit)
      : graph_(graph), lod_(std::move(lod)), unit_(unit) {
    Recording* tape = Recording::Active();
    if (tape == nullptr || !tape->options().check_finite) return;
    place_ = &tape->place();
    outer_ = std::exchange(*place_, std::make_shared<Place>());
  }
  ~StepRunner() {
    if (place_ != nullptr) *place_ = outer_;
  }
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;

  // `items` are the step's tokens, by their numbers in the caller's order.
  void Run(Frame& frame, absl::Span<const int64_t> items) const {
    if (place_ != nullptr)
      *place_ = std::make_shared<Place>(Describer({items.begin(), items.end()}));
    for (const Node& node : graph_.nodes) Replay(node, frame);
    if (place_ != nullptr) *place_ = std::make_shared<Place>();
  }

 private:
  Place Describer(std::vector<int64_t> items) const {
    return {[items = std::move(items), lod = lod_, unit = unit_, outer = outer_](int64_t token) {
      if (token < 0) return Text("a ", unit, " of a recurrence");
      const int level = lod.levels() - 1;
      int64_t sequence = SequenceOf(lod.Offsets(level), items[token]);
      const int64_t position = items[token] - lod.Offsets(level)[sequence];
      if (!outer) return Text("sequence ", sequence, ", ", unit, ' ', position);
      for (int above = level - 1; above >= 0; --above)
        sequence = SequenceOf(lod.Offsets(above), sequence);
      return Text(outer->describe(sequence), ", inner ", unit, ' ', position);
    }};
  }

  const Graph& graph_;
  LoD lod_;
  std::string_view unit_;
  std::shared_ptr<const Place>* place_ = nullptr;
  std::shared_ptr<const Place> outer_;
};

// The rows of one memory of a forest, kept by wave so that adding a wave copies nothing.
class WaveStates {
 public:
  void Add(const Tensor& rows) {
    waves_.push_back(rows);
    offsets_.push_back(offsets_.back() + rows.dim(0));
  }
  Tensor All() const { return Concat(waves_, 0); }

  // These rows; zeros for -1.
  Tensor Take(absl::Span<const int64_t> rows, const LoD& lod) const {
    std::vector<int64_t> sorted(rows.begin(), rows.end());
    std::erase(sorted, -1);
    std::ranges::sort(sorted);
    std::vector<Tensor> parts = {SliceItems(waves_[0], 0, 0)};
    for (auto row = sorted.begin(); row != sorted.end();) {
      const int64_t wave = SequenceOf(offsets_, *row);
      std::vector<int64_t> own;
      for (; row != sorted.end() && *row < offsets_[wave + 1]; ++row)
        own.push_back(*row - offsets_[wave]);
      parts.push_back(TakeRows(waves_[wave], own));
    }
    std::vector<int64_t> places;
    for (const int64_t row : rows) {
      places.push_back(row < 0 ? -1 : std::ranges::lower_bound(sorted, row) - sorted.begin());
    }
    return TakeRows(Concat(parts, 0), places, lod);
  }

 private:
  std::vector<Tensor> waves_;
  std::vector<int64_t> offsets_ = {0};
};

}  // namespace

Executor Choose(Executor asked) {
  const Recording* tape = Recording::Active();
  return tape != nullptr && tape->options().check_finite ? Executor::kStepwise : asked;
}

RnnResult RunStepwise(const Graph& graph, const Bound& bound, const LoDRankTable& table,
                      bool reverse) {
  const StepRunner runner(graph, table.lod(), "time step");
  const auto by_rank = [&](const Tensor& x) {
    return ReorderByRank(x.WithLoD(table.coarse_lod().Nest(x.lod())), table);
  };
  Frame frame = bound.frame;
  std::vector<std::vector<Tensor>> inputs(graph.values.size());
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source == Value::kInput)
      inputs[v] = ToTimeSteps(frame[v], table, {reverse});
    if (graph.values[v].source == Value::kStatic) frame[v] = by_rank(frame[v]);
  }
  std::vector<Tensor> memories(bound.initial.size());
  std::ranges::transform(bound.initial, memories.begin(), by_rank);

  std::vector<std::vector<Tensor>> outputs(graph.outputs.size());
  std::vector<std::vector<Tensor>> finished(memories.size());  // The shortest sequences first.
  for (int64_t t = 0; t < std::max<int64_t>(table.max_length(), 1); ++t) {
    for (size_t m = 0; m < memories.size(); ++m) {
      const int64_t were_alive = memories[m].dim(0);
      if (were_alive > table.Alive(t))
        finished[m].push_back(Slice(memories[m], table.Alive(t), were_alive, 0));
    }
    for (int v = 0; v < graph.value_count(); ++v) {
      const Value& value = graph.values[v];
      if (value.source == Value::kInput) frame[v] = inputs[v][t];
      if (value.source == Value::kStatic) frame[v] = ShrinkMemory(frame[v], t, table);
      if (value.source == Value::kPrevious)
        frame[v] = ShrinkMemory(memories[value.index], t, table);
    }
    runner.Run(frame, Waves::OfSteps(table, reverse, t, t + 1).items);
    for (size_t m = 0; m < memories.size(); ++m) memories[m] = frame[graph.memories[m].next];
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(frame[graph.outputs[i]]);
  }

  RnnResult result;
  for (const std::vector<Tensor>& steps : outputs)
    result.outputs.push_back(FromTimeSteps(steps, table, {reverse}));
  for (size_t m = 0; m < memories.size(); ++m) {
    finished[m].push_back(memories[m]);
    std::ranges::reverse(finished[m]);
    result.finals.push_back(RestoreOrder(Concat(finished[m], 0), table));
  }
  return result;
}

std::vector<Tensor> RunStepwise(const Graph& graph, const Frame& frame, const Waves& schedule,
                                const LoD& lod, std::vector<Tensor>& states) {
  const StepRunner runner(graph, lod, "node");
  std::vector<WaveStates> memories(states.size());
  for (size_t m = 0; m < states.size(); ++m) memories[m].Add(states[m]);
  std::vector<std::vector<Tensor>> outputs(graph.outputs.size());
  Frame step = frame;
  for (int64_t wave = 0; wave < std::max<int64_t>(schedule.waves(), 1); ++wave) {
    const int64_t begin = schedule.offsets[wave];
    const int64_t end = schedule.offsets[std::min(wave + 1, schedule.waves())];
    for (int v = 0; v < graph.value_count(); ++v) {
      const Value& value = graph.values[v];
      if (value.source == Value::kInput) {
        step[v] = SliceItems(frame[v], begin, end);
      } else if (value.source == Value::kStatic) {
        step[v] =
            TakeItems(frame[v], 0, absl::MakeConstSpan(schedule.lanes).subspan(begin, end - begin));
      } else if (value.source == Value::kChildren) {
        const auto [rows, children] = schedule.Children(begin, end);
        step[v] = memories[value.index].Take(rows, children);
      } else if (value.source == Value::kChild) {
        std::vector<int64_t> rows;
        for (int64_t token = begin; token < end; ++token)
          rows.push_back(schedule.Child(token, value.child));
        step[v] = memories[value.index].Take(rows, {});
      }
    }
    runner.Run(step, absl::MakeConstSpan(schedule.items).subspan(begin, end - begin));
    for (size_t m = 0; m < memories.size(); ++m) memories[m].Add(step[graph.memories[m].next]);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(step[graph.outputs[i]]);
  }
  std::ranges::transform(memories, states.begin(), &WaveStates::All);
  std::vector<Tensor> joined;
  joined.reserve(outputs.size());
  for (const std::vector<Tensor>& waves : outputs) joined.push_back(Concat(waves, 0));
  return joined;
}

}  // namespace lode::internal
