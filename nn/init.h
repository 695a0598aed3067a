// Initial values of parameters.
#pragma once

#include <numbers>

#include "lode/graph/parameters.h"

namespace lode {

// Those that scale by fan need at least two axes, and read a shape as PyTorch does: [outputs,
// inputs, kernel...], with fan-in = inputs * kernel and fan-out = outputs * kernel.
namespace init {

// Every element is 0.
Initializer Zeros();
// Every element is `value`.
Initializer Constant(double value);
// Uniform between `low` and `high`.
Initializer Uniform(double low, double high);
// Normal, with mean 0.
Initializer Normal(double stddev = 1);

// Mean 0 and variance gain^2 * 2 / (fan-in + fan-out) (Glorot and Bengio 2010).
Initializer XavierUniform(double gain = 1);
Initializer XavierNormal(double gain = 1);
// Mean 0 and variance gain^2 / fan-in (He et al. 2015). The default gain suits ReLU.
Initializer KaimingUniform(double gain = std::numbers::sqrt2);
Initializer KaimingNormal(double gain = std::numbers::sqrt2);

// `gain` times a random matrix whose rows or columns, whichever are fewer, are orthonormal (Saxe et
// al. 2014). Axes after the first are flattened; there must be at least one.
Initializer Orthogonal(double gain = 1);

}  // namespace init
}  // namespace lode
