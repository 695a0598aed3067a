// Takes the windows of a model through the new rows of some streams.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/rnn/stream/states.h"
#include "lode/rnn/stream/window_op.h"

namespace lode::internal {

class Slider {
 public:
  // No window has more than `operands` operands and results.
  Slider(States& states, int operands) : states_(states), sliding_(operands) {}

  // `node` has a `WindowOp`, and `operands` its operands and results for all the streams.
  // `arrivals` is by clock.
  void Run(const Node& node, const Operand* operands,
           absl::Span<const std::vector<Arrival>> arrivals);
  // Calls its kernel for so many results of one stream, where it has the most to read.
  void Rehearse(const Node& node, const Operand* operands, int64_t rows);

 private:
  // The rows [begin, end) of one of `Layout::kept`.
  using RowsKept = absl::FunctionRef<Operand(int kept, int64_t begin, int64_t end)>;

  // Sets `to` to the operands and results for one stream, whose operands have `known` rows.
  void Point(const WindowOp& window, const Operand* operands, const Arrival& own, int64_t known,
             RowsKept rows_kept, Operand* to) const;
  void Slide(const Node& node, const Operand* operands, const Arrival& own, int64_t known,
             RowsKept rows_kept);
  // What a stream may share of operand `i` with others; all of a weight.
  Operand TrunkOf(const WindowOp& window, const Operand* operands, int i, int64_t stream) const;
  // How many of `own`, from the first on, are branches of one trunk; 0 if it is to slide alone.
  size_t Branches(const WindowOp& window, const Operand* operands,
                  absl::Span<const Arrival> own) const;
  void SlideBranches(const Node& node, const Operand* operands, absl::Span<const Arrival> own,
                     int64_t known);

  States& states_;
  std::vector<Operand> sliding_;  // The operands of a window, on one stream after another.
  std::vector<Call> calls_;
};

}  // namespace lode::internal
