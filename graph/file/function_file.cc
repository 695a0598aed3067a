// A function in a safetensors file: its parameters by name, and the rest as JSON in the metadata.
#include "lode/graph/file/function_file.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "lode/autograd/tape.h"
#include "lode/data/internal/constants.h"
#include "lode/data/internal/input.h"
#include "lode/data/internal/tensor_file.h"
#include "lode/framework/allowance.h"
#include "lode/framework/tracer.h"
#include "lode/graph/compiled.h"
#include "lode/graph/file/json.h"

namespace lode::internal {
namespace {

// Version 2 may have constants among the tensors, and version 3 precisions. A file is written as
// the first version that has all it needs.
constexpr int kGraphVersion = 3;

// A parameter's `value` as a constant. It may be a stand-in of `WithValues`, or a symbol.
Tensor ValuesToSave(const std::string& name, const Tensor& value) {
  Require(Access::StorageOf(value) != nullptr, "Function::Save", name,
          " has no values while a function is traced; save outside Compile");
  return Access::Alias(value, {ShapeOf(value), value.dtype()});
}

// A model's sources name its own lists; in the file they name the function's parameters, and a list
// of constants.
Json ModelToJson(const Model& model, const std::map<uint64_t, int>& places,
                 ConstantWriter& writer) {
  Graph graph = model.graph;
  Json constants = Json::array();
  const std::vector<int> uses = graph.UseCounts();
  const auto place_of = [&](int index) {
    const auto found = places.find(ParameterWriter::Id(model.parameters[index]));
    return found != places.end() ? found->second : -1;
  };
  for (int v = 0; v < graph.value_count(); ++v) {
    Value& value = graph.values[v];
    if (value.source == Value::kComputed || value.source == Value::kInput) continue;
    if (uses[v] == 0) {
      value.source = Value::kComputed;  // By no node, so it is left out.
      continue;
    }
    if (value.source == Value::kCaptured) {
      constants.push_back(writer.Write(model.constants[value.index]));
    } else if (place_of(value.index) < 0) {
      const Parameter& stranger = model.parameters[value.index];
      LogWarning(Text("Function::Save: ", stranger.name(),
                      " is not among the function's parameters, and is saved as a constant"));
      constants.push_back(writer.Write(ValuesToSave(stranger.name(), stranger.value())));
    } else {
      value.index = place_of(value.index);
      continue;
    }
    value = {.source = Value::kCaptured, .index = static_cast<int>(constants.size()) - 1};
  }
  for (Graph::Memory& memory : graph.memories) memory.initial = place_of(memory.initial);
  std::erase_if(graph.memories, [](const Graph::Memory& memory) { return memory.initial < 0; });
  Json json = ToJson(graph);
  json["constants"] = std::move(constants);
  return json;
}

// Puts the graph and its constants in `file`.
void WriteGraph(const Compiled& function, TensorFile& file) {
  Json json = {{"parameters", Json::array()}, {"inputs", Json::array()}};
  std::map<uint64_t, int> places;
  const std::string& scope = function.parameters.scope();
  bool has_precision = false;
  for (const Parameter& parameter : function.parameters.All()) {
    places.emplace(ParameterWriter::Id(parameter), places.size());
    const std::string name = parameter.name().substr(scope.empty() ? 0 : scope.size() + 1);
    Json own = {{"name", name}};
    has_precision |= WritePrecision(parameter.precision(), own);
    if (parameter.precision() == Precision::kInt8) file.quantized.insert(name);
    if (parameter.frozen()) own[parameter.is_statistic() ? "statistic" : "frozen"] = true;
    if (!parameter.pinned_rows().empty()) own["pinned"] = parameter.pinned_rows();
    json["parameters"].push_back(std::move(own));
  }
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    const auto& [dtype, shape, levels] = function.inputs[i];
    const TensorType empty = {shape.rank() > 0 ? shape.With(0, 0) : shape, dtype, EmptyLoD(levels)};
    json["inputs"].push_back(ToJson(function.example.empty() ? empty : function.example[i]));
  }
  if (function.input_names != NumberedNames("input", function.inputs.size()) ||
      function.output_names != NumberedNames("output", function.outputs.size())) {
    json["names"] = {{"inputs", function.input_names}, {"outputs", function.output_names}};
  }
  ConstantWriter writer(file);
  json["inference"] = ModelToJson(function.inference->model(), places, writer);
  if (function.training) json["training"] = ModelToJson(function.training->model(), places, writer);
  json["version"] = file.constants.empty() ? 1 : 2;
  if (has_precision || writer.wrote_precision()) json["version"] = kGraphVersion;
  file.graph = json.dump();
}

Parameters ReadParameters(const Json& list, const TensorMap& tensors) {
  const auto wide = [](const auto& entry) { return entry.second.dtype() == DType::kFloat64; };
  Parameters parameters(
      {.dtype = std::ranges::any_of(tensors, wide) ? DType::kFloat64 : DType::kFloat32});
  for (const Json& own : ItemsIn(list, kBytesForTensor)) {
    const std::string name = own.at("name");
    SpendIfEmpty(tensors.at(name).shape());
    const Parameter parameter = own.value("statistic", false)
                                    ? parameters.AddStatistic(name, tensors.at(name))
                                    : parameters.Add(name, tensors.at(name));
    parameter.SetFrozen(own.value("frozen", false));
    parameter.SetPrecision(ReadPrecision(own));
    if (!own.contains("pinned")) continue;
    for (const Json& row : ItemsIn(own["pinned"], 3 * sizeof(int64_t)))
      parameter.PinRow(WholeNumber(row, 0, parameter.shape().rows() - 1));
  }
  return parameters;
}

Model ReadModel(GraphReader& reader, const Json& json, const Parameters& parameters,
                const TensorFile& file) {
  Model model = {reader.ReadGraph(json), {}, parameters.All()};
  for (const Json& constant : ItemsIn(json.at("constants"), kBytesForTensor / 2))
    model.constants.push_back(ReadConstant(constant, file));
  return model;
}

// Applies the ops of a model that nothing has checked yet.
std::vector<Tensor> Interpret(const Model& model, const std::vector<Tensor>& inputs) {
  const Frame frame = Interpret(model.graph, [&](const Value& source) -> Tensor {
    if (source.source == Value::kInput) return Named<Tensor>(inputs, source.index);
    if (source.source == Value::kCaptured) return Named<Tensor>(model.constants, source.index);
    if (source.source != Value::kParameter) Refuse("a model has a source that belongs in a step");
    return Named<Parameter>(model.parameters, source.index);
  });
  for (const Graph::Memory& memory : model.graph.memories)
    Named<Parameter>(model.parameters, memory.initial).Assign(frame[memory.next]);
  return model.graph.OutputsIn(frame);
}

// The graph is checked by tracing it afresh, which runs every op's rule.
Function ReadGraph(const TensorFile& file) {
  if (file.graph.empty()) {
    Refuse(
        "the file holds weights but no graph; load it into its model with Parameters::Load, and "
        "save a Function of that");
  }
  ThreadState limits = {.thread_limit = 1, .allowance = AllowanceFor(file)};
  const ThreadState::Lend lend(limits);
  int64_t tree_bytes = 0;
  Json json = ParseWithinLimits(file.graph, tree_bytes);
  const int64_t version = WholeNumber(json.at("version"), 1, int64_t{1} << 62);
  if (version > kGraphVersion) {
    Refuse("graph version ", version, " is newer than version ", kGraphVersion,
           ", the last that this release of Lode reads");
  }
  const Parameters parameters = ReadParameters(json.at("parameters"), file.tensors);
  if (std::ssize(ItemsIn(json.at("inputs"))) > kMostStepSources)
    Refuse("the function has over the limit of ", kMostStepSources, " inputs");
  std::vector<Tensor> examples;
  for (const Json& input : ItemsIn(json["inputs"]))
    examples.push_back(Access::Zeros(ReadType(input)));
  GraphReader reader;
  const Model inference = ReadModel(reader, json.at("inference"), parameters, file);
  std::optional<Model> training;
  if (json.contains("training")) training = ReadModel(reader, json["training"], parameters, file);
  const Json names = std::move(json["names"]);
  json = nullptr;
  limits.allowance += tree_bytes;

  const auto code = [&](const std::vector<Tensor>& inputs) {
    return Interpret(training && IsTraining() ? *training : inference, inputs);
  };
  std::shared_ptr<Compiled> compiled = TraceModel(parameters, code, examples);
  compiled->metadata = file.tensors.metadata;
  if (!names.is_null()) compiled->Rename(names.at("inputs"), names.at("outputs"));
  return Compiled::Handle(std::move(compiled));
}

}  // namespace

Function ReadFunction(Input& input) {
  try {
    return ReadGraph(ReadTensorFile(input));
  } catch (const Json::exception& error) {
    Refuse("the graph is damaged: ", error.what());
  }
}

}  // namespace lode::internal

namespace lode {

absl::Status Function::Save(const std::string& path, const Metadata& more) const {
  const internal::Compiled& own = internal::Compiled::Of(*this, "Function::Save");
  internal::TensorFile file = {own.parameters.ToTensors()};
  file.tensors.metadata = more;
  file.tensors.metadata.insert(own.metadata.begin(), own.metadata.end());
  const absl::Status status = internal::Guard(path, [&] {
    try {
      for (auto& [name, tensor] : file.tensors) tensor = internal::ValuesToSave(name, tensor);
      internal::WriteGraph(own, file);
      const internal::Tracer::Hide hide;
      // What could not be loaded again is refused now, while the model still exists.
      internal::ReadGraph(file);
    } catch (const internal::Json::exception& error) {
      internal::Refuse("the graph cannot be written: ", error.what());
    }
  });
  return status.ok() ? internal::SaveTensorFile(path, file) : status;
}

absl::StatusOr<Function> LoadFunction(const std::string& path) {
  return internal::ReadWith(internal::Location::File(path), internal::ReadFunction);
}

absl::StatusOr<Function> ParseFunction(std::string_view bytes) {
  return internal::ReadWith(internal::Location::Memory(bytes), internal::ReadFunction);
}

}  // namespace lode
