// Takes the loop of a recurrence through the new rows of some streams.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lode/graph/run/machine.h"
#include "lode/rnn/stream/live_plan.h"
#include "lode/rnn/stream/states.h"

namespace lode::internal {

class Stepper {
 public:
  // `operands` are those of the loop's node, at their largest. A run has at most `streams`.
  Stepper(const LiveLoop& loop, const Operand* operands, States& states, int64_t streams);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  void Run(absl::Span<const Arrival> arrivals);
  // Calls each kernel once, for a single stream, whether or not it takes the values.
  void Rehearse() { alone_->Rehearse(); }

 private:
  // Runs these streams, of which the earlier have no fewer rows, a step at a time as one tile.
  void RunTogether(absl::Span<const Arrival> arrivals);

  const Program& program_;
  // By slab: where the rows of all streams lie, and a tile of them.
  std::vector<Tensor> slabs_;
  std::vector<Tensor> tile_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::optional<Machine> alone_;
  std::optional<Machine> together_;
  int64_t bands_;      // The rows that each of a stream's is to the machine.
  int64_t tile_rows_;  // The streams that go together.
  std::vector<Arrival> by_count_;
};

}  // namespace lode::internal
