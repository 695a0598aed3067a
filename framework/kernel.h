// What an op's forward and gradient kernels work with.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lode/framework/access.h"
#include "lode/framework/view.h"

namespace lode {

// A gradient, either whole or as some rows of it.
struct Gradient {
  // The whole gradient or, if it is sparse, one row for each of `rows`.
  Tensor values;
  // If sparse, the rows that are not zero: an int64 vector, ascending and distinct.
  Tensor rows;

  // True if only `rows` are held.
  bool sparse() const { return rows.defined(); }
};

namespace internal {

// One buffer of a kernel call.
struct Operand {
  void* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;
  const TensorType* type = nullptr;
  Request request = Request::kSkip;         // Of an input's gradient.
  std::vector<Gradient>* pieces = nullptr;  // Of an input's gradient that goes by rows.
  Storage* storage = nullptr;               // Of an input that is a whole tensor.

  static Operand Of(const Tensor& tensor, Request request = Request::kSkip) {
    const TensorType& type = Access::Type(tensor);
    const int64_t cols = type.shape.cols();
    return {Access::Data(tensor),     type.shape.rows(), cols, cols, &type, request, nullptr,
            Access::StorageOf(tensor)};
  }

  // That of the products which take it as their weight.
  Precision precision() const;

  template <class T>
  View<T> view() const {
    return {static_cast<T*>(data), rows, cols, stride};
  }
};

// The buffers of a kernel call lie in one array: inputs and outputs, then the gradients of both.
struct Call {
  std::string_view name;
  const Operand* operands;
  int inputs;
  int outputs;
  // Where the call is on a tile: the number of its first row among all the rows.
  int64_t first_row = 0;

  const Operand& in(int i) const { return operands[i]; }
  const Operand& out(int i) const { return operands[inputs + i]; }
  const Operand& din(int i) const { return operands[inputs + outputs + i]; }
  const Operand& dout(int i) const { return operands[2 * inputs + outputs + i]; }
};

}  // namespace internal

// The buffers of one kernel call, with elements of type `T`. Kernels run their own `ParallelFor`.
template <class T>
class Kernel {
 public:
  explicit Kernel(const internal::Call& call) : call_(call) {}

  // The number of operands.
  int size() const { return call_.inputs; }
  // An operand's values, and those of an int64 one. A gradient kernel may read only the operands
  // and outputs that the op's traits name.
  View<const T> in(int i) const { return call_.in(i).template view<const T>(); }
  View<const int64_t> ids(int i) const { return call_.in(i).template view<const int64_t>(); }
  // An output, and an int64 one. The forward kernel must set every element.
  View<T> out(int i = 0) const { return call_.out(i).template view<T>(); }
  View<int64_t> out_ids(int i = 0) const { return call_.out(i).template view<int64_t>(); }

  // Shapes and LoDs. A row-wise kernel takes the row count from its views, and has no LoD.
  const Shape& shape(int i) const { return call_.in(i).type->shape; }
  const LoD& lod(int i) const { return call_.in(i).type->lod; }
  const Shape& out_shape(int i = 0) const { return call_.out(i).type->shape; }
  const LoD& out_lod(int i = 0) const { return call_.out(i).type->lod; }

  // In a gradient kernel: the gradient of an output, and where that of an operand goes.
  View<const T> dout(int i = 0) const { return call_.dout(i).template view<const T>(); }
  GradientView<T> din(int i) const {
    return {call_.din(i).template view<T>(), call_.din(i).request};
  }
  // For an operand that the traits list as `sparse`: `din(i)` says only whether a gradient is
  // wanted, and this takes it.
  void AddRows(int i, Gradient rows) const { call_.din(i).pieces->push_back(std::move(rows)); }

  // Throws `Error` with the op's name and `parts` unless `condition` holds.
  template <class... Parts>
  void Require(bool condition, const Parts&... parts) const {
    internal::Require(condition, call_.name, parts...);
  }

  // The untyped buffers, for the library's own kernels.
  const internal::Call& call() const { return call_; }

 private:
  const internal::Call& call_;
};

}  // namespace lode
