// Tensors as Eigen matrices, and back. lode.h leaves this out, since Eigen is slow to compile.
#pragma once

#include <Eigen/Core>
#include <memory>
#include <type_traits>
#include <utility>

#include "lode/framework/tensor.h"
#include "lode/framework/view.h"

namespace lode {

// A matrix that is laid out as a tensor is.
template <class T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The elements as a matrix, with no copy: axis 0 gives the rows, and the other axes the columns. It
// is valid while any copy of the tensor lives. `T` must match the dtype.
template <Element T>
Eigen::Map<const EigenMatrix<T>> AsEigen(const Tensor& tensor) {
  return {tensor.data<T>().data(), tensor.shape().rows(), tensor.shape().cols()};
}

// The same for a kernel's buffer. It is writable unless `T` is const.
template <class T>
auto AsEigen(const View<T>& view) {
  using Plain = EigenMatrix<std::remove_const_t<T>>;
  using Matrix = std::conditional_t<std::is_const_v<T>, const Plain, Plain>;
  return Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>(
      view.data, view.rows, view.cols, Eigen::OuterStride<>(view.stride));
}

// Evaluates any matrix or expression straight into a new tensor [rows, columns].
template <class Derived>
Tensor FromEigen(const Eigen::DenseBase<Derived>& matrix) {
  using T = typename Derived::Scalar;
  return Tensor::Generate<T>({matrix.rows(), matrix.cols()}, [&](absl::Span<T> values) {
    Eigen::Map<EigenMatrix<T>>(values.data(), matrix.rows(), matrix.cols()) =
        matrix.derived().matrix();
  });
}

// A tensor [rows, columns] that uses a matrix's own memory, on the terms of `Tensor::Borrow`.
// Throws unless the rows lie one after another; of a column-major matrix, borrow the `transpose()`.
template <class Derived>
Tensor BorrowEigen(const Eigen::DenseBase<Derived>& matrix,
                   std::shared_ptr<const void> owner = nullptr) {
  using T = typename Derived::Scalar;
  const Derived& m = matrix.derived();
  internal::Require(
      (m.cols() <= 1 || m.colStride() == 1) && (m.rows() <= 1 || m.rowStride() == m.cols()),
      "BorrowEigen", "the matrix is not row-major and contiguous; copy it with FromEigen");
  return Tensor::Borrow<T>({m.data(), static_cast<size_t>(m.size())}, {m.rows(), m.cols()},
                           std::move(owner));
}

// A temporary matrix would be gone before the tensor.
template <class Derived>
Tensor BorrowEigen(Eigen::PlainObjectBase<Derived>&& matrix) = delete;

}  // namespace lode
