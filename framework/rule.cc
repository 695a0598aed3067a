#include "lode/framework/rule.h"

#include <utility>

#include "lode/framework/allowance.h"

namespace lode {

void Rule::LineUp(internal::Verdict::Kind kind, Operands operands) {
  verdict_.kind = kind;
  verdict_.lined_up = operands;
  // Tracers are numbered as they open, so the highest number is the innermost step.
  const auto step_of = [&](int i) {
    return in_step(i) ? internal::Access::OriginOf(inputs_[i]).owner : 0;
  };
  uint64_t step = 0;
  for (int i = 0; i < size(); ++i) {
    if (operands.Has(i)) step = std::max(step, step_of(i));
  }
  for (int i = 0; step != 0 && i < size(); ++i) {
    Require(!operands.Has(i) || step_of(i) == step, "operand ", i, ", ", shape(i),
            ", comes from outside the step, but its axis 0 would line up with the live sequences; "
            "pass it through step.Static, step.StaticSequence or step.Input");
  }
}

void Rule::Elementwise() {
  const LoD& common = Rowwise(Operands::All());
  SameDType(Operands::All());
  for (int i = 1; i < size(); ++i) {
    Require(shape(i) == shape(0), "shapes differ: operand 0 is ", shape(0), ", operand ", i, " is ",
            shape(i));
  }
  Output(shape(0), common);
}

const LoD& Rule::Rowwise(Operands operands) {
  static const LoD kNone;
  LineUp(internal::Verdict::kRowwise, operands);
  int first = -1;
  const LoD* common = &kNone;
  for (int i = 0; i < size(); ++i) {
    if (!operands.Has(i)) continue;
    if (first < 0) first = i;
    Require(shape(i).rows() == shape(first).rows(), "row counts differ: operand ", first, " is ",
            shape(first), ", operand ", i, " is ", shape(i));
    Require(!in_step(i) || lod(i).levels() == lod(first).levels(), "operand ", first, " has ",
            lod(first).levels(), " LoD levels in this step, but operand ", i, " has ",
            lod(i).levels(), "; repeat a row for each row of a sequence with SequenceExpandAs");
    if (lod(i).levels() == 0) continue;
    Require(common == &kNone || *common == lod(i), "LoDs differ: ", *common, " and, in operand ", i,
            ", ", lod(i));
    common = &lod(i);
  }
  return *common;
}

void Rule::PerSequence(Operands operands) { LineUp(internal::Verdict::kPerSequence, operands); }

void Rule::SameDType(Operands operands) {
  int first = -1;
  for (int i = 0; i < size(); ++i) {
    if (!operands.Has(i)) continue;
    if (first < 0) first = i;
    Require(dtype(i) == dtype(first), "dtypes differ: operand ", first, " is ", dtype(first),
            ", operand ", i, " is ", dtype(i), "; convert one with Cast");
    verdict_.dtype = dtype(i);
  }
}

void Rule::RequireIds(int i, std::string_view name) const {
  Require(dtype(i) == DType::kInt64, name, " must be int64, not ", dtype(i));
}

int Rule::Axis(int i, int axis) const {
  const int rank = shape(i).rank();
  Require(axis >= -rank && axis < rank, "there is no axis ", axis, " in ", shape(i));
  return axis < 0 ? axis + rank : axis;
}

void Rule::Output(Shape shape, LoD lod, std::optional<DType> dtype) {
  Require(verdict_.results == std::ssize(verdict_.outputs), "declares an output after a saved one");
  // Others are checked as they are allocated, which a step tensor never is.
  internal::SpendIfEmpty(shape);
  if (lod.levels() > 0) {
    Require(shape.rank() > 0 && shape[0] == lod.rows(), "the LoD ", lod,
            " does not fit the output ", shape);
  }
  verdict_.outputs.push_back({std::move(shape), dtype.value_or(verdict_.dtype), std::move(lod)});
  ++verdict_.results;
}

void Rule::Saved(Shape shape, std::optional<DType> dtype) {
  // What is saved for each row lies in the rows' sequences, as `Grad` in a step must know.
  const bool by_row = verdict_.kind == internal::Verdict::kRowwise && verdict_.results > 0 &&
                      shape.rank() > 0 && shape[0] == verdict_.outputs[0].shape.rows();
  LoD lod = by_row ? verdict_.outputs[0].lod : LoD();
  verdict_.outputs.push_back({std::move(shape), dtype.value_or(verdict_.dtype), std::move(lod)});
}

}  // namespace lode
