#include "lode/rnn/stream/live_model.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/graph/compiled.h"
#include "lode/ops/sequence/item_keys.h"
#include "lode/rnn/call/recurrence_op.h"

namespace lode::internal {
namespace {

// The constants and the parameters of a model, by value.
Frame WeightsOf(const Model& model, absl::Span<const ManyParameters::Snapshot> parameters) {
  Frame weights(model.graph.values.size());
  std::ranges::transform(model.graph.values, weights.begin(), [&](const Value& value) {
    if (value.source == Value::kCaptured) return model.constants[value.index];
    return value.source == Value::kParameter ? parameters[value.index].value : Tensor();
  });
  return weights;
}

// Computes what follows from the statics, and puts it among the `weights`.
void AddSources(const Streamed& streamed, absl::Span<const Tensor> statics, Frame& weights,
                Controls& controls, std::string_view who) {
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  const Graph& sources = streamed.sources;
  Frame frame = weights;
  for (size_t i = 0; i < statics.size(); ++i) frame[streamed.statics[i]] = controls.Add(statics[i]);
  // What a control changes must last.
  Graph lasting = sources;
  if (controls.any()) {
    lasting.outputs.resize(frame.size());
    std::iota(lasting.outputs.begin(), lasting.outputs.end(), 0);
  }
  Interpret(lasting, frame);
  for (const Node& node : sources.nodes) controls.NoteRun(node, frame);
  for (const int v : sources.outputs) {
    const Shape& planned = sources.values[v].type.shape;
    Require(frame[v].shape().cols() == planned.cols(), who, "the model makes ", frame[v].shape(),
            " of its further inputs, but a stream must know such a width from the model alone");
    weights[v] = frame[v];
  }
}

// A model that is one recurrence. The step's frame is its value 0; any other input that the
// executor supplies names its rows.
Model AsModel(Trace trace) {
  const auto in_sequences = [](const TensorType& row) {
    return TensorType{row.shape, row.dtype, EmptyLoD(1)};
  };
  Model model;
  Graph& graph = model.graph;
  const int frames = graph.AddValue({in_sequences(trace.graph.values[0].type), Value::kInput, 0});
  std::vector<int> supplied;
  for (Value& value : trace.graph.values) {
    if (value.source != Value::kInput || value.index >= 0) continue;
    value.index = static_cast<int>(trace.arguments.size());
    trace.arguments.emplace_back();
    supplied.push_back(supplied.empty() ? frames : graph.AddValue({in_sequences(value.type)}));
    if (supplied.size() > 1) graph.nodes.push_back({RowKeysOp(), {frames}, {supplied.back()}});
  }
  auto next = supplied.begin();

  RecurrenceOp op = {{std::move(trace), Executor::kPlanned, model.constants}, {.level = 0}};
  Node node = {.inputs = {frames}};
  for (int i = 0; i < std::ssize(model.constants); ++i) {
    const Tensor& operand = model.constants[i];
    node.inputs.push_back(
        operand.defined() ? graph.AddValue({Access::Type(operand), Value::kCaptured, i}) : *next++);
  }
  const Graph& step = op.body.executable()->graph();
  for (const int v : step.outputs)
    graph.outputs.push_back(graph.AddValue({in_sequences(step.values[v].type)}));
  node.outputs.assign(graph.outputs.begin(), graph.outputs.end());
  for (const Graph::Memory& memory : step.memories)
    node.outputs.push_back(graph.AddValue({memory.type}));
  node.op = Op::Of(std::move(op));
  if (!node.outputs.empty()) graph.nodes.push_back(std::move(node));
  graph.Renumber();
  return model;
}

}  // namespace

int64_t UsualMaxBytes(const Frame& weights, int64_t streams) {
  double bytes = 256 << 20;
  for (const Tensor& weight : weights) {
    if (weight.defined())
      bytes += 16.0 * static_cast<double>(weight.size() * SizeOf(weight.dtype()));
  }
  return static_cast<int64_t>(std::min(bytes * static_cast<double>(streams), 0x1p62));
}

LiveModel LiveModel::Of(const Function& function, absl::Span<const Tensor> statics, int64_t sources,
                        std::string_view unit, std::string_view who) {
  RequireValues(statics, who);
  const std::shared_ptr<const Streamed> streamed =
      StreamedOf(function, statics.size(), /*training=*/false, who);
  CheckStatics(function, statics, sources, unit, who);
  const Model& model = streamed->runner->model();
  // They start with those of the function's own graph.
  const std::vector<ManyParameters::Snapshot> parameters = ManyParameters::Read(model.parameters);
  Frame weights = WeightsOf(model, parameters);
  RequireValues(weights, who);
  Controls controls;
  if (!statics.empty()) AddSources(*streamed, statics, weights, controls, who);
  return {streamed, std::move(weights),
          [function, parameters, who] {
            const Model& original = Compiled::Of(function, who).inference->model();
            return Identity("function", original.graph, WeightsOf(original, parameters));
          },
          sources, std::move(controls)};
}

LiveModel LiveModel::Of(const TensorType& frames,
                        const std::function<void(Step&, const Tensor&)>& function,
                        std::string_view who) {
  const RecordOn pause(nullptr);
  Trace trace = StepTracer::Record({who, Domain::kOpenEnded}, [&](Step& step, StepTracer& tracer) {
    function(step, tracer.Supplied(frames.shape.Without(0), frames.dtype));
  });
  RequireValues(trace.arguments, who);
  RequireValues(trace.captured, who);
  Frame sources(trace.graph.values.size());
  std::ranges::transform(trace.graph.values, sources.begin(), [&](const Value& value) {
    if (value.source == Value::kCaptured) return trace.captured[value.index];
    return value.source == Value::kStatic ? trace.arguments[value.index] : Tensor();
  });
  const Identity identity("step", trace.graph, sources);
  const auto streamed = std::make_shared<const Streamed>(
      MakeStateExplicit(AsModel(std::move(trace)), /*signals=*/1, /*training=*/false, who));
  return {streamed, WeightsOf(streamed->runner->model(), {}), [identity] { return identity; }};
}

}  // namespace lode::internal
