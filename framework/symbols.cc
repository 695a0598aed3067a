#include "lode/framework/symbols.h"

#include <algorithm>

namespace lode::internal {
namespace {

thread_local int types_only_scopes = 0;

}  // namespace

Shape SymbolType::sizes() const {
  Shape sizes = type.shape;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if ((open_axes >> axis & 1) != 0) sizes = sizes.With(axis, kUnknownSize);
  }
  return sizes;
}

void SymbolType::Forget(int axis) {
  open_axes |= 1 << axis;
  type.shape = type.shape.With(axis, 0);
  if (axis == 0 && type.lod.levels() > 0 && type.lod.sequences(0) > 0)
    type.lod = EmptyLoD(type.lod.levels());
}

bool SizesAgree(const Shape& a, const Shape& b) {
  return std::ranges::equal(
      a, b, [](int64_t x, int64_t y) { return x == y || x == kUnknownSize || y == kUnknownSize; });
}

uint16_t EmptyAxes(const Shape& shape) {
  uint16_t axes = 0;
  for (int axis = 1; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0) axes |= 1 << axis;
  }
  return axes;
}

int64_t ProductOfSizes(const Shape& sizes, int first, int last) {
  const int64_t product = sizes.Product(first, last);
  if (product == 0 || first >= last) return product;
  const bool unknown = std::count(sizes.begin() + first, sizes.begin() + last, kUnknownSize) > 0;
  return unknown ? kUnknownSize : product;
}

TypesOnly::TypesOnly() { ++types_only_scopes; }
TypesOnly::~TypesOnly() { --types_only_scopes; }
bool TypesOnly::Active() { return types_only_scopes > 0; }

}  // namespace lode::internal
