#include "lode/ops/simd/nest.h"

#include <algorithm>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/turn-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

constexpr int kResult = Axis::kResult;

// The most vectors that a strip of columns has side by side. Float64 and the targets without FMA
// are for checking, and not worth the code.
template <class T>
constexpr int kStrip = sizeof(T) == 4 && HWY_NATIVE_FMA ? std::min(32 / kLanes<T>, 4) : 1;

// Whether a masked load or store leaves the memory of the other lanes alone.
constexpr bool kMasks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

// How the two factors of a term are read: with a splat first, the second is held.
template <bool kSplatFirst, Reading kSecond>
struct Pair {};
struct NoPair {};

template <class Body>
HWY_INLINE NestKernel WithPair(const Nest& nest, int first, const Body& body) {
  if (nest.cols.strides[first] == 0) return body(Pair<true, Reading::kHeld>());
  const Reading second = ReadingOf(nest, first + 1);
  if (second == Reading::kHeld) return body(Pair<false, Reading::kHeld>());
  return second == Reading::kSplat ? body(Pair<false, Reading::kSplat>())
                                   : body(Pair<false, Reading::kMoving>());
}

// How much a strip has of its last vector. A masked store holds up a load of any lane under the
// mask, such as the next row's, so half a vector is not left to a mask.
enum class Last : uint8_t { kWhole, kHalf, kMasked };

// `kVectors` vectors side by side.
template <class T, int kVectors, Last kLast = Last::kWhole>
struct NestStrip {
  static constexpr int kSize = kVectors;
  HWY_INLINE NestStrip() : NestStrip(0) {}
  explicit HWY_INLINE NestStrip(int lanes) : count(lanes), mask(hn::FirstN(Tag<T>(), lanes)) {}

  HWY_INLINE Vec<T> Read(const T* row, int v) const {
    row += v * kLanes<T>;
    if (kLast == Last::kWhole || v < kVectors - 1) return Load(row);
#if HWY_TARGET <= HWY_AVX3
    if constexpr (kLast == Last::kHalf)
      return hn::ZeroExtendVector(Tag<T>(), hn::LoadU(hn::Half<Tag<T>>(), row));
#endif
    return kMasks ? hn::MaskedLoad(mask, Tag<T>(), row) : Load(row, count);
  }
  HWY_INLINE void Write(Vec<T> value, T* row, int v) const {
    row += v * kLanes<T>;
    if (kLast == Last::kWhole || v < kVectors - 1) return Store(value, row);
#if HWY_TARGET <= HWY_AVX3
    if constexpr (kLast == Last::kHalf)
      return hn::StoreU(hn::LowerHalf(value), hn::Half<Tag<T>>(), row);
#endif
    kMasks ? hn::BlendedStore(value, mask, Tag<T>(), row) : Store(value, row, count);
  }

  int count;
  hn::Mask<Tag<T>> mask;
};

// Calls `Body::Run` on strips that cover the columns.
template <class T, int kMost, class Body>
void ForStrips(const Nest& nest, const Pointers& data, bool add) {
  int64_t col = 0;
  for (; col + kMost * kLanes<T> <= nest.cols.size; col += kMost * kLanes<T>)
    Body::Run(nest, data, add, col, NestStrip<T, kMost>());
  if (col == nest.cols.size) return;
  const auto run = [&](auto strip) HWY_ATTR { Body::Run(nest, data, add, col, strip); };
  const int whole = static_cast<int>(nest.cols.size - col) / kLanes<T>;
  const int rest = static_cast<int>(nest.cols.size - col) % kLanes<T>;
  if constexpr (kMost > 2) {
    if (whole == 3) run(NestStrip<T, 3>());
    if (whole == 2) run(NestStrip<T, 2>());
  }
  if constexpr (kMost > 1 && kLanes<T> == 16) {
    if (rest == 8)
      return whole == 1 ? run(NestStrip<T, 2, Last::kHalf>()) : run(NestStrip<T, 1, Last::kHalf>());
  }
  if constexpr (kMost > 1) {
    if (whole == 1) run(NestStrip<T, 1>());
  }
  col += whole * kLanes<T>;
  if (rest > 0) run(NestStrip<T, 1, Last::kMasked>(rest));
}

// A slot's place in the nest.
template <class T>
struct Cursor {
  HWY_INLINE Cursor(const Nest& nest, const Pointers& data, int slot, int64_t col)
      : at(static_cast<T*>(const_cast<void*>(data[slot])) +
           (nest.cols.strides[slot] != 0 ? col : 0)),
        row(nest.rows.strides[slot]),
        outer(nest.outer.strides[slot] - row * nest.rows.size) {}

  T* at;
  int64_t row;
  int64_t outer;  // From past the last row.
};

// One term, going down a strip.
template <class T, class Columns, class Readings>
class Term;

template <class T, class Columns, bool kSplatFirst, Reading kSecond>
class Term<T, Columns, Pair<kSplatFirst, kSecond>> {
 public:
  using V = Vec<T>;

  HWY_INLINE Term(const Nest& nest, const Pointers& data, int first, int64_t col, Columns strip)
      : a_(nest, data, first, col),
        b_(nest, data, first + 1, col),
        splat_second_(nest.cols.strides[first + 1] == 0),
        strip_(strip) {}

  // Starts on the rows. The second factor is multiplied by `scale`, if `kScaled`.
  template <bool kScaled>
  HWY_INLINE void Start(V scale) {
    scale_ = scale;
    if constexpr (kSecond == Reading::kHeld) {
#pragma GCC unroll 4
      for (int v = 0; v < Columns::kSize; ++v) {
        held_[v] = splat_second_ ? hn::Set(Tag<T>(), *b_.at) : strip_.Read(b_.at, v);
        if (kScaled) held_[v] = scale * held_[v];
      }
    }
  }
  HWY_INLINE V First(int v) const {
    return kSplatFirst ? hn::Set(Tag<T>(), *a_.at) : strip_.Read(a_.at, v);
  }
  template <bool kScaled>
  HWY_INLINE V Second(int v) const {
    if constexpr (kSecond == Reading::kHeld) return held_[v];
    const V b = kSecond == Reading::kSplat ? hn::Set(Tag<T>(), *b_.at) : strip_.Read(b_.at, v);
    return kScaled ? scale_ * b : b;
  }
  HWY_INLINE void NextRow() {
    a_.at += a_.row;
    if (kSecond != Reading::kHeld) b_.at += b_.row;
  }
  HWY_INLINE void NextOuter() {
    a_.at += a_.outer;
    b_.at += b_.outer;
  }

 private:
  Cursor<T> a_;
  Cursor<T> b_;
  bool splat_second_;
  Columns strip_;
  V scale_;
  V held_[Columns::kSize];
};

// A nest that sums nothing.
template <class T, class Left, class Right>
struct Each {
  template <class Columns>
  static HWY_NOINLINE void Run(const Nest& nest, const Pointers& data, bool /*add*/, int64_t col,
                               Columns strip) {
    using V = Vec<T>;
    constexpr bool kTwo = !std::is_same_v<Right, NoPair>;
    const V left_scale = Splat<V>(nest.scales[0]);
    const V right_scale = Splat<V>(nest.scales[1]);
    Term<T, Columns, Left> left(nest, data, 0, col, strip);
    Term<T, Columns, std::conditional_t<kTwo, Right, Left>> right(nest, data, kTwo ? 2 : 0, col,
                                                                  strip);
    Cursor<T> to(nest, data, kResult, col);
    const int64_t rows = nest.rows.size;
    for (int64_t o = nest.outer.size; o > 0; --o, to.at += to.outer) {
      left.template Start<true>(left_scale);
      right.template Start<true>(right_scale);
      for (int64_t r = rows; r > 0; --r, to.at += to.row) {
        V results[Columns::kSize];
#pragma GCC unroll 4
        for (int v = 0; v < Columns::kSize; ++v) {
          const V a = left.First(v);
          const V b = left.template Second<true>(v);
          results[v] =
              kTwo ? hn::MulAdd(a, b, right.First(v) * right.template Second<true>(v)) : a * b;
        }
#pragma GCC unroll 4
        for (int v = 0; v < Columns::kSize; ++v) strip.Write(results[v], to.at, v);
        left.NextRow();
        right.NextRow();
      }
      left.NextOuter();
      right.NextOuter();
    }
  }
};

// A nest that sums over its rows, or over `outer` alone. Row r goes to partial sum r mod 4, which
// with two vectors gives the eight chains that hide the latency of two FMA units.
template <class T, class Readings>
struct Down {
  template <class Columns>
  static HWY_NOINLINE void Run(const Nest& nest, const Pointers& data, bool add, int64_t col,
                               Columns strip) {
    using V = Vec<T>;
    constexpr int kParts = 4;
    constexpr int kVectors = Columns::kSize;
    const V scale = Splat<V>(nest.scales[0]);
    Term<T, Columns, Readings> term(nest, data, 0, col, strip);
    Cursor<T> to(nest, data, kResult, col);
    const int64_t rows = nest.rows.size;
    for (int64_t o = nest.outer.size; o > 0; --o, to.at += to.outer, add |= to.outer == 0) {
      term.template Start<false>(scale);
      V sums[kParts][kVectors];
      const auto take = [&](int part) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 3
        for (int v = 0; v < kVectors; ++v)
          sums[part][v] = hn::MulAdd(term.First(v), term.template Second<false>(v), sums[part][v]);
        term.NextRow();
      };
#pragma GCC unroll 12
      for (int i = 0; i < kParts * kVectors; ++i) sums[i / kVectors][i % kVectors] = Splat<V>(0);
      for (int64_t left = rows / kParts; left > 0; --left) {
#pragma GCC unroll 4
        for (int part = 0; part < kParts; ++part) take(part);
      }
#pragma GCC unroll 3
      for (int part = 0; part < kParts - 1; ++part) {
        if (part < rows % kParts) take(part);
      }
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) {
        const V sum = scale * ((sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]));
        strip.Write(add ? strip.Read(to.at, v) + sum : sum, to.at, v);
      }
      term.NextOuter();
    }
  }
};

// Lane i of the result is the total of `sums[i]`, added up as `Fold` does it.
template <class T, int kDistance = 1>
HWY_INLINE Vec<T> Totals(const Vec<T>* sums) {
  if constexpr (kDistance >= kLanes<T>) {
    return *sums;
  } else {
    const Vec<T> low = Totals<T, 2 * kDistance>(sums);
    const Vec<T> high = Totals<T, 2 * kDistance>(sums + kDistance);
    const hn::RebindToSigned<Tag<T>> ints;
    const auto lanes = hn::Iota(ints, 0);
    const auto is_high = hn::RebindMask(Tag<T>(), hn::TestBit(lanes, hn::Set(ints, kDistance)));
    const auto partners = hn::IndicesFromVec(Tag<T>(), hn::Xor(lanes, hn::Set(ints, kDistance)));
    return hn::IfThenElse(is_high, high, low) +
           hn::TableLookupLanes(hn::IfThenElse(is_high, low, high), partners);
  }
}

// The lanes of the dot products of `kRows` rows. Element i of a row goes to lane i mod 16 whatever
// the vector width. `kRuns` is the number of whole runs of 16 in a row, or -1 for any.
template <class T, Reading kSecond, int kRuns, bool kCut>
class Dots {
 public:
  using V = Vec<T>;
  static constexpr int kWidth = 16;
  static constexpr int kVectors = kWidth / kLanes<T>;

  explicit HWY_INLINE Dots(const Nest& nest)
      : a_stride_(nest.rows.strides[0]),
        b_stride_(kSecond == Reading::kHeld ? 0 : nest.rows.strides[1]),
        runs_(kRuns < 0 ? nest.cols.size / kWidth : kRuns) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int rest = static_cast<int>(nest.cols.size % kWidth) - v * kLanes<T>;
      ends_[v] = NestStrip<T, 1, Last::kMasked>(std::clamp(rest, 0, kLanes<T>));
    }
  }

  // Moves `a` and `b` on past the rows.
  template <int kRows>
  HWY_INLINE void Take(const T*& a, const T*& b, V* sums) const {
    V parts[kRows][kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) parts[i / kVectors][i % kVectors] = Splat<V>(0);
    const auto take = [&](int v, int64_t col, auto strip, bool cut) HWY_ATTR
        __attribute__((always_inline)) {
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) {
            V other = kSecond == Reading::kSplat ? hn::Set(Tag<T>(), b[r * b_stride_])
                                                 : strip.Read(b + r * b_stride_ + col, 0);
            if (kSecond == Reading::kSplat && cut) other = hn::IfThenElseZero(strip.mask, other);
            parts[r][v] = hn::MulAdd(strip.Read(a + r * a_stride_ + col, 0), other, parts[r][v]);
          }
        };
    const int64_t end = (kRuns < 0 ? runs_ : kRuns) * kWidth;
#pragma GCC unroll 2
    for (int64_t col = 0; col < end; col += kWidth) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) take(v, col + v * kLanes<T>, NestStrip<T, 1>(), false);
    }
#pragma GCC unroll 4
    for (int v = 0; v < (kCut ? kVectors : 0); ++v) take(v, end + v * kLanes<T>, ends_[v], true);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int half = kVectors / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
        for (int v = 0; v < half; ++v) parts[r][v] = parts[r][v] + parts[r][v + half];
      }
      sums[r] = parts[r][0];
    }
    a += kRows * a_stride_;
    b += kRows * b_stride_;
  }

 private:
  int64_t a_stride_;
  int64_t b_stride_;
  int64_t runs_;
  NestStrip<T, 1, Last::kMasked> ends_[kVectors];
};

// If the rows are contiguous and have at most 4 elements, takes as many as fill whole vectors, with
// the bits of `Across`. Returns how many that is.
template <class T>
int64_t AcrossNarrowRows(const Nest& nest, const T* a, const T* b, T* to, bool add) {
  const int64_t cols = nest.cols.size;
  const bool contiguous = nest.rows.strides[0] == cols && nest.rows.strides[1] == cols;
  const auto plus = [](Vec<T> x, Vec<T> y) LODE_INLINE_LAMBDA { return x + y; };
  int64_t row = 0;
  IfNarrow(contiguous ? cols : 0, [&]<int kCols>() LODE_INLINE_LAMBDA {
    for (; row + kLanes<T> <= nest.rows.size; row += kLanes<T>) {
      Vec<T> left[kCols];
      Vec<T> right[kCols];
      LoadColumns(a + row * kCols, left);
      LoadColumns(b + row * kCols, right);
      for (int c = 0; c < kCols; ++c) left[c] = left[c] * right[c];
      Put(Splat<Vec<T>>(nest.scales[0]) * FoldColumns(left, T{0}, plus), to + row, Whole{}, add);
    }
  });
  return row;
}

// A nest that sums over its columns. A vector's worth of rows share the shuffles that total them.
template <class T, Reading kSecond, int kRuns, bool kCut>
void Across(const Nest& nest, const Pointers& data, bool add) {
  using V = Vec<T>;
  constexpr int kTogether = kStrip<T> > 1 ? 4 : 1;
  const V scale = Splat<V>(nest.scales[0]);
  const Dots<T, kSecond, kRuns, kCut> dots(nest);
  Cursor<T> first(nest, data, 0, 0);
  Cursor<T> second(nest, data, 1, 0);
  T* to = static_cast<T*>(const_cast<void*>(data[kResult]));
  const T* a = first.at;
  const T* b = second.at;
  const int64_t rows = nest.rows.size;
  const int64_t to_outer = nest.outer.strides[kResult];
  for (int64_t o = nest.outer.size; o > 0;
       --o, a += first.outer, b += second.outer, to += to_outer) {
    int64_t row = 0;
    if constexpr (kSecond == Reading::kMoving && kRuns < 0 && kCut) {
      row = AcrossNarrowRows(nest, a, b, to, add);
      a += row * nest.cols.size;
      b += row * nest.cols.size;
    }
    for (; row + kLanes<T> <= rows; row += kLanes<T>) {
      V sums[kLanes<T>];
#pragma GCC unroll 4
      for (int r = 0; r < kLanes<T>; r += kTogether) dots.template Take<kTogether>(a, b, sums + r);
      Put(scale * Totals<T>(sums), to + row, Whole{}, add);
    }
    if (const int left = static_cast<int>(rows - row); left > 0) {
      V sums[kLanes<T>];
#pragma GCC unroll 16
      for (V& sum : sums) sum = Splat<V>(0);
      int r = 0;
      for (; r + kTogether <= left; r += kTogether) dots.template Take<kTogether>(a, b, sums + r);
      for (; kTogether > 1 && r + 2 <= left; r += 2) dots.template Take<2>(a, b, sums + r);
      for (; r < left; ++r) dots.template Take<1>(a, b, sums + r);
      Put(scale * Totals<T>(sums), to + row, left, add);
    }
    add |= to_outer == 0;
  }
}

// Short rows have no loop of their own.
template <class T, Reading kSecond>
NestKernel AcrossFor(int64_t cols) {
  if constexpr (kStrip<T> > 1 && kSecond != Reading::kSplat) {
    if (cols == 16) return Across<T, kSecond, 1, false>;
    if (cols == 32) return Across<T, kSecond, 2, false>;
    if (cols / 16 == 1) return Across<T, kSecond, 1, true>;
  }
  return cols % 16 == 0 ? Across<T, kSecond, -1, false> : Across<T, kSecond, -1, true>;
}

template <class T>
NestKernel Choose(const Nest& nest) {
  if (nest.cols.summed()) {
    const int64_t cols = nest.cols.size;
    if (nest.cols.strides[1] == 0) return AcrossFor<T, Reading::kSplat>(cols);
    return nest.rows.strides[1] == 0 ? AcrossFor<T, Reading::kHeld>(cols)
                                     : AcrossFor<T, Reading::kMoving>(cols);
  }
  return WithPair(nest, 0, [&]<class Left>(Left) HWY_ATTR -> NestKernel {
    if (nest.sums) return ForStrips<T, std::min(kStrip<T>, 2), Down<T, Left>>;
    if (nest.terms == 1) return ForStrips<T, kStrip<T>, Each<T, Left, NoPair>>;
    return WithPair(nest, 2, []<class Right>(Right) HWY_ATTR -> NestKernel {
      return ForStrips<T, kStrip<T>, Each<T, Left, Right>>;
    });
  });
}
LODE_FLOAT32(Choose);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(Choose);

NestKernel KernelFor(const Nest& nest, DType dtype) {
  return WithFloat(dtype, [&]<class T>() { return LODE_DISPATCH(Choose, T)(nest); });
}

}  // namespace lode::internal::simd
#endif
