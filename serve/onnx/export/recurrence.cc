// A recurrence as a `Scan`, or as one of ONNX's layers, with all that can be hoisted out of it.
#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "lode/rnn/call/recurrence_op.h"
#include "lode/serve/onnx/export/layers.h"
#include "lode/serve/onnx/export/walk.h"

namespace lode::internal::onnx_export {
namespace {

// As `Hoist`, but only row-wise nodes leave the loop: each writer knows one sequence, and those of
// all the steps would be many.
std::vector<Stage> StagesOf(const Graph& step) {
  std::vector<Stage> stages = EarliestStages(step);
  for (const Node& node : step.nodes) {
    Stage stage = Stage::kConstant;
    for (const int input : node.inputs) stage = std::max(stage, stages[input]);
    if (stage == Stage::kBefore && !node.rowwise) stage = Stage::kLoop;
    for (const int output : node.outputs) stages[output] = stage;
  }
  std::vector<bool> read_in_loop(step.values.size());
  for (const Graph::Memory& memory : step.memories) read_in_loop[memory.next] = true;
  for (const Node& node : std::views::reverse(step.nodes)) {
    if (stages[node.outputs[0]] != Stage::kLoop) continue;
    // What narrows a large memory stays, or the loop would hand all of those out.
    const auto is_larger = [&](int v) {
      constexpr int64_t kFactor = 8;
      return stages[v] == Stage::kLoop && step.values[v].type.shape.rank() > 2 &&
             step.values[v].type.shape.cols() >=
                 kFactor * step.values[node.outputs[0]].type.shape.cols();
    };
    const bool stays = !node.rowwise || std::ranges::any_of(node.inputs, is_larger) ||
                       std::ranges::any_of(node.outputs, [&](int v) { return read_in_loop[v]; });
    for (const int input : node.inputs) read_in_loop[input] = read_in_loop[input] || stays;
    for (const int output : node.outputs) stages[output] = stays ? Stage::kLoop : Stage::kAfter;
  }
  return stages;
}

// Outside the loop a value has the rows of all steps, [time * bands, ...].
class RecurrenceWriter {
 public:
  RecurrenceWriter(const Use& u, const RecurrenceOp& op, Graph step)
      : u_(u),
        g_(u.g),
        op_(op),
        step_(std::move(step)),
        stages_(StagesOf(step_)),
        rows_(std::max<int64_t>(op.bands, 1)),
        outside_(
            g_, step_, [this](int v) { return Source(v); }, &u, [this](Use& use) { LineUp(use); }) {
  }

  // Empty unless it is a layer, of which only the first memory is read outside the loop.
  Names AsLayer() {
    const std::optional<Layer> layer = LayerIn(step_, stages_);
    const std::vector<int> leaving = Crossing(Stage::kLoop, Stage::kAfter);
    if (!layer || std::ranges::any_of(leaving, [&](int v) { return v != step_.memories[0].next; }))
      return {};
    // ONNX Runtime's other two layers end the process on an empty sequence.
    const bool guards = !u_.has_rows && layer->op != "LSTM";
    const Name x = BySteps(outside_.Of({layer->input})[0], layer->input);
    Names starts;
    for (const Graph::Memory& memory : step_.memories)
      starts.push_back(memory.initial < 0 ? "" : StartOf(memory));
    Names results =
        WriteLayer(g_, *layer, guards ? NeverEmpty(x, 3) : x, outside_.Of(layer->weights), starts,
                   step_.memories[0].type.shape[1], op_.options.reverse);
    outside_.Set(step_.memories[0].next, guards ? Shortened(results.back()) : results.back());
    results.pop_back();
    return Finish(results);
  }

  Names AsScan() {
    const std::vector<int> entering = Crossing(Stage::kBefore, Stage::kLoop);
    const std::vector<int> leaving = Crossing(Stage::kLoop, Stage::kAfter);
    if (step_.memories.empty() && leaving.empty()) return Finish({});
    onnx::GraphProto body;
    body.set_name(g_.Fresh("step"));
    const Builder inner = g_.Inner(body);
    Walk inside(inner, step_, [&](int v) { return body.input(step_.values[v].index).name(); }, &u_);
    Names operands;
    std::vector<int> results;
    for (const Graph::Memory& memory : step_.memories) {
      Declare(*body.add_input(), g_.Fresh("memory"), memory.type.dtype,
              memory.type.shape.With(0, rows_));
      operands.push_back(StartOf(memory));
      results.push_back(memory.next);
    }
    for (const int v : entering) {
      const TensorType& type = step_.values[v].type;
      inside.Set(
          v, Declare(*body.add_input(), g_.Fresh("row"), type.dtype, type.shape.With(0, rows_)));
      operands.push_back(NeverEmpty(BySteps(outside_.Of({v})[0], v), type.shape.rank() + 1));
    }
    if (entering.empty()) {
      Declare(*body.add_input(), g_.Fresh("turn"), DType::kInt64, {});
      operands.push_back(NeverEmpty(g_.Range(g_.Size(u_.in[0])), 1));
    }
    for (const Stage stage : {Stage::kConstant, Stage::kStatic}) {
      for (const int v : Crossing(stage, Stage::kLoop)) inside.Set(v, outside_.Of({v})[0]);
    }
    results.insert(results.end(), leaving.begin(), leaving.end());
    Names names = inside.Of(results);
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorType& type = step_.values[results[i]].type;
      Declare(*body.add_output(), inner("Identity", {names[i]}), type.dtype,
              type.shape.With(0, rows_));
      names[i] = g_.Fresh("Scan");
    }
    const size_t count = operands.size() - step_.memories.size();
    Attributes attributes = {{"body", body}, {"num_scan_inputs", static_cast<int64_t>(count)}};
    if (op_.options.reverse) attributes["scan_input_directions"] = Sizes(count, 1);
    if (op_.options.reverse && !leaving.empty())
      attributes["scan_output_directions"] = Sizes(leaving.size(), 1);
    g_.Node("Scan", operands, names, attributes);
    for (size_t i = step_.memories.size(); i < results.size(); ++i)
      outside_.Set(results[i], Shortened(AsRows(names[i], results[i])));
    names.resize(step_.memories.size());
    return Finish(names);
  }

 private:
  Name Source(int v) const {
    const Value& value = step_.values[v];
    if (value.source == Value::kCaptured) return u_.in[1 + op_.body.argument_count() + value.index];
    u_.Needs(value.index >= 0, " with random numbers in its step");
    return op_.bands > 0 ? AsRows(u_.in[1 + value.index], v) : u_.in[1 + value.index];
  }

  Name ForAllSteps(const Name& name, int v) const {
    return stages_[v] == Stage::kStatic
               ? g_.Repeat(name, g_.Size(u_.in[0]), step_.values[v].type.shape)
               : name;
  }
  void LineUp(Use& use) const {
    if (stages_[use.node.outputs[0]] <= Stage::kStatic) return;
    for (size_t i = 0; i < use.in.size(); ++i)
      use.in[i] = ForAllSteps(use.in[i], use.node.inputs[i]);
  }

  // The values of one stage that another reads. The results are read after the loop.
  std::vector<int> Crossing(Stage from, Stage to) const {
    std::set<int> read;
    for (const Node& node : step_.nodes) {
      if (stages_[node.outputs[0]] == to) read.insert(node.inputs.begin(), node.inputs.end());
    }
    if (to == Stage::kAfter) read.insert(step_.outputs.begin(), step_.outputs.end());
    for (const Graph::Memory& memory : step_.memories) {
      if (to == Stage::kLoop) read.insert(memory.next);
    }
    std::erase_if(read, [&](int v) { return stages_[v] != from; });
    return {read.begin(), read.end()};
  }

  // Between [time * bands, ...] and [time, bands, ...].
  Name BySteps(const Name& rows, int v) const {
    if (op_.bands == 0) return g_.Unsqueeze(rows, 1);
    return g_.Reshape(rows, WithBands(step_.values[v].type, op_.bands).shape.With(0, -1));
  }
  Name AsRows(const Name& steps, int v) const {
    return op_.bands == 0 ? g_.Squeeze(steps, 1)
                          : g_.Reshape(steps, step_.values[v].type.shape.With(0, -1));
  }

  // A loop must run once, so an empty sequence gets a step of zeros whose results are dropped.
  Name NeverEmpty(const Name& steps, int rank) const {
    return u_.has_rows ? steps : g_.OrZeros(steps, rank, 0);
  }
  Name Shortened(const Name& rows) const {
    return u_.has_rows
               ? rows
               : g_.Slice(rows, g_.Vector({0}), g_("Mul", {g_.Size(u_.in[0]), g_.Vector({rows_})}));
  }

  Name StartOf(const Graph::Memory& memory) const {
    if (memory.initial < 0)
      return g_.Repeat(g_.Scalar(0, memory.type.dtype), g_.Vector({rows_}), memory.type.shape);
    const Name& given = u_.in[1 + memory.initial];
    return op_.bands > 0 ? g_.Squeeze(given, 0) : given;
  }

  // The outputs, and then the last memories.
  Names Finish(const Names& memories) {
    Names results = outside_.Of(step_.outputs);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = ForAllSteps(results[i], step_.outputs[i]);
      if (op_.bands > 0) results[i] = BySteps(results[i], step_.outputs[i]);
    }
    for (size_t m = 0; m < memories.size(); ++m) {
      Name last = memories[m];
      if (!u_.has_rows)
        last = g_("Where", {g_("Equal", {g_.Size(u_.in[0]), g_.Scalar(0)}),
                            StartOf(step_.memories[m]), last});
      results.push_back(op_.bands > 0 ? g_.Unsqueeze(last, 0) : last);
    }
    return results;
  }

  const Use& u_;
  const Builder& g_;
  const RecurrenceOp& op_;
  const Graph step_;
  const std::vector<Stage> stages_;
  const int64_t rows_;  // Those of one step.
  Walk outside_;
};

}  // namespace

Names WriteRecurrence(const Use& u, const RecurrenceOp& op) {
  const Graph step = Prune(op.body.traced());
  const Names results = RecurrenceWriter(u, op, step).AsLayer();
  return results.empty() ? RecurrenceWriter(u, op, Prune(ReorderSums(step))).AsScan() : results;
}

}  // namespace lode::internal::onnx_export
