// What `Tensor::WithLoD` and the members of `LoD` become when lengths are not known yet.
#include <vector>

#include "lode/framework/op.h"
#include "lode/framework/tracer.h"

namespace lode::internal {
namespace {

// Gives operand 0 the LoD of operand 1, or none if there is no such operand.
struct WithLoDOp {
  static constexpr OpTraits kTraits = {
      .name = "WithLoD", .constant = {1}, .linear = true, .passes_on = true};
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    if (rule.size() > 1) rule.PerSequence({0, 1});
    const Shape& shape = rule.shape(0);
    if (rule.size() == 1 || rule.lod(1).levels() == 0) return rule.Result(shape);
    const LoD& lod = rule.lod(1);
    rule.Require(shape.rank() > 0, "a scalar has no rows to cut into sequences");
    rule.Require(rule.Same(lod.rows(), shape[0]), "the LoD covers ", lod.rows(),
                 " rows, but the tensor ", shape, " has ", shape[0]);
    rule.Result(shape.With(0, lod.rows()), lod);
  }
  Tensor Expand(absl::Span<const Tensor> inputs) const {
    return inputs[0].WithLoD(inputs.size() > 1 ? inputs[1].lod() : LoD());
  }
};

// A carrier of some levels of operand 0's LoD, followed by those of operand 1 if there is one.
struct LevelsOp {
  static constexpr OpTraits kTraits = {.name = "LoD", .constant = Operands::All()};
  int first = 0;
  int last = 0;

  void Fields(FieldVisitor& visit) {
    visit("first", first);
    visit("last", last);
  }
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    if (!rule.tracing()) return;
    const LoD outer = rule.lod(0).Outer(last).Inner(first);
    const LoD inner = rule.size() > 1 ? rule.lod(1) : LoD();
    const int levels = outer.levels() + inner.levels();
    rule.Require(levels > 0, "needs sequences, but the LoD has no levels");
    const bool known = rule.has_lengths(0) && rule.has_lengths(rule.size() > 1 ? 1 : 0);
    const LoD lod = known ? outer.Nest(inner) : EmptyLoD(levels);
    rule.Result({lod.rows(), 0}, lod, DType::kInt64);
  }
  Tensor Expand(absl::Span<const Tensor> inputs) const {
    const LoD inner = inputs.size() > 1 ? inputs[1].lod() : LoD();
    return Carrier(inputs[0].lod().Outer(last).Inner(first).Nest(inner), kTraits.name);
  }
};

template <class Definition>
Tensor TraceOp(Definition op, const std::vector<Tensor>& inputs) {
  return Tracer::For(inputs, op.kTraits.name)->Trace(Op::Of(op), inputs)[0];
}

}  // namespace

Tensor TraceWithLoD(const Tensor& tensor, const LoD& lod) {
  const Origin* handle = Access::SymbolOf(lod);
  const bool of_step = handle != nullptr && handle->kind == Origin::kSymbol;
  if (!Access::IsSymbol(tensor)) {
    Require(!of_step, "WithLoD",
            "the LoD of a step tensor fits only another step tensor; use step.StaticSequence");
    if (lod.levels() == 0 && !Access::IsTraced(tensor)) return tensor.WithLoD({});
    if (lod.levels() == 0)
      return LoDOf(tensor).levels() == 0 ? tensor : TraceOp(WithLoDOp{}, {tensor});
  } else {
    // A ragged step tensor keeps its levels: they are what ties its rows to the live sequences.
    if (lod.levels() == 0) return tensor;
    Require(of_step, "WithLoD", "a step tensor can take only the lod() of another step tensor");
    Require(LoDOf(tensor).levels() > 0, "WithLoD",
            "the step tensor has one row for each live sequence, which the LoD does not fit; "
            "repeat the rows with SequenceExpandAs");
  }
  return TraceOp(WithLoDOp{}, {tensor, Carrier(lod, "WithLoD")});
}

LoD TraceLevels(const LoD& lod, int first, int last, const LoD& inner) {
  if (first == last) return inner;
  if (last - first == lod.levels() && inner.levels() == 0) return lod;
  std::vector<Tensor> carriers = {Carrier(lod, "LoD")};
  if (inner.levels() > 0) carriers.push_back(Carrier(inner, "LoD"));
  return TraceOp(LevelsOp{first, last}, carriers).lod();
}

}  // namespace lode::internal
