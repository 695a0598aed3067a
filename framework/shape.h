// The sizes of a tensor's axes.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace lode {

// GCC mistakes the unused end of an inlined vector for a fault, wherever a shape is copied.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// A list of sizes, outermost first; `Shape{}` is a scalar's. Sizes are checked when a tensor is
// made from them.
class Shape {
 public:
  // The most axes that a tensor can have.
  static constexpr int kMaxRank = 16;

  Shape() = default;
  // From any integer types: `{v.size(), 2}`.
  template <std::integral... Sizes>
  Shape(Sizes... sizes) : dims_{static_cast<int64_t>(sizes)...} {}
  // From a list of sizes.
  Shape(const std::vector<int64_t>& sizes) : dims_(sizes.begin(), sizes.end()) {}
  explicit Shape(absl::Span<const int64_t> sizes) : dims_(sizes.begin(), sizes.end()) {}

  // The number of axes.
  int rank() const { return static_cast<int>(dims_.size()); }
  // The size of an axis in [0, rank).
  int64_t operator[](int axis) const { return dims_[axis]; }
  // The last axis's size; the rank must be positive.
  int64_t back() const { return dims_.back(); }
  // The sizes, in order.
  const int64_t* begin() const { return dims_.data(); }
  const int64_t* end() const { return dims_.data() + dims_.size(); }

  // The product of the sizes of axes [first, last).
  int64_t Product(int first, int last) const {
    int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= dims_[axis];
    return product;
  }
  // A tensor is `rows()` rows of `cols()` elements. A scalar is one row of one.
  int64_t rows() const { return dims_.empty() ? 1 : dims_[0]; }
  int64_t cols() const { return Product(1, rank()); }
  int64_t elements() const { return Product(0, rank()); }

  // Copies with one axis resized, removed, or inserted.
  Shape With(int axis, int64_t size) const;
  Shape Without(int axis) const;
  Shape Inserting(int axis, int64_t size) const;

  bool operator==(const Shape& other) const { return dims_ == other.dims_; }

 private:
  absl::InlinedVector<int64_t, 3> dims_;
};

#pragma GCC diagnostic pop

// Prints "[3, 2]".
std::ostream& operator<<(std::ostream& out, const Shape& shape);

namespace internal {

// The number of elements. Throws for a negative size, too many axes, or bytes that overflow.
int64_t CheckedElements(const Shape& shape);

}  // namespace internal
}  // namespace lode
