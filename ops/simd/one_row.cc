#include "lode/ops/simd/one_row.h"

#include "lode/ops/simd/blocking.h"
#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/pack.h"
#include "lode/ops/simd/turn-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

template <class T>
void DotRows(const T* x, const View<const T>& rows, T* out) {
  const auto add = [](Vec<T> a, Vec<T> b) LODE_INLINE_LAMBDA { return a + b; };
  FoldEachRow<T>(rows, 0, add, {out, rows.rows, 1, 1}, x);
}
LODE_FLOAT32(DotRows);

template <class T>
void WeighRows(const T* weights, const View<const T>& rows, T* out, bool add) {
  if (!add) std::fill_n(out, rows.cols, T{0});
  // Several rows for each load and store of the sums.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < rows.rows; first += kRows) {
    const View<const T> block = rows.Rows(first, std::min(first + kRows, rows.rows));
    ForVectors<T>(rows.cols, [block, out, own = weights + first](int64_t i, auto n) HWY_ATTR {
      Vec<T> sum = Load(out + i, n);
      for (int64_t r = 0; r < block.rows; ++r) {
        sum = hn::MulAdd(hn::Set(Tag<T>(), own[r]), Load(block[r] + i, n), sum);
      }
      Store(sum, out + i, n);
    });
  }
}
LODE_FLOAT32(WeighRows);

template <class T>
void OuterRows(const T* weights, const T* x, const View<T>& out) {
  for (int64_t j = 0; j < out.rows; ++j) {
    const Vec<T> weight = hn::Set(Tag<T>(), weights[j]);
    ForVectors<T>(out.cols, [weight, x, to = out[j]](int64_t i, auto n) HWY_ATTR {
      Store(hn::MulAdd(weight, Load(x + i, n), Load(to + i, n)), to + i, n);
    });
  }
}
LODE_FLOAT32(OuterRows);

// A tile is whole panels, with the eight sums that hide the latency of two FMA units. The last may
// have as many as AVX2's registers hold.
constexpr int kRowSums = std::max<int>(8, kPanel / kLanes<float>);
constexpr int kMostRowSums = std::max(12, kRowSums);

// The columns that `kVectors` vectors hold, or fewer: `cols` decides.
template <int kVectors>
HWY_INLINE void RowTile(const float* x, int64_t depth, const float* panels, const float* start,
                        float* out, int cols) {
  constexpr int kWidth = kLanes<float>;
  constexpr int kLast = (kVectors - 1) * kWidth;
  if constexpr (kVectors > 1) {
    if (cols <= kLast) return RowTile<kVectors - 1>(x, depth, panels, start, out, cols);
  }
  const auto lanes = [cols](int v) { return Rest{v + 1 < kVectors ? kWidth : cols - kLast}; };
  Vec<float> sums[kVectors];
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v)
    sums[v] = start == nullptr ? Splat<Vec<float>>(0) : Load(start + v * kWidth, lanes(v));
  for (int64_t k = 0; k < depth; ++k, panels += kPanel) {
    const Vec<float> factor = hn::Set(Tag<float>(), x[k]);
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const float* weights = panels + v * kWidth / kPanel * kPanel * depth + v * kWidth % kPanel;
      sums[v] = hn::MulAdd(factor, Load(weights), sums[v]);
    }
  }
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) Store(sums[v], out + v * kWidth, lanes(v));
}

HWY_INLINE void RowTiles(const float* x, int64_t depth, const float* panels, const float* start,
                         float* out, int64_t col, int64_t end) {
  for (int cols = 0; col < end; col += cols) {
    const bool last = end - col <= kMostRowSums * kLanes<float>;
    cols = last ? static_cast<int>(end - col) : kRowSums * kLanes<float>;
    RowTile<kMostRowSums>(x, depth, panels + col * depth, start == nullptr ? nullptr : start + col,
                          out + col, cols);
  }
}

// One row is bound by reading the weights.
void MultiplyRowF32(const float* x, int64_t depth, const float* panels, const float* start,
                    float* out, int64_t cols) {
  const bool small = depth * cols <= kSmallFloats;
  const int64_t block = small ? cols : kRowBlock;
  const bool backwards = !small && TurnAround();
  const int64_t hop = backwards ? -block : block;
  for (int64_t col = backwards ? (cols - 1) / kRowBlock * kRowBlock : 0; col >= 0 && col < cols;
       col += hop) {
    RowTiles(x, depth, panels, start, out, col, std::min(col + block, cols));
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(DotRows);
LODE_EXPORT(WeighRows);
LODE_EXPORT(OuterRows);
LODE_EXPORT(MultiplyRow);

template <class T>
void Dots(const T* x, const View<const T>& rows, T* out) {
  LODE_DISPATCH(DotRows, T)(x, rows, out);
}
LODE_INSTANTIATE(Dots);

template <class T>
void WeightedSum(const T* weights, const View<const T>& rows, T* out, bool add) {
  LODE_DISPATCH(WeighRows, T)(weights, rows, out, add);
}
LODE_INSTANTIATE(WeightedSum);

template <class T>
void AddOuter(const T* weights, const T* x, const View<T>& out) {
  LODE_DISPATCH(OuterRows, T)(weights, x, out);
}
LODE_INSTANTIATE(AddOuter);

void MultiplyRow(const float* x, int64_t depth, const float* panels, const float* start, float* out,
                 int64_t cols) {
  HWY_DYNAMIC_DISPATCH(MultiplyRowF32)(x, depth, panels, start, out, cols);
}

}  // namespace lode::internal::simd
#endif
