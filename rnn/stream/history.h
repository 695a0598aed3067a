// One tensor of the state, for each live stream.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/framework/kernel.h"
#include "lode/rnn/stream/layout.h"

namespace lode::internal {

// Rows go by their number in the sequence, and those outside it hold the fill. They lie in a line,
// so that any window is contiguous; when that is full, the last ones move to its start. A past of
// all rows has lines that grow instead. Its first rows may lie in a trunk, which streams share.
class History {
 public:
  // A push brings at most `most` rows. `start`, if a memory has one, has the row that it starts
  // from: one for all streams, or one for each source.
  History(const Kept& kept, Tensor start, int64_t streams, int64_t most);

  const Kept& kept() const { return kept_; }
  // The rows that matter, after `count` of them.
  int64_t Live(int64_t count) const { return kept_.holds_all() ? count : kept_.rows; }
  // The tensor that a stream's line lies in. For the memory of a recurrence, that has a row for
  // each stream.
  const Tensor& tensor(int64_t stream = 0) const {
    return kept_.holds_all() ? growing_[stream].line : lines_;
  }

  // Sees to it that a past of all rows can hold `count`, and a push.
  void Reserve(int64_t stream, int64_t count);
  // The rows [begin, end) of a stream's line.
  Operand Rows(int64_t stream, int64_t begin, int64_t end) const;
  // The place for the rows [first, last), which come next.
  Operand Extend(int64_t stream, int64_t first, int64_t last);
  // Stores `rows` from number `first` on, and after them the fill if the sequence has `ended`.
  void Append(int64_t stream, int64_t first, const Operand& rows, bool ended);
  // Forgets a stream's rows. Returns the place for the `Live` ones before number `count`.
  Operand Restart(int64_t stream, int64_t count);
  void Reset(int64_t stream, int64_t source);
  // Gives `stream` what `source` of `from` has after `count` rows.
  void Copy(const History& from, int64_t source, int64_t stream, int64_t count);
  void Fill(const Operand& rows) const;

  // The rows before a stream's line; none unless it is a past of all rows.
  Operand Trunk(int64_t stream) const;
  // Moves the first `common` rows, which `streams` have alike, to one trunk. They all have `count`.
  void Share(absl::Span<const int64_t> streams, int64_t common, int64_t count);

 private:
  struct Growing {
    Tensor trunk;
    Tensor line;
  };

  Tensor Allocate(int64_t rows) const;
  int64_t RoomOf(int64_t stream) const { return kept_.holds_all() ? tensor(stream).dim(0) : room_; }
  // Moves the rows [first, last) to the start of their line.
  void StartFrom(int64_t stream, int64_t first, int64_t last);

  const Kept& kept_;
  const Tensor start_;
  const int64_t slack_;          // The most rows that a push adds, with the fill after them.
  std::vector<int64_t> firsts_;  // The number of the row that each stream's line starts with.
  const int64_t room_;           // For each stream, in `lines_`.
  const Tensor lines_;
  std::vector<Growing> growing_;  // By stream, for a past of all rows.
};

// The rows [begin, end) of `all`.
inline Operand RowsOf(Operand all, int64_t begin, int64_t end) {
  all.data = static_cast<std::byte*>(all.data) + begin * all.stride * SizeOf(all.type->dtype);
  all.rows = end - begin;
  return all;
}

// One of its rows, as a whole tensor of this type.
inline Operand InsideRow(const Operand& all, int64_t row, const TensorType& type) {
  const int64_t cols = type.shape.cols();
  return {RowsOf(all, row, row + 1).data, type.shape.rows(), cols, cols, &type};
}

// Its sequence number `item` or, if it has no LoD, that row.
inline Operand ItemOf(const Operand& all, int64_t item) {
  const LoD& lod = all.type->lod;
  if (lod.levels() == 0) return RowsOf(all, item, item + 1);
  return RowsOf(all, lod.Offsets(0)[item], lod.Offsets(0)[item + 1]);
}

}  // namespace lode::internal
