#include <algorithm>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/extend.h"
#include "lode/ops/layout.h"
#include "lode/ops/select.h"

namespace lode {
namespace {

// The `count` positions that go before or after those of an axis.
Tensor Margin(const Tensor& x, int axis, int64_t count, bool after, const PadAxisOptions& options) {
  if (options.mode == PadMode::kReflect)
    return Flip(after ? Slice(x, -1 - count, -1, axis) : Slice(x, 1, 1 + count, axis), axis);
  if (options.mode == PadMode::kEdge) {
    const auto edge = static_cast<double>(after ? x.dim(axis) - 1 : 0);
    return Gather(x, Tensor::Full({count}, edge, DType::kInt64), axis);
  }
  Shape shape = internal::ShapeOf(x).With(0, 1).With(axis, count);
  for (int other = 1; other < x.rank(); ++other) {
    if (other != axis) shape = shape.With(other, x.dim(other));
  }
  const Tensor row = Tensor::Full(shape, options.value, x.dtype());
  return axis == 0 ? row : internal::Run(internal::RepeatRowsOp(), {x, row})[0];
}

}  // namespace

Tensor Pad(const Tensor& x, int64_t before, int64_t after, const PadAxisOptions& options) {
  using internal::Require;
  const int axis = internal::AxisOf(x, options.axis, "Pad");
  Require(axis > 0 || (internal::LoDOf(x).levels() == 0 && !internal::Access::IsSymbol(x)), "Pad",
          "axis 0 of ", internal::ShapeOf(x), " has sequences; use SequenceExtend");
  Require(options.mode <= PadMode::kEdge, "Pad", "there is no such mode");
  internal::ScalarLike(x, options.value, "Pad");
  if (options.mode != PadMode::kConstant || std::min(before, after) < 0) {
    const int64_t size = x.dim(axis);
    const int64_t most = std::max(before, after);
    Require(options.mode == PadMode::kConstant || most <= 0 ||
                size > (options.mode == PadMode::kReflect ? most : 0),
            "Pad", "axis ", axis, " of ", internal::ShapeOf(x), " has too few positions to copy ",
            most, " from");
    Require(std::min(before, after) >= -size &&
                std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) >= -size,
            "Pad", "cannot cut ", before, " and ", after, " off axis ", axis, " of ",
            internal::ShapeOf(x));
  }
  std::vector<Tensor> parts = {x};
  if (std::min(before, after) < 0) {
    parts[0] =
        Slice(x, std::max<int64_t>(-before, 0), x.dim(axis) + std::min<int64_t>(after, 0), axis);
  }
  if (before > 0) parts.insert(parts.begin(), Margin(x, axis, before, /*after=*/false, options));
  if (after > 0) parts.push_back(Margin(x, axis, after, /*after=*/true, options));
  return parts.size() == 1 ? parts[0] : Concat(parts, axis);
}

}  // namespace lode
