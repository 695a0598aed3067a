// The library's own way into tensors. Nothing here checks its arguments.
#pragma once

#include <utility>

#include "absl/container/inlined_vector.h"
#include "lode/framework/precision.h"
#include "lode/framework/tensor.h"

namespace lode::internal {

using Tensors = absl::InlinedVector<Tensor, 2>;

struct Access {
  // A symbolic tensor has the type of an empty batch: no rows, and no sequences at any level.
  static const TensorType& Type(const Tensor& tensor) { return tensor.type_; }
  static const Origin& OriginOf(const Tensor& tensor) { return tensor.origin_; }
  static void SetOrigin(Tensor& tensor, Origin origin) { tensor.origin_ = origin; }
  // Whether it is a step tensor, and whether it is any tracer's.
  static bool IsSymbol(const Tensor& tensor) { return tensor.origin_.kind == Origin::kSymbol; }
  static bool IsTraced(const Tensor& tensor) { return tensor.symbolic(); }
  static Storage* StorageOf(const Tensor& tensor) { return tensor.storage_.get(); }

  // Writing through this is for whoever has just allocated the tensor.
  template <class T = std::byte>
  static T* Data(const Tensor& tensor) {
    return static_cast<T*>(tensor.data_);
  }

  // A constant with uninitialised values.
  static Tensor Allocate(TensorType type) { return Tensor(std::move(type)); }

  // A constant of zeros.
  static Tensor Zeros(const TensorType& type);

  // A tensor that has a type and no values.
  static Tensor Hollow(TensorType type, Origin origin) {
    Tensor tensor;
    tensor.type_ = std::move(type);
    tensor.origin_ = origin;
    return tensor;
  }

  // A constant that shares the values of `base` from element `first` on.
  static Tensor Alias(const Tensor& base, TensorType type, int64_t first = 0) {
    Tensor tensor = Hollow(std::move(type), {});
    tensor.storage_ = base.storage_;
    tensor.data_ = Data(base) + first * SizeOf(base.dtype());
    return tensor;
  }

  // Whether nothing else can see its values.
  static bool IsSoleOwner(const Tensor& tensor);
  // The values, for writing. If anything else can see them, `tensor` first gets a copy of its own.
  template <class T = std::byte>
  static T* Own(Tensor& tensor) {
    MakeSoleOwner(tensor);
    return Data<T>(tensor);
  }

  // That of the products which take it as their weight; float32 if it has no values.
  static Precision PrecisionOf(const Tensor& tensor);
  // If that changes it and anything else can see the values, `tensor` first gets a copy of its own.
  static void SetPrecision(Tensor& tensor, Precision precision);

  // The symbol that a LoD is the handle of, or null.
  static const Origin* SymbolOf(const LoD& lod) {
    return lod.is_handle() ? &lod.data_->symbol : nullptr;
  }
  static LoD Handle(int levels, Origin symbol) {
    return LoD::Unchecked(std::vector<std::vector<int64_t>>(levels), symbol);
  }

 private:
  static void MakeSoleOwner(Tensor& tensor);
};

// The shape and LoD of any tensor; of a symbolic one, those of an empty batch.
inline const Shape& ShapeOf(const Tensor& tensor) { return Access::Type(tensor).shape; }
inline const LoD& LoDOf(const Tensor& tensor) { return Access::Type(tensor).lod; }

// The number of top-level items: the sequences of level 0, or the rows if there is no LoD.
inline int64_t ItemCount(const TensorType& type) {
  return type.lod.levels() > 0 ? type.lod.sequences(0) : type.shape.rows();
}

}  // namespace lode::internal
