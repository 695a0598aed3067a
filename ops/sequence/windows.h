// Where the windows of a convolution lie.
#pragma once

#include <algorithm>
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
  int64_t stride() const { return stride_; }
  int64_t dilation() const { return dilation_; }

  // For a stride of 1: each row is a window, whose taps are the windows that read it.
  Windows Mirrored() const;
  // The row of the first tap, if the windows [begin, end) read one sequence and no padding; or -1.
  int64_t Inside(int64_t begin, int64_t end) const;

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

  // Calls `inside(window, row, count)` for each run of the windows [begin, end) that read no
  // padding, with the first one's first tap; and `body`, as above, for the others.
  template <class Inside, class Body>
  void ByWindow(int64_t begin, int64_t end, const Inside& inside, const Body& body) const {
    for (int64_t s = SequenceOf(windows_, begin); begin < end; begin = windows_[++s]) {
      const int64_t stop = std::min(end, windows_[s + 1]);
      const auto row_of = [&](int64_t window) {
        return rows_[s] + (window - windows_[s]) * stride_ + start_;
      };
      int64_t first = begin;
      int64_t last = stop;
      while (first < last && row_of(first) < rows_[s]) ++first;
      while (first < last && row_of(last - 1) + (size_ - 1) * dilation_ >= rows_[s + 1]) --last;
      if (begin < first) ByWindow(begin, first, body);
      if (first < last) inside(first, row_of(first), last - first);
      if (last < stop) ByWindow(last, stop, body);
    }
  }

  // Calls `body(tap, window, row, count)` for all that reads the rows [begin, end): that tap of
  // `count` windows from `window` on reads rows a stride apart from `row` on. A row's taps ascend.
  template <class Body>
  void ByRun(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t s = SequenceOf(rows_, begin); begin < end; begin = rows_[++s]) {
      for (int64_t tap = 0, row = rows_[s] + start_; tap < size_; ++tap, row += dilation_) {
        const auto reaching = [&](int64_t limit) {
          const int64_t own = stride_ == 1 ? limit - row : (limit - row + stride_ - 1) / stride_;
          return std::clamp<int64_t>(own, 0, windows_[s + 1] - windows_[s]);
        };
        const int64_t first = reaching(begin);
        const int64_t count = reaching(std::min(end, rows_[s + 1])) - first;
        if (count > 0) body(tap, windows_[s] + first, row + first * stride_, count);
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
