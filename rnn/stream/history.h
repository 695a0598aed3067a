// One tensor of the state, for each live stream.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/framework/kernel.h"
#include "lode/rnn/stream/layout.h"

namespace lode::internal {

// Rows go by their number in the sequence, and those outside it hold the fill. They lie in a line,
// so that any window is contiguous; when that is full, the last ones move to its start.
class History {
 public:
  // A push brings at most `most` rows. `start` is the row that a memory starts from, if it has one.
  History(const Kept& kept, Tensor start, int64_t streams, int64_t most);

  const Kept& kept() const { return kept_; }
  // The rows that matter, after `count` of them.
  int64_t Live(int64_t count) const { return kept_.holds_all() ? count : kept_.rows; }
  // For the memory of a recurrence, it has a row for each stream.
  const Tensor& tensor() const { return rows_; }

  // Sees to it that a past of all rows can hold `count`, and a push.
  void Reserve(int64_t count);
  // The rows [begin, end) of a stream.
  Operand Rows(int64_t stream, int64_t begin, int64_t end) const;
  // The place for the rows [first, last), which come next.
  Operand Extend(int64_t stream, int64_t first, int64_t last);
  // Stores `rows` from number `first` on, and after them the fill if the sequence has `ended`.
  void Append(int64_t stream, int64_t first, const Operand& rows, bool ended);
  // Forgets a stream's rows. Returns the place for the `Live` ones before number `count`.
  Operand Restart(int64_t stream, int64_t count);
  void Reset(int64_t stream);
  void Fill(const Operand& rows) const;

 private:
  Tensor Allocate(int64_t room) const;

  const Kept& kept_;
  const Tensor start_;
  const int64_t slack_;          // The most rows that a push adds, with the fill after them.
  std::vector<int64_t> firsts_;  // The number of the row that each stream's line starts with.
  int64_t room_;                 // For each stream.
  Tensor rows_;
};

// The rows [begin, end) of `all`.
inline Operand RowsOf(Operand all, int64_t begin, int64_t end) {
  all.data = static_cast<std::byte*>(all.data) + begin * all.stride * SizeOf(all.type->dtype);
  all.rows = end - begin;
  return all;
}

}  // namespace lode::internal
