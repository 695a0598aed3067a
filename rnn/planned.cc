#include "lode/rnn/planned.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/ops/rows.h"
#include "lode/rnn/loop.h"

namespace lode::internal {
namespace {

// Enough for the hoisted products to run at full speed, and few enough for L3.
constexpr int64_t kWindowTokens = 1024;

// A recurrence whose constants and statics have been computed.
struct Job {
  std::shared_ptr<const Plan> plan;
  Frame frame;
  LoDRankTable table;
  bool reverse;

  std::shared_ptr<const Schedule> Steps(int64_t begin, int64_t end) const {
    return std::make_shared<Schedule>(Schedule::OfSteps(table, reverse, begin, end));
  }

  std::vector<Tensor> Run(const std::shared_ptr<const Schedule>& schedule,
                          std::vector<Tensor>& states) const {
    Frame own = frame;
    for (size_t v = 0; v < own.size(); ++v) {
      if (plan->graph.values[v].source == Value::kInput)
        own[v] = Arrange(own[v], table.level() + 1, schedule->items);
    }
    return RunPlan(plan, schedule, std::move(own), states);
  }
};

// Runs a job window by window, and keeps only the states at which the windows start. The backward
// pass runs each window again, on the tape, and unwinds it at once.
class Windows : public Block {
 public:
  explicit Windows(Job job) : job_(std::move(job)) {}

  std::string_view name() const override { return "Recompute"; }

  // Returns the final states, then the outputs in the caller's order.
  std::vector<Tensor> Forward(std::vector<Tensor> states, bool keep_starts) {
    const RecordOn pause(nullptr);
    const LoDRankTable& table = job_.table;
    const Graph& graph = job_.plan->graph;
    std::vector<Tensor> outputs;
    for (const int v : graph.outputs) {
      const TensorType& type = graph.values[v].type;
      outputs.push_back(
          Access::Allocate({type.shape.With(0, table.lod().rows()), type.dtype, table.lod()}));
    }
    for (int64_t begin = 0, end = 0; begin < table.max_length(); begin = end) {
      // Each window copies the states, so it must have some tokens for each of their rows.
      const int64_t tokens = std::max(kWindowTokens, 4 * std::ssize(table.items()));
      for (int64_t taken = 0; end < table.max_length() && taken < tokens; ++end)
        taken += table.Alive(end);
      if (keep_starts) windows_.push_back({begin, end, states});
      const std::shared_ptr<const Schedule> schedule = job_.Steps(begin, end);
      const std::vector<Tensor> parts = job_.Run(schedule, states);
      for (size_t i = 0; i < parts.size(); ++i) Scatter(parts[i], schedule->items, outputs[i]);
    }
    states.insert(states.end(), outputs.begin(), outputs.end());
    return states;
  }

  void Backward(Recording& tape, absl::Span<Tensor> gradients) override {
    const auto seed = [&](const Tensor& value, Tensor gradient) {
      if (tape.Reaches(value)) tape.GradientOf(value).Add(Gradient{std::move(gradient)});
    };
    for (; !windows_.empty(); windows_.pop_back()) {
      auto& [begin, end, starts] = windows_.back();
      const bool first = begin == 0;
      for (Tensor& start : starts) {
        if (!first && IsFloat(start.dtype())) start = tape.Watch(start);
      }
      const size_t mark = tape.mark();
      const std::shared_ptr<const Schedule> schedule = job_.Steps(begin, end);
      {
        const RecordOn resume(&tape);
        std::vector<Tensor> states = starts;
        const std::vector<Tensor> parts = job_.Run(schedule, states);
        for (size_t m = 0; m < states.size(); ++m) seed(states[m], std::move(gradients[m]));
        for (size_t i = 0; i < parts.size(); ++i) {
          const Tensor& whole = gradients[states.size() + i];
          if (whole.defined()) seed(parts[i], TakeRows(whole, schedule->items));
        }
      }
      tape.Unwind(mark);
      for (size_t m = 0; m < starts.size() && !first; ++m) {
        const bool watched = tape.Made(starts[m]);
        gradients[m] =
            watched ? tape.GradientOf(starts[m]).TakeDense(Access::Type(starts[m])) : Tensor();
      }
    }
  }

 private:
  struct Window {
    int64_t begin;
    int64_t end;
    std::vector<Tensor> starts;
  };

  static void Scatter(const Tensor& part, const std::vector<int64_t>& rows, const Tensor& whole) {
    const int64_t bytes = whole.shape().cols() * SizeOf(whole.dtype());
    ParallelForEach(std::ssize(rows), bytes / 8 + 10, [&](int64_t i) {
      std::memcpy(Access::Data(whole) + rows[i] * bytes, Access::Data(part) + i * bytes, bytes);
    });
  }

  Job job_;
  std::vector<Window> windows_;
};

std::vector<Tensor> RunInWindows(Job job, std::vector<Tensor>& states) {
  Recording* tape = Recording::Active();
  std::vector<Tensor> inputs = job.frame;
  inputs.insert(inputs.end(), states.begin(), states.end());
  std::erase_if(inputs,
                [&](const Tensor& input) { return tape == nullptr || !tape->Reaches(input); });
  auto windows = std::make_unique<Windows>(std::move(job));
  std::vector<Tensor> results = windows->Forward(states, !inputs.empty());
  if (!inputs.empty()) tape->Record(std::move(windows), inputs, absl::MakeSpan(results));
  std::copy_n(results.begin(), states.size(), states.begin());
  return {results.begin() + std::ssize(states), results.end()};
}

}  // namespace

RnnResult RunPlanned(const std::shared_ptr<const Plan>& plan, Bound bound,
                     const LoDRankTable& table, bool reverse, bool recompute) {
  const Graph& graph = plan->graph;
  const std::vector<int64_t> order = RankOrder(table);
  Job job = {plan, std::move(bound.frame), table, reverse};
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source == Value::kStatic) job.frame[v] = Arrange(job.frame[v], 0, order);
  }
  plan->Replay(Stage::kConstant, job.frame);
  plan->Replay(Stage::kStatic, job.frame);
  std::vector<Tensor>& states = bound.initial;
  for (size_t m = 0; m < states.size(); ++m) {
    if (graph.memories[m].initial >= 0) states[m] = Arrange(states[m], 0, order);
  }

  // The size of a ragged output is not known beforehand, so there is nothing to write windows into.
  const bool dense =
      std::ranges::none_of(graph.outputs, [&](int v) { return graph.values[v].ragged(); });
  RnnResult result;
  if (dense && (recompute || Recording::Active() == nullptr) &&
      table.lod().rows() > 2 * kWindowTokens) {
    result.outputs = RunInWindows(std::move(job), states);
  } else {
    const std::shared_ptr<const Schedule> schedule = job.Steps(0, table.max_length());
    const std::vector<int64_t> tokens = Inverse(schedule->items);
    for (const Tensor& output : job.Run(schedule, states))
      result.outputs.push_back(ArrangeUnder(table.lod(), output, tokens));
  }
  const std::vector<int64_t> ranks = Inverse(order);
  for (const Tensor& state : states)
    result.finals.push_back(ArrangeUnder(table.coarse_lod(), state, ranks));
  return result;
}

}  // namespace lode::internal
