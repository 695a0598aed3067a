// The rows of one `Past`, for each stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lode/framework/kernel.h"
#include "lode/rnn/stream/flow.h"

namespace lode::internal {

// Rows go by their number in the sequence, and those outside it hold the fill. They lie in a line,
// so that any window is contiguous; when that is full, the last ones move to its start.
class History {
 public:
  // A push brings at most `most` rows, and a past of all rows holds `capacity`.
  History(const Past& past, const TensorType& type, int64_t streams, int64_t most,
          int64_t capacity);

  bool holds_all() const { return past_.rows == Reach::kAll; }
  // The rows that are kept before a push's own; and those of them that matter, after `count` rows.
  int64_t kept() const { return kept_; }
  int64_t Live(int64_t count) const { return holds_all() ? count : kept_; }
  const Tensor& tensor() const { return rows_; }

  // The rows [begin, end) of a stream.
  Operand Rows(int64_t stream, int64_t begin, int64_t end) const;

  // Stores `rows` from number `first` on, and after them the fill if the sequence has `ended`.
  void Append(int64_t stream, int64_t first, const Operand& rows, bool ended);
  // Forgets a stream's rows. Returns the place for the `Live` ones before number `count`.
  Operand Restart(int64_t stream, int64_t count);
  void Fill(const Operand& rows) const;

 private:
  const Past past_;
  const int64_t kept_;
  const int64_t room_;  // For each stream.
  Tensor rows_;
  std::vector<int64_t> firsts_;  // The number of the row that each stream's line starts with.
};

// The rows [begin, end) of `all`.
inline Operand RowsOf(Operand all, int64_t begin, int64_t end) {
  all.data = static_cast<std::byte*>(all.data) + begin * all.stride * SizeOf(all.type->dtype);
  all.rows = end - begin;
  return all;
}

}  // namespace lode::internal
