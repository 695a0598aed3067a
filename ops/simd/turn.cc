#include "lode/ops/simd/turn.h"

#include <algorithm>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/turn-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

template <class T>
void TransposeInTiles(const View<const T> from, const View<T> to, bool add) {
  constexpr int64_t kSide = kLanes<T>;
  // The lines that a block's tiles share stay in L1.
  constexpr int64_t kBlock = 64;
  for (int64_t top = 0; top < from.rows; top += kBlock) {
    for (int64_t col = 0; col < from.cols; col += kSide) {
      for (int64_t row = top; row < std::min(top + kBlock, from.rows); row += kSide) {
        const auto lanes = static_cast<int>(std::min(kSide, from.rows - row));
        ForColumnsOf(from.Rows(row, row + lanes).Cols(col, std::min(col + kSide, from.cols)),
                     [&](int i, Vec<T> column) LODE_INLINE_LAMBDA {
                       T* place = to[col + i] + row;
                       lanes == kSide ? Put(column, place, Whole{}, add)
                                      : Put(column, place, lanes, add);
                     });
      }
    }
  }
}

template <class T>
void TransposeMatrix(const View<const T>& whole, const View<T>& turned, bool add) {
  View<const T> from = whole;
  View<T> to = turned;
  IfNarrow(from.contiguous() ? from.cols : 0, [&]<int kCols>() HWY_ATTR {
    const int64_t count = from.rows / kLanes<T> * kLanes<T>;
    for (int64_t r = 0; r < count; r += kLanes<T>) {
      Vec<T> columns[kCols];
      LoadColumns(from.data + r * kCols, columns);
      for (int c = 0; c < kCols; ++c) Put(columns[c], to[c] + r, Whole{}, add);
    }
    from = from.Rows(count, from.rows);
    to = to.Cols(count, to.cols);
  });
  IfNarrow(turned.contiguous() && to.cols == turned.cols ? to.cols : 0, [&]<int kCols>() HWY_ATTR {
    const int64_t count = to.rows / kLanes<T> * kLanes<T>;
    for (int64_t r = 0; r < count; r += kLanes<T>) {
      Vec<T> columns[kCols] = {};
      if (add) LoadColumns(to.data + r * kCols, columns);
      for (int c = 0; c < kCols; ++c)
        columns[c] = add ? columns[c] + Load(from[c] + r) : Load(from[c] + r);
      StoreColumns(columns, to.data + r * kCols);
    }
    from = from.Cols(count, from.cols);
    to = to.Rows(count, to.rows);
  });
  TransposeInTiles(from, to, add);
}
LODE_FLOAT32(TransposeMatrix);

template <class T>
void ReverseRows(const View<const T>& whole, const View<T>& reversed, bool add) {
  const View<const T> from = whole;
  const View<T> to = reversed;
  int64_t r = 0;
  IfNarrow(from.contiguous() && to.contiguous() && !add ? to.cols : 0, [&]<int kCols>() HWY_ATTR {
    for (; r + kLanes<T> <= to.rows; r += kLanes<T>) {
      Vec<T> columns[kCols];
      LoadColumns(from[r], columns);
      for (int c = 0; c < kCols / 2; ++c) std::swap(columns[c], columns[kCols - 1 - c]);
      StoreColumns(columns, to[r]);
    }
  });
  for (; r < to.rows; ++r) {
    const T* end = from[r] + to.cols;
    int64_t i = 0;
    for (; i + kLanes<T> <= to.cols; i += kLanes<T>)
      Put(hn::Reverse(Tag<T>(), Load(end - i - kLanes<T>)), to[r] + i, Whole{}, add);
    for (; i < to.cols; ++i) to[r][i] = add ? Plus(to[r][i], end[-1 - i]) : end[-1 - i];
  }
}
LODE_FLOAT32(ReverseRows);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(TransposeMatrix);
LODE_EXPORT(ReverseRows);

template <class T>
void Transpose(const View<const T>& from, const View<T>& to, bool add) {
  LODE_DISPATCH(TransposeMatrix, T)(from, to, add);
}
LODE_INSTANTIATE(Transpose);
template decltype(Transpose<int64_t>) Transpose<int64_t>;

template <class T>
void Reverse(const View<const T>& from, const View<T>& to, bool add) {
  LODE_DISPATCH(ReverseRows, T)(from, to, add);
}
LODE_INSTANTIATE(Reverse);
template decltype(Reverse<int64_t>) Reverse<int64_t>;

}  // namespace lode::internal::simd
#endif
