#include "lode/rnn/run/windowed.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/graph/run/stages.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/rows.h"

namespace lode::internal {
namespace {

void Scatter(const Tensor& part, absl::Span<const int64_t> rows, const Tensor& whole) {
  const int64_t bytes = whole.shape().cols() * SizeOf(whole.dtype());
  ParallelForEach(std::ssize(rows), bytes / 8 + 10, [&](int64_t i) {
    std::memcpy(Access::Data(whole) + rows[i] * bytes, Access::Data(part) + i * bytes, bytes);
  });
}

// The backward pass runs each window again, on the tape, and unwinds it at once.
class Windows : public Block {
 public:
  explicit Windows(Job job) : job_(std::move(job)), order_(RankOrder(job_.table)) {}

  std::string_view name() const override { return "Recompute"; }

  // Returns the final states, then the outputs.
  std::vector<Tensor> Forward(const std::vector<Tensor>& initial, bool keep_starts) {
    const RecordOn pause(nullptr);
    const LoDRankTable& table = job_.table;
    const Graph& graph = job_.executable->graph();
    std::vector<Tensor> results;
    int64_t state_bytes = 1;
    for (size_t m = 0; m < initial.size(); ++m) {
      const TensorType& type = Access::Type(initial[m]);
      initial_.push_back(Access::Hollow(type, Access::OriginOf(initial[m])));
      // Zeros were made for this call alone, so the finals can take their place.
      results.push_back(graph.memories[m].initial < 0 ? initial[m] : Access::Allocate(type));
      state_bytes += type.shape.cols() * SizeOf(type.dtype);
    }
    for (const int v : graph.outputs) {
      const TensorType& type = graph.values[v].type;
      results.push_back(
          Access::Allocate({type.shape.With(0, table.lod().rows()), type.dtype, table.lod()}));
    }
    // Each window copies the states, so it must have some tokens for each of their rows, and more
    // if those are large.
    constexpr int64_t kStateBytes = int64_t{512} * 1024;
    const int64_t lanes = std::clamp<int64_t>(kStateBytes / state_bytes, 32, kWindowTokens / 4);
    for (int64_t first = 0; first < std::ssize(order_); first += lanes) {
      Window window = {.first = first, .count = std::min(lanes, std::ssize(order_) - first)};
      std::vector<Tensor> states;
      states.reserve(initial.size());
      for (const Tensor& all : initial) states.push_back(TakeRows(all, Sequences(window)));
      while (Advance(window)) {
        if (keep_starts) windows_.emplace_back(window).starts = states;
        const std::shared_ptr<const Waves> schedule = ScheduleOf(window);
        const std::vector<Tensor> parts = job_.Run(schedule, first, states);
        for (size_t i = 0; i < parts.size(); ++i)
          Scatter(parts[i], schedule->items, results[states.size() + i]);
      }
      for (size_t m = 0; m < states.size(); ++m) Scatter(states[m], Sequences(window), results[m]);
    }
    return results;
  }

  void Backward(Recording& tape, absl::Span<Tensor> gradients) override {
    // A sequence's row holds the gradient of its final memory, and then of each earlier start.
    const absl::Span<Tensor> of_states = gradients.first(initial_.size());
    for (size_t m = 0; m < of_states.size(); ++m) {
      if (!IsFloat(initial_[m].dtype())) continue;
      if (!of_states[m].defined()) of_states[m] = Access::Zeros(Access::Type(initial_[m]));
      Access::Own(of_states[m]);
    }
    for (; !windows_.empty(); windows_.pop_back()) Unwind(tape, windows_.back(), gradients);
    for (size_t m = 0; m < of_states.size(); ++m) {
      if (tape.Reaches(initial_[m]))
        tape.GradientOf(initial_[m]).Add(Gradient{std::move(of_states[m])});
    }
  }

 private:
  // The time steps [begin, end) of `count` sequences from the rank `first` on.
  struct Window {
    int64_t first;
    int64_t count;
    int64_t begin = 0;
    int64_t end = 0;
    std::vector<Tensor> starts = {};
  };

  absl::Span<const int64_t> Sequences(const Window& window) const {
    return absl::MakeConstSpan(order_).subspan(window.first, window.count);
  }
  std::shared_ptr<const Waves> ScheduleOf(const Window& window) const {
    return std::make_shared<Waves>(Waves::OfSteps(job_.table, job_.reverse, window.begin,
                                                  window.end, window.first, window.count));
  }

  // Moves on to the next steps of the same sequences. False if there are none.
  bool Advance(Window& window) const {
    const int64_t longest = job_.table.items()[window.first].length;
    window.begin = window.end;
    for (int64_t tokens = 0; window.end < longest && tokens < kWindowTokens; ++window.end)
      tokens += std::min(job_.table.Alive(window.end) - window.first, window.count);
    return window.begin < window.end;
  }

  void Unwind(Recording& tape, Window& window, absl::Span<const Tensor> gradients) const {
    std::vector<Tensor>& starts = window.starts;
    for (Tensor& start : starts) {
      if (IsFloat(start.dtype())) start = tape.Watch(start);
    }
    const size_t mark = tape.mark();
    const std::shared_ptr<const Waves> schedule = ScheduleOf(window);
    {
      const RecordOn resume(&tape);
      std::vector<Tensor> results = starts;
      const std::vector<Tensor> parts = job_.Run(schedule, window.first, results);
      results.insert(results.end(), parts.begin(), parts.end());
      for (size_t i = 0; i < results.size(); ++i) {
        if (!gradients[i].defined() || !tape.Reaches(results[i])) continue;
        const Tensor own =
            TakeRows(gradients[i], i < starts.size() ? Sequences(window) : schedule->items);
        tape.GradientOf(results[i]).Add(Gradient{own});
      }
    }
    tape.Unwind(mark);
    for (size_t m = 0; m < starts.size(); ++m) {
      if (!tape.Made(starts[m])) continue;
      Scatter(tape.GradientOf(starts[m]).TakeDense(Access::Type(starts[m])), Sequences(window),
              gradients[m]);
    }
  }

  Job job_;
  std::vector<int64_t> order_;
  std::vector<Tensor> initial_;  // With no values.
  std::vector<Window> windows_;
};

}  // namespace

std::vector<Tensor> Job::Run(const std::shared_ptr<const Waves>& schedule, int64_t first,
                             std::vector<Tensor>& states) const {
  Frame own = frame;
  for (size_t v = 0; v < own.size(); ++v) {
    if (executable->graph().values[v].source == Value::kInput) {
      own[v] = Arrange(own[v], table.level() + 1, schedule->items);
    } else if (executable->plan().stages[v] == Stage::kStatic && own[v].defined()) {
      own[v] = SliceItems(own[v], first, first + schedule->lane_count);
    }
  }
  return RunPlan(executable, schedule, std::move(own), states);
}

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

}  // namespace lode::internal
