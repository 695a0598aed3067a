// Walks a function's graph, and those of its steps.
#include <onnx/checker.h>

#include <algorithm>
#include <exception>

#include "lode/data/file.h"
#include "lode/framework/log.h"
#include "lode/graph/compiled.h"
#include "lode/graph/plan/open.h"
#include "lode/rnn/call/recurrence_op.h"
#include "lode/serve/onnx.h"
#include "lode/serve/onnx/export/writers.h"
#include "lode/version.h"

namespace lode::internal::onnx_export {
namespace {

constexpr int kOpset = 17;
constexpr int kIrVersion = 8;  // The first that has that opset.

using Source = absl::FunctionRef<Name(const Value&)>;
Names WriteGraph(const Builder& g, const Graph& whole, Source source);

// A recurrence as a `Loop`, which unlike a `Scan` needs no input and may run no times.
Names WriteRecurrence(const Use& u, const RecurrenceOp& op) {
  const Builder& g = u.g;
  const Graph& step = op.body.traced();
  const auto arguments = u.in.begin() + 1;
  const auto captured =
      u.in.end() - std::ranges::count(step.values, Value::kCaptured, &Value::source);
  const Name length = g.Squeeze(g.Size(u.in[0]), 0);

  onnx::GraphProto body;
  const Builder inner = g.Inner(body);
  body.set_name(g.Fresh("step"));
  const Name turn = g.Fresh("turn");
  const Name going = g.Fresh("going");
  Declare(*body.add_input(), turn, onnx::TensorProto::INT64, {});
  Declare(*body.add_input(), going, onnx::TensorProto::BOOL, {});
  // A step tensor has one row or, over bands, one for each.
  const bool banded = op.bands > 0;
  const int64_t rows = banded ? op.bands : 1;
  Names operands = {length, ""};
  for (const auto& [type, initial, next] : step.memories) {
    Declare(*body.add_input(), g.Fresh("memory"), ElementType(type.dtype),
            type.shape.With(0, rows));
    operands.push_back(initial < 0 ? g.Repeat(g.Scalar(0, type.dtype), g.Vector({rows}), type.shape)
                       : banded    ? g.Squeeze(arguments[initial], 0)
                                   : arguments[initial]);
  }
  const Name time =
      op.options.reverse ? inner("Sub", {g("Sub", {length, g.Scalar(1)}), turn}) : turn;
  const Name now = banded ? time : inner.Unsqueeze(time, 0);
  const Names names = WriteGraph(inner, step, [&](const Value& value) -> Name {
    if (value.source == Value::kCaptured) return captured[value.index];
    if (value.source == Value::kPrevious) return body.input(2 + value.index).name();
    u.Needs(value.index >= 0, " with random numbers in its step");
    const Name& argument = arguments[value.index];
    return value.source == Value::kInput ? inner("Gather", {argument, now}) : argument;
  });

  // ONNX puts the memories first, and Lode the outputs.
  Declare(*body.add_output(), inner("Identity", {going}), onnx::TensorProto::BOOL, {});
  auto name = names.begin();
  for (const auto& [type, initial, next] : step.memories) {
    Declare(*body.add_output(), inner("Identity", {*name++}), ElementType(type.dtype),
            type.shape.With(0, rows));
  }
  for (const int v : step.outputs) {
    const TensorType& type = step.values[v].type;
    Declare(*body.add_output(), banded ? inner("Identity", {*name++}) : inner.Squeeze(*name++, 0),
            ElementType(type.dtype), WithBands(type, op.bands).shape.Without(0));
  }
  Names results(step.memories.size() + step.outputs.size());
  for (Name& result : results) result = g.Fresh("Loop");
  g.Node("Loop", operands, results, {{"body", body}});
  for (size_t m = 0; banded && m < step.memories.size(); ++m)
    results[m] = g.Unsqueeze(results[m], 0);
  std::ranges::rotate(results, results.begin() + std::ssize(step.memories));
  for (size_t i = 0; op.options.reverse && i < step.outputs.size(); ++i)
    results[i] = g.Reverse(results[i]);
  return results;
}

// An op that has no writer of its own, as the ops that it is made of.
Names WriteParts(const Use& u) {
  constexpr std::string_view kAdvice = "; export a function that ends before it";
  u.Needs(u.node.op.def().compose != nullptr && TakesPlainRows(u.graph, u.node), kAdvice);
  Node call;
  const Model parts =
      Open({Excerpt(u.graph, {u.node}, u.graph.UseCounts(), call)}, /*training=*/false);
  const auto is_itself = [&](const Node& part) { return &part.op.def() == &u.node.op.def(); };
  u.Needs(std::ranges::none_of(parts.graph.nodes, is_itself), kAdvice);
  const Names written = WriteGraph(u.g, parts.graph, [&](const Value& value) -> Name {
    if (value.source == Value::kCaptured) return u.g.Constant(parts.constants[value.index]);
    if (value.source == Value::kParameter) return u.g.Constant(parts.parameters[value.index]);
    return u.in[std::ranges::find(u.node.inputs, call.inputs[value.index]) - u.node.inputs.begin()];
  });
  Names results(u.node.outputs.size());
  for (size_t i = 0; i < written.size(); ++i)
    results[std::ranges::find(u.node.outputs, call.outputs[i]) - u.node.outputs.begin()] =
        written[i];
  return results;
}

Names WriteNode(const Use& u) {
  static const Writers kOfPairs = [] {
    Writers all = DenseWriters();
    all.merge(FunctionWriters());
    all.merge(PairWriters());
    return all;
  }();
  static const Writers kWriters = [] {
    Writers all = WindowWriters();
    all.merge(SequenceWriters());
    return all;
  }();
  for (const int v : u.node.outputs) {
    const int levels = u.graph.values[v].type.lod.levels();
    u.Needs(levels < (u.grid.empty() ? 2 : 3), " here, since it gives nested sequences");
  }
  if (const auto writer = kOfPairs.find(u.node.op.name()); writer != kOfPairs.end())
    return {writer->second(u)};
  u.Needs(u.grid.empty(), " on nested sequences");
  if (const auto* recurrence = u.node.op.As<RecurrenceOp>()) return WriteRecurrence(u, *recurrence);
  const auto writer = kWriters.find(u.node.op.name());
  return writer != kWriters.end() ? Names{writer->second(u)} : WriteParts(u);
}

// Returns the names of the memories' next values, and then of the outputs.
Names WriteGraph(const Builder& g, const Graph& whole, Source source) {
  const Graph graph = Prune(whole);
  Names names(graph.values.size());
  Names grids(graph.values.size());
  const auto name_of = [&](int v) {
    const Value& value = graph.values[v];
    if (names[v].empty() && value.source != Value::kComputed) names[v] = source(value);
    return names[v];
  };
  for (const Node& node : graph.nodes) {
    // ONNX's random operators take no key.
    if (node.op.traits().draws && !IsFloat(graph.values[node.outputs[0]].type.dtype)) continue;
    // ONNX computes in float32.
    if (node.op.traits().tells_precision) continue;
    Use use = {g, graph, node, Names(node.inputs.size())};
    std::ranges::transform(node.inputs, use.in.begin(), name_of);
    for (const int input : node.inputs) use.grid = std::max(use.grid, grids[input]);
    if (node.op.name().starts_with("SequenceOuter") && use.grid.empty())
      use.grid = g("Concat", {g.Size(use.in[0]), g.Size(use.in[1])}, {{"axis", 0}});
    if (use.result().lod.levels() == 2) grids[node.outputs[0]] = use.grid;
    const Names results = WriteNode(use);
    for (size_t i = 0; i < results.size(); ++i) names[node.outputs[i]] = results[i];
  }
  Names results;
  results.reserve(graph.memories.size() + graph.outputs.size());
  for (const Graph::Memory& memory : graph.memories) results.push_back(name_of(memory.next));
  for (const int v : graph.outputs) results.push_back(name_of(v));
  return results;
}

void WriteFunction(const Compiled& function, onnx::GraphProto& proto) {
  const Model& model = function.inference->model();
  Require(model.graph.memories.empty(), "ONNX", "a call of this function changes its parameters");
  std::set<Name> taken;
  const Builder g(proto, taken);
  proto.set_name("lode");
  for (int i = 0; i < std::ssize(function.inputs); ++i) {
    const TensorSpec& spec = function.inputs[i];
    Require(spec.levels < 2, "ONNX", "a model takes one sequence for each input, but input ", i,
            " has nested sequences: ", spec);
    onnx::ValueInfoProto& info = *proto.add_input();
    Declare(info, g.Fresh(Text("input", i)), ElementType(spec.dtype), spec.shape);
    if (spec.shape.rank() == 0) continue;
    info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim(0)->set_dim_param(
        Text(spec.levels > 0 ? "time" : "rows", i));
  }
  for (const TensorSpec& spec : function.outputs) {
    const Name name = g.Fresh(Text("output", proto.output_size()));
    Declare(*proto.add_output(), name, ElementType(spec.dtype), spec.shape);
  }
  const auto is_rounded = [](const Parameter& own) {
    return own.precision() != Precision::kFloat32;
  };
  if (std::ranges::any_of(model.parameters, is_rounded))
    LogWarning(
        "ONNX: the exported model multiplies in float32, whatever the parameters' precision");
  const auto weights = ManyParameters::Read(model.parameters);
  const Names names = WriteGraph(g, model.graph, [&](const Value& value) -> Name {
    if (value.source == Value::kInput) return proto.input(value.index).name();
    if (value.source == Value::kParameter) {
      return g.Constant(weights[value.index].value, model.parameters[value.index].name());
    }
    const Tensor& constant = model.constants[value.index];
    const LoD lod = constant.lod();
    Require(lod.levels() == 0 || (lod.levels() == 1 && lod.sequences(0) == 1), "ONNX",
            "a tensor is one sequence, but the function holds a constant with the LoD ", lod);
    return g.Constant(constant);
  });
  for (int i = 0; i < proto.output_size(); ++i) {
    g.Node("Identity", {names[i]}, {proto.output(i).name()});
  }
}

std::string Serialize(const Compiled& function) {
  onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.add_opset_import()->set_version(kOpset);
  model.set_producer_name("Lode");
  model.set_producer_version(std::string(kVersion));
  for (const auto& [key, value] : function.metadata) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  WriteFunction(function, *model.mutable_graph());
  Require(model.ByteSizeLong() < size_t{1} << 31, "ONNX", "a file holds less than 2 GiB");
  onnx::checker::check_model(model);
  return model.SerializeAsString();
}

}  // namespace
}  // namespace lode::internal::onnx_export

namespace lode {

absl::Status SaveOnnx(const Function& function, const std::string& path) {
  const internal::Compiled& compiled = internal::Compiled::Of(function, "SaveOnnx");
  try {
    return WriteFile(path, internal::onnx_export::Serialize(compiled));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(path + ": " + error.what());
  }
}

}  // namespace lode
