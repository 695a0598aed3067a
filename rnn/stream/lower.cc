#include "lode/rnn/stream/lower.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "lode/rnn/call/recurrence_op.h"

namespace lode::internal {
namespace {

constexpr std::string_view kNeedsAll =
    "it needs a whole sequence, or the whole batch. For a running figure use SequenceCumulativeSum "
    "or a recurrence, and for neighbouring rows SequenceWindows or a Convolution; or compile the "
    "model up to that op, and apply the rest to the stream's rows";

// Whether the op treats each row alone, though the rows lie in sequences.
bool IsRowwise(const Node& node, const Trace& trace) {
  if (node.op.def().expand != nullptr) return false;
  std::vector<Tensor> operands(node.inputs.size());
  std::ranges::transform(node.inputs, operands.begin(), [&](int v) {
    const Value& value = trace.graph.values[v];
    return value.source == Value::kCaptured ? trace.captured[value.index]
                                            : Access::Hollow(value.type, {0, v, Origin::kSymbol});
  });
  Verdict verdict;
  node.op.Infer(operands, verdict);
  return verdict.kind == Verdict::kRowwise;
}

void CheckRecurrence(const RecurrenceOp& op, const Node& node, const Graph& graph,
                     const std::vector<int>& uses, std::string_view who) {
  const auto require = [&](bool condition, std::string_view why) {
    if (!condition) Refuse(who, node.op.name(), why);
  };
  require(!op.options.reverse,
          "a reversed recurrence, as in a bidirectional layer, starts from the sequence's end. Use "
          "a forward one, after a Convolution that looks a few frames ahead");
  const Plan& plan = op.body.executable()->plan();
  for (const Value& value : plan.graph.values) {
    require(value.source != Value::kStatic ||
                graph.values[node.inputs[1 + value.index]].source == Value::kCaptured,
            "its step reads a whole sequence. Use Attention with .causal = true outside the step");
  }
  for (size_t i = plan.graph.outputs.size(); i < node.outputs.size(); ++i) {
    require(uses[node.outputs[i]] == 0,
            "the model uses a final memory, which is known only at the sequence's end. Use the "
            "output instead, whose last row is the same");
  }
}

void Replay(const Model& model, Frame frame, const Tensor& frames, Step& step,
            std::string_view who) {
  const Graph& graph = model.graph;
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source == Value::kInput) frame[v] = frames;
  }
  for (const Node& node : graph.nodes) {
    if (IsWithLoD(node) && node.inputs.size() == 1 && Access::IsSymbol(frame[node.inputs[0]])) {
      frame[node.outputs[0]] = frame[node.inputs[0]];
      continue;
    }
    try {
      Rerun(node, frame);
    } catch (const Error&) {
      // It took the same operands as whole sequences.
      Refuse(who, node.op.name(), kNeedsAll);
    }
  }
  for (const Graph::Memory& memory : graph.memories)
    Fail(who, "the model gives the parameter ", model.parameters[memory.initial].name(),
         " a new value, which a stream cannot");
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    Require(Access::IsSymbol(frame[graph.outputs[i]]), who, "result ", i,
            " does not depend on the input");
    step.Output(frame[graph.outputs[i]]);
  }
}

}  // namespace

void Refuse(std::string_view who, std::string_view op, std::string_view why) {
  Fail(who, op, " cannot stream: ", why);
}

Trace Lower(const Model& model, const Frame& weights, const TensorSpec& input, int64_t sequences,
            std::string_view who) {
  const Domain domain = {who, Domain::kOpenEnded,
                         Carrier(LoD::FromLengths({std::vector<int64_t>(sequences, 1)}), who)};
  Trace trace = StepTracer::Record(domain, [&](Step& step, StepTracer& tracer) {
    const Tensor frames = tracer.Supplied(input.shape.Without(0), input.dtype, /*levels=*/1);
    Replay(model, weights, frames, step, who);
  });

  const Graph& graph = trace.graph = Prune(std::move(trace.graph));
  const std::vector<int> uses = graph.UseCounts();
  for (Node& node : trace.graph.nodes) {
    if (const auto* recurrence = node.op.As<RecurrenceOp>()) {
      CheckRecurrence(*recurrence, node, graph, uses, who);
    } else if (node.op.def().in_time == nullptr && !IsWithLoD(node) && !IsKeys(node)) {
      node.rowwise = IsRowwise(node, trace);
      if (!node.rowwise) Refuse(who, node.op.name(), kNeedsAll);
    }
  }
  return trace;
}

}  // namespace lode::internal
