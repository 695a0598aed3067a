#include "lode/ops/broadcast.h"

#include <algorithm>

#include "lode/ops/product.h"
#include "lode/ops/rows.h"

namespace lode::internal {

void InferBroadcast(Rule& rule, std::optional<DType> output_dtype) {
  const auto has_sequences = [&](int i) { return rule.in_step(i) || rule.lod(i).levels() > 0; };
  int widest = 0;
  for (int i = 1; i < rule.size(); ++i) {
    if (rule.shape(i).rank() > rule.shape(widest).rank()) widest = i;
  }
  Shape shape = rule.shape(widest);
  Operands lined_up;
  bool in_step = false;
  for (int i = 0; i < rule.size(); ++i) {
    const Shape& own = rule.shape(i);
    rule.Require(own.rank() == shape.rank() || !has_sequences(i), "axis 0 of operand ", i, ", ",
                 own, ", has sequences and would move in broadcasting with ", rule.shape(widest),
                 "; add axes at its end with Reshape");
    if (own.rank() == shape.rank() && own.rank() > 0 && (has_sequences(i) || own[0] != 1))
      lined_up.Add(i);
    in_step |= rule.in_step(i);
  }
  // Inside a step this has the better message for a mismatch along axis 0, so it goes first.
  if (in_step) rule.Rowwise(lined_up);
  for (int i = 0; i < rule.size(); ++i) {
    const Shape& own = rule.shape(i);
    for (int axis = 0, to = shape.rank() - own.rank(); axis < own.rank(); ++axis, ++to) {
      if (own[axis] == shape[to] || own[axis] == 1) continue;
      rule.Require(shape[to] == 1, "the shapes do not broadcast: ", shape, " and, in operand ", i,
                   ", ", own);
      shape = shape.With(to, own[axis]);
    }
  }
  for (int i = 0; i < rule.size(); ++i) {
    rule.Require(!has_sequences(i) || rule.shape(i)[0] == shape[0], "axis 0 of operand ", i, ", ",
                 rule.shape(i), ", has sequences and would stretch in broadcasting to ", shape);
  }
  const LoD& lod = rule.Rowwise(lined_up);
  rule.Output(std::move(shape), lod, output_dtype);
}

template <class T>
std::vector<int64_t> Broadcast<T>::Columns() const {
  const Shape& own = call_.in(i_).type->shape;
  const Shape& out = call_.out(0).type->shape;
  std::vector<int64_t> columns = {0};
  for (int to = 1, axis = 1 + own.rank() - out.rank(); to < out.rank(); ++to, ++axis) {
    const int64_t size = axis < 0 ? 1 : own[axis];
    std::vector<int64_t> finer;
    for (const int64_t column : columns) {
      for (int64_t j = 0; j < out[to]; ++j) finer.push_back(column * size + (size == 1 ? 0 : j));
    }
    columns = std::move(finer);
  }
  return columns;
}

template <class T>
simd::Source<T> Broadcast<T>::Spread(simd::Source<T> source) {
  const std::vector<int64_t> columns = Columns();
  const int64_t cols = std::ssize(columns);
  const int64_t rows = has_rows_ ? call_.out(0).rows : 1;
  spread_ = Buffer(rows * cols * sizeof(T));
  ParallelForEach(rows, cols, [&](int64_t r) {
    std::ranges::transform(columns, spread_.data<T>() + r * cols,
                           [row = source.From(r).data](int64_t column) { return row[column]; });
  });
  return {spread_.data<T>(), has_rows_ ? cols : 0};
}

template <class T>
void Broadcast<T>::Reduce(View<const T> terms) const {
  if constexpr (std::is_floating_point_v<T>) {
    const GradientView<T> to = Kernel<T>(call_).din(i_);
    Buffer narrow;
    if (width_ != terms.cols) {
      narrow = Buffer(terms.rows * width_ * sizeof(T));
      const View<T> sums = {narrow.data<T>(), terms.rows, width_, width_};
      const std::vector<int64_t> columns = width_ == 1 ? std::vector<int64_t>() : Columns();
      ParallelForEach(terms.rows, terms.cols, [&](int64_t r) {
        std::fill_n(sums[r], width_, width_ == 1 ? simd::Sum(terms[r], terms.cols) : 0);
        for (size_t c = 0; c < columns.size(); ++c) sums[r][columns[c]] += terms[r][c];
      });
      terms = sums;
    }
    has_rows_ ? CopyRows<T>(terms, to, to.add()) : SumRows(terms, to.data, to.add());
  }
}

template class Broadcast<float>;
template class Broadcast<double>;
template class Broadcast<int64_t>;

}  // namespace lode::internal
