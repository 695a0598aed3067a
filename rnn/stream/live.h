// Live streams: a graph with explicit state on the machine, with that state kept in place.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "lode/rnn/stream.h"
#include "lode/rnn/stream/slider.h"
#include "lode/rnn/stream/stepper.h"

namespace lode::internal {

// New frames for one stream, after which its sequence may end and start anew. They are so many rows
// of each signal, from `row` on.
struct Piece {
  int64_t stream;
  int64_t row;
  int64_t count;
  bool ends = false;
};
using Signals = absl::Span<const Operand>;

class Live {
 public:
  // A run takes at most `options.max_block` frames for each stream; by default, enough in all for
  // fast products and few enough for the cache. One that is `real_time` sets aside all that it will
  // need but for scratch space, which `Rehearse` shows.
  static std::unique_ptr<Live> Make(const LiveModel& model, int64_t streams,
                                    const StreamOptions& options, bool real_time,
                                    std::string_view who);
  Live(const Live&) = delete;
  Live& operator=(const Live&) = delete;

  const Streamed& streamed() const { return *streamed_; }
  States& states() { return states_; }
  int64_t max_block() const { return most_[0]; }
  // As `Controls::Set`.
  void SetControl(int index, const void* values, int64_t size, DType dtype, std::string_view who) {
    plan_.controls.Set(index, values, size, dtype, who);
    states_.FollowStatics();
  }

  // Takes pieces for distinct streams; for a single stream, one. If it throws, the streams are as
  // they were or, if some memory has changed, refuse to go on.
  void Run(Signals signals, absl::Span<const Piece> pieces) {
    Run(signals, pieces, /*for_results=*/true);
  }
  // The same for any number of pieces, of any length. It calls `take` after each run.
  void RunAll(Signals signals, absl::Span<const Piece> pieces, absl::FunctionRef<void()> take) {
    RunAll(signals, pieces, /*for_results=*/true, take);
  }
  // The same, but only as far as the streams' state needs it, so there are no results.
  void Prime(Signals signals, absl::Span<const Piece> pieces) {
    RunAll(signals, pieces, /*for_results=*/false, [] {});
  }
  // The rows that a piece will add to a result. Throws unless its stream can take it.
  int64_t RowsAdded(const Piece& piece, int index) const;

  // A result's rows, which are valid until the next run, and each piece's among them.
  const Tensor& output(int index) const { return buffers_[graph().outputs[index]]; }
  absl::Span<const Arrival> arrivals(int index) const {
    return arrivals_[ClockOf(graph().outputs[index])];
  }

  // For one stream: calls every kernel on blocks of all sizes, so that weights are packed, pages
  // are touched and the need for scratch space is known. It resets the stream.
  void Rehearse();

 private:
  Live(const LiveModel& model, int64_t streams, int64_t max_block, int64_t capacity, bool real_time,
       std::string_view who);

  const Graph& graph() const { return plan_.executable->graph(); }
  int ClockOf(int value) const { return plan_.executable->plan().clocks[value]; }
  // Gives the input and the outputs their buffers, and returns the tensor for each slab.
  std::vector<Tensor> MakeSlabs();
  void Tick(absl::Span<const Piece> pieces);
  void Run(Signals signals, absl::Span<const Piece> pieces, bool for_results);
  void RunAll(Signals signals, absl::Span<const Piece> pieces, bool for_results,
              absl::FunctionRef<void()> take);
  // Names each row for the random ops, as `ItemKeys` would if the streams' sequences were a batch.
  void NameRows(const Operand& names, int clock) const;

  const std::shared_ptr<const Streamed> streamed_;
  LivePlan plan_;
  const int64_t together_;           // The most streams in a run.
  const std::vector<int64_t> most_;  // By clock: the rows that a run can add to one stream.
  std::vector<int64_t> rows_;        // By clock: those that this run adds in all.
  std::vector<std::vector<Arrival>> arrivals_;  // By clock, then piece.
  std::vector<Piece> run_;                      // Those of `RunAll` that go together.
  States states_;
  Frame buffers_;  // By value: the constants, the input and the results.
  const std::vector<Tensor> slabs_;
  Machine machine_;
  std::map<int, Stepper> steppers_;  // By node.
  Slider slider_;
  size_t for_state_ = 0;  // The instructions up to the last that keeps something.
};

}  // namespace lode::internal
