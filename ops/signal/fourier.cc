#include "lode/ops/signal/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <unsupported/Eigen/FFT>

#include "lode/framework/memory.h"

namespace lode::internal {
namespace {

bool HasOnlySmallFactors(int64_t n) {
  for (const int64_t factor : {2, 3, 5}) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

// e^(-2πi k / n). Rounded from doubles, so that float32 does not depend on the C library.
template <class T>
std::complex<T> Turn(int64_t k, int64_t n) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(k % n) / static_cast<double>(n);
  return {static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))};
}

}  // namespace

// `Eigen::FFT` keeps buffers, and makes plans as it goes. The plan under it writes only to its
// output, provided that its size has no prime factor over 5.
template <class T>
struct Fourier<T>::Plan : Eigen::internal::kiss_cpx_fft<T> {
  explicit Plan(int64_t size) {
    this->make_twiddles(static_cast<int>(size), /*inverse=*/false);
    this->factorize(static_cast<int>(size));
  }
  void Run(const Complex* from, Complex* to) { this->work(0, to, from, 1, 1); }
};

template <class T>
Fourier<T>::Fourier(int64_t size)
    : size_(size),
      points_(size % 2 == 0 ? size / 2 : size),
      padded_(HasOnlySmallFactors(points_)
                  ? points_
                  : static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * points_ - 1))),
      plan_(std::make_shared<Plan>(padded_)),
      turns_(size % 2 == 0 ? points_ + 1 : 0) {
  for (int64_t k = 0; k < std::ssize(turns_); ++k) turns_[k] = Turn<T>(k, size);
  if (padded_ == points_) return;
  chirp_.resize(points_);
  filter_.resize(padded_);
  std::vector<Complex> taps(padded_);
  for (int64_t k = 0; k < points_; ++k) {
    chirp_[k] = Turn<T>(k * k, 2 * points_);
    taps[k] = taps[(padded_ - k) % padded_] = std::conj(chirp_[k]) / static_cast<T>(padded_);
  }
  plan_->Run(taps.data(), filter_.data());
}

template <class T>
void Fourier<T>::TransformComplex(Complex* from, Complex* to) const {
  if (points_ == 1) {
    *to = *from;
  } else if (chirp_.empty()) {
    plan_->Run(from, to);
  } else {
    // A convolution with the chirp. The inverse transform is the forward one between conjugates.
    for (int64_t k = 0; k < points_; ++k) from[k] *= chirp_[k];
    std::fill(from + points_, from + padded_, Complex());
    plan_->Run(from, to);
    for (int64_t k = 0; k < padded_; ++k) from[k] = std::conj(to[k] * filter_[k]);
    plan_->Run(from, to);
    for (int64_t k = 0; k < points_; ++k) to[k] = std::conj(to[k]) * chirp_[k];
  }
}

template <class T>
void Fourier<T>::Transform(const T* x, Complex* to) const {
  const Scratch<Complex> room(2 * padded_);
  Complex* const z = &room[padded_];
  for (int64_t k = 0; k < points_; ++k) {
    room[k] = turns_.empty() ? Complex(x[k]) : Complex(x[2 * k], x[2 * k + 1]);
  }
  TransformComplex(room.data(), z);
  if (turns_.empty()) std::copy_n(z, size_ / 2 + 1, to);
  // The transforms of the even and of the odd samples are the two symmetric parts of z.
  for (int64_t k = 0; k < std::ssize(turns_); ++k) {
    const Complex own = z[k == points_ ? 0 : k];
    const Complex mirror = std::conj(z[k == 0 ? 0 : points_ - k]);
    const Complex odd = (own - mirror) * turns_[k];
    to[k] = (own + mirror + Complex(odd.imag(), -odd.real())) * T{0.5};
  }
}

// It is the Hartley transform of the values whose even part is the terms' real part, and whose odd
// part is their imaginary part.
template <class T>
void Fourier<T>::Transposed(Complex* terms, T* x) const {
  const auto unfold = [&](T sign, T share) {
    x[0] = terms[0].real();
    for (int64_t k = 1; 2 * k < size_; ++k) {
      x[k] = (terms[k].real() + sign * terms[k].imag()) * share;
      x[size_ - k] = (terms[k].real() - sign * terms[k].imag()) * share;
    }
    if (size_ % 2 == 0) x[size_ / 2] = terms[size_ / 2].real();
  };
  unfold(1, 0.5);
  Transform(x, terms);
  unfold(-1, 1);
}

template class Fourier<float>;
template class Fourier<double>;

}  // namespace lode::internal
