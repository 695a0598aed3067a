// The discrete Fourier transform of real values.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

namespace lode::internal {

// A plan for one size. Any number of threads may use it at once, and it does not allocate.
template <class T>
class Fourier {
 public:
  using Complex = std::complex<T>;

  explicit Fourier(int64_t size);

  // Writes the first `size` / 2 + 1 terms of the transform of `x`.
  void Transform(const T* x, Complex* to) const;
  // The transpose of that: x[n] is the sum over k of the real part of terms[k] e^(-2πi kn / size).
  // It overwrites `terms`.
  void Transposed(Complex* terms, T* x) const;

 private:
  struct Plan;

  // The transform of `points_` complex values, which it may overwrite. Each buffer has `padded_`.
  void TransformComplex(Complex* from, Complex* to) const;

  int64_t size_;
  int64_t points_;  // An even size is taken as half as many complex values.
  int64_t padded_;  // The size of `plan_`.
  std::shared_ptr<Plan> plan_;
  std::vector<Complex> turns_;  // For an even size, e^(-2πi k / size).
  // Where `points_` has a prime factor over 5: Bluestein's chirp, and the transform of its filter.
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

}  // namespace lode::internal
