#include "lode/nn/init.h"

#include <algorithm>
#include <cmath>

#include "lode/framework/threads.h"

namespace lode::init {
namespace {

using internal::Require;

template <class Draw>
Tensor Drawn(const Shape& shape, DType dtype, const Draw& draw) {
  Require(internal::IsFloat(dtype), "Initializer", "needs float32 or float64, not ", dtype);
  return internal::WithFloat(dtype, [&]<class T>() {
    return Tensor::Generate<T>(shape, [&](absl::Span<T> values) {
      ParallelForEach(std::ssize(values), /*cycles=*/50,
                      [&](int64_t i) { values[i] = static_cast<T>(draw(i)); });
    });
  });
}

Initializer UniformWithStddev(double stddev) {
  return Uniform(-std::numbers::sqrt3 * stddev, std::numbers::sqrt3 * stddev);
}

enum class Fan : uint8_t { kIn, kMean };

Initializer ScaledByFan(const char* who, double gain, Fan mode,
                        Initializer (*with_stddev)(double)) {
  Require(std::isfinite(gain) && gain >= 0, who, "the gain ", gain, " is negative or not finite");
  return [=](const Shape& shape, DType dtype, Random random) {
    Require(shape.rank() >= 2, who, "needs at least two axes, but the shape is ", shape);
    const auto in = static_cast<double>(shape.cols());
    const auto out = static_cast<double>(shape.Without(1).elements());
    const double fan = mode == Fan::kIn ? in : (in + out) / 2;
    return with_stddev(gain / std::sqrt(std::max(fan, 1.0)))(shape, dtype, random);
  };
}

}  // namespace

Initializer Zeros() { return Constant(0); }

Initializer Constant(double value) {
  return [=](const Shape& shape, DType dtype, Random) { return Tensor::Full(shape, value, dtype); };
}

Initializer Uniform(double low, double high) {
  Require(std::isfinite(high - low) && low <= high, "init::Uniform", low, " to ", high,
          " is not a finite, rising range");
  return [=](const Shape& shape, DType dtype, Random random) {
    return Drawn(shape, dtype, [&](int64_t i) { return low + (high - low) * random.Uniform(i); });
  };
}

Initializer Normal(double stddev) {
  Require(std::isfinite(stddev) && stddev >= 0, "init::Normal", "the standard deviation ", stddev,
          " is negative or not finite");
  return [=](const Shape& shape, DType dtype, Random random) {
    return Drawn(shape, dtype, [&](int64_t i) { return stddev * random.Normal(i); });
  };
}

Initializer XavierUniform(double gain) {
  return ScaledByFan("init::XavierUniform", gain, Fan::kMean, UniformWithStddev);
}

Initializer XavierNormal(double gain) {
  return ScaledByFan("init::XavierNormal", gain, Fan::kMean, Normal);
}

Initializer KaimingUniform(double gain) {
  return ScaledByFan("init::KaimingUniform", gain, Fan::kIn, UniformWithStddev);
}

Initializer KaimingNormal(double gain) {
  return ScaledByFan("init::KaimingNormal", gain, Fan::kIn, Normal);
}

}  // namespace lode::init
