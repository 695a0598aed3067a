// What a causal model keeps from one push to the next, and how its values keep time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lode/data/safetensors.h"
#include "lode/framework/access.h"
#include "lode/framework/reach.h"

namespace lode::internal {

// Says how many rows of a value exist, once the input has so many frames.
struct Clock {
  // Row j exists once the parent has `j * reach.stride + need` rows, or has ended.
  int parent = -1;
  Reach reach = {};
  int64_t need = 1;
  // The same in frames of the input: a stride, a need and a `Reach::extra`.
  int64_t period = 1;
  int64_t first = 1;
  int64_t extra = 0;

  // Its rows, given the parent's.
  int64_t Count(int64_t rows, bool ended) const {
    if (ended) return reach.Count(rows);
    return rows < need ? 0 : (rows - need) / reach.stride + 1;
  }
  // The most new rows for so many of the parent's, at the end too.
  int64_t Most(int64_t rows) const { return (rows + reach.extra + need - 2) / reach.stride + 1; }
};

// One tensor of the state. A past, [streams, rows, ...], has the last rows of a value, the newest
// last. A memory, [streams, ...], has one row.
struct Kept {
  TensorType row;
  bool is_memory = false;
  int64_t rows = 1;     // Or `Reach::kAll`.
  int64_t tail = 0;     // The rows beyond the sequence's end that may be read.
  double fill = 0;      // What lies beyond either end.
  int clock = -1;       // That of the value; none for the memory of a recurrence.
  int reader = -1;      // That of the window which reads it.
  int start = -1;       // The value of the graph that a memory starts from; -1 for zeros.
  bool shares = false;  // Whether streams may share its first rows; see `SlideBranches`.
  std::string name = {};
  // Its name in a state that has one past for all the windows that read a value alike.
  std::string shared_name = {};

  bool holds_all() const { return rows == Reach::kAll; }
};

struct Layout {
  std::vector<Clock> clocks = {{}};  // Each after its parent. The first is the input's.
  std::vector<Kept> kept;
  int64_t shared_count = 0;            // How many distinct `shared_name`s there are.
  std::string frames_name = "frames";  // Int64: how many each stream has had.

  // The rows of a clock, given the frames.
  int64_t Count(int clock, int64_t frames, bool ended = false) const {
    if (clock <= 0) return clock == 0 ? frames : 0;
    return clocks[clock].Count(Count(clocks[clock].parent, frames, ended), ended);
  }

  // Whether `state` is one of so many streams. It allocates only to say why not.
  absl::Status Check(const TensorMap& state, int64_t streams) const;
  // The name that `state` has for one of `kept`.
  const std::string& NameIn(const TensorMap& state, const Kept& one) const {
    return std::ssize(state) == 1 + shared_count ? one.shared_name : one.name;
  }
};

// Whether the axes of `tensor` from `skipped` on, and its dtype, are those of a row of `type`.
bool HasRowsOf(const Tensor& tensor, int skipped, const TensorType& type);

}  // namespace lode::internal
