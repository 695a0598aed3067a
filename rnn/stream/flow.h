// A causal model as stations that rows pass through, a few at a time.
//
// Every value has a clock, which says how many of its rows exist once the input has so many frames.
// A station takes the new rows of values on one clock. Where two clocks meet, the earlier value is
// delayed. So all that lasts from one push to the next is the number of frames, the last rows of
// some values, and the memories.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "lode/graph/model.h"
#include "lode/graph/plan/executable.h"
#include "lode/rnn/run/bind.h"
#include "lode/graph/function.h"
#include "lode/rnn/step.h"
#include "lode/rnn/stream/identity.h"

namespace lode::internal {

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

// The last rows of a value, which a window or a delay will read again.
struct Past {
  int value;
  int64_t rows;      // Or `Reach::kAll`.
  int64_t tail = 0;  // The rows beyond the end that may be read.
  double fill = 0;

  bool operator==(const Past&) const = default;
};

struct Station {
  enum Kind : uint8_t {
    kRows,    // A row-wise op.
    kKeep,    // Adds the new rows of its input to a past.
    kDelay,   // Gives them out again, on a later clock.
    kWindow,  // An op that slides; see reach.h.
    kLoop,    // A recurrence.
  };

  Kind kind;
  Node node;
  int clock;
  // For each input, the past that it is read from; -1 for a constant, or if the new rows will do.
  absl::InlinedVector<int, 4> pasts = {};
  Reach reach = {};
  int memory = -1;  // The first of a loop's, or the last result of a window that feeds back.

  // A loop's plan, its constants, and the flow's value for each of its own that has a row for each
  // frame, or -1.
  std::shared_ptr<const Executable> loop = {};
  Frame frame = {};
  std::vector<int> values = {};
};

struct Flow {
  static constexpr int kInput = 0;

  // By value. A constant has the clock -1, and only a constant has more than a type.
  Frame tensors;
  std::vector<int> clock_of;

  std::vector<Clock> clocks = {{}};  // Each after its parent.
  std::vector<Past> pasts;
  std::vector<Tensor> memories;  // The row that each starts from.
  std::vector<Station> stations;
  std::vector<int> outputs;
  Original original;

  const TensorType& type(int value) const { return Access::Type(tensors[value]); }
  // The rows of a clock, given the frames.
  int64_t Count(int clock, int64_t frames, bool ended = false) const {
    const Clock& own = clocks[clock];
    return clock == 0 ? frames : own.Count(Count(own.parent, frames, ended), ended);
  }
  // Throws in the name of `who` unless `x` has sequences of frames.
  void CheckInput(const Tensor& x, std::string_view who) const;
};

// The flow of a function outside training, with what a recurrence hoists as stations of their own.
// Throws in the name of `who`, with the op and advice, if it cannot stream.
Flow FlowToStream(const Function& function, std::string_view who);

// The same for a step function, which is given the frame.
Flow FlowToStream(const TensorType& frames,
                  const std::function<void(Step&, const Tensor&)>& function);

// The flow of a function as a call now would see it, for so many sequences. Its constants are on
// the tape, and its recurrences are whole.
Flow FlowToTrain(const Function& function, int64_t sequences, std::string_view who);

}  // namespace lode::internal
