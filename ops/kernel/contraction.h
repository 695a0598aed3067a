// Sums of products, as data: what broadcast arithmetic, sums, small matrix products, reordering and
// the gradients of all of them have in common.
#pragma once

#include <array>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "lode/framework/op.h"
#include "lode/ops/simd/nest.h"

namespace lode::internal {

// How one row of a result comes from one row of each operand, or from all of a shared operand:
// scales[0] a b + scales[1] c d, or one such term, summed over the axes that do not move the
// result. The four factors and the result are its five slots.
struct Contraction {
  using Axis = simd::Axis;
  static constexpr int kResult = Axis::kResult;
  static constexpr int kOne = -1;  // In place of an operand: the number 1.
  static constexpr int kInlineAxes =
      6;  // A form with no more than these is made with no allocation.

  absl::InlinedVector<Axis, kInlineAxes> axes;  // Outermost first.
  std::array<int, 4> operands = {0, kOne, kOne, kOne};
  std::array<double, 2> scales = {1, 1};
  int terms = 1;

  // The product of the axes' sizes.
  int64_t work() const;
  bool sums() const;
  // Whether it only copies its one operand.
  bool copies() const;
  // Whether nothing is summed and `slot` moves as the result does, so that they may share a buffer.
  bool Aligned(int slot) const;
  // Whether some axis moves every slot by 0 or 1, so that vectors can run along it.
  bool Vectorizes() const;
  // The gradient of `slot`. Operand 0 is that of the result, and operand 1 the term's other factor.
  Contraction GradientOf(int slot) const;
};

// The form in which factor i is `factors[i]`, broadcast to `result` as in NumPy, or 1 if null.
Contraction BroadcastForm(const std::array<const Shape*, 4>& factors, const Shape& result);

// Writes `form` of `operands` to `result`, or adds it if that is the request, in parallel. Those
// that are `lined_up` have `rows` rows, and so has the result unless it is `shared`.
void Contract(const Contraction& form, absl::Span<const Operand> operands, Operands lined_up,
              int64_t rows, const Operand& result, bool shared = false);

// The kernels of an op that computes `form`.
void ContractForward(const Contraction& form, Operands lined_up, const Call& call);
void ContractBackward(const Contraction& form, Operands lined_up, const Call& call);

// The op of `form`, whose result has rows shaped `row`; and the form of `op`, if it is such an op.
Op ContractionOp(Contraction form, Operands lined_up, const Shape& row);
const Contraction* AsContraction(const Op& op);

}  // namespace lode::internal
