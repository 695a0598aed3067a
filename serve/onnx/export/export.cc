// A function as an ONNX model: of whole sequences, or of a stream's next frames.
#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <exception>
#include <optional>

#include "lode/data/file.h"
#include "lode/framework/log.h"
#include "lode/graph/compiled.h"
#include "lode/rnn/call/recurrence_op.h"
#include "lode/rnn/stream/streamed.h"
#include "lode/serve/onnx.h"
#include "lode/serve/onnx/export/ticks.h"
#include "lode/serve/onnx/export/walk.h"
#include "lode/version.h"

namespace lode::internal::onnx_export {
namespace {

constexpr int kOpset = 17;
constexpr int kIrVersion = 8;  // The first that has that opset.
constexpr std::string_view kOnnx = "ONNX";

void LabelRows(onnx::ValueInfoProto& info, const std::string& label) {
  info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim(0)->set_dim_param(label);
}

// The first `signals` inputs are equally long.
void DeclareInterface(const Compiled& function, size_t signals, const Builder& g,
                      onnx::GraphProto& proto) {
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    const TensorSpec& spec = function.inputs[i];
    Require(spec.levels < 2, kOnnx, "a model takes one sequence for each input, but input ", i,
            " has nested sequences: ", spec);
    onnx::ValueInfoProto& info = *proto.add_input();
    Declare(info, g.Fresh(function.input_names[i]), spec.dtype, spec.shape);
    if (spec.shape.rank() > 0)
      LabelRows(info, Text(spec.levels > 0 ? "time" : "rows", i < signals ? 0 : i));
  }
  for (size_t i = 0; i < function.outputs.size(); ++i) {
    const TensorSpec& spec = function.outputs[i];
    Declare(*proto.add_output(), g.Fresh(function.output_names[i]), spec.dtype, spec.shape);
  }
}

// Writes the nodes for `values`. `inputs` has a name for each input of the model.
Names WriteModel(const Builder& g, const Model& model, const Names& inputs,
                 const std::vector<int>& values, const Walk::Prepare& prepare = nullptr) {
  const auto is_rounded = [](const Parameter& own) {
    return own.precision() != Precision::kFloat32;
  };
  if (std::ranges::any_of(model.parameters, is_rounded))
    LogWarning(
        "ONNX: the exported model multiplies in float32, whatever the parameters' precision");
  const auto weights = ManyParameters::Read(model.parameters);
  const auto source = [&](int v) -> Name {
    const Value& value = model.graph.values[v];
    if (value.source == Value::kInput) return inputs[value.index];
    if (value.source == Value::kParameter) {
      const Parameter& parameter = model.parameters[value.index];
      const Tensor& weight = weights[value.index].value;
      return parameter.is_statistic() ? g.Constant(weight)
                                      : g.Initializer(weight, parameter.name());
    }
    const Tensor& constant = model.constants[value.index];
    const LoD lod = constant.lod();
    Require(lod.levels() == 0 || (lod.levels() == 1 && lod.sequences(0) == 1), kOnnx,
            "a tensor is one sequence, but the function holds a constant with the LoD ", lod);
    return g.Constant(constant);
  };
  return Walk(g, model.graph, source, nullptr, prepare).Of(values);
}

Names WriteWhole(const Compiled& function, const Builder& g, onnx::GraphProto& proto) {
  DeclareInterface(function, 0, g, proto);
  Names inputs;
  for (const onnx::ValueInfoProto& info : proto.input()) inputs.push_back(info.name());
  const Model& model = function.inference->model();
  return WriteModel(g, model, inputs, model.graph.outputs);
}

// With as few statics as will do.
std::shared_ptr<const Streamed> AsStream(const Function& function) {
  const std::vector<TensorSpec>& inputs = function.inputs();
  const auto is_signal = [](const TensorSpec& spec) { return spec.levels == 1; };
  const size_t most =
      std::max<size_t>(std::ranges::find_if_not(inputs, is_signal) - inputs.begin(), 1);
  for (size_t signals = most;; --signals) {
    try {
      return StreamedOf(function, inputs.size() - signals, /*training=*/false, kOnnx);
    } catch (const Error&) {
      if (signals == 1) throw;
    }
  }
}

Names WriteStream(const Function& function, const Builder& g, onnx::GraphProto& proto) {
  const std::shared_ptr<const Streamed> streamed = AsStream(function);
  const Model& model = streamed->runner->model();
  DeclareInterface(Compiled::Of(function, kOnnx), streamed->signals.size(), g, proto);
  Names inputs;
  for (const onnx::ValueInfoProto& info : proto.input()) inputs.push_back(info.name());
  inputs.insert(inputs.begin() + 1, Streamed::kFirstFurther - 1, "counted by the ticks");
  const auto add_state = [&](const Name& name, DType dtype, const Shape& shape) {
    Declare(*proto.add_input(), name, dtype, shape);
    Declare(*proto.add_output(), g.Fresh("next_" + name), dtype, shape);
    if (shape[0] < 0) LabelRows(*proto.mutable_input()->rbegin(), "past");
  };
  // A stream in ONNX does not end, so what waits for the end is left out.
  const auto never_ticks = [&](int clock) { return streamed->layout->clocks[clock].rows == 0; };
  std::vector<int> values;
  for (int i = 0; i < streamed->results; ++i) {
    if (never_ticks(streamed->ClockOfResult(i))) {
      proto.mutable_output()->DeleteSubrange(static_cast<int>(values.size()), 1);
    } else {
      values.push_back(model.graph.outputs[i]);
    }
  }
  Require(!values.empty(), kOnnx, "each result waits for the end of the sequence");
  auto next = model.graph.outputs.begin() + streamed->results;
  for (const Kept& kept : streamed->layout->kept) {
    inputs.push_back(g.Fresh(kept.name));
    if (kept.rows != 0 && !never_ticks(kept.reader)) {
      add_state(inputs.back(), kept.row.dtype, kept.row.shape.With(0, kept.rows));
      values.push_back(*next);
    }
    ++next;
  }
  Ticks ticks(g, *streamed->layout, inputs[0]);
  Names results = WriteModel(g, model, inputs, values, [&](Use& use) {
    const int clock =
        streamed->clock_of[use.node.inputs.empty() ? use.node.outputs[0] : use.node.inputs[0]];
    use.stream = &ticks;
    use.has_rows = clock >= 0 && ticks.AlwaysHasRows(clock);
  });
  for (const auto& [counter, after] : ticks.Counters()) {
    add_state(counter, DType::kInt64, {1});
    results.push_back(after);
  }
  return results;
}

std::string Serialize(const Function& function, const SaveOnnxOptions& options) {
  const Compiled& compiled = Compiled::Of(function, kOnnx);
  Require(compiled.inference->model().graph.memories.empty(), kOnnx,
          "a call of this function changes its parameters");
  onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.add_opset_import()->set_version(kOpset);
  model.set_producer_name("Lode");
  model.set_producer_version(std::string(kVersion));
  for (const auto& [key, value] : compiled.metadata) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("lode");
  std::set<Name> taken;
  const Builder g(graph, taken);
  const Names results =
      options.stream ? WriteStream(function, g, graph) : WriteWhole(compiled, g, graph);
  for (int i = 0; i < graph.output_size(); ++i)
    g.Node("Identity", {results[i]}, {graph.output(i).name()});
  DropUnused(graph);
  Require(model.ByteSizeLong() < size_t{1} << 31, kOnnx, "a file holds less than 2 GiB");
  // The full check writes what it infers into the model.
  std::string bytes = model.SerializeAsString();
  onnx::checker::check_model(model);
  onnx::shape_inference::InferShapes(
      model, onnx::OpSchemaRegistry::Instance(),
      onnx::ShapeInferenceOptions{/*check_type=*/true, /*strict=*/1});
  return bytes;
}

}  // namespace
}  // namespace lode::internal::onnx_export

namespace lode {

absl::Status SaveOnnx(const Function& function, const std::string& path,
                      const SaveOnnxOptions& options) {
  internal::Compiled::Of(function, "SaveOnnx");
  try {
    return WriteFile(path, internal::onnx_export::Serialize(function, options));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(path + ": " + error.what());
  }
}

}  // namespace lode
