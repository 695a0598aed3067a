// Where the windows of a convolution lie along one axis.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"
#include "lode/framework/fields.h"
#include "lode/framework/reach.h"
#include "lode/framework/rule.h"
#include "lode/ops/convolution.h"

namespace lode::internal {

// No size, step or padding of a window goes beyond this, so no tap's position overflows.
inline constexpr int64_t kWidestWindow = int64_t{1} << 30;

// The part of an op's `Fields` that says where its windows lie.
void WindowFields(FieldVisitor& visit, WindowOptions& options);

// Throws unless windows of `size` taps can have these options.
void CheckWindows(const Rule& rule, int64_t size, const WindowOptions& options);

// Where such windows lie.
Reach ReachOf(int64_t size, const WindowOptions& options);
// The reach of the transpose, in which each row is a window that adds to the results that it
// covers. `options` have a padding, and the result has `more` rows at its end.
Reach TransposedReachOf(int64_t size, const WindowOptions& options, int64_t more = 0);

// The opening of the rule of an op that has this reach in the innermost sequences of operand 0.
// Returns the LoD of its result.
LoD InferReach(Rule& rule, const Reach& reach);

// The taps from `tap` on of `count` windows from `window` on. The first of them reads `row`.
struct TapRun {
  int64_t tap;
  int64_t taps;
  int64_t window;
  int64_t row;
  int64_t count;
};

// Tap t of window w reads place `w * stride + start + t * dilation` of an axis.
struct Sweep {
  static Sweep Of(int64_t size, const WindowOptions& options) {
    return {size, options.stride, options.dilation, ReachOf(size, options).start};
  }

  // For a stride of 1: each place is a window, whose taps are the windows that read it.
  Sweep Mirrored() const { return {size, 1, -dilation, -start}; }
  // Whether the windows are the places themselves.
  bool is_identity() const { return size == 1 && stride == 1 && start == 0; }

  // Calls `body(run)` for all that the first `windows` read of the places [begin, end). A place's
  // taps ascend. Runs have one tap, unless `bundles` allows a stride of neighbouring ones.
  template <class Body>
  void ByRun(int64_t windows, int64_t begin, int64_t end, bool bundles, const Body& body) const {
    const int64_t bundle = bundles && dilation == 1 ? stride : 1;
    for (int64_t tap = 0; tap < size; tap += bundle) {
      const int64_t taps = std::min(bundle, size - tap);
      const int64_t base = start + tap * dilation;
      const auto reaching = [&](int64_t place) {
        return std::clamp<int64_t>(CeilingOf(place - base, stride), 0, windows);
      };
      for (int64_t window = reaching(begin - taps + 1), last = reaching(end); window < last;) {
        const int64_t place = base + window * stride;
        const int64_t skipped = std::max<int64_t>(begin - place, 0);
        const int64_t inside = std::min(end - place, taps) - skipped;
        const int64_t count = inside == taps ? reaching(end - taps + 1) - window : 1;
        body(TapRun{tap + skipped, inside, window, place + skipped, count});
        window += count;
      }
    }
  }

  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t start = 0;
};

// Which row each tap of each window reads, in a batch of sequences.
class Windows {
 public:
  // `rows` and `windows` are the sequences' offsets among each, and must outlive this.
  Windows(const Sweep& sweep, absl::Span<const int64_t> rows, absl::Span<const int64_t> windows)
      : sweep_(sweep), rows_(rows), windows_(windows) {}

  const Sweep& sweep() const { return sweep_; }
  Windows Mirrored() const { return {sweep_.Mirrored(), windows_, rows_}; }

  // The row of a window's first tap, and the rows [low, high) of its sequence.
  struct Place {
    int64_t first;
    int64_t low;
    int64_t high;
  };
  Place PlaceOf(int64_t window) const { return PlaceOf(window, SequenceOf(windows_, window)); }
  // The row of the first tap, if the windows [begin, end) read one sequence and no padding; or -1.
  int64_t Inside(int64_t begin, int64_t end) const;
  // The range of the windows that span any of the rows [begin, end), of which there must be some.
  std::pair<int64_t, int64_t> Spanning(int64_t begin, int64_t end) const;

  // Calls `body(window, tap, row)` for each tap of the windows [begin, end); padding is row -1.
  template <class Body>
  void ByWindow(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t window = begin, s = SequenceOf(windows_, begin); window < end; ++window) {
      while (window >= windows_[s + 1]) ++s;
      auto [row, low, high] = PlaceOf(window, s);
      for (int64_t tap = 0; tap < sweep_.size; ++tap, row += sweep_.dilation)
        body(window, tap, row >= low && row < high ? row : -1);
    }
  }

  // Calls `inside(window, row, count)` for each run of the windows [begin, end) that read no
  // padding, with the first one's first tap; and `body`, as above, for the others.
  template <class Inside, class Body>
  void ByWindow(int64_t begin, int64_t end, const Inside& inside, const Body& body) const {
    const int64_t across = (sweep_.size - 1) * sweep_.dilation;
    for (int64_t s = SequenceOf(windows_, begin); begin < end; begin = windows_[++s]) {
      const int64_t stop = std::min(end, windows_[s + 1]);
      const auto row_of = [&](int64_t window) { return PlaceOf(window, s).first; };
      int64_t first = begin;
      int64_t last = stop;
      while (first < last && row_of(first) < rows_[s]) ++first;
      while (first < last && row_of(last - 1) + across >= rows_[s + 1]) --last;
      if (begin < first) ByWindow(begin, first, body);
      if (first < last) inside(first, row_of(first), last - first);
      if (last < stop) ByWindow(last, stop, body);
    }
  }

  // As `Sweep::ByRun`, for the rows [begin, end).
  template <class Body>
  void ByRun(int64_t begin, int64_t end, bool bundles, const Body& body) const {
    for (int64_t s = SequenceOf(rows_, begin); begin < end; begin = rows_[++s]) {
      const auto in_batch = [&](const TapRun& run) {
        body(TapRun{run.tap, run.taps, windows_[s] + run.window, rows_[s] + run.row, run.count});
      };
      if (begin == rows_[s + 1]) continue;
      sweep_.ByRun(windows_[s + 1] - windows_[s], begin - rows_[s],
                   std::min(end, rows_[s + 1]) - rows_[s], bundles, in_batch);
    }
  }

 private:
  Place PlaceOf(int64_t window, int64_t s) const {
    return {rows_[s] + (window - windows_[s]) * sweep_.stride + sweep_.start, rows_[s],
            rows_[s + 1]};
  }

  Sweep sweep_;
  absl::Span<const int64_t> rows_;
  absl::Span<const int64_t> windows_;
};

}  // namespace lode::internal
