#include "lode/nn/linear.h"

#include <cmath>

#include "lode/nn/init.h"
#include "lode/ops/gather.h"
#include "lode/ops/matmul.h"

namespace lode {

Linear::Linear(const Parameters& parameters, int64_t inputs, int64_t outputs,
               const LinearOptions& options) {
  const double bound = inputs > 0 ? 1 / std::sqrt(static_cast<double>(inputs)) : 0;
  const auto or_uniform = [&](const Initializer& given) {
    return given ? given : init::Uniform(-bound, bound);
  };
  internal::Require(options.bias || !options.bias_init, "Linear",
                    "bias_init is given, but bias is false");
  weight_ = parameters.Add("weight", {outputs, inputs}, or_uniform(options.weight_init));
  if (options.bias) bias_ = parameters.Add("bias", {outputs}, or_uniform(options.bias_init));
}

Tensor Linear::operator()(const Tensor& x) const {
  return Affine(x, weight_, bias_.defined() ? bias_.value() : Tensor());
}

Embedding::Embedding(const Parameters& parameters, int64_t rows, int64_t width,
                     const EmbeddingOptions& options)
    : options_(options) {
  const std::optional<int64_t>& padding = options.padding_index;
  internal::Require(!padding || (*padding >= 0 && *padding < rows), "Embedding", "padding_index ",
                    padding.value_or(0), " is out of range for ", rows, " rows");
  weight_ = parameters.Add("weight", {rows, width}, init::Normal(options.stddev));
  if (!padding) return;
  internal::WithFloat(weight_.dtype(), [&]<class T>() {
    std::fill_n(internal::ParameterWriter(weight_).data<T>() + *padding * width, width, T{0});
  });
  weight_.PinRow(*padding);
}

Tensor Embedding::operator()(const Tensor& ids) const {
  return Lookup(weight_, ids, {options_.padding_index, options_.scale_grad_by_frequency});
}

}  // namespace lode
