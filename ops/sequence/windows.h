// Where the windows of a convolution lie.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "lode/framework/fields.h"
#include "lode/framework/reach.h"
#include "lode/framework/rule.h"
#include "lode/ops/convolution.h"

namespace lode::internal {

// The part of an op's `Fields` that says where its windows lie.
void WindowFields(FieldVisitor& visit, WindowOptions& options);

// Where windows of `size` taps lie.
Reach ReachOf(int64_t size, const WindowOptions& options);

// The opening of a rule that slides such windows over the sequences of operand 0. Checks the
// options, and returns the LoD of a result that has a row for each window.
LoD InferWindows(Rule& rule, int64_t size, const WindowOptions& options);

// Which row each tap of each window reads.
class Windows {
 public:
  // `rows` and `windows` are the sequences' offsets among each, and must outlive this.
  Windows(int64_t size, const WindowOptions& options, absl::Span<const int64_t> rows,
          absl::Span<const int64_t> windows);

  int64_t size() const { return size_; }

  // Calls `body(window, tap, row)` for each tap of the windows [begin, end); padding is row -1.
  template <class Body>
  void ByWindow(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t window = begin, s = SequenceOf(windows_, begin); window < end; ++window) {
      while (window >= windows_[s + 1]) ++s;
      const int64_t low = rows_[s];
      const int64_t high = rows_[s + 1];
      int64_t row = low + (window - windows_[s]) * stride_ + start_;
      for (int64_t tap = 0; tap < size_; ++tap, row += dilation_)
        body(window, tap, row >= low && row < high ? row : -1);
    }
  }

  // Calls `body(row, tap, window)` for each tap and each of the rows [begin, end), with the window
  // whose tap that row is, or -1 if there is none.
  template <class Body>
  void ByRow(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t row = begin, s = SequenceOf(rows_, begin); row < end; ++row) {
      while (row >= rows_[s + 1]) ++s;
      const int64_t low = windows_[s];
      const int64_t count = windows_[s + 1] - low;
      int64_t place = row - rows_[s] - start_;
      for (int64_t tap = 0; tap < size_; ++tap, place -= dilation_) {
        const int64_t own = stride_ == 1 ? place : place % stride_ == 0 ? place / stride_ : -1;
        body(row, tap, own >= 0 && own < count ? low + own : -1);
      }
    }
  }

 private:
  int64_t size_;
  int64_t dilation_;
  int64_t stride_;
  int64_t start_;  // Of a sequence's first tap, from its first row.
  absl::Span<const int64_t> rows_;
  absl::Span<const int64_t> windows_;
};

}  // namespace lode::internal
