// A flow on whole windows of its sequences, with ordinary ops, so that a tape sees them.
#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/tape.h"
#include "lode/framework/float_mode.h"
#include "lode/ops/index/take.h"
#include "lode/ops/layout.h"
#include "lode/rnn/run/planned.h"
#include "lode/rnn/stream.h"
#include "lode/rnn/stream/history.h"
#include "lode/rnn/stream/state.h"

namespace lode {
namespace internal {
namespace {

constexpr std::string_view kResume = "Resume";

// Rows of each sequence, by their numbers in it.
struct Ranges {
  std::vector<int64_t> begins;
  std::vector<int64_t> ends;

  LoD lod() const {
    std::vector<int64_t> lengths(ends.size());
    std::ranges::transform(ends, begins, lengths.begin(), std::minus());
    return LoD::FromLengths({lengths});
  }
};

// The rows `held` of each sequence lie in `rows`, from `starts` on.
struct Known {
  Tensor rows;
  Ranges held;
  std::vector<int64_t> starts;
};

// The rows `wanted`, of which those that none of `parts` has are zeros.
Tensor Take(absl::Span<const Known> parts, const Ranges& wanted) {
  std::vector<Tensor> tensors(parts.size());
  std::ranges::transform(parts, tensors.begin(),
                         [](const Known& own) { return own.rows.WithLoD({}); });
  const LoD lod = wanted.lod();
  std::vector<int64_t> places(lod.rows(), -1);
  int64_t above = 0;
  for (const auto& [rows, held, starts] : parts) {
    for (size_t s = 0; s < starts.size(); ++s) {
      for (int64_t row = std::max(held.begins[s], wanted.begins[s]);
           row < std::min(held.ends[s], wanted.ends[s]); ++row) {
        places[lod.Offsets(0)[s] + row - wanted.begins[s]] =
            above + starts[s] + row - held.begins[s];
      }
    }
    above += rows.dim(0);
  }
  return TakeRows(parts.size() == 1 ? tensors[0] : Concat(tensors, 0), places, lod, Repeats::kNone);
}

Known KnownAs(const Tensor& rows, Ranges held) {
  const absl::Span<const int64_t> offsets = rows.lod().Offsets(0);
  return {rows, std::move(held), {offsets.begin(), offsets.end() - 1}};
}

class Window {
 public:
  Window(const Flow& flow, const Tensor& x, const TensorMap& state)
      : flow_(flow),
        names_(flow),
        identity_(flow.original),
        before_(state),
        frame_(flow.tensors),
        pasts_(flow.pasts.size()) {
    const std::vector<int64_t> lengths = x.lod().Lengths(0);
    streams_ = std::ssize(lengths);
    Ranges frames = {std::vector<int64_t>(streams_), lengths};
    if (!state.empty()) {
      absl::Status status = names_.Check(state, flow, streams_);
      status.Update(identity_.Check(state.metadata));
      Require(status.ok(), kResume, status.message());
      std::ranges::copy(state.at(names_.frames).data<int64_t>(), frames.begins.begin());
      std::ranges::transform(frames.begins, lengths, frames.ends.begin(), std::plus());
    }
    for (int c = 0; c < std::ssize(flow.clocks); ++c) {
      Ranges& own = new_.emplace_back(frames);
      for (int64_t& count : own.begins) count = flow.Count(c, count);
      for (int64_t& count : own.ends) count = flow.Count(c, count);
    }
    after_[names_.frames] = Tensor::From<int64_t>(frames.ends);
    frame_[Flow::kInput] = x;
  }

  std::vector<Tensor> Run(TensorMap& state) && {
    for (const Station& station : flow_.stations) {
      const Node& node = station.node;
      if (station.kind == Station::kRows) Replay(node, frame_);
      if (station.kind == Station::kKeep) Keep(station.pasts[0], station.clock);
      if (station.kind == Station::kDelay)
        frame_[node.outputs[0]] = Take(pasts_[station.pasts[0]], new_[station.clock]);
      if (station.kind == Station::kWindow) RunWindow(station);
      if (station.kind == Station::kLoop) RunLoop(station);
    }
    std::vector<Tensor> results(flow_.outputs.size());
    std::ranges::transform(flow_.outputs, results.begin(), [&](int v) { return frame_[v]; });
    after_.metadata = state.metadata;
    identity_.Stamp(after_.metadata);
    state = std::move(after_);
    return results;
  }

 private:
  // The last `count` rows before each of `ends`.
  static Ranges Before(std::vector<int64_t> ends, int64_t count) {
    Ranges last = {ends, std::move(ends)};
    for (int64_t& begin : last.begins) begin -= count;
    return last;
  }

  // A copy, since a loop may write over a memory that it would have started from zeros.
  Tensor Memory(int m) const {
    std::vector<int64_t> rows(streams_);
    if (before_.empty()) return TakeRows(flow_.memories[m], rows);
    std::iota(rows.begin(), rows.end(), 0);
    return TakeRows(before_.at(names_.memories[m]), rows);
  }

  void Keep(int index, int clock) {
    const Past& past = flow_.pasts[index];
    const Tensor& rows = frame_[past.value];
    const bool all = past.rows == Reach::kAll;
    const Tensor old =
        before_.empty()
            ? Tensor::Full(rows.shape().With(0, all ? 0 : past.rows).Inserting(0, streams_),
                           past.fill, rows.dtype())
            : before_.at(names_.pasts[index]);
    const Ranges held = Before(new_[clock].begins, old.dim(1));
    pasts_[index] = {
        KnownAs(Reshape(old, rows.shape().With(0, streams_ * old.dim(1))).WithLoD(held.lod()),
                held),
        KnownAs(rows, new_[clock])};
    const int64_t kept = all && streams_ > 0 ? std::ranges::max(new_[clock].ends) : old.dim(1);
    const Tensor last = Detach(Take(pasts_[index], Before(new_[clock].ends, kept))).WithLoD({});
    after_[names_.pasts[index]] = Reshape(last, old.shape().With(1, kept));
  }

  // The op is given each sequence from a whole number of strides on, so that its windows fall as
  // they would in the whole. The results for that head start are dropped.
  void RunWindow(const Station& station) {
    const auto& [node, reach] = std::tie(station.node, station.reach);
    const Ranges& own = new_[station.clock];
    if (station.pasts == absl::InlinedVector<int, 4>(node.inputs.size(), -1) && !reach.feeds_back) {
      return SlideOnNewRows(station);
    }
    const auto is_stream = [&](int v) { return flow_.clock_of[v] >= 0; };
    const Ranges& arrived = new_[flow_.clock_of[*std::ranges::find_if(node.inputs, is_stream)]];
    Ranges given = arrived;
    Ranges found = own;
    for (int64_t s = 0; s < streams_; ++s) {
      const int64_t back = reach.feeds_back ? 1 : std::max<int64_t>(-reach.start, 0);
      const int64_t needed = reach.span == Reach::kAll ? 0 : own.begins[s] * reach.stride - back;
      found.begins[s] = std::clamp<int64_t>(needed, 0, arrived.begins[s]) / reach.stride;
      given.begins[s] = found.begins[s] * reach.stride;
    }
    std::vector<Tensor> operands(node.inputs.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      const int v = node.inputs[i];
      std::vector<Known> parts;
      if (station.pasts[i] >= 0) parts = pasts_[station.pasts[i]];
      if (station.pasts[i] < 0 && is_stream(v)) parts = {KnownAs(frame_[v], arrived)};
      if (reach.feeds_back && i == 0) parts.push_back(FedBack(station));
      operands[i] = is_stream(v) ? Take(parts, given) : frame_[v];
    }
    const Tensors results = internal::Run(node.op, operands);
    for (size_t i = 0; i < node.outputs.size(); ++i)
      frame_[node.outputs[i]] = Take({KnownAs(results[i], found)}, own);
    if (!reach.feeds_back) return;
    const Tensor last =
        Take({FedBack(station), KnownAs(frame_[node.outputs[0]], own)}, Before(own.ends, 1));
    after_[names_.memories[station.memory]] = Detach(last).WithLoD({});
  }

  // A running figure goes on from its last result as it would from a first row.
  Known FedBack(const Station& station) const {
    const Ranges last = Before(new_[station.clock].begins, 1);
    return KnownAs(Memory(station.memory).WithLoD(last.lod()), last);
  }

  // An op that reads no other row may still go by the row's number, which only `Slide` is told.
  void SlideOnNewRows(const Station& station) {
    const Node& node = station.node;
    Replay(node, frame_);
    if (node.op.def().differentiable()) return;
    const FloatMode mode;
    const Ranges& own = new_[station.clock];
    const LoD lod = own.lod();
    for (int64_t s = 0; s < streams_; ++s) {
      std::vector<Operand> operands;
      for (const auto& values : {node.inputs, node.outputs}) {
        for (const int v : values) {
          const Operand whole = Operand::Of(frame_[v]);
          const absl::Span<const int64_t> offsets = lod.Offsets(0);
          operands.push_back(flow_.clock_of[v] < 0 ? whole
                                                   : RowsOf(whole, offsets[s], offsets[s + 1]));
        }
      }
      node.op.def().slide[static_cast<size_t>(node.dtype)](
          node.op.attributes(),
          {node.op.name(), operands.data(), static_cast<int>(node.inputs.size()), node.results},
          own.begins[s]);
    }
  }

  void RunLoop(const Station& station) {
    const Graph& graph = station.loop->graph();
    Bound bound = {station.frame, std::vector<Tensor>(graph.memories.size())};
    for (int v = 0; v < graph.value_count(); ++v) {
      if (station.values[v] >= 0) bound.frame[v] = frame_[station.values[v]];
    }
    for (int m = 0; m < std::ssize(bound.initial); ++m)
      bound.initial[m] = Memory(station.memory + m);
    const RnnResult result = RunPlanned(station.loop, std::move(bound),
                                        LoDRankTable(new_[station.clock].lod(), 0), false, false);
    for (size_t i = 0; i < result.outputs.size(); ++i)
      frame_[station.node.outputs[i]] = result.outputs[i];
    for (size_t m = 0; m < result.finals.size(); ++m)
      after_[names_.memories[station.memory + m]] = Detach(result.finals[m]);
  }

  const Flow& flow_;
  const StateNames names_;
  const Identity identity_;
  const TensorMap& before_;
  TensorMap after_;
  int64_t streams_ = 0;
  std::vector<Ranges> new_;  // By clock: the rows that this window adds.
  Frame frame_;
  std::vector<std::vector<Known>> pasts_;  // The old rows, and the new.
};

}  // namespace
}  // namespace internal

std::vector<Tensor> Resume(const Function& model, const Tensor& x, TensorMap& state) {
  using internal::kResume;
  internal::Require(x.defined() && x.lod().levels() == 1, kResume,
                    "needs a tensor with one LoD level");
  const internal::Flow flow = internal::FlowToTrain(model, x.lod().sequences(0), kResume);
  flow.CheckInput(x, kResume);
  return internal::Window(flow, x, state).Run(state);
}

}  // namespace lode
