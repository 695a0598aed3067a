// Products whose left factor has the same row many times.
//
// Vectors that were looked up repeat: about four in ten of the words of a batch, and nearly all of
// its letters. Equal rows have equal products, bit for bit, so each is multiplied once.
#pragma once

#include "lode/ops/kernel/product.h"

namespace lode::internal {

// Whether a sample of the rows of `x` has repeats, in a product with so many outputs that it
// matters.
template <class T>
bool RowsRepeat(View<const T> x, int64_t outputs);

// c = start + x b, with the bits of `Multiply`. `start` is null or one row.
template <class T>
void MultiplyRepeated(View<const T> x, const Factor<T>& b, const T* start, View<T> c);

// The weights' gradient is a sum over the rows of `x` and `dy`, to which equal rows of `x` give one
// term, with the sum of their `dy`.
template <class T>
class MergedTerms {
 public:
  // It merges nothing if that would save too little.
  MergedTerms(View<const T> all_x, View<const T> all_dy);

  View<const T> x;
  View<const T> dy;

 private:
  Buffer room_;
};

}  // namespace lode::internal
