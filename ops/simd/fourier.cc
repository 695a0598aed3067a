#include "lode/ops/simd/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lode/framework/memory.h"
#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/turn.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// A complex number in each lane.
template <class D>
struct Point {
  using T = hn::TFromD<D>;

  hn::Vec<D> re;
  hn::Vec<D> im;

  // NOLINTNEXTLINE(modernize-use-equals-default): that would not be compiled for the target.
  HWY_INLINE Point() {}
  HWY_INLINE Point(hn::Vec<D> real, hn::Vec<D> imaginary) : re(real), im(imaginary) {}

  HWY_INLINE Point operator+(Point z) const { return {re + z.re, im + z.im}; }
  HWY_INLINE Point operator-(Point z) const { return {re - z.re, im - z.im}; }
  HWY_INLINE Point operator*(std::complex<T> z) const {
    const hn::Vec<D> cosine = hn::Set(D(), z.real());
    const hn::Vec<D> sine = hn::Set(D(), z.imag());
    return {hn::NegMulAdd(im, sine, re * cosine), hn::MulAdd(re, sine, im * cosine)};
  }
  HWY_INLINE Point Scaled(T factor) const {
    return {re * hn::Set(D(), factor), im * hn::Set(D(), factor)};
  }
  HWY_INLINE Point PlusScaled(Point z, T factor) const {
    const hn::Vec<D> all = hn::Set(D(), factor);
    return {hn::MulAdd(z.re, all, re), hn::MulAdd(z.im, all, im)};
  }
  HWY_INLINE Point PlusI(Point z) const { return {re - z.im, im + z.re}; }
  HWY_INLINE Point MinusI(Point z) const { return {re + z.im, im - z.re}; }
  HWY_INLINE Point Conjugate() const { return {re, hn::Neg(im)}; }
};

// Vectors in memory: real values one by one, or points two by two.
template <class D>
struct Lanes {
  static constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(D()));

  hn::TFromD<D>* data;

  HWY_INLINE hn::Vec<D> Value(int64_t i) const { return hn::LoadU(D(), data + i * kCount); }
  HWY_INLINE void SetValue(int64_t i, hn::Vec<D> v) const { hn::StoreU(v, D(), data + i * kCount); }
  HWY_INLINE Point<D> operator[](int64_t i) const { return {Value(2 * i), Value(2 * i + 1)}; }
  HWY_INLINE void Set(int64_t i, Point<D> z) const {
    SetValue(2 * i, z.re);
    SetValue(2 * i + 1, z.im);
  }
};

// The transform of `kRadix` points. `roots[k * step]` is e^(-2πi k / kRadix).
template <int kRadix, class T, class D>
HWY_INLINE void Butterfly(Point<D> (&z)[kRadix], const std::complex<T>* roots, int64_t step) {
  constexpr int kPairs = kRadix / 2;
  Point<D> sums[kPairs];
  Point<D> gaps[kPairs];
#pragma GCC unroll 4
  for (int j = 0; j < kPairs; ++j) {
    const Point<D> a = z[kRadix % 2 == 0 ? j : j + 1];
    const Point<D> b = z[kRadix % 2 == 0 ? j + kPairs : kRadix - 1 - j];
    sums[j] = a + b;
    gaps[j] = a - b;
  }
  if constexpr (kRadix == 2) {
    z[0] = sums[0];
    z[1] = gaps[0];
  } else if constexpr (kRadix == 4) {
    z[0] = sums[0] + sums[1];
    z[1] = gaps[0].MinusI(gaps[1]);
    z[2] = sums[0] - sums[1];
    z[3] = gaps[0].PlusI(gaps[1]);
  } else {
    const Point<D> first = z[0];
#pragma GCC unroll 4
    for (int k = 1; k <= kPairs; ++k) {
      Point<D> even = first.PlusScaled(sums[0], roots[k * step].real());
      Point<D> odd = gaps[0].Scaled(roots[k * step].imag());
#pragma GCC unroll 4
      for (int j = 1; j < kPairs; ++j) {
        const std::complex<T> root = roots[(j + 1) * k % kRadix * step];
        even = even.PlusScaled(sums[j], root.real());
        odd = odd.PlusScaled(gaps[j], root.imag());
      }
      z[0] = z[0] + sums[k - 1];
      z[k] = even.PlusI(odd);
      z[kRadix - k] = even.MinusI(odd);
    }
  }
}

// Turns each of `blocks` transforms into `kRadix` smaller ones, in place.
template <int kRadix, class T, class D>
void Decimate(const Fourier<T>& plan, int64_t blocks, const Lanes<D> all) {
  const std::complex<T>* roots = plan.roots.data();
  const int64_t step = std::ssize(plan.roots) / kRadix;
  const int64_t part = step / blocks;
  for (int64_t first = 0; first < step * kRadix; first += part * kRadix) {
    for (int64_t j = 0; j < part; ++j) {
      Point<D> z[kRadix];
#pragma GCC unroll 8
      for (int q = 0; q < kRadix; ++q) z[q] = all[first + j + q * part];
      Butterfly(z, roots, step);
#pragma GCC unroll 8
      for (int q = 0; q < kRadix; ++q)
        all.Set(first + j + q * part, q == 0 || j == 0 ? z[q] : z[q] * roots[j * q * blocks]);
    }
  }
}

// Leaves term k at `plan.places[k]`.
template <class T, class D>
void TransformPoints(const Fourier<T>& plan, const Lanes<D> z) {
  int64_t blocks = 1;
  for (const int radix : plan.radices) {
    if (radix == 2) Decimate<2>(plan, blocks, z);
    if (radix == 3) Decimate<3>(plan, blocks, z);
    if (radix == 4) Decimate<4>(plan, blocks, z);
    if (radix == 5) Decimate<5>(plan, blocks, z);
    if (radix == 7) Decimate<7>(plan, blocks, z);
    blocks *= radix;
  }
}

// The same for any number of points, as a convolution with the chirp. The inverse transform is the
// forward one between conjugates.
template <class T, class D>
void ConvolveWithChirp(const Fourier<T>& plan, const Lanes<D> z, const Lanes<D> spare) {
  const int64_t padded = std::ssize(plan.roots);
  for (int64_t k = 0; k < plan.points; ++k) spare.Set(k, z[k] * plan.chirp[k]);
  std::fill(spare.data + 2 * plan.points * Lanes<D>::kCount,
            spare.data + 2 * padded * Lanes<D>::kCount, T{0});
  TransformPoints(plan, spare);
  for (int64_t k = 0; k < padded; ++k)
    z.Set(k, (spare[plan.places[k]] * plan.filter[k]).Conjugate());
  TransformPoints(plan, z);
  for (int64_t k = 0; k < plan.points; ++k)
    z.Set(plan.places[k], z[plan.places[k]].Conjugate() * plan.chirp[k]);
}

// It overwrites the values `x`.
template <class T, class D>
void TransformValues(const Fourier<T>& plan, const Lanes<D> x, const Lanes<D> terms) {
  const int64_t points = plan.points;
  const int64_t* places = plan.places.data();
  if (plan.turns.empty()) {
    for (int64_t k = points - 1; k >= 0; --k) x.Set(k, {x.Value(k), hn::Zero(D())});
  }
  plan.chirp.empty() ? TransformPoints(plan, x) : ConvolveWithChirp(plan, x, terms);
  if (plan.turns.empty()) {
    for (int64_t k = 0; 2 * k < points; ++k) terms.Set(k, x[places[k]]);
    return;
  }
  // The transforms of the even and of the odd values are the two symmetric parts of the points'.
  for (int64_t k = 0; 2 * k <= points; ++k) {
    const Point<D> own = x[places[k]];
    const Point<D> mirror = x[places[k == 0 ? 0 : points - k]].Conjugate();
    const Point<D> even = (own + mirror).Scaled(0.5);
    const Point<D> odd = (own - mirror) * (plan.turns[k] * T{0.5});
    terms.Set(points - k, even.PlusI(odd).Conjugate());
    terms.Set(k, even.MinusI(odd));
  }
}

// The values whose even part is the terms' real part, and whose odd part is their imaginary part.
template <class T, class D>
void Unfold(int64_t size, const Lanes<D> terms, T share, const Lanes<D> x) {
  x.SetValue(0, terms[0].re);
  for (int64_t k = 1; 2 * k < size; ++k) {
    const Point<D> term = terms[k].Scaled(share);
    x.SetValue(k, term.re - term.im);
    x.SetValue(size - k, term.re + term.im);
  }
  if (size % 2 == 0) x.SetValue(size / 2, terms[size / 2].re);
}

// As many rows as `D` has lanes, or fewer.
template <class D, class T>
void TransformAbreast(const Fourier<T>& plan, bool transposed, const View<const T>& from,
                      const View<T>& to, T* room) {
  constexpr int64_t kCount = Lanes<D>::kCount;
  const Lanes<D> x = {room};
  const Lanes<D> terms = {room + 2 * (std::ssize(plan.roots) + 1) * kCount};
  T* const given = (transposed ? terms : x).data;
  T* const result = (transposed ? x : terms).data;
  if (from.rows < kCount) std::fill_n(given, from.cols * kCount, T{0});
  if (kCount == 1) std::copy_n(from.data, from.cols, given);
  if (kCount > 1) Transpose<T>(from, {given, from.cols, from.rows, kCount});
  // The transpose is Hartley's transform of the unfolded terms.
  if (transposed) Unfold<T>(plan.size, terms, 0.5, x);
  TransformValues(plan, x, terms);
  if (transposed) Unfold<T>(plan.size, terms, 1, x);
  if (kCount == 1) std::copy_n(result, to.cols, to.data);
  if (kCount > 1) Transpose<T>({result, to.cols, to.rows, kCount}, to);
}

// A stream brings a frame or two, which are faster one by one than in vectors that are mostly idle.
template <class T>
void TransformRows(const Fourier<T>& plan, bool transposed, const View<const T>& from,
                   const View<T>& to) {
  const Scratch<T> room(4 * (std::ssize(plan.roots) + 1) * kLanes<T>);
  int64_t first = 0;
  for (; from.rows - first > kLanes<T> / 8; first += kLanes<T>) {
    const int64_t end = std::min(first + kLanes<T>, from.rows);
    TransformAbreast<Tag<T>>(plan, transposed, from.Rows(first, end), to.Rows(first, end),
                             room.data());
  }
  for (; first < from.rows; ++first) {
    TransformAbreast<hn::CappedTag<T, 1>>(plan, transposed, from.Rows(first, first + 1),
                                          to.Rows(first, first + 1), room.data());
  }
}
LODE_FLOAT32(TransformRows);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {
namespace {

// Returns false if they do not make up `n`.
bool FindRadices(int64_t n, std::vector<int>& radices) {
  radices.clear();
  for (const int radix : {4, 2, 3, 5, 7}) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  return n == 1;
}

// e^(-2πi k / n). Rounded from doubles, so that float32 does not depend on the C library.
template <class T>
std::complex<T> Turn(int64_t k, int64_t n) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(k % n) / static_cast<double>(n);
  return {static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))};
}

// The chirp's conjugate, mirrored, is even, so each of its two parts has a real transform.
template <class T>
std::vector<std::complex<T>> FilterFor(const std::vector<std::complex<T>>& chirp, int64_t padded) {
  std::vector<T> taps(2 * padded);
  for (int64_t k = 0; k < std::ssize(chirp); ++k) {
    for (const int64_t place : {k, (padded - k) % padded}) {
      taps[place] = chirp[k].real() / static_cast<T>(padded);
      taps[padded + place] = -chirp[k].imag() / static_cast<T>(padded);
    }
  }
  const int64_t width = 2 * (padded / 2 + 1);
  std::vector<T> terms(2 * width);
  Fourier<T>(padded).Transform({taps.data(), 2, padded, padded}, {terms.data(), 2, width, width});
  std::vector<std::complex<T>> filter(padded);
  for (int64_t k = 0; 2 * k <= padded; ++k)
    filter[k] = filter[(padded - k) % padded] = {terms[2 * k], terms[width + 2 * k]};
  return filter;
}

}  // namespace

LODE_EXPORT(TransformRows);

template <class T>
Fourier<T>::Fourier(int64_t length) : size(length), points(size % 2 == 0 ? size / 2 : size) {
  int64_t padded = points;
  while (!FindRadices(padded, radices)) padded = std::max(padded + 1, 2 * points - 1);
  for (int64_t k = 0; k < padded; ++k) {
    roots.push_back(Turn<T>(k, padded));
    int64_t place = 0;  // Its digits are those of k, reversed.
    for (int64_t rest = k; const int radix : radices) {
      place = place * radix + rest % radix;
      rest /= radix;
    }
    places.push_back(place);
  }
  for (int64_t k = 0; size % 2 == 0 && 2 * k <= points; ++k) turns.push_back(Turn<T>(k, size));
  if (padded == points) return;
  for (int64_t k = 0; k < points; ++k) chirp.push_back(Turn<T>(k * k, 2 * points));
  filter = FilterFor(chirp, padded);
}

template <class T>
void Fourier<T>::Transform(const View<const T>& frames, const View<T>& terms) const {
  LODE_DISPATCH(TransformRows, T)(*this, false, frames, terms);
}

template <class T>
void Fourier<T>::Transposed(const View<const T>& terms, const View<T>& frames) const {
  LODE_DISPATCH(TransformRows, T)(*this, true, terms, frames);
}

template struct Fourier<float>;
template struct Fourier<double>;

}  // namespace lode::internal::simd
#endif
