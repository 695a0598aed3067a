#include <optional>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/compare.h"
#include "lode/ops/layout.h"
#include "lode/ops/reduce.h"

namespace lode {
namespace {

// With no `axis`, of all the elements.
Tensor VarianceAlong(const Tensor& x, std::optional<int> axis, const VarianceOptions& options) {
  constexpr std::string_view kWho = "Variance";
  internal::Require(x.defined() && internal::IsFloat(x.dtype()), kWho,
                    "needs a float32 or float64 tensor");
  internal::Require(options.correction >= 0, kWho, "the correction ", options.correction,
                    " is negative");
  const auto sum = [&](const Tensor& terms) {
    return axis ? Sum(terms, *axis, {options.keep_axis}) : Sum(terms);
  };
  const int along = axis ? internal::AxisOf(x, *axis, kWho) : 0;
  const Tensor centred = x - (axis ? Mean(x, along, {.keep_axis = true}) : Mean(x));
  const Tensor squares = sum(centred * centred);
  const Shape sizes = internal::SizesOf(x);
  const int64_t count = axis ? sizes[along] : internal::ProductOfSizes(sizes, 0, x.rank());
  if (count != Rule::kUnknown) {
    const int64_t freedom = count - options.correction;
    return freedom > 0 ? squares / static_cast<double>(freedom) : squares * 0;
  }
  // Under `Compile` the count is not known until the call.
  const Tensor ones = Cast(internal::ZerosLike(x), DType::kInt64) + 1;
  const Tensor freedom = Cast(sum(ones) - static_cast<double>(options.correction), x.dtype());
  return Where(Greater(freedom, 0), squares / Maximum(freedom, 1), squares * 0);
}

}  // namespace

Tensor Variance(const Tensor& x, const VarianceOptions& options) {
  return VarianceAlong(x, std::nullopt, options);
}

Tensor Variance(const Tensor& x, int axis, const VarianceOptions& options) {
  return VarianceAlong(x, axis, options);
}

}  // namespace lode
