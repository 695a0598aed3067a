// Checks gradients against finite differences.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lode/framework/parameter.h"
#include "lode/framework/tensor.h"

namespace lode {

// What `CheckGradient` varies, and how closely it compares.
struct GradientCheckOptions {
  // Float64 parameters that the function uses, to check besides the inputs.
  std::vector<Parameter> parameters = {};
  // Half the width of the central difference.
  double step = 1e-6;
  // The largest error allowed, relative to 1 + |finite difference|.
  double tolerance = 1e-6;
  // Also checks forward mode, as `Jvp` uses it, along a random direction of each variable.
  bool tangents = false;
  // Also checks the Hessian times a random direction, as the derivatives of `Grad` find it.
  bool second_derivatives = false;
};

// The outcome of `CheckGradient`; true if it passed.
struct GradientCheck {
  bool passed = true;
  double max_error = 0;
  // If it failed: the worst element, and both values.
  std::string message;

  explicit operator bool() const { return passed; }
};

// Compares the gradient of a random weighting of `function`'s output with finite differences, for
// every element of every float64 input. Int64 inputs pass through, and float32 ones throw. Kernels
// are tried under each request: skip, write and add. Dropout keeps one mask throughout. The calling
// thread must have no tape.
GradientCheck CheckGradient(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                            const std::vector<Tensor>& inputs,
                            const GradientCheckOptions& options = {});

}  // namespace lode
