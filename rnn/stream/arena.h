// Where the rows that one push adds to each value lie.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/framework/kernel.h"
#include "lode/rnn/stream/flow.h"

namespace lode::internal {

// A block has the rows of all streams, one stream after another. Values whose lives do not overlap
// share memory, so that a deep model stays in cache, and a slice is a view where it can be.
class Arena {
 public:
  // `rows` has the most that a block holds, by clock. The flow must outlive this.
  Arena(const Flow& flow, const std::vector<int64_t>& rows);

  // For a constant, and for a value that a loop reads or writes, or that is an input or an output.
  const Frame& tensors() const { return tensors_; }
  // Any value's block, with no rows yet; or the constant.
  const Operand& operator[](int value) const { return operands_[value]; }
  bool IsView(int value) const { return hosts_[value] != value; }
  // Sets every byte to zero.
  void Clear() const;

 private:
  void FindViews(const Flow& flow);
  void Place(const Flow& flow, const std::vector<int64_t>& rows);

  std::vector<int> hosts_;  // By value: itself, or the one that it is some columns of.
  std::vector<int64_t> columns_;
  std::vector<Tensor> buffers_;
  Frame tensors_;
  std::vector<Operand> operands_;
};

}  // namespace lode::internal
