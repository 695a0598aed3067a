// A contraction laid out as nested loops, once, to be run on many rows.
#pragma once

#include <array>
#include <cstdint>

#include "lode/ops/kernel/contraction.h"

namespace lode::internal {

// A row's bits do not depend on how many rows are run. Nothing here allocates.
class Loops {
 public:
  // `row_strides` is by slot: 0 for a shared operand, or for a result that is summed over the rows.
  // The result must have elements. With `add`, the form must have one term.
  Loops(const Contraction& form, DType dtype, const std::array<int64_t, 5>& row_strides, bool add);

  // `data` is by slot; that of a factor that is 1 is ignored. Rows that are summed over must not be
  // none.
  void Run(const simd::Pointers& data, int64_t rows);

 private:
  enum class Place : uint8_t { kRows, kOuter, kAround };

  void OrderFactors();
  void RunFrom(int level, simd::Pointers data, bool add) const;

  simd::Nest nest_;
  simd::NestKernel kernel_;
  std::array<int, 4> sources_;  // The slot that each of the nest's factors is, or `kOne`.
  const void* one_;
  int64_t element_bytes_;
  bool add_;
  Place batch_ = Place::kAround;  // Which loop runs over the rows.
  // The loops around the nest, innermost first. Two operands may have no axis in common.
  int levels_ = 0;
  std::array<simd::Axis, 2 * Shape::kMaxRank + 1> around_;
};

}  // namespace lode::internal
