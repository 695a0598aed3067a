// What an op's forward-mode rule works with.
#pragma once

#include "absl/types/span.h"
#include "lode/framework/op.h"

namespace lode {

// One application of an op, and how fast its operands change. An op's rule
//
//   Tensor Tangent(const Tangents& t) const;
//
// returns how fast its first output does, with that output's shape and LoD. It is written with
// ops, which may be given symbols: it cannot read values, lengths or the size of axis 0. It runs
// only if some operand changes.
class Tangents {
 public:
  Tangents(const internal::Op& op, absl::Span<const Tensor> inputs,
           absl::Span<const Tensor> tangents, absl::Span<const Tensor> outputs)
      : op_(op), inputs_(inputs), tangents_(tangents), outputs_(outputs) {}

  // The number of operands, each one, and each output.
  int size() const { return static_cast<int>(inputs_.size()); }
  const Tensor& in(int i) const { return inputs_[i]; }
  const Tensor& out(int i = 0) const { return outputs_[i]; }

  // Whether operand `i` changes, and its tangent, which is zeros if it does not.
  bool changes(int i) const { return i < size() && tangents_[i].defined(); }
  Tensor din(int i) const;

  // The first output of the same op on other operands.
  Tensor Again(absl::Span<const Tensor> inputs) const;

 private:
  const internal::Op& op_;
  absl::Span<const Tensor> inputs_;
  absl::Span<const Tensor> tangents_;
  absl::Span<const Tensor> outputs_;
};

namespace internal {

// Zeros with the shape, dtype and LoD of `like`, which may be a symbol.
Tensor ZerosLike(const Tensor& like);

// Whether the op gives the tangents of all its outputs, and not only of the first.
bool GivesAllTangents(const Op& op, absl::Span<const Tensor> inputs);

// Applies `op`, and returns its outputs. `tangents` has that of each input, undefined where it is
// zero, and gets those of the outputs. Throws, naming the op, if it has no rule.
Tensors RunWithTangents(const Op& op, absl::Span<const Tensor> inputs, Tensors& tangents);

}  // namespace internal
}  // namespace lode
