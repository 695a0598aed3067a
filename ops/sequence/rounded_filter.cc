#include "lode/ops/sequence/rounded_filter.h"

#include <algorithm>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/kernel/weight.h"
#include "lode/ops/sequence/filter.h"

namespace lode::internal {

bool RoundedFilter::Suits(const Operand& weight, int64_t groups, bool transposed) {
  // A float32 stream asks at every push, and should not wait for the division.
  if (weight.precision() == Precision::kFloat32) return false;
  const int64_t outputs = weight.rows / groups;
  const Precision precision = transposed ? PrecisionFor(weight, outputs, weight.cols)
                                         : PrecisionFor(weight, weight.cols, outputs);
  return !IsNarrow(weight.type->shape[1], outputs) && precision != Precision::kFloat32;
}

RoundedFilter::RoundedFilter(const Operand& weight, int64_t groups)
    : weight_(&weight),
      groups_(groups),
      outputs_(weight.rows / groups),
      inputs_(weight.type->shape[1]),
      by_tap_(ByTap<float>(weight, spare_)) {}

Factor<float> RoundedFilter::WeightsOf(int64_t group, bool transposed) const {
  const View<const float> matrix = by_tap_.Rows(group * outputs_, (group + 1) * outputs_);
  return {matrix, !transposed, spare_.data() == nullptr ? weight_->storage : nullptr,
          weight_->precision(), matrix};
}

// They stay in L2, beside a block of the weights.
int64_t RoundedFilter::ChunkRows(const Grid& grid) const {
  constexpr int64_t kFloats = int64_t{64} * 1024;
  const int64_t windows = std::clamp<int64_t>(kFloats / by_tap_.cols / 96, 1, 8) * 96;
  return std::max<int64_t>(windows / grid.results(), 1);
}

int64_t RoundedFilter::Cycles() const { return by_tap_.size() / 32 + groups_ * by_tap_.cols / 8; }

void RoundedFilter::Unfold(const Grid& grid, View<const float> x, int64_t group, int64_t begin,
                           int64_t end, View<float> out) const {
  grid.Unfold(x.Cols(group * inputs_, (group + 1) * inputs_), begin, end, out);
}

void RoundedFilter::Gather(const Grid& grid, View<const float> x, int64_t top, int64_t rows,
                           OnWindows take) const {
  const int64_t each = grid.results();
  const int64_t chunk = ChunkRows(grid);
  ParallelFor(rows, each * Cycles(), [&](int64_t begin, int64_t end) {
    const ScratchMatrix<float> room(std::min(chunk, end - begin) * each, by_tap_.cols);
    for (; begin < end; begin += chunk) {
      const int64_t stop = std::min(begin + chunk, end);
      const View<float> windows = room.view.Rows(0, (stop - begin) * each);
      for (int64_t g = 0; g < groups_; ++g) {
        Unfold(grid, x, g, top + begin, top + stop, windows);
        take(g, begin * each, windows);
      }
    }
  });
}

// Windows overlap, so their chunks take turns, and a cell gets its terms in one order.
void RoundedFilter::Scatter(const Grid& grid, int64_t rows, View<float> cells,
                            OnWindows make) const {
  const int64_t each = grid.results();
  const int64_t chunk = ChunkRows(grid) * ThreadCount();
  const ScratchMatrix<float> room(std::min(chunk, rows) * each, by_tap_.cols);
  for (int64_t begin = 0; begin < rows; begin += chunk) {
    const int64_t end = std::min(begin + chunk, rows);
    const View<float> windows = room.view.Rows(0, (end - begin) * each);
    for (int64_t g = 0; g < groups_; ++g) {
      make(g, begin * each, windows);
      const auto add = [&](int64_t window, int64_t tap, int64_t cell) {
        simd::Copy<float>({windows[window - begin * each] + tap * inputs_, 0},
                          {cells[cell] + g * inputs_, 1, inputs_, inputs_}, true);
      };
      grid.ByWindow(begin, end, add, [](int64_t /*window*/, int64_t /*tap*/) {});
    }
  }
}

void RoundedFilter::Forward(const Grid& grid, View<const float> x, const float* bias, View<float> y,
                            int64_t top) const {
  Gather(grid, x, top, y.rows / grid.results(), [&](int64_t g, int64_t first, View<float> windows) {
    Multiply<float>(windows, WeightsOf(g), {bias == nullptr ? nullptr : bias + g * outputs_, 0},
                    PartOf(y, g, first, windows));
  });
}

// The two take as long, and side by side each has its chunks in one core's cache.
void RoundedFilter::Backward(const Grid& grid, View<const float> x, View<const float> dy,
                             const GradientView<float>& dx, const GradientView<float>& dw,
                             const GradientView<float>& db) const {
  const auto to_windows = [&](int64_t g, int64_t first, View<float> windows) {
    InputGradient(WeightsOf(g), PartOf(dy, g, first, windows), windows, false);
  };
  ParallelForEach(dx ? 2 : 1, dw ? dy.rows * Cycles() : 0, [&](int64_t task) {
    if (task == 1) return Scatter(grid, dy.rows / grid.results(), dx.Zeroed(), to_windows);
    if (db) SumRows(dy, db.data, db.add());
    WeightGradient(grid, x, dy, /*transposed=*/false, dw);
  });
}

void RoundedFilter::ForwardTransposed(const Grid& grid, View<const float> x, const float* bias,
                                      View<float> y) const {
  bias != nullptr ? CopyRows<float>({bias, 0}, y) : y.Fill(0);
  Scatter(grid, x.rows / grid.results(), y, [&](int64_t g, int64_t first, View<float> windows) {
    Multiply<float>(PartOf(x, g, first, windows), WeightsOf(g, true), {}, windows);
  });
}

void RoundedFilter::BackwardTransposed(const Grid& grid, View<const float> x, View<const float> dy,
                                       const GradientView<float>& dx,
                                       const GradientView<float>& dw) const {
  const auto from_windows = [&](int64_t g, int64_t first, View<float> windows) {
    InputGradient<float>(WeightsOf(g, true), windows, PartOf<float>(dx, g, first, windows),
                         dx.add());
  };
  if (dx) Gather(grid, dy, 0, x.rows / grid.results(), from_windows);
  WeightGradient(grid, dy, x, /*transposed=*/true, dw);
}

void RoundedFilter::WeightGradient(const Grid& grid, View<const float> cells,
                                   View<const float> results, bool transposed,
                                   const GradientView<float>& dw) const {
  if (!dw) return;
  const int64_t each = grid.results();
  const int64_t rows = results.rows / each;
  const int64_t chunk = std::max<int64_t>(512 / each, 1);
  const ScratchMatrix<float> by_tap(dw.rows, dw.cols);
  const ScratchMatrix<float> room(std::min(chunk, rows) * each, dw.cols);
  const auto part = [&](int64_t begin, int64_t end, View<float> to, bool add) {
    const View<float> windows = room.view.Rows(0, (end - begin) * each);
    for (int64_t g = 0; g < groups_; ++g) {
      ParallelFor(end - begin, each * dw.cols / 4, [&](int64_t first, int64_t last) {
        Unfold(grid, cells, g, begin + first, begin + last,
               windows.Rows(first * each, last * each));
      });
      const View<const float> own = PartOf(results, g, begin * each, windows);
      const View<const float> unfolded = windows;
      internal::WeightGradient(WeightsOf(g, transposed), transposed ? own : unfolded,
                               transposed ? unfolded : own,
                               to.Rows(g * outputs_, (g + 1) * outputs_), add);
    }
  };
  LongSum(0, rows, chunk, by_tap.view, false, part);
  TransposeEach<float>(by_tap.view, grid.taps(), dw, dw.add());
}

}  // namespace lode::internal
