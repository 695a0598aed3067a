#include "lode/nn/normalization.h"

#include <limits>

#include "lode/nn/init.h"
#include "lode/ops/norm.h"

namespace lode {

LayerNormalization::LayerNormalization(const Parameters& parameters, const Shape& shape,
                                       const LayerNormalizationOptions& options)
    : epsilon_(options.epsilon),
      weight_(parameters.Add("weight", shape, init::Constant(1))),
      bias_(options.bias ? parameters.Add("bias", shape, init::Zeros()) : Parameter()) {}

Tensor LayerNormalization::operator()(const Tensor& x) const {
  return LayerNorm(x, weight_, bias_.defined() ? bias_.value() : Tensor(), {epsilon_});
}

RmsNormalization::RmsNormalization(const Parameters& parameters, const Shape& shape,
                                   const RmsNormalizationOptions& options)
    : epsilon_(options.epsilon.value_or(parameters.dtype() == DType::kFloat32
                                            ? std::numeric_limits<float>::epsilon()
                                            : std::numeric_limits<double>::epsilon())),
      weight_(parameters.Add("weight", shape, init::Constant(1))) {}

Tensor RmsNormalization::operator()(const Tensor& x) const {
  return RmsNorm(x, weight_, {epsilon_});
}

GroupNormalization::GroupNormalization(const Parameters& parameters, int64_t groups,
                                       int64_t channels, const GroupNormalizationOptions& options)
    : groups_(groups), epsilon_(options.epsilon) {
  internal::Require(groups > 0 && channels > 0 && channels % groups == 0, "GroupNormalization",
                    channels, " channels do not divide into ", groups, " groups");
  weight_ = parameters.Add("weight", {channels}, init::Constant(1));
  bias_ = parameters.Add("bias", {channels}, init::Zeros());
}

Tensor GroupNormalization::operator()(const Tensor& x) const {
  return GroupNorm(x, groups_, weight_, bias_, {epsilon_});
}

}  // namespace lode
