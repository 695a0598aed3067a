#include "lode/ops/simd/one_row.h"

#include "lode/ops/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/one_row.cc"
#include <hwy/foreach_target.h>

#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

template <class T>
void DotRows(const T* x, const View<const T>& rows, T* out) {
  for (int64_t j = 0; j < rows.rows; ++j) {
    out[j] = SumOver<T>(rows.cols, [x, row = rows[j]](int64_t i, auto n)
                                       HWY_ATTR { return Load(x + i, n) * Load(row + i, n); });
  }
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

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(DotRows);
LODE_EXPORT(WeighRows);
LODE_EXPORT(OuterRows);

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

}  // namespace lode::internal::simd
#endif
