#include "lode/ops/sequence/rounded_filter.h"

#include <algorithm>
#include <array>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/kernel/weight.h"

namespace lode::internal {

bool RoundedFilter::Suits(const Operand& weight, int64_t groups) {
  // A float32 stream asks at every push, and should not wait for the division.
  if (weight.precision() == Precision::kFloat32) return false;
  const int64_t outputs = weight.rows / groups;
  return !IsNarrow(weight.type->shape[1], outputs) &&
         PrecisionFor(weight, weight.cols, outputs) != Precision::kFloat32;
}

RoundedFilter::RoundedFilter(const Operand& weight, int64_t groups)
    : weight_(&weight),
      groups_(groups),
      outputs_(weight.rows / groups),
      inputs_(weight.type->shape[1]),
      size_(weight.type->shape[2]),
      depth_(weight.cols) {
  const auto reorder = [&] {
    Buffer by_tap(weight.rows * depth_ * sizeof(float));
    TransposeEach<float>(weight.view<const float>(), inputs_,
                         {by_tap.data<float>(), weight.rows, depth_, depth_}, false);
    return by_tap;
  };
  // No other form's key has a negative sixth number.
  const Storage::Key key = {weight.data, {weight.rows, inputs_, size_, 0, 0, -1}};
  by_tap_ = Storage::Derived(weight.storage, key, reorder, spare_).data<float>();
}

Factor<float> RoundedFilter::WeightsOf(int64_t group) const {
  const View<const float> matrix = {by_tap_ + group * outputs_ * depth_, outputs_, depth_, depth_};
  return {matrix, true, spare_.data() == nullptr ? weight_->storage : nullptr, weight_->precision(),
          matrix};
}

// They stay in L2, beside a block of the weights.
int64_t RoundedFilter::ChunkRows() const {
  constexpr int64_t kFloats = int64_t{64} * 1024;
  return std::clamp<int64_t>(kFloats / depth_ / 96, 1, 8) * 96;
}

int64_t RoundedFilter::Cycles() const { return weight_->rows * depth_ / 32 + groups_ * depth_ / 8; }

void RoundedFilter::Unfold(const Windows& windows, View<const float> x, int64_t group,
                           int64_t first, View<float> out) const {
  const View<const float> own = x.Cols(group * inputs_, (group + 1) * inputs_);
  windows.ByWindow(first, first + out.rows, [&](int64_t window, int64_t tap, int64_t row) {
    float* to = out[window - first] + tap * inputs_;
    row < 0 ? std::fill_n(to, inputs_, 0.0F) : std::copy_n(own[row], inputs_, to);
  });
}

void RoundedFilter::Convolve(const Windows& windows, View<const float> x, const float* bias,
                             View<float> y, int64_t top) const {
  const Scratch<float> room(std::min(ChunkRows(), y.rows) * depth_);
  for (int64_t begin = 0; begin < y.rows; begin += ChunkRows()) {
    const View<float> rows = y.Rows(begin, std::min(begin + ChunkRows(), y.rows));
    const View<float> unfolded = {room.data(), rows.rows, depth_, depth_};
    for (int64_t g = 0; g < groups_; ++g) {
      Unfold(windows, x, g, top + begin, unfolded);
      Multiply<float>(unfolded, WeightsOf(g), {bias == nullptr ? nullptr : bias + g * outputs_, 0},
                      rows.Cols(g * outputs_, (g + 1) * outputs_));
    }
  }
}

void RoundedFilter::Forward(const Windows& windows, View<const float> x, const float* bias,
                            View<float> y, int64_t top) const {
  ParallelFor(y.rows, Cycles(), [&](int64_t begin, int64_t end) {
    Convolve(windows, x, bias, y.Rows(begin, end), top + begin);
  });
}

void RoundedFilter::Slide(const WindowOptions& options, View<const float> x, const float* bias,
                          View<float> y) const {
  const std::array<int64_t, 2> rows = {0, x.rows};
  const std::array<int64_t, 2> results = {0, y.rows};
  const WindowOptions within = {.dilation = options.dilation, .start = 0, .stride = options.stride};
  Convolve(Windows(size_, within, rows, results), x, bias, y, 0);
}

// The two take as long, and side by side each has its chunks in one core's cache.
void RoundedFilter::Backward(const Windows& windows, View<const float> x, View<const float> dy,
                             const GradientView<float>& dx, const GradientView<float>& dw,
                             const GradientView<float>& db) const {
  ParallelForEach(dx ? 2 : 1, dw ? dy.rows * Cycles() : 0, [&](int64_t task) {
    task == 0 ? WeightGradient(windows, x, dy, dw, db) : InputGradient(windows, dy, dx);
  });
}

// Windows overlap, so their chunks take turns, and a row gets its terms in one order.
void RoundedFilter::InputGradient(const Windows& windows, View<const float> dy,
                                  const GradientView<float>& dx) const {
  const View<float> sums = dx.Zeroed();
  const int64_t chunk = ChunkRows() * ThreadCount();
  const Scratch<float> room(std::min(chunk, dy.rows) * depth_);
  for (int64_t begin = 0; begin < dy.rows; begin += chunk) {
    const int64_t end = std::min(begin + chunk, dy.rows);
    const View<float> unfolded = {room.data(), end - begin, depth_, depth_};
    for (int64_t g = 0; g < groups_; ++g) {
      internal::InputGradient(WeightsOf(g),
                              dy.Rows(begin, end).Cols(g * outputs_, (g + 1) * outputs_), unfolded,
                              false);
      windows.ByWindow(begin, end, [&](int64_t window, int64_t tap, int64_t row) {
        if (row < 0) return;
        simd::Copy<float>({unfolded[window - begin] + tap * inputs_, 0},
                          {sums[row] + g * inputs_, 1, inputs_, inputs_}, true);
      });
    }
  }
}

void RoundedFilter::WeightGradient(const Windows& windows, View<const float> x,
                                   View<const float> dy, const GradientView<float>& dw,
                                   const GradientView<float>& db) const {
  if (db) SumRows(dy, db.data, db.add());
  if (!dw) return;
  constexpr int64_t kWindows = 512;
  const Scratch<float> room(dw.size() + std::min(kWindows, dy.rows) * depth_);
  const View<float> by_tap = {room.data(), dw.rows, depth_, depth_};
  const auto part = [&](int64_t begin, int64_t end, View<float> to, bool add) {
    const View<float> unfolded = {by_tap[dw.rows], end - begin, depth_, depth_};
    for (int64_t g = 0; g < groups_; ++g) {
      ParallelFor(end - begin, depth_ / 4, [&](int64_t first, int64_t last) {
        Unfold(windows, x, g, begin + first, unfolded.Rows(first, last));
      });
      internal::WeightGradient<float>(WeightsOf(g), unfolded,
                                      dy.Rows(begin, end).Cols(g * outputs_, (g + 1) * outputs_),
                                      to.Rows(g * outputs_, (g + 1) * outputs_), add);
    }
  };
  LongSum(0, dy.rows, kWindows, by_tap, false, part);
  TransposeEach<float>(by_tap, size_, dw, dw.add());
}

}  // namespace lode::internal
