// The sizes of symbols. Each is a number, or is unknown until the compiled function is called.
#pragma once

#include <cstdint>

#include "lode/framework/access.h"

namespace lode::internal {

inline constexpr int64_t kUnknownSize = -1;

// The type of a symbol. An unknown size shows as 0, and has a bit in `open_axes`. The lengths are
// unknown exactly when the rows are, and then show as an empty batch.
struct SymbolType {
  static SymbolType Of(const Tensor& tensor) {
    return {Access::Type(tensor), Access::OriginOf(tensor).open_axes};
  }

  // The shape with `kUnknownSize` for each unknown size.
  Shape sizes() const;
  // Makes the size of `axis` unknown.
  void Forget(int axis);
  // A symbol of this type, which is value `slot` of the tracer `owner`.
  Tensor AsSymbol(uint64_t owner, int slot) const {
    return Access::Hollow(type, {owner, slot, Origin::kTraced, open_axes % 2 == 1, open_axes});
  }

  TensorType type;
  uint16_t open_axes = 0;
};

// The shape of any tensor, with `kUnknownSize` for each unknown size.
inline Shape SizesOf(const Tensor& tensor) { return SymbolType::Of(tensor).sizes(); }
// Whether a size other than the number of rows is unknown.
inline bool HasUnknownWidth(const Tensor& tensor) { return Access::OriginOf(tensor).open_axes > 1; }

// Whether two such shapes are equal, as far as they are known.
bool SizesAgree(const Shape& a, const Shape& b);

// A bit for each axis of a row whose size is 0.
uint16_t EmptyAxes(const Shape& shape);

// The product of the sizes of axes [first, last), which is unknown if one is and none is 0.
int64_t ProductOfSizes(const Shape& sizes, int first, int last);

// Thrown for reading a size, a length or a value that a symbol does not have.
class NotKnown : public Error {
 public:
  using Error::Error;
};

// Throws `NotKnown` with "<who>: <why>" unless `condition` holds.
inline void RequireKnown(bool condition, std::string_view who, std::string_view why) {
  if (!condition) throw NotKnown(Text(who, ": ", why));
}

// While it lives, this thread calls an op only to learn the types of its results. The op may then
// return any tensors of those types, and what it assigns to parameters is dropped.
class TypesOnly {
 public:
  TypesOnly();
  ~TypesOnly();
  TypesOnly(const TypesOnly&) = delete;
  TypesOnly& operator=(const TypesOnly&) = delete;

  static bool Active();
};

}  // namespace lode::internal
