#include "lode/nn/convolution.h"

#include <cmath>

#include "lode/nn/init.h"

namespace lode {

Convolution::Convolution(const Parameters& parameters, int64_t inputs, int64_t outputs,
                         int64_t size, const ConvolutionOptions& options)
    : window_{options.causal, options.dilation, options.start,
              options.stride, options.groups,   options.padding} {
  internal::Require(inputs > 0 && outputs > 0 && size > 0, "Convolution", "the sizes ",
                    Shape{inputs, outputs, size}, " must be positive");
  const int64_t groups = options.groups;
  internal::Require(groups > 0 && inputs % groups == 0 && outputs % groups == 0, "Convolution",
                    inputs, " inputs and ", outputs, " outputs do not both divide into ", groups,
                    " groups");
  const int64_t seen = inputs / groups;
  const double bound = 1 / std::sqrt(static_cast<double>(seen) * static_cast<double>(size));
  weight_ = parameters.Add("weight", {outputs, seen, size}, init::Uniform(-bound, bound));
  if (options.bias) bias_ = parameters.Add("bias", {outputs}, init::Uniform(-bound, bound));
}

Tensor Convolution::operator()(const Tensor& x) const {
  return SequenceConv(x, weight_, bias_.defined() ? bias_.value() : Tensor(), window_);
}

}  // namespace lode
