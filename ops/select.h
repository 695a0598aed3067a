// Picking elements along an axis; a negative one counts from the end. These take any dtype.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode {

// `Gather` along any axis, which the axes of `index` replace. Unless that is axis 0, the result has
// the LoD of `x`.
Tensor Gather(const Tensor& x, const Tensor& index, int axis);

// For each element of the int64 `index`, the element of `x` at that position along `axis` and the
// same position along the others, whose sizes must agree. Axis 0 gives the index's LoD, and any
// other that of both. Throws with the first index that is out of range.
Tensor GatherAlong(const Tensor& x, const Tensor& index, int axis = -1);

// Which elements `TopK` takes.
struct TopKOptions {
  int axis = -1;
  // If false it takes the smallest.
  bool largest = true;
};

// The result of `TopK` and of `Sort`.
struct TopKResult {
  Tensor values;
  // Int64: where each value was along the axis.
  Tensor indices;
};

// The `k` largest elements along an axis, largest first. Equals keep their order, and a NaN counts
// as larger than any number. Axis 0 drops the LoD.
TopKResult TopK(const Tensor& x, int64_t k, const TopKOptions& options = {});

// Which way `Sort` goes.
struct SortOptions {
  int axis = -1;
  bool descending = false;
};

// All the elements along an axis, smallest first. Equals, a NaN and axis 0 are as in `TopK`.
TopKResult Sort(const Tensor& x, const SortOptions& options = {});

// The int64 `ids` with one more axis, of size `classes`, that is 1 at the id and 0 elsewhere. Keeps
// the LoD. Throws with the first id that is out of range.
Tensor OneHot(const Tensor& ids, int64_t classes, DType dtype = DType::kFloat32);

}  // namespace lode
