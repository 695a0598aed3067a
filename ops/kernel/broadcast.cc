#include "lode/ops/kernel/broadcast.h"

#include <algorithm>

#include "lode/ops/kernel/contraction.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/kernel/rows.h"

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
                 "; add axes at its end with Unsqueeze or Reshape");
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
      rule.Require(shape[to] == 1 || rule.Same(shape[to], own[axis]),
                   "the shapes do not broadcast: ", shape, " and, in operand ", i, ", ", own);
      if (shape[to] == 1 || own[axis] > shape[to]) shape = shape.With(to, own[axis]);
    }
  }
  for (int i = 0; i < rule.size(); ++i) {
    rule.Require(!has_sequences(i) || rule.Same(rule.shape(i)[0], shape[0]), "axis 0 of operand ",
                 i, ", ", rule.shape(i), ", has sequences and would stretch in broadcasting to ",
                 shape);
  }
  const LoD& lod = rule.Rowwise(lined_up);
  rule.Output(std::move(shape), lod, output_dtype);
}

Broadcast::Broadcast(const Call& call)
    : call_(call), row_count_(call.out(0).rows), rows_{row_count_}, cols_{call.out(0).cols} {
  const Operand& out = call.out(0);
  for (int i = 0; i < call.inputs; ++i) {
    const Operand& operand = call.in(i);
    if (operand.type->shape.rank() == out.type->shape.rank() && operand.rows == out.rows) {
      lined_up_.Add(i);
      rows_.strides[i] = operand.stride;
    }
    const int64_t width = Width(i);
    cols_.strides[i] = width == out.cols ? 1 : 0;
    partial_ |= width != out.cols && width != 1;
  }
  if (out.cols == 0) {
    row_count_ = 0;
  } else if (partial_) {
    CutIntoPlanes();
  }
}

int64_t Broadcast::Width(int i) const {
  const Operand& operand = call_.in(i);
  const bool has_axis_zero = operand.type->shape.rank() == call_.out(0).type->shape.rank();
  return has_axis_zero ? operand.cols : operand.rows * operand.cols;
}

// With more than two axes every buffer is contiguous, so axis 0 is like any other.
void Broadcast::CutIntoPlanes() {
  const Shape& out = call_.out(0).type->shape;
  std::array<simd::Axis, Shape::kMaxRank + 1> axes;  // Innermost first.
  int count = 0;
  for (int axis = out.rank() - 1; axis >= 0; --axis) {
    simd::Axis own = axis == 0 ? rows_ : simd::Axis{out[axis]};
    for (int i = 0; i < call_.inputs && axis > 0; ++i) {
      const Shape& shape = call_.in(i).type->shape;
      const int at = axis + shape.rank() - out.rank();
      if (at >= 0 && shape[at] != 1) own.strides[i] = shape.Product(at + 1, shape.rank());
    }
    if (own.size != 1 && (count == 0 || !axes[count - 1].Absorb(own))) axes[count++] = own;
  }
  cols_ = axes[0];
  rows_ = axes[1];
  row_count_ = row_count_ * call_.out(0).cols / cols_.size;
  for (int i = 2; i < count; ++i)
    around_[levels_++] = {axes[i].strides[0], axes[i].strides[1], axes[i].strides[2], axes[i].size};
}

Broadcast::Plane::Plane(const Broadcast& all, int64_t begin, int64_t end)
    : all_(all), first_row_(begin), rows_(end - begin) {
  int64_t rest = all.levels_ == 0 ? 0 : begin / all.rows_.size;
  for (int i = 0; i < 3; ++i) firsts_[i] = (begin - rest * all.rows_.size) * all.rows_.strides[i];
  for (int level = 0; level < all.levels_; ++level) {
    const std::array<int64_t, 4>& axis = all.around_[level];
    for (int i = 0; i < 3; ++i) firsts_[i] += rest % axis.back() * axis[i];
    rest /= axis.back();
  }
}

template <class T>
void Broadcast::Reduce(int i, View<const T> terms) const {
  const GradientView<T> to = Kernel<T>(call_).din(i);
  if (Width(i) == terms.cols) {
    return lined_up_.Has(i) ? CopyRows<T>(terms, to, to.add()) : SumRows(terms, to.data, to.add());
  }
  if (Width(i) == 1 && lined_up_.Has(i) && terms.cols <= simd::kNarrowest) {
    const Scratch<T> sums(terms.rows);
    simd::SumEachRow<T>(terms, 1, {sums.data(), terms.rows, 1, 1});
    return CopyRows<T>({sums.data(), 1}, to, to.add());
  }
  const Operand from = {const_cast<T*>(terms.data), terms.rows, terms.cols, terms.stride};
  Contract(BroadcastForm({&call_.in(i).type->shape}, call_.out(0).type->shape).GradientOf(0),
           {from}, {0}, terms.rows, call_.din(i), !lined_up_.Has(i));
}
template void Broadcast::Reduce(int, View<const float>) const;
template void Broadcast::Reduce(int, View<const double>) const;

}  // namespace lode::internal
