// Takes the loop of a recurrence through the new rows of some streams.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "lode/graph/run/machine.h"
#include "lode/rnn/stream/flow.h"

namespace lode::internal {

// What one push adds to one stream on one clock: the rows [before, after) of its sequence, which
// lie in a block from `row` on.
struct Arrival {
  int64_t before = 0;
  int64_t after = 0;
  int64_t row = 0;

  int64_t count() const { return after - before; }
};

class Stepper {
 public:
  // `blocks` has a tensor for each of the flow's values, and `memories` a row for each stream.
  Stepper(const Station& station, const Frame& blocks, absl::Span<const Tensor> memories,
          int64_t streams);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  void Run(absl::Span<const Arrival> arrivals);
  // Calls each kernel once, for a single stream, whether or not it takes the values.
  void Rehearse();

 private:
  // Runs these streams, of which the earlier have no fewer rows, a step at a time as one tile.
  void RunTogether(absl::Span<const int64_t> streams, absl::Span<const Arrival> arrivals);

  const Program& program_;
  // By slab: where the rows of all streams lie, and a tile of them.
  std::vector<Tensor> slabs_;
  std::vector<Tensor> tile_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::optional<Machine> alone_;
  std::optional<Machine> together_;
  int64_t tile_rows_;
  std::vector<int64_t> order_;
};

}  // namespace lode::internal
