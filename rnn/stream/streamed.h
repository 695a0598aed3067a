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
  // The graph's inputs are the new frames, how many each stream had before them and has with them,
  // the statics, and then each of `Layout::kept`. Its outputs are the model's, and then those
  // again.
  static constexpr int kFirstStatic = 3;

  std::unique_ptr<const ModelRunner> runner;
  std::shared_ptr<const Layout> layout;
  std::vector<int> clock_of;  // By value; -1 for one that has no rows in time.
  TensorType frames;
  int results = 0;
  // The nodes that follow from the statics alone. Its values are the same, and its outputs are
  // those of them that a stream reads.
  Graph sources = {};
  std::vector<bool> of_source = {};  // By value: whether it depends on a static, and has no clock.
  std::optional<Identity> identity = {};  // Of the ops of the function that it was made from.

  const Clock& ClockOfResult(int index) const {
    return layout->clocks[clock_of[runner->model().graph.outputs[index]]];
  }
  // Throws in the name of `who` unless `x` has sequences of frames.
  void CheckInput(const Tensor& x, std::string_view who) const;
};

// The first input of `model` has one LoD level, and the others are statics. Throws in the name of
// `who`, with the op and advice, if it cannot stream.
Streamed MakeStateExplicit(const Model& model, bool training, std::string_view who);

// The same for a function, which keeps it.
std::shared_ptr<const Streamed> StreamedOf(const Function& function, bool training,
                                           std::string_view who);

// Throws in the name of `who` unless `statics` are the further inputs of `function`, for so many
// sources. `unit` says what one of those is.
void CheckStatics(const Function& function, absl::Span<const Tensor> statics, int64_t sources,
                  std::string_view unit, std::string_view who);

// Throws "<who>: <op> cannot stream: <why>".
[[noreturn]] void Refuse(std::string_view who, const Op& op, std::string_view why);

}  // namespace lode::internal
