#include "lode/ops/simd/direct.h"

#include "lode/ops/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/direct.cc"
#include <hwy/foreach_target.h>

#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {
namespace {

// With `kOuter`, the rows of the result are the columns of `term`, and `depth` is unused.
template <class T, bool kOuter>
struct Product {
  Terms<T> terms;
  int64_t term, count, depth;
  Paneled<T> b;
  Source<T> start;
  View<T> out;

  // Adds element `k` of each of `a` times the row of the right factor at `right`.
  template <int kRows, int kVectors, class Count>
  HWY_INLINE void Step(const T* const (&a)[kRows], int64_t k, const T* right, Count n,
                       Vec<T> (&sums)[kRows][kVectors]) const {
    Vec<T> held[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      held[v] = Load(right + v * kLanes<T> / kPanel * b.panel_step + v * kLanes<T> % kPanel, n);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> x = hn::Set(Tag<T>(), a[r][k]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, held[v], sums[r][v]);
    }
  }

  template <int kRows, int kVectors, class Count>
  HWY_INLINE void Tile(int64_t row, int64_t col, const T* right, Count n) const {
    Vec<T> sums[kRows][kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int64_t at = (row + i / kVectors) * start.stride + col + i % kVectors * kLanes<T>;
      sums[i / kVectors][i % kVectors] =
          start.data == nullptr ? hn::Zero(Tag<T>()) : Load(start.data + at, n);
    }
    for (int64_t t = 0; t < count; ++t) {
      const T* a[kRows];
      if constexpr (kOuter) {
        const T* whole[1];
        terms.Find(t, term, whole);
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) a[r] = whole[0] + row + r;
        Step(a, 0, right, n, sums);
        right += b.row_step;
      } else {
        terms.Find(row, t, a);
#pragma GCC unroll 2
        for (int64_t k = 0; k < depth; ++k, right += b.row_step) Step(a, k, right, n, sums);
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      Store(sums[i / kVectors][i % kVectors],
            out[row + i / kVectors] + col + i % kVectors * kLanes<T>, n);
    }
  }

  // Computes `kVectors` vectors from `col` on, of the rows from `row` on, with ever lower tiles.
  template <int kRows, int kVectors, class Count>
  HWY_NOINLINE void Tiles(int64_t row, int64_t col, Count n) const {
    const Product own = *this;  // No store can change a copy.
    const T* right = b.data + col / kPanel * b.panel_step + col % kPanel;
    for (; row + kRows <= own.out.rows; row += kRows) own.Tile<kRows, kVectors>(row, col, right, n);
    if constexpr (kRows > 1) {
      if (row < out.rows) Lower<(kRows > 4 ? 4 : kRows / 2), kVectors>(row, col, n);
    }
  }
  template <int kRows, int kVectors, class Count>
  HWY_INLINE void Lower(int64_t row, int64_t col, Count n) const {
    if constexpr (kRows > 1) {
      if (row + kRows > out.rows) return Lower<(kRows > 4 ? 4 : kRows / 2), kVectors>(row, col, n);
    }
    Tiles<kRows, kVectors>(row, col, n);
  }

  // Six rows of the widest tile fill three quarters of the registers. Eight sums hide the latency
  // of two FMA units, and more rows would leave no registers for their addresses.
  HWY_INLINE void Run() const {
    constexpr int kWidest = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
    int64_t col = 0;
    for (; col + kWidest * kLanes<T> <= out.cols; col += kWidest * kLanes<T>)
      Lower<6, kWidest>(0, col, Whole{});
    if constexpr (kWidest > 2) {
      for (; col + 2 * kLanes<T> <= out.cols; col += 2 * kLanes<T>) Lower<8, 2>(0, col, Whole{});
    }
    for (; col + kLanes<T> <= out.cols; col += kLanes<T>) Lower<8, 1>(0, col, Whole{});
    if (col < out.cols) Lower<8, 1>(0, col, static_cast<int>(out.cols - col));
  }
};

}  // namespace

template <class T>
void Inner(const Terms<T>& terms, int64_t count, int64_t depth, const Paneled<T>& b,
           const Source<T>& start, const View<T>& out) {
  Product<T, false>{terms, 0, count, depth, b, start, out}.Run();
}
LODE_FLOAT32(Inner);

template <class T>
void Outer(const Terms<T>& terms, int64_t term, int64_t count, const Paneled<T>& b,
           const Source<T>& start, const View<T>& out) {
  Product<T, true>{terms, term, count, 1, b, start, out}.Run();
}
LODE_FLOAT32(Outer);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(Inner);
LODE_EXPORT(Outer);

template <class T>
void SumProducts(const Terms<T>& terms, int64_t count, int64_t depth, const Paneled<T>& b,
                 const Source<T>& start, const View<T>& out) {
  LODE_DISPATCH(Inner, T)(terms, count, depth, b, start, out);
}
LODE_INSTANTIATE(SumProducts);

template <class T>
void SumOuterProducts(const Terms<T>& terms, int64_t term, int64_t count, const Paneled<T>& b,
                      const Source<T>& start, const View<T>& out) {
  LODE_DISPATCH(Outer, T)(terms, term, count, b, start, out);
}
LODE_INSTANTIATE(SumOuterProducts);

}  // namespace lode::internal::simd
#endif
