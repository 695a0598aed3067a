// Turning rows into lanes, compiled once for each instruction set.
#if defined(LODE_OPS_SIMD_TURN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LODE_OPS_SIMD_TURN_INL_H
#undef LODE_OPS_SIMD_TURN_INL_H
#else
#define LODE_OPS_SIMD_TURN_INL_H
#endif

#include "lode/framework/view.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Int64 wraps around, as it does in a vector.
template <class T>
HWY_INLINE T Plus(T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
}

// Turns vectors that hold rows of `kCols` elements, one after another, into their columns. Each
// round parts the even lanes from the odd, and so turns the bits of an element's place by one.
template <int kCols, class V>
HWY_INLINE void Deal(V (&vectors)[kCols]) {
  if constexpr (kCols > 1) {
#pragma GCC unroll 4
    for (int round = 1; round < kCols; round *= 2) {
      V next[kCols];
#pragma GCC unroll 8
      for (int i = 0; i < kCols / 2; ++i) {
        next[i] = ConcatEven(hn::DFromV<V>(), vectors[2 * i + 1], vectors[2 * i]);
        next[kCols / 2 + i] = ConcatOdd(hn::DFromV<V>(), vectors[2 * i + 1], vectors[2 * i]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kCols; ++i) vectors[i] = next[i];
    }
  }
}

// Calls `take(column, its vector)` for each column of `tile`, which has at most as many rows and
// columns as a vector has lanes. Lanes beyond its rows are zeros.
template <class T, class Take>
HWY_INLINE void ForColumnsOf(const View<const T> tile, const Take& take) {
  constexpr int kAll = kLanes<T>;
  const auto cols = static_cast<int>(tile.cols);
  const auto deal = [&]<int kCols>(const auto& load) __attribute__((always_inline)) HWY_ATTR {
    Vec<T> vectors[kCols];
#pragma GCC unroll 16
    for (int i = 0; i < kCols; ++i) vectors[i] = load(i);
    Deal(vectors);
#pragma GCC unroll 16
    for (int i = 0; i < kCols; ++i) {
      if (i < cols) take(i, vectors[i]);
    }
  };
  if (tile.rows == kAll && cols == kAll)
    return deal.template operator()<kAll>([&](int r) HWY_ATTR { return Load(tile[r]); });
  const auto row = [&](int r) __attribute__((always_inline)) HWY_ATTR {
    return r < tile.rows ? Load(tile[r], cols) : hn::Zero(Tag<T>());
  };
  if constexpr (kAll >= 8) {
    const auto two = [&](int i) __attribute__((always_inline)) HWY_ATTR {
      return ConcatLowerLower(Tag<T>(), row(2 * i + 1), row(2 * i));
    };
    if (cols <= kAll / 2) return deal.template operator()<kAll / 2>(two);
  }
  deal.template operator()<kAll>(row);
}

// The columns of a vector's worth of contiguous rows of 1 to 4 elements; and back.
template <int kCols, class T>
HWY_INLINE void LoadColumns(const T* rows, Vec<T> (&v)[kCols]) {
  if constexpr (kCols == 1) v[0] = Load(rows);
  if constexpr (kCols == 2) hn::LoadInterleaved2(Tag<T>(), rows, v[0], v[1]);
  if constexpr (kCols == 3) hn::LoadInterleaved3(Tag<T>(), rows, v[0], v[1], v[2]);
  if constexpr (kCols == 4) hn::LoadInterleaved4(Tag<T>(), rows, v[0], v[1], v[2], v[3]);
}
template <int kCols, class T>
HWY_INLINE void StoreColumns(const Vec<T> (&v)[kCols], T* rows) {
  if constexpr (kCols == 1) Store(v[0], rows);
  if constexpr (kCols == 2) hn::StoreInterleaved2(v[0], v[1], Tag<T>(), rows);
  if constexpr (kCols == 3) hn::StoreInterleaved3(v[0], v[1], v[2], Tag<T>(), rows);
  if constexpr (kCols == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], Tag<T>(), rows);
}

// Calls `body.template operator()<cols>()`, if there are from 1 to 4.
template <class Body>
HWY_INLINE void IfNarrow(int64_t cols, const Body& body) {
  if (cols == 1) body.template operator()<1>();
  if (cols == 2) body.template operator()<2>();
  if (cols == 3) body.template operator()<3>();
  if (cols == 4) body.template operator()<4>();
}

// Gives each lane the `Fold` of its row.
template <int kCols, class T, class Combine>
HWY_INLINE Vec<T> FoldColumns(Vec<T> (&v)[kCols], T identity, const Combine& combine) {
  for (Vec<T>& column : v) column = combine(hn::Set(Tag<T>(), identity), column);
  for (int j = 0; j + 2 < kCols; ++j) v[j] = combine(v[j], v[j + 2]);
  if constexpr (kCols > 1) v[0] = combine(v[0], v[1]);
  return v[0];
}

// Sets the one element of each row of `out` to the `Fold` of that row of `x`, whose elements are
// first multiplied by `weights` if those are given.
template <class T, class Combine, class... Weights>
HWY_INLINE void FoldEachRow(const View<const T> x, T identity, const Combine& combine,
                            const View<T> out, const Weights*... weights) {
  int64_t r = 0;
  IfNarrow(x.contiguous() && out.contiguous() ? x.cols : 0,
           [&]<int kCols>() __attribute__((always_inline)) HWY_ATTR {
             for (; r + kLanes<T> <= x.rows; r += kLanes<T>) {
               Vec<T> v[kCols];
               LoadColumns(x[r], v);
               for (int j = 0; j < kCols; ++j) v[j] = (v[j] * ... * hn::Set(Tag<T>(), weights[j]));
               Store(FoldColumns(v, identity, combine), out[r]);
             }
           });
  const auto fold = [&]<int kRows>() __attribute__((always_inline)) HWY_ATTR {
    const auto element = [&](int row, int64_t i, auto n) __attribute__((always_inline)) HWY_ATTR {
      return (Load(x[r + row] + i, n) * ... * Load(weights + i, n));
    };
    for (T results[kRows]; r + kRows <= x.rows; r += kRows) {
      FoldRows<kRows>(x.cols, identity, element, combine, results);
      for (int i = 0; i < kRows; ++i) *out[r + i] = results[i];
    }
  };
  fold.template operator()<4>();
  fold.template operator()<1>();
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
