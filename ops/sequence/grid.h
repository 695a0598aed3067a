// Where windows lie in time and in height.
//
// A row of a picture is `[height, channels]`, and a *cell* is the channels at one height. Rows with
// no height are pictures of height 1, so the same kernels serve both. Cells, results and the taps
// of a window are all numbered by time first, and then by height.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "lode/framework/kernel.h"
#include "lode/ops/sequence/windows.h"
#include "lode/ops/simd/narrow.h"

namespace lode::internal {

class Grid {
 public:
  // `across` takes rows of `cells` to rows of `results`.
  Grid(const Windows& time, const Sweep& across, int64_t cells, int64_t results)
      : time_(time), across_(across), cells_(cells), results_(results) {}

  const Windows& time() const { return time_; }
  // Those of one row, and the taps of a window.
  int64_t cells() const { return cells_; }
  int64_t results() const { return results_; }
  int64_t taps() const { return time_.sweep().size * across_.size; }
  bool strides() const { return time_.sweep().stride > 1 || across_.stride > 1; }

  // Without strides: each cell is a window, whose taps are the windows that read it.
  Grid Mirrored() const { return {time_.Mirrored(), across_.Mirrored(), results_, cells_}; }

  // If result i of the rows [begin, end) reads the cells `first + i * stride + tap * dilation` of
  // the time axis, counted in whole rows, and no padding: that first cell. Otherwise -1.
  int64_t Inside(int64_t begin, int64_t end) const {
    const bool even = across_.is_identity() && (cells_ == 1 || time_.sweep().stride == 1);
    const int64_t row = even ? time_.Inside(begin, end) : -1;
    return row < 0 ? -1 : row * cells_;
  }

  // Calls `inside(result, tap, cell)` or `padding(result, tap)` for each tap of the results in the
  // rows [begin, end). It takes those rows in order.
  template <class Inside, class Padding>
  void ByWindow(int64_t begin, int64_t end, const Inside& inside, const Padding& padding) const {
    if (is_flat()) {
      return time_.ByWindow(begin, end,
                            [inside, padding](int64_t window, int64_t tap, int64_t row) {
                              row < 0 ? padding(window, tap) : inside(window, tap, row);
                            });
    }
    const auto in_row = [across = across_, cells = cells_, results = results_, inside, padding](
                            int64_t window, int64_t time_tap, int64_t row) {
      const int64_t base = window * results;
      for (int64_t own = 0; own < across.size; ++own) {
        const int64_t tap = time_tap * across.size + own;
        const int64_t start = across.start + own * across.dilation;
        const auto reaching = [&](int64_t place) {
          return row < 0 ? 0
                         : std::clamp<int64_t>(CeilingOf(place - start, across.stride), 0, results);
        };
        const int64_t first = reaching(0);
        const int64_t last = reaching(cells);
        for (int64_t i = 0; i < first; ++i) padding(base + i, tap);
        for (int64_t i = first, cell = row * cells + start + first * across.stride; i < last;
             ++i, cell += across.stride) {
          inside(base + i, tap, cell);
        }
        for (int64_t i = last; i < results; ++i) padding(base + i, tap);
      }
    };
    time_.ByWindow(begin, end, in_row);
  }

  // Sets row i of `windows` to the cells of `x`, tap after tap, that result i of the rows
  // [begin, end) reads.
  template <class T>
  void Unfold(View<const T> x, int64_t begin, int64_t end, View<T> windows) const {
    simd::WithWidth(x.cols, [&, first = begin * results_](auto width) {
      const auto place = [=](int64_t i, int64_t tap) { return windows[i - first] + tap * width; };
      ByWindow(
          begin, end,
          [=](int64_t i, int64_t tap, int64_t cell) {
            std::memcpy(place(i, tap), x[cell], width * sizeof(T));
          },
          [=](int64_t i, int64_t tap) { std::fill_n(place(i, tap), int64_t{width}, T{0}); });
    });
  }

  // Calls `body(run, result step, cell step)` for all that reads the rows [begin, end), as
  // `Sweep::ByRun` does. A run's windows are results, and its rows are cells.
  template <class Body>
  void ByRun(int64_t begin, int64_t end, bool bundles, const Body& body) const {
    const int64_t stride = time_.sweep().stride;
    if (is_flat())
      return time_.ByRun(begin, end, bundles, [&](const TapRun& run) { body(run, 1, stride); });
    time_.ByRun(begin, end, /*bundles=*/false, [&](const TapRun& down) {
      across_.ByRun(results_, 0, cells_, bundles, [&](const TapRun& across) {
        const auto from = [&](int64_t t, int64_t h, int64_t count) {
          return TapRun{down.tap * across_.size + across.tap, across.taps,
                        (down.window + t) * results_ + across.window + h,
                        (down.row + t * stride) * cells_ + across.row + h * across_.stride, count};
        };
        if (across.count >= down.count) {
          for (int64_t t = 0; t < down.count; ++t)
            body(from(t, 0, across.count), 1, across_.stride);
        } else {
          for (int64_t h = 0; h < across.count; ++h)
            body(from(0, h, down.count), results_, stride * cells_);
        }
      });
    });
  }

 private:
  bool is_flat() const { return cells_ == 1 && results_ == 1 && across_.is_identity(); }

  Windows time_;
  Sweep across_;
  int64_t cells_;
  int64_t results_;
};

// The attributes of an op whose windows lie along `kAxes` axes: time, and perhaps height.
template <int kAxes>
struct GridOptions {
  WindowOptions time;
  WindowOptions height = {.padding = 0};

  void Fields(FieldVisitor& visit) {
    WindowFields(visit, time);
    if (kAxes == 1) return;
    visit("height_dilation", height.dilation);
    visit("height_stride", height.stride);
    visit("height_padding", height.padding);
  }

  // The number of results in a row, for windows of `size` on rows of `cells`; either may be
  // unknown.
  int64_t InferHeight(const Rule& rule, int64_t size, int64_t cells) const {
    CheckWindows(rule, size == Rule::kUnknown ? 1 : size, height);
    if (size == Rule::kUnknown || cells == Rule::kUnknown) return Rule::kUnknown;
    const int64_t results = ReachOf(size, height).Count(cells);
    rule.Require(results > 0, "a window of ", size, " with the dilation ", height.dilation,
                 " does not fit the height ", cells, " and its padding");
    return results;
  }

  // Windows of `size` on `rows` give `results`; both are a kernel's operands, whole.
  Grid Of(const Size2d& size, const Operand& rows, const Operand& results) const {
    const LoD& lod = rows.type->lod;
    const LoD& own = results.type->lod.levels() > 0 ? results.type->lod : lod;
    return Along({Sweep::Of(size.time, time), lod.Offsets(-1), own.Offsets(-1)}, size, rows,
                 results);
  }

  Grid Along(const Windows& windows, const Size2d& size, const Operand& rows,
             const Operand& results) const {
    if (kAxes == 1) return {windows, {}, 1, 1};
    return {windows, Sweep::Of(size.height, height), rows.type->shape[1], results.type->shape[1]};
  }
};

GridOptions<2> GridOptionsOf(const Window2dOptions& options);

// The windows of a `Slide`, whose operands are part of one sequence.
class SlidingWindows {
 public:
  // The first window's first tap is row `start` of `rows`.
  SlidingWindows(int64_t size, const WindowOptions& options, int64_t start, const Operand& rows,
                 const Operand& results)
      : sweep_{size, options.stride, options.dilation, start},
        rows_{0, rows.rows},
        results_{0, results.rows} {}

  // For the transpose of a convolution, whose `results` start with number `first`.
  static SlidingWindows Transposed(int64_t size, const WindowOptions& options, int64_t first,
                                   const Operand& rows, const Operand& results) {
    const int64_t row = std::max<int64_t>(TransposedReachOf(size, options).FirstRow(first), 0);
    const int64_t start = row * options.stride - options.padding.value_or(0) - first;
    return {size, options, start, results, rows};
  }

  // They must not outlive this.
  Windows windows() const { return {sweep_, rows_, results_}; }

 private:
  Sweep sweep_;
  std::array<int64_t, 2> rows_;
  std::array<int64_t, 2> results_;
};

}  // namespace lode::internal
