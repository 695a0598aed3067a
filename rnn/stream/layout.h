// What a causal model keeps from one push to the next.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lode/data/safetensors.h"
#include "lode/framework/access.h"
#include "lode/rnn/stream/clock.h"

namespace lode::internal {

// One tensor of the state. A past, [streams, rows, ...], has the last rows of a value, the newest
// last. A memory, [streams, ...], has one row.
struct Kept {
  TensorType row;
  bool is_memory = false;
  int64_t rows = 1;  // Or `Reach::kAll`.
  int64_t tail = 0;  // The rows beyond the sequence's end that may be read.
  double fill = 0;   // What lies beyond either end.
  int clock = -1;    // That of the value; none for the memory of a recurrence.
  int reader = -1;   // That of the window or the recurrence which reads it.
  int start = -1;    // The value of the graph that a memory starts from; -1 for zeros.
  bool starts_from_static = false;
  bool shares = false;  // Whether streams may share its first rows; see `SlideBranches`.
  std::string name = {};
  // Its name in a state that has one past for all the windows that read a value alike.
  std::string shared_name = {};

  bool holds_all() const { return rows == Reach::kAll; }
};

// Where an op takes a value that was delayed from one clock to another.
struct Meeting {
  std::string op;
  int from;
  int to;
};

struct Layout {
  Clocks clocks;
  std::vector<Meeting> meetings;
  std::vector<Kept> kept;
  int64_t shared_count = 0;            // How many distinct `shared_name`s there are.
  std::string frames_name = "frames";  // Int64: how many each stream has had.

  // Throws unless `state` is one of so many streams. It allocates only to do so.
  void Check(const TensorMap& state, int64_t streams) const;
  // The name that `state` has for one of `kept`.
  const std::string& NameIn(const TensorMap& state, const Kept& one) const {
    return std::ssize(state) == 1 + shared_count ? one.shared_name : one.name;
  }
};

// Whether the axes of `tensor` from `skipped` on, and its dtype, are those of a row of `type`.
bool HasRowsOf(const Tensor& tensor, int skipped, const TensorType& type);

}  // namespace lode::internal
