#include "lode/ops/simd/gamma.h"

#include <cmath>
#include <initializer_list>
#include <limits>
#include <numbers>

namespace lode::internal::simd {
namespace {

double InversePower(double x, int exponent) {
  double power = x;
  for (int i = 1; i < exponent; ++i) power *= x;
  return 1 / power;
}

// For x > 0: by the recurrence up to where the series in the Bernoulli numbers is accurate.
double PolygammaAboveZero(int order, double x) {
  double factorial = 1;
  for (int i = 2; i <= order; ++i) factorial *= i;
  double sum = 0;
  while (x < 10 + order) sum += InversePower(x++, order + 1);
  sum += InversePower(x, order + 1) / 2;
  sum += order == 0 ? -std::log(x) : InversePower(x, order) / order;
  const double square = 1 / (x * x);
  double factor = (order + 1) * InversePower(x, order + 2) / 2;
  int k = 2;
  for (const double bernoulli :
       {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6}) {
    sum += bernoulli * factor;
    factor *= square * (k + order) * (k + order + 1) / ((k + 1) * (k + 2));
    k += 2;
  }
  return (order % 2 == 0 ? -factorial : factorial) * sum;
}

}  // namespace

double LogGammaOf(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double PolygammaOf(int order, double x) {
  if (!(x < 0)) return PolygammaAboveZero(order, x);
  const double part = x - std::floor(x);
  if (!(part > 0)) return std::numeric_limits<double>::quiet_NaN();
  if (order == 0) {
    const double angle = std::numbers::pi * (x - std::round(x));
    return PolygammaAboveZero(0, 1 - x) - std::numbers::pi / std::tan(angle);
  }
  // By the reflection, the difference of the values at x and at 1 - x has the period 1.
  const double further =
      PolygammaAboveZero(order, 1 - x) - PolygammaAboveZero(order, std::ceil(x) - x);
  return PolygammaAboveZero(order, part) + (order % 2 == 0 ? further : -further);
}

}  // namespace lode::internal::simd
