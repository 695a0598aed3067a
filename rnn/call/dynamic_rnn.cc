#include "lode/rnn/dynamic_rnn.h"

#include <utility>

#include "lode/autograd/apply.h"
#include "lode/rnn/call/recurrence_op.h"
#include "lode/rnn/run/planned.h"
#include "lode/rnn/run/stepwise.h"

namespace lode {
namespace internal {

void RecurrenceOp::Fields(FieldVisitor& visit) {
  body.Visit(visit, "step");
  visit("level", options.level);
  visit("reverse", options.reverse);
  visit("executor", options.executor);
  visit("recompute", options.recompute);
  visit.Later("bands", bands, 0);
}

void RecurrenceOp::Infer(Rule& rule) const {
  rule.AllowUnknown();
  Operands lined_up = {0};
  body.LineUp(rule, 1, lined_up);
  rule.PerSequence(lined_up);
  if (rule.tracing()) body.Declare(rule, 1, rule.lod(0).Outer(options.level + 1), bands);
}

Tensors RecurrenceOp::Expand(absl::Span<const Tensor> inputs) const {
  if (bands > 0) return ExpandBands(*this, inputs);
  const LoDRankTable table(inputs[0].lod(), options.level);
  Bound bound = body.Bind(inputs.subspan(1), table.lod());
  if (body.executor() == Executor::kStepwise)
    return Flatten(RunStepwise(body.executable()->graph(), bound, table, options.reverse));
  return Flatten(
      RunPlanned(body.executable(), std::move(bound), table, options.reverse, options.recompute));
}

Tensors RecurrenceOp::Compose(absl::Span<const Tensor> inputs) const {
  Require(body.defined() && std::ssize(inputs) == 1 + body.operand_count() &&
              options.executor <= Executor::kStepwise && bands >= 0,
          kTraits.name, "its fields do not fit its ", inputs.size(), " operands");
  if (body.Fits(inputs.subspan(1), options.executor)) return Run(Op::Of(*this), inputs);
  return Flatten(RecurOverBands(inputs[0].lod(), bands, body.Replayed(inputs.subspan(1)), options));
}

Tensors RecurrenceOp::Dual(absl::Span<const Tensor> inputs, Tensors& tangents) const {
  const StepFunction both = body.Replayed(inputs.subspan(1), absl::MakeSpan(tangents).subspan(1));
  return body.Separate(RecurOverBands(inputs[0].lod(), bands, both, options), tangents);
}

}  // namespace internal

namespace {

// Traces and plans `function`. Returns the op, and puts its operands in `operands`.
internal::RecurrenceOp Prepare(const LoD& lod, int64_t bands, const StepFunction& function,
                               RnnOptions options, std::vector<Tensor>& operands) {
  operands = {internal::Carrier(lod, "DynamicRnn")};
  internal::Require(options.level >= -1 && options.level < lod.levels(), "DynamicRnn",
                    "there is no level ", options.level, " in a LoD of ", lod.levels(), " levels");
  if (options.level < 0) options.level = lod.levels() - 1;
  internal::Require(bands == 0 || options.level == lod.levels() - 1, "DynamicRnn",
                    "bands run over the innermost level");
  internal::Trace trace = internal::StepTracer::Record(
      {"DynamicRnn", internal::Domain::kChain, operands[0], options.level, bands},
      [&](Step& step, internal::StepTracer&) { function(step); });
  internal::Require(!trace.graph.outputs.empty() || !trace.graph.memories.empty(), "DynamicRnn",
                    "the step function has no output and no memory");
  return {{std::move(trace), options.executor, operands}, options, bands};
}

}  // namespace

RnnResult internal::RecurOverBands(const LoD& lod, int64_t bands, const StepFunction& function,
                                   const RnnOptions& options) {
  std::vector<Tensor> operands;
  const RecurrenceOp op = Prepare(lod, bands, function, options, operands);
  return Unflatten(ApplyAll(op, operands), op.body.executable()->graph().outputs.size());
}

RnnResult DynamicRnn(const LoD& lod, const StepFunction& function, const RnnOptions& options) {
  return internal::RecurOverBands(lod, 0, function, options);
}

Explanation Explain(const LoD& lod, const StepFunction& function, const RnnOptions& options) {
  std::vector<Tensor> operands;
  const internal::Body body = Prepare(lod, 0, function, options, operands).body;
  return Explanation(Draw(body.executable()->plan(), body.executor() == Executor::kPlanned));
}

}  // namespace lode
