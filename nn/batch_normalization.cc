#include "lode/nn/batch_normalization.h"

#include <string_view>

#include "lode/autograd/tape.h"
#include "lode/framework/access.h"
#include "lode/nn/init.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/dense/batch_norm.h"

namespace lode {
namespace {

constexpr std::string_view kBatchNormalization = "BatchNormalization";

}  // namespace

BatchNormalization::BatchNormalization(const Parameters& parameters, int64_t channels,
                                       const BatchNormalizationOptions& options)
    : options_(options) {
  internal::Require(
      channels > 0 && options.momentum >= 0 && options.momentum <= 1 && options.epsilon >= 0,
      kBatchNormalization, "cannot have ", channels, " channels, the momentum ", options.momentum,
      " and epsilon ", options.epsilon);
  if (options.affine) {
    weight_ = parameters.Add("weight", {channels}, init::Constant(1));
    bias_ = parameters.Add("bias", {channels}, init::Zeros());
  }
  mean_ = parameters.AddStatistic("running_mean", Tensor::Zeros({channels}));
  variance_ = parameters.AddStatistic("running_var", Tensor::Full({channels}, 1));
  batches_ = parameters.AddStatistic("num_batches_tracked", Tensor::Zeros({}, DType::kInt64));
}

Tensor BatchNormalization::operator()(const Tensor& x) const {
  const Shape& channels = mean_.shape();
  const DType dtype = mean_.dtype();
  internal::Require(
      x.defined() && x.rank() >= 2 && x.dim(x.rank() - 1) == channels[0] && x.dtype() == dtype,
      kBatchNormalization, "x is ", x.dtype(), ' ', internal::ShapeOf(x), ", but must be ", dtype,
      " [N, ", channels[0], "] or [N, height, ", channels[0], ']');
  const Tensor gain = options_.affine ? weight_.value() : Tensor::Full(channels, 1, dtype);
  const Tensor bias = options_.affine ? bias_.value() : Tensor::Zeros(channels, dtype);
  if (!IsTraining()) {
    const Tensor scale = gain / Sqrt(variance_ + options_.epsilon);
    const Tensor shift = bias - mean_ * scale;
    // The two have the same bits. A saved stream names the first, and the second joins chains.
    return x.rank() == 2 ? AddProduct(shift, x, scale) : x * scale + shift;
  }
  const internal::BatchNormed normed =
      internal::BatchNorm(x, gain, bias, mean_, variance_, options_.momentum, options_.epsilon);
  mean_.Assign(normed.mean);
  variance_.Assign(normed.variance);
  batches_.Assign(batches_ + 1);
  return normed.y;
}

}  // namespace lode
