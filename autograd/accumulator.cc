#include "lode/autograd/accumulator.h"

#include <algorithm>
#include <utility>

#include "lode/framework/float_mode.h"
#include "lode/framework/threads.h"

namespace lode::internal {
namespace {

// Adds row i of `term` to row `row_of(i)` of `sum`. No two rows may go to the same one.
template <class RowOf>
void AddRows(const Tensor& term, Tensor& sum, const RowOf& row_of) {
  const FloatMode mode;
  WithFloat(sum.dtype(), [&]<class T>() {
    const int64_t cols = term.shape().cols();
    const T* from = Access::Data<T>(term);
    T* to = Access::Own<T>(sum);
    ParallelForEach(term.shape().rows(), 2 * cols, [&](int64_t i) {
      T* row = to + row_of(i) * cols;
      std::transform(row, row + cols, from + i * cols, row, std::plus());
    });
  });
}

Gradient Merge(std::vector<Gradient> pieces) {
  if (pieces.size() == 1) return std::move(pieces[0]);
  std::vector<int64_t> rows;
  for (const Gradient& piece : pieces) {
    std::ranges::copy(piece.rows.data<int64_t>(), std::back_inserter(rows));
  }
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  const Tensor& first = pieces[0].values;
  Tensor sum = Access::Zeros({first.shape().With(0, std::ssize(rows)), first.dtype()});
  for (const Gradient& piece : pieces) {
    const absl::Span<const int64_t> own = piece.rows.data<int64_t>();
    AddRows(piece.values, sum,
            [&](int64_t i) { return std::ranges::lower_bound(rows, own[i]) - rows.begin(); });
  }
  return {std::move(sum), Tensor::From<int64_t>(rows)};
}

}  // namespace

Operand Accumulator::Open(const TensorType& type) {
  if (!dense_.defined()) return Operand::Of(dense_ = Access::Allocate(type), Request::kWrite);
  Access::Own(dense_);
  return Operand::Of(dense_, Request::kAdd);
}

Operand Accumulator::OpenFor(const TensorType& type, bool sparse, bool twice) {
  if (sparse) return {.type = &type, .request = Request::kAdd, .pieces = &pieces_};
  if (twice && !dense_.defined()) dense_ = Access::Zeros(type);
  return Open(type);
}

Operand Accumulator::OpenOver(const TensorType& type, Tensor& memory) {
  Access::Own(memory);
  dense_ = Access::Alias(memory, type);
  memory = Access::Hollow(Access::Type(memory), {});
  return Operand::Of(dense_, Request::kWrite);
}

void Accumulator::Add(Gradient term) {
  if (term.sparse()) {
    pieces_.push_back(std::move(term));
  } else if (!dense_.defined()) {
    dense_ = std::move(term.values);
  } else if (term.values.defined()) {
    AddRows(term.values, dense_, std::identity());
  }
}

void Accumulator::Add(Accumulator other) {
  Add(Gradient{std::move(other.dense_)});
  std::ranges::move(other.pieces_, std::back_inserter(pieces_));
}

Gradient Accumulator::Take(const TensorType& type) {
  if (dense_.defined() || pieces_.empty()) return {TakeDense(type)};
  return Merge(std::exchange(pieces_, {}));
}

Tensor Accumulator::TakeDense(const TensorType& type) {
  Tensor sum = dense_.defined() ? std::exchange(dense_, {}) : Access::Zeros(type);
  for (const Gradient& piece : std::exchange(pieces_, {})) {
    AddRows(piece.values, sum, [rows = piece.rows.data<int64_t>()](int64_t i) { return rows[i]; });
  }
  return sum;
}

}  // namespace lode::internal
