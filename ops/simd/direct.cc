#include "lode/ops/simd/direct.h"

#include <bit>
#include <cstdint>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/lookahead.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {
namespace {

// The height of the tile that takes what those of `rows` leave.
constexpr int Below(int rows) { return static_cast<int>(std::bit_floor<unsigned>(rows - 1)); }

// The address may lie outside any array.
template <class T>
HWY_INLINE void FetchAhead(const T* from, int64_t ahead) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(from) + ahead * sizeof(T);
  __builtin_prefetch(reinterpret_cast<void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// With `kOuter`, the rows of the result are the columns of `term`, and `depth` is unused. A tile's
// `Count` is that of its last vector.
template <class T, bool kOuter>
struct DirectProduct {
  // Narrow rows take as long to come from memory as to multiply, so they are fetched this early.
  static constexpr int64_t kRowsAhead = 32;
  static constexpr int64_t kStepsToFetch =
      8;  // Of an outer product, for each advance of the lookahead.

  Terms<T> terms;
  int64_t term, count, depth;
  Paneled<T> b;
  Source<T> start;
  View<T> out;
  Lookahead* lookahead = &Lookahead::OfThisThread();

  // Adds `left(r)` times the row of the right factor at `right` to each row r of the sums.
  template <int kRows, int kVectors, class Count, class Left>
  HWY_INLINE void Step(const Left& left, const T* right, Count n,
                       Vec<T> (&sums)[kRows][kVectors]) const {
    Vec<T> held[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const T* at = right + v * kLanes<T> / kPanel * b.panel_step + v * kLanes<T> % kPanel;
      held[v] = v + 1 < kVectors ? Load(at) : Load(at, n);
    }
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> x = hn::Set(Tag<T>(), left(r));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, held[v], sums[r][v]);
    }
  }

  template <int kRows, int kVectors, class Count>
  HWY_INLINE void AddOuter(int64_t row, const T* right, Count n,
                           Vec<T> (&sums)[kRows][kVectors]) const {
    const auto step = [&](const T* a) LODE_INLINE_LAMBDA {
      asm("" : "+r"(a));  // Keeps the compiler from giving each row an address of its own.
      Step([a](int r) { return a[r]; }, right, n, sums);
      right += b.row_step;
    };
    const int64_t first = term * terms.term_step;
    if (terms.table != nullptr) {
      for (int64_t s = 0; s < count; ++s)
        step(terms.table[first + s * terms.sum_step] + terms.column + row);
      return;
    }
    const T* a = terms.matrix + first + terms.column + row;
    for (int64_t left = count; left > 0; left -= kStepsToFetch) {
      lookahead->Advance<2 * kStepsToFetch>();
      for (int64_t s = std::min(left, kStepsToFetch); s > 0; --s, a += terms.sum_step) {
        FetchAhead(a, kRowsAhead * terms.sum_step);
        FetchAhead(right, kRowsAhead * b.row_step);
        step(a);
      }
    }
  }

  template <int kRows, int kVectors, class Count>
  HWY_INLINE void AddInner(int64_t row, const T* right, Count n,
                           Vec<T> (&sums)[kRows][kVectors]) const {
    const int64_t ahead = terms.table == nullptr ? kRowsAhead * terms.sum_step : 0;
    for (int64_t t = 0; t < count; ++t) {
      const T* a[kRows];
      terms.Find(row, t, a);
      if constexpr (kRows > 4) {
        lookahead->Advance();
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) FetchAhead(a[r], ahead);
      }
#pragma GCC unroll 2
      for (int64_t k = 0; k < depth; ++k, right += b.row_step)
        Step([&](int r) { return a[r][k]; }, right, n, sums);
    }
  }

  template <int kRows, int kVectors, class Count>
  HWY_INLINE void Tile(int64_t row, int64_t col, const T* right, Count n) const {
    Vec<T> sums[kRows][kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int v = i % kVectors;
      const int64_t at = (row + i / kVectors) * start.stride + col + v * kLanes<T>;
      sums[i / kVectors][v] = start.data == nullptr ? hn::Zero(Tag<T>())
                              : v + 1 < kVectors    ? Load(start.data + at)
                                                    : Load(start.data + at, n);
    }
    if constexpr (kOuter) {
      AddOuter(row, right, n, sums);
    } else {
      AddInner(row, right, n, sums);
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int v = i % kVectors;
      T* to = out[row + i / kVectors] + col + v * kLanes<T>;
      if constexpr (!kOuter && kRows > 4) FetchAhead(to, kRowsAhead * out.stride);
      v + 1 < kVectors ? Store(sums[i / kVectors][v], to) : Store(sums[i / kVectors][v], to, n);
    }
  }

  // Computes `kVectors` vectors from `col` on, of the rows from `row` on, with ever lower tiles.
  template <int kRows, int kVectors, class Count>
  HWY_NOINLINE void Tiles(int64_t row, int64_t col, Count n) const {
    const DirectProduct own = *this;  // No store can change a copy.
    const T* right = b.data + col / kPanel * b.panel_step + col % kPanel;
    for (; row + kRows <= own.out.rows; row += kRows) own.Tile<kRows, kVectors>(row, col, right, n);
    if constexpr (kRows > 1) {
      if (row < out.rows) Lower<Below(kRows), kVectors>(row, col, n);
    }
  }
  template <int kRows, int kVectors, class Count>
  HWY_INLINE void Lower(int64_t row, int64_t col, Count n) const {
    if constexpr (kRows > 1) {
      if (row + kRows > out.rows) return Lower<Below(kRows), kVectors>(row, col, n);
    }
    Tiles<kRows, kVectors>(row, col, n);
  }

  // Six rows of the widest tile fill three quarters of the registers. Eight sums hide the latency
  // of two FMA units, and more rows would leave no registers for their addresses, but those of an
  // outer product have only one.
  HWY_INLINE void Run() const {
    constexpr bool kRoomy = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;
    constexpr int kPairRows = kRoomy ? 8 : 6;
    constexpr int kLoneRows = kRoomy && kOuter ? 16 : 8;
    int64_t col = 0;
    const auto fits = [&](int vectors) { return col + vectors * kLanes<T> <= out.cols; };
    if constexpr (kRoomy) {
      for (; fits(4); col += 4 * kLanes<T>) Lower<6, 4>(0, col, Whole{});
    }
    for (; fits(2); col += 2 * kLanes<T>) Lower<kPairRows, 2>(0, col, Whole{});
    const auto left = static_cast<int>(out.cols - col);
    if (left > kLanes<T>) return Lower<kPairRows, 2>(0, col, left - kLanes<T>);
    if (left == kLanes<T>) return Lower<kLoneRows, 1>(0, col, Whole{});
    if (left > 0) Lower<kLoneRows, 1>(0, col, left);
  }
};

}  // namespace

template <class T>
void Inner(const Terms<T>& terms, int64_t count, int64_t depth, const Paneled<T>& b,
           const Source<T>& start, const View<T>& out) {
  DirectProduct<T, false>{terms, 0, count, depth, b, start, out}.Run();
}
LODE_FLOAT32(Inner);

template <class T>
void Outer(const Terms<T>& terms, int64_t term, int64_t count, const Paneled<T>& b,
           const Source<T>& start, const View<T>& out) {
  DirectProduct<T, true>{terms, term, count, 1, b, start, out}.Run();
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
