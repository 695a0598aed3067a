// What ops share in working on symbols, and in their forward-mode rules.
#pragma once

#include <string_view>

#include "absl/types/span.h"
#include "lode/autograd/tangent.h"

namespace lode::internal {

// Whether a call on `inputs` will be made again on other sizes, so that none may choose a kernel.
bool SizesMayChange(absl::Span<const Tensor> inputs, std::string_view who);

// A tensor with the type that `rule` sees for operand `i`, for checks that are written for tensors.
Tensor Placeholder(const Rule& rule, int i);

// The number of elements in a row of `x`. Throws if that is unknown.
int64_t WidthOf(const Tensor& x);

// The sum of two terms, of which an undefined one is zero.
Tensor Plus(const Tensor& a, const Tensor& b);

// `term`, which is zero if it is undefined, broadcast to the shape of `out`.
Tensor Spread(const Tensor& term, const Tensor& out);

// The tangent of `product(t.in(i), t.in(i + 1))`; undefined if neither changes.
template <class Product>
Tensor ProductRule(const Tangents& t, int i, const Product& product) {
  const Tensor first = t.changes(i) ? product(t.din(i), t.in(i + 1)) : Tensor();
  return Plus(first, t.changes(i + 1) ? product(t.in(i), t.din(i + 1)) : Tensor());
}

}  // namespace lode::internal
