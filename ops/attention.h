// Attention over ragged queries and keys.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/framework/precision.h"
#include "lode/framework/tensor.h"

namespace lode {

// How queries meet keys.
struct AttentionOptions {
  // The columns are cut into this many equal parts, each of which attends on its own.
  int64_t heads = 1;
  // Query i of a sequence sees only keys 0 to i. Not even an infinity or a NaN in another key or
  // value reaches it.
  bool causal = false;
  // Multiplies the scores. The default is 1 over the square root of a head's query width.
  std::optional<double> scale = {};
  // The rate of `Dropout` on the attention weights.
  double dropout = 0;
  // With `causal`: a query sees only its own key and the `window - 1` before it. Time is then
  // linear in the length, and a stream may run for ever.
  std::optional<int64_t> window = {};
  // The heads of the keys and values, if they are fewer; each then serves `heads / kv_heads`
  // neighbouring heads of the queries, and the result has a value's head for each of those.
  std::optional<int64_t> kv_heads = {};
  // With `causal`: a query also sees this many keys after its own. A stream waits for them.
  int64_t lookahead = 0;
  // These two bias each score by its distance, which is the key's position minus the query's. They
  // take gradients. `slopes` [heads] subtracts slope * |distance|, as in ALiBi. `relative_bias`
  // [heads, 2 r + 1] adds its entry r + clamp(distance, -r, r).
  Tensor slopes = {};
  Tensor relative_bias = {};
  // That of its products, for heads wider than 16. It has no weights to quantise, so int8 leaves it
  // in float32. With a `window`, the weighted sums of the values stay float32 too.
  Precision precision = Precision::kFloat32;
};

// softmax(scale * q k^T) v, where each innermost sequence of `queries` [Nq, D] meets the same one
// of `keys` [Nk, D] and `values` [Nk, Dv]. Queries that lack the keys' innermost level are one row
// for each key sequence, as in a decoder's step. The result is [Nq, Dv] with the queries' LoD, and
// zeros where there are no keys. Memory is linear in the rows: the weights are never kept. With
// `kv_heads`, the keys and values are narrower than that by `heads / kv_heads`.
Tensor Attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options = {});

namespace internal {

// The same, in whatever precision `weight` has when it runs: so a compiled layer follows its
// parameters.
Tensor AttentionLike(const Tensor& weight, const Tensor& queries, const Tensor& keys,
                     const Tensor& values, const AttentionOptions& options);

}  // namespace internal
}  // namespace lode
