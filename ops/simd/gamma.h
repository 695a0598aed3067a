// The logarithm of the gamma function and its derivatives, for one number.
#pragma once

namespace lode::internal::simd {

// ln |Γ(x)|. Unlike `std::lgamma`, it is safe on any thread.
double LogGammaOf(double x);

// Derivative number `order` + 1 of that.
double PolygammaOf(int order, double x);

}  // namespace lode::internal::simd
