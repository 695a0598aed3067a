// Llama (Touvron et al. 2023), with the parameter names of Hugging Face's LlamaForCausalLM.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lode/lode.h"

namespace lode {

struct LlamaConfig {
  int64_t words = 0;
  int64_t layers = 4;
  int64_t width = 128;
  int64_t feedforward = 352;
  int64_t heads = 4;
  int64_t kv_heads = 2;
  int64_t head_width = width / heads;
  double epsilon = 1e-5;
  double rotary_base = 1e4;
  bool tied = true;  // Whether the table of words is the output layer too.
  std::optional<int64_t> window = {};
  // These two are not part of a checkpoint. The precision is that of the attention.
  double dropout = 0;
  Precision precision = Precision::kFloat32;
};

class LlamaLayer {
 public:
  LlamaLayer(const Parameters& p, const LlamaConfig& n)
      : n_(n),
        before_(p / "input_layernorm", n.width, {.epsilon = n.epsilon}),
        q_(p / "self_attn.q_proj", n.width, n.heads * n.head_width, {.bias = false}),
        k_(p / "self_attn.k_proj", n.width, n.kv_heads * n.head_width, {.bias = false}),
        v_(p / "self_attn.v_proj", n.width, n.kv_heads * n.head_width, {.bias = false}),
        o_(p / "self_attn.o_proj", n.heads * n.head_width, n.width, {.bias = false}),
        between_(p / "post_attention_layernorm", n.width, {.epsilon = n.epsilon}),
        gate_(p / "mlp.gate_proj", n.width, n.feedforward, {.bias = false}),
        up_(p / "mlp.up_proj", n.width, n.feedforward, {.bias = false}),
        down_(p / "mlp.down_proj", n.feedforward, n.width, {.bias = false}) {}

  Tensor operator()(Tensor x) const {
    x = x + Dropout(Attend(before_(x)), n_.dropout);
    const Tensor h = between_(x);
    return x + Dropout(down_(Silu(gate_(h)) * up_(h)), n_.dropout);
  }

 private:
  Tensor Attend(const Tensor& h) const {
    const Tensor q = Rotary(q_(h), {.heads = n_.heads, .base = n_.rotary_base});
    const Tensor k = Rotary(k_(h), {.heads = n_.kv_heads, .base = n_.rotary_base});
    return o_(Attention(q, k, v_(h),
                        {.heads = n_.heads,
                         .causal = true,
                         .window = n_.window,
                         .kv_heads = n_.kv_heads,
                         .precision = n_.precision}));
  }

  LlamaConfig n_;
  RmsNormalization before_;
  Linear q_, k_, v_, o_;
  RmsNormalization between_;
  Linear gate_, up_, down_;
};

class Llama {
 public:
  Llama(const Parameters& p, const LlamaConfig& n)
      : embed_(p / "model.embed_tokens", n.words, n.width, {.stddev = 0.02}),
        norm_(p / "model.norm", n.width, {.epsilon = n.epsilon}) {
    for (int64_t i = 0; i < n.layers; ++i) layers_.emplace_back(p / "model.layers" / i, n);
    if (!n.tied) out_ = Linear(p / "lm_head", n.width, n.words, {.bias = false});
  }

  // Scores for the word after each of `words`.
  Tensor operator()(const Tensor& words) const {
    Tensor x = embed_(words);
    for (const LlamaLayer& layer : layers_) x = layer(x);
    return out_ ? (*out_)(norm_(x)) : Affine(norm_(x), embed_.weight());
  }

 private:
  Embedding embed_;
  RmsNormalization norm_;
  std::vector<LlamaLayer> layers_;
  std::optional<Linear> out_;
};

}  // namespace lode
