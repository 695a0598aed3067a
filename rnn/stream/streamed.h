// The pass that makes a causal model's state explicit.
//
// It gives an ordinary graph, which takes some frames of each of some sequences and gives the rows
// that they complete. Each op that reads other rows becomes a `WindowOp`, and each recurrence
// starts from the state. Where values on two clocks meet, the earlier one is delayed.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "lode/graph/function.h"
#include "lode/graph/model.h"
#include "lode/rnn/stream/identity.h"
#include "lode/rnn/stream/layout.h"

namespace lode::internal {

struct Streamed {
  // The graph's inputs are the new frames of the first signal, how many each stream had before them
  // and has with them, the model's further inputs, and then each of `Layout::kept`. Its outputs are
  // the model's, and then those again.
  static constexpr int kFirstFurther = 3;

  std::unique_ptr<const ModelRunner> runner;
  std::shared_ptr<const Layout> layout;
  std::vector<int> clock_of;  // By value; -1 for one that has no rows in time.
  // The values of the model's inputs: the signals, which arrive together, and then the statics.
  std::vector<int> signals;
  std::vector<int> statics;
  int results = 0;
  // The nodes that follow from the statics alone. Its values are the same, and its outputs are
  // those of them that a stream reads.
  Graph sources = {};
  std::vector<bool> of_source = {};  // By value: whether it depends on a static, and has no clock.
  std::optional<Identity> identity = {};  // Of the ops of the function that it was made from.

  int ClockOfResult(int index) const { return clock_of[runner->model().graph.outputs[index]]; }
  const TensorType& frames(size_t signal) const {
    return runner->model().graph.values[signals[signal]].type;
  }
  // Throws in the name of `who` unless `given` are the signals, with the same sequences of frames.
  void CheckSignals(absl::Span<const Tensor> given, std::string_view who) const;
};

// The first inputs of `model` are so many `signals`, which have one LoD level, and the others are
// statics. Throws in the name of `who`, with the op and advice, if it cannot stream.
Streamed MakeStateExplicit(const Model& model, int signals, bool training, std::string_view who);

// The same for a function, which keeps it, given the number of its statics.
std::shared_ptr<const Streamed> StreamedOf(const Function& function, size_t statics, bool training,
                                           std::string_view who);

// Throws in the name of `who` unless `statics` are the last inputs of `function`, for so many
// sources. `unit` says what one of those is.
void CheckStatics(const Function& function, absl::Span<const Tensor> statics, int64_t sources,
                  std::string_view unit, std::string_view who);

// Throws "<who>: <op> cannot stream: <why>".
[[noreturn]] void Refuse(std::string_view who, const Op& op, std::string_view why);

}  // namespace lode::internal
