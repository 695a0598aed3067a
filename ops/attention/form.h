// What attention's rule and its kernels have in common: its attributes, and its operands' places.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "lode/framework/kernel.h"
#include "lode/framework/precision.h"

namespace lode::internal::attention {

// Operands: queries, keys and values; further queries and keys for each factor; the biases of each
// score; for dropout, a random key and a name for each query unless its row will do; and perhaps a
// float scalar, whose precision it then takes.
//
// Score 0 goes into the softmax. The others are factors, which multiply each weight after it. The
// tangent of the weights is such a factor, so derivatives of any order are this op again.
struct Form {
  // The operands of one score; -1 for one that it lacks.
  struct Score {
    int queries;
    int keys;
    int slopes;
    int table;
  };

  // As in `AttentionOptions`, with the rate of dropout that is in force.
  int64_t heads = 1;
  bool causal = false;
  std::optional<double> scale = {};
  double dropout = 0;
  std::optional<int64_t> window = {};
  std::optional<int64_t> kv_heads = {};
  int64_t lookahead = 0;
  bool has_slopes = false;
  bool has_table = false;
  Precision precision = Precision::kFloat32;
  int factors = 0;
  // Whether the queries end `lookahead` rows before the keys do, rather than start with them.
  bool last_rows = false;

  int64_t key_heads() const { return kv_heads.value_or(heads); }
  // The heads of the queries that share one of the keys.
  int64_t sharing() const { return heads / key_heads(); }
  double ScaleFor(int64_t columns) const {
    return scale.value_or(1 / std::sqrt(std::max<int64_t>(columns / heads, 1)));
  }

  int biases() const { return (has_slopes ? 1 : 0) + (has_table ? 1 : 0); }
  Score score(int s) const {
    const int queries = s == 0 ? 0 : 1 + 2 * s;
    const int bias = 3 + 2 * factors + s * biases();
    return {queries, queries + 1, has_slopes ? bias : -1, has_table ? bias + biases() - 1 : -1};
  }
  // The number of operands before those for dropout.
  int floats() const { return 3 + 2 * factors + (1 + factors) * biases(); }
  // Whether the last of `count` operands, which has this dtype, is the scalar for the precision.
  bool EndsInPrecision(int count, DType last) const { return count > floats() && IsFloat(last); }
};

// Output 1 has two numbers for each head of each query, which give its weights again.
template <class T>
void Forward(const Form& form, const Kernel<T>& k);
template <class T>
void Backward(const Form& form, const Kernel<T>& k);
// As in reach.h. A plain `Slide` is its own trunk, and its only branch.
template <class T>
void Slide(const Form& form, const Kernel<T>& trunk, absl::Span<const Kernel<T>> branches,
           int64_t first);

}  // namespace lode::internal::attention
