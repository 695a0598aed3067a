#include "lode/framework/rule.h"

#include <algorithm>
#include <utility>

#include "lode/framework/allowance.h"
#include "lode/framework/tracer.h"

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

bool Rule::levels_matter(int i) const { return internal::InStep(inputs_[i]); }

void Rule::Elementwise() {
  const LoD& common = Rowwise(Operands::All());
  SameDType(Operands::All());
  for (int i = 1; i < size(); ++i) {
    Require(Same(shape(i), shape(0)), "shapes differ: operand 0 is ", shape(0), ", operand ", i,
            " is ", shape(i));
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
    Require(Same(shape(i).rows(), shape(first).rows()), "row counts differ: operand ", first,
            " is ", shape(first), ", operand ", i, " is ", shape(i));
    Require(!levels_matter(i) || lod(i).levels() == lod(first).levels(), "operand ", first, " has ",
            lod(first).levels(), " LoD levels in this step, but operand ", i, " has ",
            lod(i).levels(), "; repeat a row for each row of a sequence with SequenceExpandAs");
    if (lod(i).levels() == 0) continue;
    Require(common == &kNone || Same(*common, lod(i)), "LoDs differ: ", *common,
            " and, in operand ", i, ", ", lod(i));
    if (common == &kNone || !has_lengths(i)) common = &lod(i);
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

void Rule::ShowUnknown() {
  if (!sizes_.empty()) return;
  sizes_.reserve(inputs_.size());
  for (const Tensor& input : inputs_) sizes_.push_back(internal::SizesOf(input));
}

// What is counted in an unknown LoD comes to 0, so that may be unknown too.
bool Rule::MayBeSame(int64_t a, int64_t b) const {
  if (a > 0 && b > 0) return a == b;
  verdict_.pins |= a > 0 || b > 0;
  return true;
}

bool Rule::MayBeSame(const Shape& a, const Shape& b) const {
  return std::ranges::equal(a, b, [&](int64_t x, int64_t y) { return MayBeSame(x, y); });
}

bool Rule::MayBeSame(const LoD& a, const LoD& b) const {
  if (a.levels() != b.levels() || (a.sequences(0) > 0 && b.sequences(0) > 0)) return false;
  verdict_.pins = true;
  return true;
}

internal::SymbolType Rule::AsSymbol(internal::TensorType type) const {
  Require(type.shape.rank() <= Shape::kMaxRank, "its output has ", type.shape.rank(),
          " axes, more than the ", Shape::kMaxRank, " that a tensor can have");
  internal::SymbolType symbol = {std::move(type)};
  const Shape& shape = symbol.type.shape;
  for (int axis = 0; verdict_.allows_unknown && axis < shape.rank(); ++axis) {
    if (shape[axis] == kUnknown) symbol.Forget(axis);
  }
  if (open_ && shape.rank() > 0 && internal::ItemCount(symbol.type) == 0) symbol.Forget(0);
  return symbol;
}

void Rule::Output(Shape shape, LoD lod, std::optional<DType> dtype) {
  Require(verdict_.results == std::ssize(verdict_.outputs), "declares an output after a saved one");
  internal::TensorType type = {std::move(shape), dtype.value_or(verdict_.dtype), std::move(lod)};
  if (tracing()) type = verdict_.symbols.emplace_back(AsSymbol(std::move(type))).type;
  // Others are checked as they are allocated, which a step tensor never is.
  internal::SpendIfEmpty(type.shape);
  if (type.lod.levels() > 0) {
    Require(type.shape.rank() > 0 && type.shape[0] == type.lod.rows(), "the LoD ", type.lod,
            " does not fit the output ", type.shape);
  }
  verdict_.outputs.push_back(std::move(type));
  ++verdict_.results;
}

void Rule::Saved(Shape shape, std::optional<DType> dtype) {
  // What is saved for each row lies in the rows' sequences, as `Grad` in a step must know.
  const bool by_row = verdict_.kind == internal::Verdict::kRowwise && verdict_.results > 0 &&
                      shape.rank() > 0 &&
                      std::max<int64_t>(shape[0], 0) == verdict_.outputs[0].shape.rows();
  internal::TensorType type = {std::move(shape), dtype.value_or(verdict_.dtype),
                               by_row ? verdict_.outputs[0].lod : LoD()};
  if (tracing()) type = verdict_.symbols.emplace_back(AsSymbol(std::move(type))).type;
  verdict_.outputs.push_back(std::move(type));
}

void Rule::Result(const Shape& shape, const LoD& lod, std::optional<DType> dtype) {
  if (!tracing()) return;
  verdict_.symbols.push_back(AsSymbol({shape, dtype.value_or(verdict_.dtype), lod}));
  internal::SpendIfEmpty(verdict_.symbols.back().type.shape);
}

}  // namespace lode
