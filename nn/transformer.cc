#include "lode/nn/transformer.h"

#include <cmath>

#include "lode/nn/init.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/dropout.h"
#include "lode/ops/layout.h"
#include "lode/ops/matmul.h"

namespace lode {

MultiHeadAttention::MultiHeadAttention(const Parameters& parameters, int64_t width, int64_t heads,
                                       const MultiHeadAttentionOptions& options)
    : width_(width),
      kv_width_(width),
      attention_{.heads = heads,
                 .causal = options.causal,
                 .dropout = options.dropout,
                 .window = options.window,
                 .kv_heads = options.kv_heads} {
  internal::Require(width > 0 && heads > 0 && width % heads == 0, "MultiHeadAttention", heads,
                    " heads do not divide the width ", width);
  const int64_t kv_heads = options.kv_heads.value_or(heads);
  internal::Require(kv_heads > 0 && heads % kv_heads == 0, "MultiHeadAttention", "kv_heads, ",
                    kv_heads, ", does not divide the ", heads, " heads");
  kv_width_ = width / heads * kv_heads;
  const int64_t keys = options.key_width == 0 ? width : options.key_width;
  const int64_t values = options.value_width == 0 ? width : options.value_width;
  if (keys == width && values == width && kv_width_ == width) {
    in_weights_ = {parameters.Add("in_proj_weight", {3 * width, width}, init::XavierUniform())};
  } else {
    in_weights_ = {parameters.Add("q_proj_weight", {width, width}, init::XavierUniform()),
                   parameters.Add("k_proj_weight", {kv_width_, keys}, init::XavierUniform()),
                   parameters.Add("v_proj_weight", {kv_width_, values}, init::XavierUniform())};
  }
  if (options.bias)
    in_bias_ = parameters.Add("in_proj_bias", {width + 2 * kv_width_}, init::Zeros());
  const double bound = 1 / std::sqrt(width);
  out_weight_ =
      (parameters / "out_proj").Add("weight", {width, width}, init::Uniform(-bound, bound));
  if (options.bias) out_bias_ = (parameters / "out_proj").Add("bias", {width}, init::Zeros());
}

Tensor MultiHeadAttention::In(const Tensor& x, int64_t part) const {
  const auto third = [&](const Tensor& all) {
    const int64_t end = width_ + part * kv_width_;
    return Slice(all, part == 0 ? 0 : end - kv_width_, end, 0);
  };
  return Affine(x, in_weights_.size() == 1 ? third(in_weights_[0]) : in_weights_[part].value(),
                in_bias_.defined() ? third(in_bias_) : Tensor());
}

MultiHeadAttention::Projected MultiHeadAttention::Project(const Tensor& keys,
                                                          const Tensor& values) const {
  return {In(keys, 1), In(values, 2)};
}

Tensor MultiHeadAttention::Attend(const Tensor& queries, const Projected& projected) const {
  const Tensor weight = out_weight_;
  return Affine(
      internal::AttentionLike(weight, In(queries, 0), projected.keys, projected.values, attention_),
      weight, out_bias_.defined() ? out_bias_.value() : Tensor());
}

TransformerEncoderLayer::TransformerEncoderLayer(const Parameters& parameters, int64_t width,
                                                 int64_t heads,
                                                 const TransformerEncoderLayerOptions& options)
    : options_(options),
      attention_(parameters / "self_attn", width, heads,
                 {.causal = options.causal,
                  .dropout = options.dropout,
                  .window = options.window,
                  .kv_heads = options.kv_heads}),
      linear1_(parameters / "linear1", width, options.feedforward),
      linear2_(parameters / "linear2", options.feedforward, width),
      norm1_(parameters / "norm1", width, {.epsilon = options.epsilon}),
      norm2_(parameters / "norm2", width, {.epsilon = options.epsilon}) {
  internal::Require(options.activation != nullptr, "TransformerEncoderLayer",
                    "the activation is empty");
}

Tensor TransformerEncoderLayer::operator()(const Tensor& x) const {
  const auto residual = [&](const Tensor& input, const LayerNormalization& norm, const auto& part) {
    if (options_.norm_first) return input + Dropout(part(norm(input)), options_.dropout);
    return norm(input + Dropout(part(input), options_.dropout));
  };
  return residual(residual(x, norm1_, attention_), norm2_, [&](const Tensor& input) {
    return linear2_(Dropout(options_.activation(linear1_(input)), options_.dropout));
  });
}

}  // namespace lode
