// What an op needs in time, which is what lets it stream.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "lode/framework/rule.h"

namespace lode {
namespace internal {

// Quotients by a positive number, rounded down and up. The usual divisor costs no division.
constexpr int64_t FloorOf(int64_t a, int64_t b) {
  return b == 1 ? a : (a - (a < 0 ? b - 1 : 0)) / b;
}
constexpr int64_t CeilingOf(int64_t a, int64_t b) { return FloorOf(a + b - 1, b); }

}  // namespace internal

// Row j of a sequence's result depends on the `span` rows from `j * stride + start` on, of each
// operand that has sequences. An op says so with
//
//   Reach InTime(absl::Span<const Shape> operands) const;   // throws if it needs more than that
//   template <class T> void Slide(const Kernel<T>& k, int64_t first) const;
//
// `Slide` computes the rows from number `first` on of one sequence's result, with the bits that
// `Forward` gives. Row 0 of such an operand is the first that row `first` reads, rows are
// contiguous, and there are no LoDs. It must not allocate; it may use `Scratch`.
//
// `Resume` runs `Forward` on the earlier rows too, and drops their results. An op that has
// `current` operands can spare it that: `OnLastRows()` returns an op that takes only the new rows
// of those, which end `ahead` rows before the others do.
//
// The hypotheses of a beam go on from the same rows, and read the same source. An op that reads
// all of those rows can let them share one copy:
//
//   template <class T>
//   void SlideBranches(const Kernel<T>& trunk, absl::Span<const Kernel<T>> branches,
//                      int64_t first) const;
//
// Each branch is a call of `Slide` with equally many results, whose operands lack the rows that the
// same operand of `trunk` has. Those are all of a `whole` operand, or else a multiple of `kShared`.
struct Reach {
  // As a `span`: back to the sequence's start, which is then row 0 of what `Slide` is given.
  static constexpr int64_t kAll = -1;
  static constexpr int64_t kShared = 64;

  int64_t start = 0;
  int64_t span = 1;
  int64_t stride = 1;
  // How many more places there are for a window than a sequence has rows.
  int64_t extra = 0;
  // What lies beyond the ends of a sequence.
  double fill = 0;
  // The operands of which row j reads only row j.
  Operands current = {};
  // Whether `Slide` reads the row before its first result, `k.out()[-1]`; that starts as zeros.
  // Given that row as a sequence's first, `Forward` must go on from it, as a running sum does.
  bool feeds_back = false;
  // An op that reads no other row may go by the row's number, so to train it `Resume` runs it from
  // the start of the sequence. This says that it does not.
  bool same_everywhere = false;
  // The further rows after its span that row j reads if the sequence has them. No `fill` stands for
  // those, so at the end `Slide` is given fewer rows.
  int64_t ahead = 0;
  // The operands whose item for the sequence is read whole, as a source is by cross-attention. They
  // must be known before the stream starts, and have one LoD.
  Operands whole = {};
  // What to tell a user whose model computes one of those from the stream itself.
  std::string_view advice = {};

  // For an op that raises the rate: each row of an operand stands for this many in `start`, `span`,
  // `stride` and `extra`. It has no factor in common with the stride.
  int64_t spread = 1;
  // Whether `Slide` sees to the ends of a sequence itself. There is then no `fill`, and it is given
  // all the rows that have arrived, from `FirstRow(first)` or row 0 on.
  bool clipped = false;
  // If it is positive, results wait until the sequence has so many rows, and then for their windows
  // alone. So they can outrun the rows, as padding in front does.
  int64_t warm_up = 0;
  // Whether an empty sequence has results too.
  bool fills_empty = false;
  // Whether a sequence must end with a whole stride.
  bool exact = false;
  // If it is positive, the results are so many of the sequence's last rows, in place of all the
  // above. They wait for its end, and `Slide` is given just those rows.
  int64_t last = 0;

  // The rows of the result for a sequence of `length`.
  int64_t Count(int64_t length) const {
    if (last > 0) return std::min(length, last);
    const int64_t places = length * spread + extra;
    return (length > 0 || fills_empty) && places > 0 ? (places - 1) / stride + 1 : 0;
  }
  // The first row that row `j` of the result reads, and the one after its last.
  int64_t FirstRow(int64_t j) const { return internal::FloorOf(j * stride + start, spread); }
  int64_t EndRow(int64_t j) const { return internal::CeilingOf(j * stride + start + span, spread); }
};

}  // namespace lode
