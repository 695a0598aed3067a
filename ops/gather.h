// Taking rows by index.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/framework/parameter.h"
#include "lode/framework/tensor.h"

namespace lode {

// The rows of `x`, of any dtype, at the int64 `index`. The result has the index's shape followed by
// the shape of a row, and the index's LoD. Throws with the first index that is out of range.
Tensor Gather(const Tensor& x, const Tensor& index);

// Ways for the gradient of `Lookup` to depart from the true one. The value is never affected.
struct LookupOptions {
  // A row that gets no gradient.
  std::optional<int64_t> padding_index = {};
  // Divides each row's gradient by the number of its ids in this call. Throws inside a step.
  bool scale_grad_by_frequency = false;
  // Multiplies the gradient.
  double grad_scale = 1.0;
};

// `Gather` for a table of vectors, such as word vectors. The gradient holds only the rows that were
// used, so the cost follows the ids and not the table.
Tensor Lookup(const Tensor& table, const Tensor& ids, const LookupOptions& options = {});

// The limit that `RenormalizeRows` sets.
struct RenormalizeOptions {
  double max_norm = 1;
  // The p of the p-norm; it may be infinity.
  double norm_type = 2;
};

// Scales down, in place, each row of `table` that the int64 `ids` name and whose norm is over the
// limit. Call it before `Lookup` for Torch's max-norm. If an id is out of range it throws, and
// nothing has changed.
void RenormalizeRows(const Parameter& table, const Tensor& ids,
                     const RenormalizeOptions& options = {});

namespace internal {

// `Gather`, where the index -1 gives zeros. `distinct` promises that no row is taken twice.
Tensor GatherOrZero(const Tensor& x, const Tensor& index, bool distinct);

}  // namespace internal
}  // namespace lode
