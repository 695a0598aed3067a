#include "lode/ops/simd/binary.h"

#include <cstring>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/turn-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

template <bool kSplat, bool kAdd, class T>
void CopyAs(const Source<T>& from, const View<T>& to) {
  const bool flat = to.contiguous() && from.stride == (kSplat ? 0 : to.cols);
  const int64_t cols = flat ? to.size() : to.cols;
  const T* x = from.data;
  T* y = to.data;
  const int64_t x_step = from.stride;
  const int64_t y_step = to.stride;
  int64_t left = flat ? 1 : to.rows;
  IfNarrow(cols, [&]<int kCols>() LODE_INLINE_LAMBDA {
    // A column that is spread over rows, or whose elements are 2 to 4 apart, goes in vectors.
    for (; kSplat && !kAdd && x_step == 1 && y_step == kCols && left >= kLanes<T>;
         left -= kLanes<T>) {
      Vec<T> columns[kCols];
      for (Vec<T>& column : columns) column = Load(x);
      StoreColumns(columns, y);
      x += kLanes<T>;
      y += kLanes<T> * kCols;
    }
    IfNarrow(kCols == 1 && y_step == 1 ? x_step : 0, [&]<int kStep>() LODE_INLINE_LAMBDA {
      for (; left > kLanes<T>; left -= kLanes<T>, x += kLanes<T> * kStep, y += kLanes<T>) {
        Vec<T> columns[kStep];
        LoadColumns(x, columns);
        Put(columns[0], y, Whole{}, kAdd);
      }
    });
#pragma GCC unroll 4
    for (; left > 0; --left, x += x_step, y += y_step) {
      if constexpr (kAdd || kSplat) {
        for (int c = 0; c < kCols; ++c) y[c] = kAdd ? Plus(y[c], x[kSplat ? 0 : c]) : *x;
      } else {
        T row[kCols];
        std::memcpy(y, std::memcpy(row, x, sizeof(row)), sizeof(row));
      }
    }
  });
  // A last vector that overlaps the one before costs less than a masked one.
  for (; !kAdd && !kSplat && cols >= kLanes<T> && left > 0; --left, x += x_step, y += y_step) {
#pragma GCC unroll 2
    for (int64_t i = 0; i < cols - kLanes<T>; i += kLanes<T>) Store(Load(x + i), y + i);
    Store(Load(x + cols - kLanes<T>), y + cols - kLanes<T>);
  }
  for (; left > 0; --left, x += x_step, y += y_step) {
    ForVectors<T>(cols, [=](int64_t i, auto n) HWY_ATTR {
      Put(kSplat ? hn::Set(Tag<T>(), *x) : Load(x + i, n), y + i, n, kAdd);
    });
  }
}

template <class T>
void CopyRows(const Source<T>& from, const View<T>& to, bool add) {
  if (from.splat) return add ? CopyAs<true, true>(from, to) : CopyAs<true, false>(from, to);
  add ? CopyAs<false, true>(from, to) : CopyAs<false, false>(from, to);
}
LODE_FLOAT32(CopyRows);

template <class T>
inline T SumRun(const T* values, int64_t count) {
  return SumOver<T>(count, [values](int64_t i, auto n) HWY_ATTR { return Load(values + i, n); });
}
LODE_FLOAT32(SumRun);

template <class T>
void SumAlong(const View<const T>& x, T divisor, const View<T>& out) {
  FoldEachRow<T>(x, 0, [](Vec<T> a, Vec<T> b) LODE_INLINE_LAMBDA { return a + b; }, out);
  if (divisor == 1) return;
  if (!out.contiguous()) {
    for (int64_t r = 0; r < x.rows; ++r) *out[r] /= divisor;
    return;
  }
  ForVectors<T>(x.rows, [divisor, sums = out.data](int64_t i, auto n) HWY_ATTR {
    Store(Load(sums + i, n) / hn::Set(Tag<T>(), divisor), sums + i, n);
  });
}
LODE_FLOAT32(SumAlong);

template <class T>
void SumDown(const View<const T>& x, T* out, bool add) {
  if (!add) std::fill_n(out, x.cols, T{0});
  // Several rows for each load and store of the sums.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < x.rows; first += kRows) {
    const View<const T> block = x.Rows(first, std::min(first + kRows, x.rows));
    ForVectors<T>(x.cols, [block, out](int64_t i, auto n) HWY_ATTR {
      Vec<T> sum = Load(out + i, n);
      for (int64_t r = 0; r < block.rows; ++r) sum = sum + Load(block[r] + i, n);
      Store(sum, out + i, n);
    });
  }
}
LODE_FLOAT32(SumDown);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(CopyRows);
LODE_EXPORT(SumRun);
LODE_EXPORT(SumAlong);
LODE_EXPORT(SumDown);

template <class T>
void Copy(const Source<T>& from, const View<T>& to, bool add) {
  LODE_DISPATCH(CopyRows, T)(from, to, add);
}
template void Copy(const Source<float>&, const View<float>&, bool);
template void Copy(const Source<double>&, const View<double>&, bool);
template void Copy(const Source<int64_t>&, const View<int64_t>&, bool);

template <class T>
T Sum(const T* values, int64_t count) {
  return LODE_DISPATCH(SumRun, T)(values, count);
}
template float Sum(const float*, int64_t);
template double Sum(const double*, int64_t);

template <class T>
void SumEachRow(const View<const T>& x, T divisor, const View<T>& out) {
  LODE_DISPATCH(SumAlong, T)(x, divisor, out);
}
LODE_INSTANTIATE(SumEachRow);

template <class T>
void SumRows(const View<const T>& x, T* out, bool add) {
  LODE_DISPATCH(SumDown, T)(x, out, add);
}
template void SumRows(const View<const float>&, float*, bool);
template void SumRows(const View<const double>&, double*, bool);

}  // namespace lode::internal::simd
#endif
