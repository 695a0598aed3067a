// Changing which sequences a batch has. These take any dtype. A tensor's items are its outermost
// sequences or, if it has no LoD, its rows. Only `DropLevel` below level 0 works inside a step.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode {

// The sequences of `level` that the int64 vector `index` names, which may repeat. The result's LoD
// is the index's, if it has one, and then the levels from `level` on.
Tensor SelectSequences(const Tensor& x, const Tensor& index, int level = 0);

// The two halves of `SplitByMask`.
struct MaskSplit {
  Tensor selected;
  Tensor rest;
};

// The items for which the int64 vector `mask` is not 0, and the others, each in their order.
MaskSplit SplitByMask(const Tensor& x, const Tensor& mask);
// The inverse: item i is the next of `selected` if `mask[i]` is not 0, or else the next of `rest`.
Tensor MergeByMask(const Tensor& selected, const Tensor& rest, const Tensor& mask);

// Groups the items into a new outermost level, whose lengths are the int64 vector `lengths`.
Tensor AddLevel(const Tensor& x, const Tensor& lengths);
// Removes a level, whose sequences' children go to their parents. A negative level counts from the
// innermost. Documents of sentences of words, without level 1, are documents of words.
Tensor DropLevel(const Tensor& x, int level);

}  // namespace lode
