#include "lode/rnn/dynamic_rnn.h"

#include <utility>

#include "lode/autograd/apply.h"
#include "lode/rnn/run/planned.h"
#include "lode/rnn/run/stepwise.h"
#include "lode/rnn/trace/step_tracer.h"

namespace lode {
namespace {

using internal::Plan;
using internal::Trace;

// A whole recurrence as one op, so that it can be a node of an outer step. Its operands are the
// carrier of the LoD, the step's arguments, and the tensors that the step captured.
struct RecurrenceOp {
  static constexpr OpTraits kTraits = {.name = "DynamicRnn", .constant = {0}};
  std::shared_ptr<const Plan> plan;
  RnnOptions options;
  int arguments;

  void Infer(Rule& rule) const {
    Operands lined_up;
    for (int i = 0; i <= arguments; ++i) lined_up.Add(i);
    rule.PerSequence(lined_up);
  }

  // Returns the outputs, then the finals.
  internal::Tensors Expand(absl::Span<const Tensor> inputs) const {
    const LoDRankTable table(inputs[0].lod(), options.level);
    internal::Bound bound = internal::Bind(plan->graph, inputs.subspan(1, arguments),
                                           inputs.subspan(1 + arguments), table.lod());
    const RnnResult result =
        options.executor == Executor::kStepwise
            ? RunStepwise(plan->graph, bound, table, options.reverse)
            : RunPlanned(plan, std::move(bound), table, options.reverse, options.recompute);
    internal::Tensors all(result.outputs.begin(), result.outputs.end());
    all.insert(all.end(), result.finals.begin(), result.finals.end());
    return all;
  }
};

// Traces and plans `function`. Returns the op, and puts its operands in `operands`.
RecurrenceOp Prepare(const LoD& lod, const StepFunction& function, RnnOptions options,
                     std::vector<Tensor>& operands) {
  const Tensor carrier = internal::Carrier(lod, "DynamicRnn");
  internal::Require(options.level >= -1 && options.level < lod.levels(), "DynamicRnn",
                    "there is no level ", options.level, " in a LoD of ", lod.levels(), " levels");
  if (options.level < 0) options.level = lod.levels() - 1;
  options.executor = internal::Choose(options.executor);

  Trace trace =
      internal::StepTracer::Record({"DynamicRnn", internal::Domain::kChain, carrier, options.level},
                                   [&](Step& step, internal::StepTracer&) { function(step); });
  internal::Require(!trace.graph.outputs.empty() || !trace.graph.memories.empty(), "DynamicRnn",
                    "the step function has no output and no memory");
  operands.reserve(1 + trace.arguments.size() + trace.captured.size());
  operands.push_back(carrier);
  std::ranges::move(trace.arguments, std::back_inserter(operands));
  std::ranges::move(trace.captured, std::back_inserter(operands));
  Plan plan = MakePlan(std::move(trace.graph), options.executor);
  return {std::make_shared<const Plan>(std::move(plan)), options,
          static_cast<int>(trace.arguments.size())};
}

}  // namespace

RnnResult DynamicRnn(const LoD& lod, const StepFunction& function, const RnnOptions& options) {
  std::vector<Tensor> operands;
  const RecurrenceOp op = Prepare(lod, function, options, operands);
  const std::vector<Tensor> all = ApplyAll(op, operands);
  const auto finals = all.begin() + std::ssize(op.plan->graph.outputs);
  return {{all.begin(), finals}, {finals, all.end()}};
}

Explanation Explain(const LoD& lod, const StepFunction& function, const RnnOptions& options) {
  std::vector<Tensor> operands;
  const RecurrenceOp op = Prepare(lod, function, options, operands);
  return Explanation(Draw(*op.plan, op.options.executor));
}

}  // namespace lode
