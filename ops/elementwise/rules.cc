#include "lode/ops/elementwise/rules.h"

#include <algorithm>

#include "lode/framework/tracer.h"
#include "lode/ops/arithmetic.h"

namespace lode::internal {

bool SizesMayChange(absl::Span<const Tensor> inputs, std::string_view who) {
  const auto is_open = [](const Tensor& x) { return Access::OriginOf(x).open_axes != 0; };
  if (std::ranges::any_of(inputs, is_open)) return true;
  return std::ranges::none_of(inputs, Access::IsSymbol) && IsKept(inputs, who);
}

Tensor Placeholder(const Rule& rule, int i) {
  return Access::Hollow({rule.shape(i), rule.dtype(i), rule.lod(i)},
                        {.kind = rule.in_step(i) ? Origin::kSymbol : Origin::kTraced});
}

int64_t WidthOf(const Tensor& x) {
  int64_t width = 1;
  for (int axis = 1; axis < x.rank(); ++axis) width *= x.dim(axis);
  return width;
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
