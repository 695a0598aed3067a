#include "lode/ops/simd/pack.h"

#include <algorithm>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/turn-inl.h"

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

// Packs the transpose of at most `kPanel` rows.
void PackPanelTransposed(const View<const float> b, float* panel) {
  constexpr int64_t kSide = kLanes<float>;
  for (int64_t k = 0; k < b.cols; k += kSide) {
    for (int64_t r = 0; r < kPanel; r += kSide) {
      const View<const float> rows = b.Rows(std::min(r, b.rows), std::min(r + kSide, b.rows));
      ForColumnsOf(rows.Cols(k, std::min(k + kSide, b.cols)),
                   [&](int i, Vec<float> column)
                       LODE_INLINE_LAMBDA { Store(column, panel + (k + i) * kPanel + r); });
    }
  }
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
