// Matrix products.
#pragma once

#include <optional>

#include "lode/framework/tensor.h"
#include "lode/framework/view.h"

namespace lode {

// `a` [..., K] times `b` [K, N], giving [..., N] with the LoD of `a`. Either may be a vector [K],
// whose axis is then dropped. If `b` is [..., K, N] and `a` is [..., M, K], their matrices are
// multiplied in pairs, and the leading axes broadcast: [rows, heads, 1, K] times a weight
// [heads, K, N] gives [rows, heads, 1, N]. A row's bits do not depend on the other rows.
Tensor MatMul(const Tensor& a, const Tensor& b);

// `x` [..., inputs] times the transpose of `weight` [outputs, inputs], plus `bias` [outputs] if it
// is given. Keeps the LoD of `x`.
Tensor Affine(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

// `Affine` by the experts that `route`, int64 [N, k], names for each row. `weights` is
// [experts, outputs, inputs], and `x` is [N, inputs], or [N, k, inputs] with a row for each of
// those experts. The result is [N, k, outputs], with the LoD. An expert multiplies only the rows
// that go to it, however many those are. Throws with the first expert that is out of range.
Tensor RoutedAffine(const Tensor& x, const Tensor& weights, const Tensor& route);

namespace internal {

class Op;

// What the planner needs to take a product apart and put it together.
struct ProductForm {
  bool transposed = false;  // As in `Affine`.
  int64_t offset = -1;      // Unless negative, operand 0 meets only the weights from this input on.
  // Set if it takes a gradient back through a product, to that one's `transposed`. It then rounds
  // as that product's gradient kernel does.
  std::optional<bool> gradient_of = {};

  // The weights that an operand 0 of `inner` columns meets.
  template <class T>
  View<T> Used(View<T> weights, int64_t inner) const {
    if (offset < 0) return weights;
    return transposed ? weights.Cols(offset, offset + inner) : weights.Rows(offset, offset + inner);
  }
};

// The op of operands {x, weight} or {x, weight, start}. The sum starts from `start`, which is a
// bias or has the shape of the result.
Op ProductOp(ProductForm form);
// The form of `op` if it is a product, or null.
const ProductForm* AsProduct(const Op& op);
// How many packed weights `op` reads, given the types of operand 0 and of its result; 0 if none.
int64_t PackedWeights(const Op& op, const TensorType& x, const TensorType& result);

}  // namespace internal
}  // namespace lode
