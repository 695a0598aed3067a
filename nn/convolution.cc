#include "lode/nn/convolution.h"

#include <algorithm>
#include <cmath>

#include "lode/nn/init.h"

namespace lode {
namespace {

template <class Size>
TransposedOptions<Size> WithoutBias(const TransposedConvolutionOptions<Size>& options) {
  return {options.stride, options.dilation, options.groups, options.padding,
          options.output_padding};
}

}  // namespace

internal::FilterWeights::FilterWeights(std::string_view who, const Parameters& parameters,
                                       int64_t inputs, int64_t outputs, const Shape& taps,
                                       int64_t groups, bool bias, bool transposed) {
  const Shape sizes = taps.Inserting(0, outputs).Inserting(0, inputs);
  Require(std::ranges::min(sizes) > 0, who, "the sizes ", sizes, " must be positive");
  Require(groups > 0 && inputs % groups == 0 && outputs % groups == 0, who, inputs, " inputs and ",
          outputs, " outputs do not both divide into ", groups, " groups");
  const Shape shape = transposed ? sizes.With(1, outputs / groups)
                                 : sizes.With(0, outputs).With(1, inputs / groups);
  const double bound = 1 / std::sqrt(static_cast<double>(CheckedElements(shape.Without(0))));
  weight_ = parameters.Add("weight", shape, init::Uniform(-bound, bound));
  if (bias) bias_ = parameters.Add("bias", {outputs}, init::Uniform(-bound, bound));
}

Convolution::Convolution(const Parameters& parameters, int64_t inputs, int64_t outputs,
                         int64_t size, const ConvolutionOptions& options)
    : window_{options.causal, options.dilation, options.start,
              options.stride, options.groups,   options.padding},
      weights_("Convolution", parameters, inputs, outputs, {size}, options.groups, options.bias) {}

Tensor Convolution::operator()(const Tensor& x) const {
  return SequenceConv(x, weights_.weight(), weights_.bias(), window_);
}

Convolution2d::Convolution2d(const Parameters& parameters, int64_t inputs, int64_t outputs,
                             const Size2d& size, const Convolution2dOptions& options)
    : window_{options.causal, options.stride, options.dilation, options.groups, options.padding},
      weights_("Convolution2d", parameters, inputs, outputs, {size.time, size.height},
               options.groups, options.bias) {}

Tensor Convolution2d::operator()(const Tensor& x) const {
  return SequenceConv2d(x, weights_.weight(), weights_.bias(), window_);
}

TransposedConvolution::TransposedConvolution(const Parameters& parameters, int64_t inputs,
                                             int64_t outputs, int64_t size,
                                             const TransposedConvolutionOptions<int64_t>& options)
    : window_(WithoutBias(options)),
      weights_("TransposedConvolution", parameters, inputs, outputs, {size}, options.groups,
               options.bias, /*transposed=*/true) {}

Tensor TransposedConvolution::operator()(const Tensor& x) const {
  return SequenceConvTransposed(x, weights_.weight(), weights_.bias(), window_);
}

TransposedConvolution2d::TransposedConvolution2d(
    const Parameters& parameters, int64_t inputs, int64_t outputs, const Size2d& size,
    const TransposedConvolutionOptions<Size2d>& options)
    : window_(WithoutBias(options)),
      weights_("TransposedConvolution2d", parameters, inputs, outputs, {size.time, size.height},
               options.groups, options.bias, /*transposed=*/true) {}

Tensor TransposedConvolution2d::operator()(const Tensor& x) const {
  return SequenceConvTransposed2d(x, weights_.weight(), weights_.bias(), window_);
}

}  // namespace lode
