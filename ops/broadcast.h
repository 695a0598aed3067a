// NumPy's broadcasting, for elementwise kernels.
#pragma once

#include <optional>
#include <vector>

#include "lode/framework/kernel.h"
#include "lode/framework/memory.h"
#include "lode/framework/rule.h"
#include "lode/ops/simd/binary.h"

namespace lode::internal {

// The rule of an op that broadcasts all its operands; it leaves dtypes to the caller. Throws if an
// axis 0 that has sequences would move or stretch.
void InferBroadcast(Rule& rule, std::optional<DType> output_dtype = {});

// How operand `i` of a kernel call spreads over output 0.
template <class T>
class Broadcast {
 public:
  Broadcast(const Call& call, int i) : call_(call), i_(i) {
    const Operand& operand = call.in(i);
    const Operand& out = call.out(0);
    const bool has_axis_zero = operand.type->shape.rank() == out.type->shape.rank();
    has_rows_ = has_axis_zero && operand.rows == out.rows;
    width_ = has_axis_zero ? operand.cols : operand.rows * operand.cols;
  }

  // True if the operand has the output's shape.
  bool whole() const { return has_rows_ && width_ == call_.out(0).cols; }

  // The operand's values, to be read with the output's rows and columns. Valid while this lives.
  simd::Source<T> Values() {
    const Operand& operand = call_.in(i_);
    const simd::Source<T> source(static_cast<const T*>(operand.data),
                                 has_rows_ ? operand.stride : 0);
    if (width_ == call_.out(0).cols) return source;
    return width_ == 1 ? simd::Source<T>(source.data, source.stride, true) : Spread(source);
  }

  // Sums `terms`, which has the output's shape, into the operand's gradient, in a fixed order.
  void Reduce(View<const T> terms) const;

 private:
  // For each column of the output, the operand's.
  std::vector<int64_t> Columns() const;
  simd::Source<T> Spread(simd::Source<T> source);

  const Call& call_;
  int i_;
  bool has_rows_;  // Otherwise one row serves all.
  int64_t width_;
  Buffer spread_;
};

}  // namespace lode::internal
