// The matrix product in bfloat16 or in int8, on one thread. It rounds float32 operands into an
// engine's words, and hands the engine blocks that suit the caches. No blocking changes the bits.
#pragma once

#include <cstddef>

#include "lode/ops/simd/rounded/engine.h"

namespace lode::internal::simd {

// A factor: a matrix, or its transpose.
struct Side {
  View<const float> matrix = {};
  bool transposed = false;

  int64_t rows() const { return transposed ? matrix.cols : matrix.rows; }
  int64_t cols() const { return transposed ? matrix.rows : matrix.cols; }
  Side Rows(int64_t begin, int64_t end) const {
    return {transposed ? matrix.Cols(begin, end) : matrix.Rows(begin, end), transposed};
  }
  Side Cols(int64_t begin, int64_t end) const {
    return {transposed ? matrix.Rows(begin, end) : matrix.Cols(begin, end), transposed};
  }
};

// How a right-hand factor of `depth` rows and `cols` columns lies in memory once it is packed.
class PackedLayout {
 public:
  PackedLayout(const Engine& engine, int64_t depth, int64_t cols);

  int64_t bytes() const;
  // Packs the columns [begin, end) of `b`, from the start of a panel. In int8 the scales are those
  // of `whole`, of which `b` is some rows.
  void Pack(const Side& b, const Side& whole, int64_t begin, int64_t end, std::byte* packed) const;
  RoundedPanels In(const std::byte* packed) const;

 private:
  const Engine& engine_;
  int64_t words_;  // Both are padded.
  int64_t cols_;
};

// The right-hand factor: panels or, if they are null, a matrix to pack block by block on the way.
struct RoundedRight {
  RoundedPanels packed = {};
  Side plain = {};
};

// c = start + a b. A null `start` stands for zeros, and it may be `c`. In int8, `a` is not
// transposed and `b` is packed.
void MultiplyRounded(const Engine& engine, const Side& a, const RoundedRight& b,
                     const Source<float>& start, const View<float>& c);

}  // namespace lode::internal::simd
