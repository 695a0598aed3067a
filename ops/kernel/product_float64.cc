// Float64 products, on Eigen. Its general product orders a sum by the shapes, which would make a
// row's bits depend on its batch, so each row of a result is built from whole rows, in order.

// Keeps the linker from mixing this Eigen with one that was compiled with a user's flags.
#define Eigen lode_eigen

#include <Eigen/Core>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/product.h"

namespace lode::internal {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using MatrixMap = Eigen::Map<const Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;
using RowMap = Eigen::Map<Eigen::RowVectorXd>;

MatrixMap Map(View<const double> view) {
  return {view.data, view.rows, view.cols, Eigen::OuterStride<>(view.stride)};
}

template <class Left>
void Accumulate(const Left& a, const MatrixMap& b, simd::Source<double> start, View<double> c) {
  ParallelForEach(c.rows, b.size(), [&](int64_t r) {
    RowMap row(c[r], c.cols);
    if (start.data == nullptr) {
      row.setZero();
    } else {
      row = Eigen::Map<const Eigen::RowVectorXd>(start.From(r).data, c.cols);
    }
    for (int64_t k = 0; k < b.rows(); ++k) row += a(r, k) * b.row(k);
  });
}

// The rows of `b`. They live as long as its storage or, failing that, `spare`.
MatrixMap RowsOf(const Factor<double>& b, Buffer& spare) {
  const View<const double>& m = b.matrix;
  if (!b.transposed) return Map(m);
  const auto transpose = [&] {
    Buffer buffer(m.size() * sizeof(double));
    Eigen::Map<Matrix>(buffer.data<double>(), m.cols, m.rows) = Map(m).transpose();
    return buffer;
  };
  const Storage::Key key = {m.data, {m.rows, m.cols, m.stride, 1}};
  const Buffer& rows = Storage::Derived(b.storage, key, transpose, spare, b.parts);
  return Map({rows.data<double>(), m.cols, m.rows, m.rows});
}

}  // namespace

void Pack(const Factor<double>& b) {
  Buffer spare;
  RowsOf(b, spare);
}

template <>
void Multiply(const View<const double>& a, const Factor<double>& b,
              const simd::Source<double>& start, const View<double>& c) {
  Buffer spare;
  Accumulate(Map(a), RowsOf(b, spare), start, c);
}

template <>
void MultiplyTransposed(View<const double> a, View<const double> b, View<double> c, bool add) {
  Accumulate(Map(a).transpose(), Map(b), add ? simd::Source<double>(c) : simd::Source<double>(), c);
}

}  // namespace lode::internal
