// The product of one row and a small weight, ready to be repeated.
#pragma once

#include "lode/framework/float_mode.h"
#include "lode/ops/kernel/rounded_product.h"
#include "lode/ops/simd/one_row.h"

namespace lode::internal {

// It has the bits of `Multiply`, whose way to the kernel would take longer than the arithmetic.
class RowProduct {
 public:
  // The factor's storage must outlive this.
  explicit RowProduct(const Factor<float>& b) {
    const FloatMode mode;
    if (IsOneColumn(b)) {
      column_ = b.matrix.data;
    } else if (b.precision == Precision::kFloat32) {
      panels_.packed.data = PanelsOf(b, spare_);
    } else {
      engine_ = &simd::EngineFor(b.precision);
      panels_.packed = RoundedPanelsOf(*engine_, b, spare_);
    }
  }

  // y = start + x b. A null `start` stands for zeros.
  void operator()(const View<const float>& x, const float* start, const View<float>& y) const {
    if (engine_ != nullptr) return simd::MultiplyRounded(*engine_, {x}, panels_, {start, 0}, y);
    if (column_ == nullptr)
      return simd::MultiplyRow(x.data, x.cols, panels_.packed.data, start, y.data, y.cols);
    float dot = 0;
    simd::Dots(column_, x, &dot);
    *y.data = start != nullptr ? *start + dot : dot;
  }

 private:
  const simd::Engine* engine_ = nullptr;  // Null for float32.
  const float* column_ = nullptr;
  simd::RoundedRight panels_;
  Buffer spare_;
};

}  // namespace lode::internal
