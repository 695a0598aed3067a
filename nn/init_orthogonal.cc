// Scalar code, and blocks of a fixed size, give the same bits on every processor.
#define EIGEN_DONT_VECTORIZE
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_CPUID
// Keeps the linker from mixing this Eigen with one that was compiled otherwise.
#define Eigen lode_scalar_eigen

#include <Eigen/QR>
#include <algorithm>
#include <cmath>

#include "lode/nn/init.h"

namespace lode::init {
namespace {

// Uniformly distributed among the matrices with orthonormal columns; `rows` >= `cols`.
Eigen::MatrixXd OrthonormalColumns(int64_t rows, int64_t cols, Random random) {
  Eigen::MatrixXd q(rows, cols);
  for (int64_t i = 0; i < q.size(); ++i) q(i) = random.Normal(i);
  const Eigen::HouseholderQR<Eigen::MatrixXd> qr(q);
  q.setIdentity();
  q.applyOnTheLeft(qr.householderQ());
  // The factorisation's own choice of signs is biased.
  for (int64_t j = 0; j < cols; ++j) q.col(j) *= std::copysign(1.0, qr.matrixQR()(j, j));
  return q;
}

}  // namespace

Initializer Orthogonal(double gain) {
  constexpr std::string_view kWho = "init::Orthogonal";
  internal::Require(std::isfinite(gain), kWho, "the gain ", gain, " is not finite");
  return [=](const Shape& shape, DType dtype, Random random) {
    internal::Require(shape.rank() >= 2, kWho, "needs at least two axes, but the shape is ", shape);
    internal::Require(internal::IsFloat(dtype), kWho, "needs float32 or float64, not ", dtype);
    if (internal::CheckedElements(shape) == 0) return Tensor::Zeros(shape, dtype);
    const int64_t rows = shape.rows();
    const int64_t cols = shape.cols();
    const Eigen::MatrixXd q =
        OrthonormalColumns(std::max(rows, cols), std::min(rows, cols), random);
    return internal::WithFloat(dtype, [&]<class T>() {
      return Tensor::Generate<T>(shape, [&](absl::Span<T> values) {
        for (int64_t i = 0; i < rows; ++i) {
          for (int64_t j = 0; j < cols; ++j) {
            values[i * cols + j] = static_cast<T>(gain * (rows >= cols ? q(i, j) : q(j, i)));
          }
        }
      });
    });
  };
}

}  // namespace lode::init
