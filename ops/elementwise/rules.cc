#include "lode/ops/elementwise/rules.h"

#include <algorithm>

#include "lode/framework/tracer.h"
#include "lode/ops/arithmetic.h"

namespace lode::internal {

bool SizesMayChange(absl::Span<const Tensor> inputs, std::string_view who) {
  const auto is_open = [](const Tensor& x) { return Access::OriginOf(x).open_axes != 0; };
  if (std::ranges::any_of(inputs, Access::IsSymbol)) return false;
  return std::ranges::any_of(inputs, is_open) || IsKept(inputs, who);
}

Tensor Plus(const Tensor& a, const Tensor& b) { return !a.defined() ? b : b.defined() ? a + b : a; }

Tensor Spread(const Tensor& term, const Tensor& out) {
  // An open size may turn out to be 1, and stretch, unless it counts the rows of sequences.
  const int may_stretch = Access::OriginOf(term).open_axes >> (LoDOf(term).levels() > 0 ? 1 : 0);
  const bool whole = term.defined() && ShapeOf(term) == ShapeOf(out) && may_stretch == 0 &&
                     Access::IsSymbol(term) == Access::IsSymbol(out);
  return whole ? term : Plus(term, ZerosLike(out));
}

}  // namespace lode::internal
