#include "lode/framework/shape.h"

#include <limits>
#include <ostream>

#include "lode/framework/error.h"

namespace lode {

Shape Shape::With(int axis, int64_t size) const {
  Shape shape = *this;
  shape.dims_[axis] = size;
  return shape;
}

Shape Shape::Without(int axis) const {
  Shape shape = *this;
  shape.dims_.erase(shape.dims_.begin() + axis);
  return shape;
}

Shape Shape::Inserting(int axis, int64_t size) const {
  Shape shape = *this;
  shape.dims_.insert(shape.dims_.begin() + axis, size);
  return shape;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int axis = 0; axis < shape.rank(); ++axis) out << (axis > 0 ? ", " : "") << shape[axis];
  return out << ']';
}

int64_t internal::CheckedElements(const Shape& shape) {
  constexpr int64_t kMaxElements = std::numeric_limits<int64_t>::max() / 16;
  Require(shape.rank() <= Shape::kMaxRank, "Shape", shape.rank(), " axes are more than the ",
          Shape::kMaxRank, " that a tensor can have");
  // Zeros are left out, so that no product of some of the axes overflows either.
  int64_t product = 1;
  for (const int64_t size : shape) {
    Require(size >= 0, "Shape", shape, " has a negative size");
    const bool overflows = size > 0 && __builtin_mul_overflow(product, size, &product);
    Require(!overflows && product <= kMaxElements, "Shape", "the size of ", shape, " overflows");
  }
  return shape.elements();
}

}  // namespace lode
