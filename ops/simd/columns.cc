#include "lode/ops/simd/columns.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// The sum of `term(row)`, as four chains that overlap.
template <class T, class Term>
HWY_INLINE Vec<T> SumOfRows(int64_t rows, const Term& term) {
  Vec<T> sums[4] = {Splat<Vec<T>>(0), Splat<Vec<T>>(0), Splat<Vec<T>>(0), Splat<Vec<T>>(0)};
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) sums[i] = sums[i] + term(r + i);
  }
  for (; r < rows; ++r) sums[0] = sums[0] + term(r);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Here and below, the views are copies, which no store can change.
template <class T>
void MomentsOfColumns(const View<const T> x, T* means, T* squares) {
  ForVectors<T>(x.cols, [&](int64_t c, auto n) LODE_INLINE_LAMBDA {
    const auto value = [&](int64_t r) LODE_INLINE_LAMBDA { return Load(x[r] + c, n); };
    const Vec<T> mean = SumOfRows<T>(x.rows, value) / hn::Set(Tag<T>(), static_cast<T>(x.rows));
    const auto square = [&](int64_t r)
                            LODE_INLINE_LAMBDA { return (value(r) - mean) * (value(r) - mean); };
    Store(SumOfRows<T>(x.rows, square), squares + c, n);
    Store(mean, means + c, n);
  });
}
LODE_FLOAT32(MomentsOfColumns);

template <class T>
void SlopesOfColumns(const View<const T> x, const View<const T> dy, const T* mean, T* sums,
                     T* products) {
  ForVectors<T>(x.cols, [&](int64_t c, auto n) LODE_INLINE_LAMBDA {
    const Vec<T> centre = Load(mean + c, n);
    const auto slope = [&](int64_t r) LODE_INLINE_LAMBDA { return Load(dy[r] + c, n); };
    const auto product = [&](int64_t r)
                             LODE_INLINE_LAMBDA { return slope(r) * (Load(x[r] + c, n) - centre); };
    Store(SumOfRows<T>(x.rows, product), products + c, n);
    Store(SumOfRows<T>(x.rows, slope), sums + c, n);
  });
}
LODE_FLOAT32(SlopesOfColumns);

template <class T, class Count>
HWY_INLINE Vec<T> Mapped(const T* row, const ColumnMap<T>& map, int64_t c, Count n) {
  return hn::MulAdd(Load(row + c, n) - Load(map.mean + c, n), Load(map.scale + c, n),
                    Load(map.shift + c, n));
}

template <class T>
void MapEachColumn(const View<const T> x, const ColumnMap<T> map, const View<T> y) {
  for (int64_t r = 0; r < x.rows; ++r) {
    ForVectors<T>(x.cols, [&](int64_t c, auto n)
                              LODE_INLINE_LAMBDA { Store(Mapped(x[r], map, c, n), y[r] + c, n); });
  }
}
LODE_FLOAT32(MapEachColumn);

template <class T>
void MapEachColumnBack(const View<const T> x, const ColumnMap<T> map, const T* gain,
                       const View<const T> dy, const GradientView<T> dx) {
  for (int64_t r = 0; r < x.rows; ++r) {
    ForVectors<T>(x.cols, [&](int64_t c, auto n) LODE_INLINE_LAMBDA {
      Put(hn::MulAdd(Load(dy[r] + c, n), Load(gain + c, n), Mapped(x[r], map, c, n)), dx[r] + c, n,
          dx.add());
    });
  }
}
LODE_FLOAT32(MapEachColumnBack);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(MomentsOfColumns);
LODE_EXPORT(SlopesOfColumns);
LODE_EXPORT(MapEachColumn);
LODE_EXPORT(MapEachColumnBack);

template <class T>
void ColumnMoments(const View<const T>& x, T* means, T* squares) {
  LODE_DISPATCH(MomentsOfColumns, T)(x, means, squares);
}
LODE_INSTANTIATE(ColumnMoments);

template <class T>
void ColumnSlopes(const View<const T>& x, const View<const T>& dy, const T* mean, T* sums,
                  T* products) {
  LODE_DISPATCH(SlopesOfColumns, T)(x, dy, mean, sums, products);
}
LODE_INSTANTIATE(ColumnSlopes);

template <class T>
void MapColumns(const View<const T>& x, const ColumnMap<T>& map, const View<T>& y) {
  LODE_DISPATCH(MapEachColumn, T)(x, map, y);
}
LODE_INSTANTIATE(MapColumns);

template <class T>
void MapColumnsGradient(const View<const T>& x, const ColumnMap<T>& map, const T* gain,
                        const View<const T>& dy, const GradientView<T>& dx) {
  LODE_DISPATCH(MapEachColumnBack, T)(x, map, gain, dy, dx);
}
LODE_INSTANTIATE(MapColumnsGradient);

}  // namespace lode::internal::simd
#endif
