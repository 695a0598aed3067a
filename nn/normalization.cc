#include "lode/nn/normalization.h"

#include <limits>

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

}  // namespace lode
