#include "lode/graph/grad/calls.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"

namespace lode::internal {
namespace {

// Its values as a constant, if it has any, so that no tracer or tape outside sees the trial. A
// step's or a model's tracer does, and drops those nodes unless a statistic is assigned from them.
Tensor ForTrial(const Tensor& tensor) {
  const bool real = Access::StorageOf(tensor) != nullptr;
  return real ? Access::Alias(tensor, Access::Type(tensor)) : tensor;
}

// A symbol's slot is its value in the graph.
class CallTracer final : public WrappingTracer {
 public:
  explicit CallTracer(Recording* tape) : WrappingTracer(kCalls), tape_(tape) {}

  Tensor AddVariable(const Tensor& variable) {
    const Tensor trial = tape_ != nullptr ? tape_->Watch(ForTrial(variable)) : ForTrial(variable);
    calls_.variables.push_back(trial);
    calls_.operands.push_back(variable);
    return Add(trial, Value::kInput, static_cast<int>(calls_.operands.size()) - 1);
  }

  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override {
    Node node = {.op = op};
    Tensors trials(inputs.size());
    for (int i = 0; i < std::ssize(inputs); ++i) {
      Require(inputs[i].defined(), op.name(), "operand ", i, " is an undefined tensor");
      node.inputs.push_back(ValueOf(inputs[i]));
      trials[i] = Wrapped(node.inputs[i]);
    }
    const RecordOn scope(tape_);
    Tensors outputs = Rerun(op, trials);
    for (Tensor& output : outputs) {
      output = Add(output, Value::kComputed, static_cast<int>(calls_.graph.nodes.size()));
      node.outputs.push_back(SlotOf(output));
    }
    calls_.graph.nodes.push_back(std::move(node));
    return outputs;
  }

  Calls Finish(absl::Span<const Tensor> results) {
    for (const Tensor& result : results) {
      calls_.graph.outputs.push_back(ValueOf(result));
      calls_.results.push_back(Wrapped(calls_.graph.outputs.back()));
    }
    // A rule can tell only the first operands apart.
    std::ranges::stable_partition(captured_, Access::IsSymbol, &Captured::tensor);
    for (Captured& captured : captured_) {
      calls_.graph.values[captured.value].index = static_cast<int>(calls_.operands.size());
      calls_.operands.push_back(std::move(captured.tensor));
    }
    calls_.graph = Prune(std::move(calls_.graph));
    return std::move(calls_);
  }

 private:
  struct Captured {
    Tensor tensor;
    int value;
  };

  Tensor Add(const Tensor& trial, Value::Kind source, int index) {
    calls_.graph.AddValue({Access::Type(trial), source, index});
    return Wrap(trial);
  }

  // A weight that is used many times is captured once, and so has one gradient.
  int ValueOf(const Tensor& tensor) {
    if (const int slot = SlotOf(tensor); slot >= 0) return slot;
    const Origin& origin = Access::OriginOf(tensor);
    const int next = calls_.graph.value_count();
    if (origin.kind != Origin::kConstant) {
      const int known = known_.try_emplace({origin, Access::Data(tensor)}, next).first->second;
      if (known != next && LoDOf(Wrapped(known)) == LoDOf(tensor)) return known;
    }
    captured_.push_back({tensor, next});
    return SlotOf(Add(ForTrial(tensor), Value::kCaptured, -1));
  }

  Recording* tape_;
  Calls calls_;
  std::vector<Captured> captured_;
  std::map<std::pair<Origin, const std::byte*>, int> known_;
};

}  // namespace

Calls TraceCalls(TensorCode code, absl::Span<const Tensor> variables, Recording* tape) {
  CallTracer tracer(tape);
  Tensors symbols(variables.size());
  for (size_t i = 0; i < variables.size(); ++i) symbols[i] = tracer.AddVariable(variables[i]);
  return tracer.Finish(code(symbols));
}

Tensors MakeCalls(const Graph& graph, absl::Span<const Tensor> operands) {
  const std::vector<Tensor> results = graph.OutputsIn(
      Interpret(graph, [&](const Value& source) { return Named(operands, source.index); }));
  for (const Tensor& result : results)
    Require(result.defined() && IsFloat(result.dtype()), "Grad", "a result is not a float tensor");
  return {results.begin(), results.end()};
}

}  // namespace lode::internal
