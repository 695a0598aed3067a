#include "lode/ops/simd/pack.h"

#include <algorithm>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Packs at most `kPanel` columns.
HWY_INLINE void PackPanel(const View<const float> b, float* panel) {
  if (b.cols < kPanel) {
    for (int64_t k = 0; k < b.rows; ++k) {
      for (int i = 0; i < kPanel; i += kLanes<float>) {
        Store(i < b.cols ? Load(b[k] + i, static_cast<int>(HWY_MIN(b.cols - i, kLanes<float>)))
                         : Splat<Vec<float>>(0),
              panel + k * kPanel + i);
      }
    }
    return;
  }
  for (int64_t k = 0; k < b.rows; ++k) {
#pragma GCC unroll 4
    for (int i = 0; i < kPanel; i += kLanes<float>) Store(Load(b[k] + i), panel + k * kPanel + i);
  }
}

// Transposes a square of vectors. Each round parts the even lanes from the odd, and so turns the
// bits of an element's place by one.
HWY_INLINE void TransposeSquare(Vec<float> (&rows)[kLanes<float>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int kHalf = kLanes<float> / 2;
#pragma GCC unroll 4
  for (int round = 1; round < kLanes<float>; round *= 2) {
    Vec<float> next[kLanes<float>];
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      next[i] = hn::ConcatEven(Tag<float>(), rows[2 * i + 1], rows[2 * i]);
      next[kHalf + i] = hn::ConcatOdd(Tag<float>(), rows[2 * i + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<float>; ++i) rows[i] = next[i];
  }
#endif
  static_cast<void>(rows);
}

// Packs the transpose of at most `kPanel` rows.
void PackPanelTransposed(const View<const float> b, float* panel) {
  ForVectors<float>(b.cols, [&](int64_t k, auto count) HWY_ATTR {
    for (int r = 0; r < kPanel; r += kLanes<float>) {
      Vec<float> square[kLanes<float>];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes<float>; ++i)
        square[i] = r + i < b.rows ? Load(b[r + i] + k, count) : Splat<Vec<float>>(0);
      TransposeSquare(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes<float>; ++i) {
        if (std::is_same_v<decltype(count), Whole> || k + i < b.cols)
          Store(square[i], panel + (k + i) * kPanel + r);
      }
    }
  });
}

void PackF32(const View<const float>& b, bool transposed, float* panels) {
  const int64_t cols = transposed ? b.rows : b.cols;
  const int64_t depth = transposed ? b.cols : b.rows;
  // A few rows at a time, so that memory is read nearly in order.
  const int64_t band = transposed ? depth : 16;
  for (int64_t k = 0; k < depth; k += band) {
    for (int64_t col = 0; col < cols; col += kPanel) {
      const int64_t end = std::min(col + kPanel, cols);
      float* to = panels + col * depth + k * kPanel;
      transposed ? PackPanelTransposed(b.Rows(col, end), to)
                 : PackPanel(b.Rows(k, std::min(k + band, depth)).Cols(col, end), to);
    }
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(Pack);

void Pack(View<const float> b, bool transposed, float* panels) {
  HWY_DYNAMIC_DISPATCH(PackF32)(b, transposed, panels);
}

}  // namespace lode::internal::simd
#endif
