#include "lode/framework/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "lode/framework/access.h"
#include "lode/framework/storage.h"
#include "lode/framework/symbols.h"
#include "lode/framework/threads.h"
#include "lode/framework/tracer.h"

namespace lode {

using internal::Access;
using internal::Require;
using internal::RequireKnown;

namespace {

constexpr std::string_view kAxisZero =
    "axis 0 of a step tensor is the live sequences and cannot be measured; use dim(1) and later "
    "axes, -1 in a shape, or step.Memory(width) for zeros";

constexpr std::string_view kOpen =
    "a compiled function takes any rows and lengths, so this size is not known while it is traced; "
    "use the axes of a row, -1 in a shape, or ops such as Mean and SequenceLengths";

void RequireCount(std::string_view who, size_t count, const Shape& shape) {
  const int64_t elements = internal::CheckedElements(shape);
  Require(std::cmp_equal(count, elements), who, count, " values do not fill the shape ", shape,
          ", which has ", elements);
}

}  // namespace

Tensor::Tensor(internal::TensorType type)
    : type_(std::move(type)),
      storage_(std::make_shared<internal::Storage>(internal::CheckedElements(type_.shape) *
                                                   internal::SizeOf(type_.dtype))),
      data_(storage_->data()) {}

Tensor Tensor::Copy(const void* values, size_t count, const Shape& shape, DType dtype) {
  RequireCount("Tensor::From", count, shape);
  Tensor tensor({shape, dtype});
  if (count > 0) std::memcpy(tensor.data_, values, count * internal::SizeOf(dtype));
  return tensor;
}

Tensor Tensor::Wrap(const void* values, size_t count, const Shape& shape, DType dtype,
                    std::shared_ptr<const void> owner) {
  RequireCount("Tensor::Borrow", count, shape);
  if (count == 0) return Tensor({shape, dtype});
  Tensor tensor = Access::Hollow({shape, dtype}, {});
  tensor.storage_ = std::make_shared<internal::Storage>(std::move(owner));
  tensor.data_ = const_cast<void*>(values);
  return tensor;
}

Tensor Tensor::Full(const Shape& shape, double value, DType dtype) {
  Require(internal::IsFloat(dtype) || (value == std::trunc(value) && std::abs(value) < 0x1p63),
          "Tensor::Full", value, " is not an int64");
  return internal::WithElement(dtype, [&]<class T>() {
    return Generate<T>(shape, [&](absl::Span<T> all) {
      std::fill(all.begin(), all.end(), static_cast<T>(value));
    });
  });
}

int64_t Tensor::dim(int axis) const {
  Require(axis >= -rank() && axis < rank(), "dim", "there is no axis ", axis, " in ", type_.shape);
  if (axis < 0) axis += rank();
  Require(axis > 0 || !Access::IsSymbol(*this), "dim", kAxisZero);
  RequireKnown((origin_.open_axes >> axis & 1) == 0, "dim", kOpen);
  return type_.shape[axis];
}

const Shape& Tensor::shape() const {
  Require(!Access::IsSymbol(*this), "shape", kAxisZero);
  RequireKnown(origin_.open_axes == 0, "shape", kOpen);
  return type_.shape;
}

LoD Tensor::lod() const {
  const bool unknown = Access::IsSymbol(*this) || origin_.open_lod;
  return unknown ? Access::Handle(type_.lod.levels(), origin_) : type_.lod;
}

Tensor Tensor::WithLoD(const LoD& lod) const {
  Require(defined(), "WithLoD", "the tensor is undefined");
  if (symbolic() || Access::SymbolOf(lod) != nullptr) return internal::TraceWithLoD(*this, lod);
  if (lod.levels() > 0) {
    Require(rank() > 0, "WithLoD", "a scalar has no rows to cut into sequences");
    Require(lod.rows() == dim(0), "WithLoD", "the LoD covers ", lod.rows(),
            " rows, but the tensor ", type_.shape, " has ", dim(0));
  }
  Tensor tensor = *this;
  tensor.type_.lod = lod;
  return tensor;
}

const void* Tensor::Read(DType dtype) const {
  Require(!Access::IsSymbol(*this), "Tensor",
          "the values of a step tensor cannot be read; pass it to step.Output and read the "
          "result, or choose by value with Where");
  RequireKnown(
      !symbolic() || storage_ != nullptr, "Tensor",
      "a value cannot be read while a function is traced, since it would be the same in every "
      "call; return it and read the result, or choose by value with Where");
  Require(defined(), "Tensor", "the tensor is undefined");
  Require(dtype == type_.dtype, "Tensor", "the elements are ", type_.dtype, ", not ", dtype);
  return data_;
}

Tensor Access::Zeros(const TensorType& type) {
  Tensor tensor(type);
  const int64_t row_bytes = type.shape.cols() * SizeOf(type.dtype);
  ParallelFor(type.shape.rows(), row_bytes / 4, [&](int64_t begin, int64_t end) {
    std::memset(Data(tensor) + begin * row_bytes, 0, (end - begin) * row_bytes);
  });
  return tensor;
}

Precision Access::PrecisionOf(const Tensor& tensor) {
  return tensor.storage_ != nullptr ? tensor.storage_->precision() : Precision::kFloat32;
}

void Access::SetPrecision(Tensor& tensor, Precision precision) {
  if (PrecisionOf(tensor) == precision) return;
  MakeSoleOwner(tensor);
  tensor.storage_->set_precision(precision);
}

bool Access::IsSoleOwner(const Tensor& tensor) {
  return tensor.storage_.use_count() == 1 && !tensor.storage_->borrowed();
}

void Access::MakeSoleOwner(Tensor& tensor) {
  if (IsSoleOwner(tensor)) {
    // `use_count` does not synchronise. Dropping a copy does, with the last reader's own drop.
    std::shared_ptr(tensor.storage_).reset();
    tensor.storage_->Forget();
    return;
  }
  const Tensor copy = Tensor::Copy(tensor.data_, tensor.size(), tensor.shape(), tensor.dtype());
  tensor.storage_ = copy.storage_;
  tensor.data_ = copy.data_;
}

}  // namespace lode
