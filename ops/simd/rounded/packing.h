// Turns float32 factors into the words that an engine reads.
#pragma once

#include <bit>
#include <cstddef>

#include "lode/ops/simd/blocking.h"
#include "lode/ops/simd/rounded/engine.h"

namespace lode::internal::simd {

// The product of the two pads is -0, and adding that changes no sum, not even a zero's sign.
inline constexpr float kLeftPad = -0.0F;
inline constexpr float kRightPad = 0.0F;

// The words that hold `depth` elements, in pairs.
inline int64_t WordsFor(const Engine& engine, int64_t depth) {
  return RoundUp(depth, 2 * engine.per_word) >> std::countr_zero<uint64_t>(engine.per_word);
}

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

// Packs `b` into panels of `words` padded words.
void PackBfloat16(const Engine& engine, const Side& b, int64_t words, Word* panels);

// Rounds a block's rows of the left factor, of `words` padded words each, as `Block` has them.
void RoundLeft(const Engine& engine, const Side& a, int64_t words, Word* out, float* scales);

}  // namespace lode::internal::simd
