// Reductions: of everything, along an axis, and along sequences.
//
// A negative axis counts from the end. Axis 0 runs through all sequences and drops the LoD; any
// other keeps it. In a maximum or minimum the first of equals wins and alone gets the gradient, and
// a NaN beats every number.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"
#include "lode/framework/view.h"

namespace lode {

// The sum of all elements, as a scalar. It takes int64 too.
Tensor Sum(const Tensor& x);
// The mean of all elements, as a scalar; 0 if there are none.
Tensor Mean(const Tensor& x);

// The shape of a reduction's result.
struct ReduceOptions {
  // Leaves the axis in place with size 1, so that the result broadcasts against the operand.
  bool keep_axis = false;
};

// Along an axis. Each gives 0 if the axis is empty, and all but `Mean` take int64 too.
Tensor Sum(const Tensor& x, int axis, const ReduceOptions& options = {});
Tensor Mean(const Tensor& x, int axis, const ReduceOptions& options = {});
Tensor Max(const Tensor& x, int axis, const ReduceOptions& options = {});
Tensor Min(const Tensor& x, int axis, const ReduceOptions& options = {});

// The form of a `Variance`.
struct VarianceOptions {
  bool keep_axis = false;
  // The sum of squares is divided by the count less this: 1 for a sample, and 0 for a population.
  int64_t correction = 1;
};

// The variance of all elements, or along an axis. It is 0 where there are too few elements.
Tensor Variance(const Tensor& x, const VarianceOptions& options = {});
Tensor Variance(const Tensor& x, int axis, const VarianceOptions& options = {});

// ln of the sum of e^x along an axis, without overflow; -infinity if the axis is empty.
Tensor LogSumExp(const Tensor& x, int axis, const ReduceOptions& options = {});

// The int64 position of the maximum, or minimum, along an axis; -1 if the axis is empty.
Tensor Argmax(const Tensor& x, int axis = -1, const ReduceOptions& options = {});
Tensor Argmin(const Tensor& x, int axis = -1, const ReduceOptions& options = {});

// How `SequencePool` turns rows into one. `kSqrt` is the sum over the square root of the length.
enum class Pool : uint8_t { kSum, kMean, kSqrt, kMax, kFirst, kLast };

// One row for each innermost sequence, zeros for an empty one. The levels above are its LoD. All
// modes but `kMean` and `kSqrt` take int64 too.
Tensor SequencePool(const Tensor& x, Pool mode);

// For each column, the int64 position of its maximum within each innermost sequence; -1 for an
// empty one. The shape and the LoD are those of `SequencePool`.
Tensor SequenceArgmax(const Tensor& x);

namespace internal {

// Writes the sum of the rows of a contiguous block to `out`, or adds it, in a fixed order.
template <class T>
void SumBlock(View<const T> block, T* out, bool add);

}  // namespace internal
}  // namespace lode
