// Multi-head attention and the Transformer's blocks, over sequences with no padding.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/graph/parameters.h"
#include "lode/nn/linear.h"
#include "lode/nn/normalization.h"
#include "lode/ops/activations.h"
#include "lode/ops/attention.h"

namespace lode {

// The form of a `MultiHeadAttention`.
struct MultiHeadAttentionOptions {
  // As in `AttentionOptions`.
  bool causal = false;
  double dropout = 0;
  // Whether the projections have biases.
  bool bias = true;
  // The widths of the keys and values that come in; 0 for that of the queries.
  int64_t key_width = 0;
  int64_t value_width = 0;
  // As in `AttentionOptions`.
  std::optional<int64_t> window = {};
  std::optional<int64_t> kv_heads = {};
  int64_t lookahead = 0;
};

// `Attention` between projections, with the parameters of PyTorch's `MultiheadAttention`:
// "in_proj_weight" (or "q_proj_weight", "k_proj_weight" and "v_proj_weight" if the widths differ,
// as they do with `kv_heads`), "in_proj_bias", "out_proj.weight" and "out_proj.bias".
class MultiHeadAttention {
 public:
  // Throws unless `heads` divides `width`.
  MultiHeadAttention(const Parameters& parameters, int64_t width, int64_t heads,
                     const MultiHeadAttentionOptions& options = {});

  // Self-attention within each innermost sequence of `x` [N, width].
  Tensor operator()(const Tensor& x) const { return (*this)(x, x, x); }
  // Cross-attention, with the LoDs that `Attention` takes. The result is shaped like `queries`.
  Tensor operator()(const Tensor& queries, const Tensor& keys, const Tensor& values) const {
    return Attend(queries, Project(keys, values));
  }

  // Keys and values after their projections.
  struct Projected {
    Tensor keys;
    Tensor values;
  };
  // The two halves of cross-attention, so that a decoder can project once, before its steps.
  Projected Project(const Tensor& keys, const Tensor& values) const;
  Tensor Attend(const Tensor& queries, const Projected& projected) const;

 private:
  // Projection `part` of the three.
  Tensor In(const Tensor& x, int64_t part) const;

  int64_t width_;
  int64_t kv_width_;  // Of the keys and of the values, after their projections.
  AttentionOptions attention_;
  std::vector<Parameter> in_weights_;  // One for all three projections, or one each.
  Parameter in_bias_;
  Parameter out_weight_;
  Parameter out_bias_;
};

// The form of a `TransformerEncoderLayer`. The defaults are PyTorch's.
struct TransformerEncoderLayerOptions {
  // The hidden width of the feed-forward part.
  int64_t feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = Relu;
  // Normalises the input of each part, and not the sum after it.
  bool norm_first = false;
  // A row sees only itself and the rows before it.
  bool causal = false;
  // That of the norms.
  double epsilon = 1e-5;
  // As in `AttentionOptions`.
  std::optional<int64_t> window = {};
  std::optional<int64_t> kv_heads = {};
  int64_t lookahead = 0;
};

namespace internal {

// What the two kinds of layer have in common.
class TransformerParts {
 public:
  // Adds the feed-forward network's parameters, and those of so many norms.
  TransformerParts(std::string_view name, const Parameters& parameters, int64_t width,
                   TransformerEncoderLayerOptions options, int norms);

  // Throws unless `x`, which users know as `operand`, has sequences of rows of the layer's width.
  void Check(const Tensor& x, std::string_view operand) const;
  // `x` and what `part` makes of it, with the norm of that number before or after.
  Tensor Residual(const Tensor& x, int norm, absl::FunctionRef<Tensor(const Tensor&)> part) const;
  // The same for the feed-forward network, which has the last norm.
  Tensor FeedForward(const Tensor& x) const;

 private:
  std::string_view name_;
  int64_t width_;
  TransformerEncoderLayerOptions options_;
  Linear linear1_;
  Linear linear2_;
  std::vector<LayerNormalization> norms_;
};

}  // namespace internal

// Self-attention and a feed-forward network, each with a residual connection and a layer norm. The
// parameters are those of PyTorch's: "self_attn", "linear1", "linear2", "norm1" and "norm2".
class TransformerEncoderLayer {
 public:
  TransformerEncoderLayer(const Parameters& parameters, int64_t width, int64_t heads,
                          const TransformerEncoderLayerOptions& options = {});

  // [N, width] with a LoD, to the same.
  Tensor operator()(const Tensor& x) const;

 private:
  MultiHeadAttention attention_;
  internal::TransformerParts parts_;
};

// The form of a `TransformerDecoderLayer`, as in `TransformerEncoderLayerOptions`.
struct TransformerDecoderLayerOptions {
  int64_t feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = Relu;
  bool norm_first = false;
  // Of the self-attention. PyTorch's layer is causal only when it is given a mask.
  bool causal = true;
  double epsilon = 1e-5;
  // Of the self-attention.
  std::optional<int64_t> window = {};
  // Of both attentions.
  std::optional<int64_t> kv_heads = {};
};

// Causal self-attention, attention to a source, and a feed-forward network. The parameters are
// those of PyTorch's: "self_attn", "multihead_attn", "linear1", "linear2" and "norm1" to "norm3".
class TransformerDecoderLayer {
 public:
  TransformerDecoderLayer(const Parameters& parameters, int64_t width, int64_t heads,
                          const TransformerDecoderLayerOptions& options = {});

  // Each sequence of `x` [N, width] attends to the same one of `source` [M, width]. The result is
  // shaped like `x`.
  Tensor operator()(const Tensor& x, const Tensor& source) const;

 private:
  MultiHeadAttention to_itself_;
  MultiHeadAttention to_source_;
  internal::TransformerParts parts_;
};

}  // namespace lode
