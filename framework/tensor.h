// The one value type.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "lode/framework/dtype.h"
#include "lode/framework/error.h"
#include "lode/framework/lod.h"
#include "lode/framework/origin.h"
#include "lode/framework/shape.h"

namespace lode {
namespace internal {

class Storage;

// All that is known of a tensor but its values.
struct TensorType {
  Shape shape;
  DType dtype = DType::kFloat32;
  LoD lod;
};

}  // namespace internal

// Immutable values in row-major order, with a shape, a dtype, and a LoD that cuts axis 0 into
// sequences. Copies share the values, and any number of threads may read them. A tensor stays valid
// after the tape that recorded it is gone.
//
// Inside a step function a tensor is symbolic: axis 0 is the live sequences, so its values and
// anything that measures that axis throw. The same goes for a function that is being compiled.
class Tensor {
 public:
  // Holds nothing: `defined()` is false and ops refuse it.
  Tensor() = default;

  // Copies `values`, which must fill `shape` exactly.
  template <Element T>
  static Tensor From(absl::Span<const T> values, const Shape& shape) {
    return Copy(values.data(), values.size(), shape, kDTypeOf<T>);
  }
  // Copies `values` as a vector.
  template <Element T>
  static Tensor From(absl::Span<const T> values) {
    return From<T>(values, {values.size()});
  }
  // Uses `values` where they are. They must stay alive and unchanged while this tensor, a copy or
  // view of it (`Reshape`, `Slice`, `Detach`), or a tape that used one exists; `owner`, if given,
  // is kept that long.
  template <Element T>
  static Tensor Borrow(absl::Span<const T> values, const Shape& shape,
                       std::shared_ptr<const void> owner = nullptr) {
    return Wrap(values.data(), values.size(), shape, kDTypeOf<T>, std::move(owner));
  }
  template <Element T>
  static Tensor Borrow(std::vector<T>&& temporary, const Shape& shape) = delete;
  // Has `fill` write every element in place.
  template <Element T>
  static Tensor Generate(const Shape& shape, absl::FunctionRef<void(absl::Span<T>)> fill) {
    Tensor tensor({shape, kDTypeOf<T>});
    fill({static_cast<T*>(tensor.data_), static_cast<size_t>(shape.elements())});
    return tensor;
  }
  // Every element is `value`.
  static Tensor Full(const Shape& shape, double value, DType dtype = DType::kFloat32);
  // Every element is 0.
  static Tensor Zeros(const Shape& shape, DType dtype = DType::kFloat32) {
    return Full(shape, 0, dtype);
  }

  // False for a default-constructed tensor.
  bool defined() const { return storage_ != nullptr || symbolic(); }
  // The element type.
  DType dtype() const { return type_.dtype; }
  // The number of axes.
  int rank() const { return type_.shape.rank(); }
  // The size of an axis; a negative one counts from the end.
  int64_t dim(int axis) const;
  // All the sizes.
  const Shape& shape() const;
  // The number of elements.
  int64_t size() const { return shape().elements(); }
  // How the rows form sequences; it may have no levels.
  LoD lod() const;

  // The same values, and gradient, with another LoD; `LoD{}` drops it. Throws unless `lod` covers
  // the rows exactly.
  Tensor WithLoD(const LoD& lod) const;

  // The elements, with no copy; valid while any copy of the tensor lives. `T` must match the dtype.
  template <Element T>
  absl::Span<const T> data() const {
    const void* first = Read(kDTypeOf<T>);
    return {static_cast<const T*>(first), static_cast<size_t>(size())};
  }
  // A copy of the elements.
  template <Element T>
  std::vector<T> ToVector() const {
    const absl::Span<const T> values = data<T>();
    return {values.begin(), values.end()};
  }
  // The only element. Throws if there are more, or none.
  template <Element T>
  T Item() const {
    const absl::Span<const T> values = data<T>();
    internal::Require(values.size() == 1, "Item", "needs one element, but the shape is ", shape());
    return values[0];
  }

 private:
  friend struct internal::Access;

  // Uninitialised.
  explicit Tensor(internal::TensorType type);
  static Tensor Copy(const void* values, size_t count, const Shape& shape, DType dtype);
  static Tensor Wrap(const void* values, size_t count, const Shape& shape, DType dtype,
                     std::shared_ptr<const void> owner);
  bool symbolic() const { return origin_.symbolic(); }
  const void* Read(DType dtype) const;

  internal::TensorType type_;
  std::shared_ptr<internal::Storage> storage_;
  void* data_ = nullptr;
  internal::Origin origin_;
};

// Prints the dtype, shape and LoD, then the values by sequence, eliding the middle of long runs.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

// A vector of all the elements, with one LoD level: a sequence for each inner vector.
template <Element T>
Tensor Ragged(const std::vector<std::vector<T>>& sequences) {
  std::vector<T> values;
  std::vector<int64_t> offsets = {0};
  for (const std::vector<T>& sequence : sequences) {
    values.insert(values.end(), sequence.begin(), sequence.end());
    offsets.push_back(std::ssize(values));
  }
  return Tensor::From<T>(values).WithLoD(LoD::FromOffsets({offsets}));
}

// The same for deeper nesting: one more LoD level for each further vector.
template <Element T, class Inner>
Tensor Ragged(const std::vector<std::vector<std::vector<Inner>>>& groups) {
  std::vector<std::vector<Inner>> members;
  std::vector<int64_t> offsets = {0};
  for (const auto& group : groups) {
    members.insert(members.end(), group.begin(), group.end());
    offsets.push_back(std::ssize(members));
  }
  const Tensor inner = Ragged<T>(members);
  return inner.WithLoD(LoD::FromOffsets({offsets}).Nest(inner.lod()));
}

}  // namespace lode
