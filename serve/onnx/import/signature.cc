#include "lode/serve/onnx/import/signature.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "lode/graph/file/json.h"

namespace lode::internal::onnx_import {
namespace {

Port PortOf(const onnx::ValueInfoProto& info) {
  const onnx::TypeProto::Tensor& type = info.type().tensor_type();
  Port port = {info.name()};
  try {
    if (type.elem_type() != onnx::TensorProto::UNDEFINED) port.dtype = DTypeOf(type.elem_type());
  } catch (const Error& error) {
    Fail(Quoted(info.name()), error.what());
  }
  if (!type.has_shape()) return port;
  Dims& dims = port.dims.emplace();
  for (const onnx::TensorShapeProto::Dimension& dim : type.shape().dim()) {
    dims.push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
    port.labels.push_back(dim.dim_param());
  }
  return port;
}

void RequireAmong(const std::vector<Port>& ports, const std::string& name, const char* flag,
                  const char* kind) {
  if (std::ranges::count(ports, name, &Port::name) > 0) return;
  const auto quote = [](std::string* text, const Port& port) { *text += Quoted(port.name); };
  Fail(flag, "there is no ", kind, ' ', Quoted(name), " among ", absl::StrJoin(ports, ", ", quote));
}

Source SourceOf(const Port& port, const OnnxOptions& options) {
  Source source = {port.name, port.dtype, port.dims.value_or(Dims())};
  const std::string name = Quoted(port.name);
  const auto given = options.shapes.find(port.name);
  if (given != options.shapes.end()) source.dims.assign(given->second.begin(), given->second.end());
  Require(port.dims || given != options.shapes.end(), "shapes",
          "the file does not give the shape of ", name);
  const Dims declared = port.dims.value_or(Dims(source.dims.size(), -1));
  Require(declared.size() == source.dims.size(), "shapes", name, " has ", declared.size(),
          " axes, not ", source.dims.size());
  const int rank = static_cast<int>(declared.size());
  if (const auto time = options.time.find(port.name); time != options.time.end()) {
    Require(time->second >= -rank && time->second < rank, "time", name, " has no axis ",
            time->second);
    const int axis = source.time_axis = (time->second + rank) % rank;
    source.dims[axis] = 1;
    source.declared = declared[axis] > 1 ? declared[axis] : 0;
    source.length = declared[axis] >= 0 ? Text(declared[axis]) : port.dims ? port.labels[axis] : "";
    if (source.length.empty()) source.length = name;
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (axis == source.time_axis) continue;
    Require(source.dims[axis] >= 0, "shapes", "the file leaves axis ", axis, " of ", name,
            " open. Give its size, or name it as the axis of time");
    Require(declared[axis] < 0 || declared[axis] == source.dims[axis], "shapes", "axis ", axis,
            " of ", name, " has the size ", declared[axis], ", not ", source.dims[axis]);
  }
  ProductOf(source.dims);
  return source;
}

}  // namespace

std::vector<Port> InputsOf(const onnx::GraphProto& graph) {
  std::set<std::string_view> weights;
  for (const onnx::TensorProto& proto : graph.initializer()) weights.insert(proto.name());
  std::vector<Port> ports;
  for (const onnx::ValueInfoProto& info : graph.input()) {
    if (weights.contains(info.name())) continue;
    Needs(info.type().has_tensor_type(), "the input ", Quoted(info.name()), " is not a tensor");
    Needs(std::ssize(ports) < kMostStepSources, "the graph has over ", kMostStepSources, " inputs");
    ports.push_back(PortOf(info));
  }
  return ports;
}

std::vector<Port> OutputsOf(const onnx::GraphProto& graph) {
  Needs(graph.output_size() <= kMostStepSources, "the graph has over ", kMostStepSources,
        " outputs");
  std::vector<Port> ports;
  for (const onnx::ValueInfoProto& info : graph.output()) ports.push_back(PortOf(info));
  return ports;
}

Signature::Signature(const onnx::GraphProto& graph, const OnnxOptions& options)
    : outputs(options.outputs) {
  const std::vector<Port> takes = InputsOf(graph);
  const std::vector<Port> gives = OutputsOf(graph);
  std::set<std::string> next_states;
  for (const auto& [name, shape] : options.shapes) RequireAmong(takes, name, "shapes", "input");
  for (const auto& [name, axis] : options.time) RequireAmong(takes, name, "time", "input");
  for (const auto& [name, value] : options.constants)
    RequireAmong(takes, name, "constants", "input");
  for (const std::string& name : options.outputs) RequireAmong(gives, name, "outputs", "output");
  for (const auto& [name, next] : options.states) {
    RequireAmong(takes, name, "states", "input");
    RequireAmong(gives, next, "states", "output");
    next_states.insert(next);
  }
  for (const Port& port : takes) {
    const bool is_state = options.states.contains(port.name);
    const bool is_constant = options.constants.contains(port.name);
    Needs(is_state + is_constant + options.time.contains(port.name) <= 1, Quoted(port.name),
          " can be only one of a state, a constant and an input with an axis of time");
    (is_state ? states : is_constant ? constants : inputs).push_back(SourceOf(port, options));
  }
  for (const Port& port : gives) {
    if (options.outputs.empty() && !next_states.contains(port.name)) outputs.push_back(port.name);
  }
  Needs(!inputs.empty(), "no input is left for the function to take");
  Needs(!outputs.empty(), "no output is left for the function to give; name one in outputs");
}

}  // namespace lode::internal::onnx_import
