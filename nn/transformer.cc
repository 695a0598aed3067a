#include "lode/nn/transformer.h"

#include <cmath>
#include <utility>

#include "lode/nn/init.h"
#include "lode/nn/sequence_input.h"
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
                 .kv_heads = options.kv_heads,
                 .lookahead = options.lookahead} {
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
  internal::Require(x.rank() <= 2, "MultiHeadAttention", "takes rows [N, width], not ",
                    internal::ShapeOf(x), "; ", internal::kAboutPadding);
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

namespace internal {

TransformerParts::TransformerParts(std::string_view name, const Parameters& parameters,
                                   int64_t width, TransformerEncoderLayerOptions options, int norms)
    : name_(name),
      width_(width),
      options_(std::move(options)),
      linear1_(parameters / "linear1", width, options_.feedforward),
      linear2_(parameters / "linear2", options_.feedforward, width) {
  Require(options_.activation != nullptr, name_, "the activation is empty");
  for (int i = 1; i <= norms; ++i)
    norms_.push_back(
        LayerNormalization(parameters / Text("norm", i), width, {.epsilon = options_.epsilon}));
}

void TransformerParts::Check(const Tensor& x, std::string_view operand) const {
  RequireRowsOf(width_, x, operand, name_);
  RequireSequences(x, operand, name_);
}

Tensor TransformerParts::Residual(const Tensor& x, int norm,
                                  absl::FunctionRef<Tensor(const Tensor&)> part) const {
  if (options_.norm_first) return x + Dropout(part(norms_[norm](x)), options_.dropout);
  return norms_[norm](x + Dropout(part(x), options_.dropout));
}

Tensor TransformerParts::FeedForward(const Tensor& x) const {
  return Residual(x, static_cast<int>(norms_.size()) - 1, [&](const Tensor& input) {
    return linear2_(Dropout(options_.activation(linear1_(input)), options_.dropout));
  });
}

}  // namespace internal

TransformerEncoderLayer::TransformerEncoderLayer(const Parameters& parameters, int64_t width,
                                                 int64_t heads,
                                                 const TransformerEncoderLayerOptions& options)
    : attention_(parameters / "self_attn", width, heads,
                 {.causal = options.causal,
                  .dropout = options.dropout,
                  .window = options.window,
                  .kv_heads = options.kv_heads,
                  .lookahead = options.lookahead}),
      parts_("TransformerEncoderLayer", parameters, width, options, 2) {}

Tensor TransformerEncoderLayer::operator()(const Tensor& x) const {
  parts_.Check(x, "x");
  return parts_.FeedForward(parts_.Residual(x, 0, attention_));
}

TransformerDecoderLayer::TransformerDecoderLayer(const Parameters& parameters, int64_t width,
                                                 int64_t heads,
                                                 const TransformerDecoderLayerOptions& options)
    : to_itself_(parameters / "self_attn", width, heads,
                 {.causal = options.causal,
                  .dropout = options.dropout,
                  .window = options.window,
                  .kv_heads = options.kv_heads}),
      to_source_(parameters / "multihead_attn", width, heads,
                 {.dropout = options.dropout, .kv_heads = options.kv_heads}),
      parts_("TransformerDecoderLayer", parameters, width,
             {.feedforward = options.feedforward,
              .dropout = options.dropout,
              .activation = options.activation,
              .norm_first = options.norm_first,
              .epsilon = options.epsilon},
             3) {}

Tensor TransformerDecoderLayer::operator()(const Tensor& x, const Tensor& source) const {
  parts_.Check(x, "x");
  parts_.Check(source, "the source");
  const auto to_source = [&](const Tensor& input) { return to_source_(input, source, source); };
  return parts_.FeedForward(parts_.Residual(parts_.Residual(x, 0, to_itself_), 1, to_source));
}

}  // namespace lode
