// Derivatives of functions, to any order.
//
// These are ordinary ops. They need no tape, record on one, nest, compile and work in a step. Each
// calls its function `f` once, on symbols that show what their tensors do, and that are valid only
// inside it. `f` returns a float tensor, and may capture any others. All but a first `Grad` need a
// forward-mode rule of each op that they pass through, and throw, naming one that has none.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/graph/parameters.h"

namespace lode {

// A value, and how fast it changes: a tensor of the same shape and LoD.
struct Dual {
  Tensor value;
  Tensor tangent;
};

namespace internal {

using OfOne = absl::FunctionRef<Tensor(const Tensor&)>;
using OfSeveral = absl::FunctionRef<Tensor(const std::vector<Tensor>&)>;

std::vector<Tensor> GradOf(OfSeveral f, const std::vector<Tensor>& xs);
Dual JvpOf(OfSeveral f, const std::vector<Tensor>& xs, const std::vector<Tensor>& directions);
Tensor JacobianOf(OfOne f, const Tensor& x);

}  // namespace internal

// The gradient of `Sum(f(x))`, with the shape and LoD of `x`. In a step, `x` must be a step tensor
// if `f` uses any, and each live sequence gets its own gradient.
template <class F>
Tensor Grad(F&& f, const Tensor& x) {
  return internal::GradOf([&](const std::vector<Tensor>& xs) { return f(xs[0]); }, {x})[0];
}
// The same for each of several tensors, which `f` takes as one vector.
template <class F>
std::vector<Tensor> Grad(F&& f, const std::vector<Tensor>& xs) {
  return internal::GradOf([&](const std::vector<Tensor>& own) { return f(own); }, xs);
}
// The same, by name, for each parameter that is not frozen. `f` must read them itself.
TensorMap Grad(absl::FunctionRef<Tensor()> f, const Parameters& parameters);

// `f(x)`, and how fast it changes as `x` moves along `direction`, which has the shape of `x`.
template <class F>
Dual Jvp(F&& f, const Tensor& x, const Tensor& direction) {
  return internal::JvpOf([&](const std::vector<Tensor>& xs) { return f(xs[0]); }, {x}, {direction});
}
// The same as several tensors move. One whose direction is undefined stays where it is.
template <class F>
Dual Jvp(F&& f, const std::vector<Tensor>& xs, const std::vector<Tensor>& directions) {
  return internal::JvpOf([&](const std::vector<Tensor>& own) { return f(own); }, xs, directions);
}
// The same as the parameters move that `directions` names.
Dual Jvp(absl::FunctionRef<Tensor()> f, const Parameters& parameters, const TensorMap& directions);

// The Hessian of `Sum(f(x))` times `direction`, in the same three forms.
template <class F>
Tensor Hvp(F&& f, const Tensor& x, const Tensor& direction) {
  return Grad([&](const Tensor& own) { return Jvp(f, own, direction).tangent; }, x);
}
template <class F>
std::vector<Tensor> Hvp(F&& f, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& directions) {
  return Grad([&](const std::vector<Tensor>& own) { return Jvp(f, own, directions).tangent; }, xs);
}
TensorMap Hvp(absl::FunctionRef<Tensor()> f, const Parameters& parameters,
              const TensorMap& directions);

// For an `f` that takes each row of `x` [N, in...] on its own to a row of [N, out...]: the Jacobian
// of each row, [N, out..., in...], with the LoD of `x`. `f` is shown no LoD, and an op that may mix
// its rows is refused. It costs one `Jvp` or `Grad` for each element of the narrower row.
template <class F>
Tensor Jacobian(F&& f, const Tensor& x) {
  return internal::JacobianOf([&](const Tensor& own) { return f(own); }, x);
}

// Calls `f` as if the parameters that `values` names had those values, which get their gradients.
// The parameters do not change, and other threads see them as they are.
Tensor WithValues(absl::FunctionRef<Tensor()> f, const Parameters& parameters,
                  const TensorMap& values);

}  // namespace lode
