// The discrete Fourier transform of real values.
//
// Each lane of a vector has a frame of its own, so a frame's bits depend neither on the other
// frames nor on the vector's width.
#pragma once

#include <complex>
#include <cstdint>
#include <vector>

#include "lode/framework/view.h"

namespace lode::internal::simd {

// The frames that fill the widest vector.
inline constexpr int64_t kFramesAbreast = 16;

// A plan for one size. Any number of threads may use it at once, and it does not allocate. A row of
// terms has the first `size` / 2 + 1, each as its real and its imaginary part.
template <class T>
struct Fourier {
  explicit Fourier(int64_t length);

  void Transform(const View<const T>& frames, const View<T>& terms) const;
  // The transpose of that, as a linear map of real numbers.
  void Transposed(const View<const T>& terms, const View<T>& frames) const;

  int64_t size;
  int64_t points;  // An even size is taken as half as many complex values.
  // The complex transform: its radices, its e^(-2πi k / n), and where it leaves each term.
  std::vector<int> radices;
  std::vector<std::complex<T>> roots;
  std::vector<int64_t> places;
  std::vector<std::complex<T>> turns;  // For an even size, e^(-2πi k / size).
  // Where `points` has a prime factor over 7: Bluestein's chirp, and the transform of its filter.
  std::vector<std::complex<T>> chirp;
  std::vector<std::complex<T>> filter;
};

}  // namespace lode::internal::simd
