// Runs a flow on the frames that have arrived for any number of streams.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "lode/data/safetensors.h"
#include "lode/rnn/stream/arena.h"
#include "lode/rnn/stream/history.h"
#include "lode/rnn/stream/state.h"
#include "lode/rnn/stream/stepper.h"

namespace lode::internal {

// Once it is made, it allocates only what its kernels do, and the tensors that it returns.
class Pipeline {
 public:
  static constexpr int64_t kNone = -1;

  // A run takes at most `max_block` frames for each stream. Attention to all earlier rows takes
  // sequences of `capacity` rows.
  Pipeline(Flow flow, int64_t streams, int64_t max_block, int64_t capacity, std::string_view who);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  const Flow& flow() const { return flow_; }
  int64_t streams() const { return std::ssize(frames_); }
  int64_t max_block() const { return max_block_; }
  int64_t frames(int64_t stream) const { return frames_[stream]; }
  // A `max_block` for `RunAll`: enough rows in all for fast products, and few enough for the cache.
  static int64_t BlockFor(int64_t streams) {
    return std::clamp<int64_t>(1024 / std::max<int64_t>(streams, 1), 8, 256);
  }

  // Where the frames of a run go, one stream's after another's.
  const Tensor& input() const { return arena_.tensors()[Flow::kInput]; }
  // Takes `counts` frames for each stream. The sequence of `ending` then ends, and starts anew.
  // If it throws, the streams are as they were or, if some memory has changed, refuse to go on.
  void Run(absl::Span<const int64_t> counts, int64_t ending = kNone);
  // A result's block, which is valid until the next run, and each stream's rows in it.
  const Tensor& output(int index) const { return arena_.tensors()[flow_.outputs[index]]; }
  absl::Span<const Arrival> arrivals(int index) const {
    return Arrivals(flow_.clock_of[flow_.outputs[index]]);
  }

  // Throws unless `x` has a sequence for each stream, which that has room for.
  void Check(const Tensor& x) const;
  // Takes such sequences, of any length, and calls `take` after each run.
  void RunAll(const Tensor& x, absl::FunctionRef<void()> take);

  // For one stream: calls every kernel on blocks of all sizes, so that weights are packed, pages
  // are touched and the need for scratch space is known. It resets the streams.
  void Rehearse();

  // In pipeline_state.cc.
  void Reset(int64_t stream);
  // `from` may be this pipeline. REQUIRES: `Resembles(from)`.
  void Copy(const Pipeline& from, int64_t source, int64_t stream);
  bool Resembles(const Pipeline& other) const;
  // These allocate nothing if `state` has tensors of the right shapes, which nothing else shares.
  void Read(const Identity& identity, TensorMap& state) const;
  absl::Status Restore(const Identity& identity, const TensorMap& state);

 private:
  // What `frames_` has for a stream whose state is lost.
  static constexpr int64_t kBroken = -1;

  // A station's buffers.
  struct Task {
    std::vector<Operand> operands;
    Stepper* stepper = nullptr;
    Tensor staging = {};  // For a window that feeds back: its last row, then the new ones.
  };

  absl::Span<const Arrival> Arrivals(int clock) const {
    return absl::MakeConstSpan(arrivals_).subspan(clock * streams(), streams());
  }
  int64_t RowCount(int clock) const {
    return Arrivals(clock).back().row + Arrivals(clock).back().count();
  }
  int64_t CountOf(int past, int64_t frames) const {
    return flow_.Count(flow_.clock_of[flow_.pasts[past].value], frames);
  }
  void CheckRoom(int64_t stream, int64_t count) const;
  void Tick(absl::Span<const int64_t> counts, int64_t ending);
  void Execute(const Station& station, Task& task, int64_t ending);
  void Slide(const Station& station, Task& task, int64_t stream, int64_t first);

  const Flow flow_;
  const std::string_view who_;
  const int64_t max_block_;
  const std::vector<int64_t> most_;  // By clock: the rows that a run can add to one stream.
  const Arena arena_;
  const StateNames names_;
  std::vector<Task> tasks_;
  std::deque<Stepper> steppers_;
  std::vector<Arrival> arrivals_;  // By clock, then stream.

  // The state.
  std::vector<int64_t> frames_;
  std::vector<History> histories_;
  std::vector<Tensor> memories_;
};

}  // namespace lode::internal
