#include "lode/graph/function.h"

#include <algorithm>
#include <ostream>
#include <set>
#include <utility>

#include "absl/strings/str_replace.h"
#include "lode/autograd/tape.h"
#include "lode/data/internal/input.h"
#include "lode/graph/compiled.h"

namespace lode {
namespace {

using internal::Access;
using internal::Compiled;
using internal::Require;
using internal::Value;

constexpr std::string_view kFunction = "Function";

bool Fits(const Tensor& input, const TensorSpec& spec) {
  const internal::TensorType& type = Access::Type(input);
  const auto same = [](int64_t own, int64_t wanted) { return wanted < 0 || own == wanted; };
  // What works row by row can take one row of each live sequence; the other ops will object.
  const bool rows_of_step = Access::IsSymbol(input) && type.lod.levels() == 0;
  return type.dtype == spec.dtype && std::ranges::equal(type.shape, spec.shape, same) &&
         (type.lod.levels() == spec.levels || rows_of_step);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const TensorSpec& spec) {
  out << spec.dtype << ' ' << absl::StrReplaceAll(internal::Text(spec.shape), {{"-1", "*"}});
  if (spec.levels == 0) return out << ", no LoD";
  return out << ", " << spec.levels << (spec.levels == 1 ? " LoD level" : " LoD levels");
}

const Compiled& Compiled::Of(const Function& function, std::string_view who) {
  Require(function.defined(), who, "the function is undefined");
  return *function.compiled_;
}

Function Compiled::Handle(std::shared_ptr<const Compiled> compiled) {
  Function function;
  function.compiled_ = std::move(compiled);
  return function;
}

void Compiled::Rename(std::vector<std::string> of_inputs, std::vector<std::string> of_outputs) {
  Require(of_inputs.size() == inputs.size() && of_outputs.size() == outputs.size(), kFunction,
          "it has ", inputs.size(), " inputs and ", outputs.size(), " outputs, but was given ",
          of_inputs.size(), " and ", of_outputs.size(), " names");
  std::set<std::string_view> taken;
  for (const std::vector<std::string>* names : {&of_inputs, &of_outputs}) {
    for (const std::string& name : *names) {
      Require(!name.empty() && taken.insert(name).second, kFunction, "the name ", Quoted(name),
              " is empty, or is given twice");
    }
  }
  input_names = std::move(of_inputs);
  output_names = std::move(of_outputs);
}

std::vector<std::string> internal::NumberedNames(std::string_view stem, size_t count) {
  std::vector<std::string> names(count);
  for (size_t i = 0; i < count; ++i) names[i] = Text(stem, i);
  return names;
}

void internal::RequireFits(const Tensor& input, const TensorSpec& spec, std::string_view name,
                           std::string_view who) {
  Require(input.defined(), who, name, " is an undefined tensor");
  const TensorType& type = Access::Type(input);
  Require(Fits(input, spec), who, name, " must be ", spec, ", but it is ",
          TensorSpec{type.dtype, type.shape, type.lod.levels()});
}

Function internal::CompileModel(const Parameters& parameters, ModelCode model,
                                const std::vector<Tensor>& examples) {
  return Compiled::Handle(TraceModel(parameters, model, examples));
}

const Parameters& Function::parameters() const { return Compiled::Of(*this, kFunction).parameters; }
const Metadata& Function::metadata() const { return Compiled::Of(*this, kFunction).metadata; }
const std::vector<TensorSpec>& Function::inputs() const {
  return Compiled::Of(*this, kFunction).inputs;
}
const std::vector<TensorSpec>& Function::outputs() const {
  return Compiled::Of(*this, kFunction).outputs;
}

const std::vector<std::string>& Function::input_names() const {
  return Compiled::Of(*this, kFunction).input_names;
}
const std::vector<std::string>& Function::output_names() const {
  return Compiled::Of(*this, kFunction).output_names;
}

Function Function::WithNames(std::vector<std::string> inputs,
                             std::vector<std::string> outputs) const {
  const Compiled& own = Compiled::Of(*this, kFunction);
  const auto named = std::make_shared<Compiled>();
  named->parameters = own.parameters;
  named->metadata = own.metadata;
  named->inputs = own.inputs;
  named->outputs = own.outputs;
  named->example = own.example;
  named->inference.emplace(own.inference->model());
  if (own.training) named->training.emplace(own.training->model());
  named->Rename(std::move(inputs), std::move(outputs));
  return Compiled::Handle(named);
}

std::vector<Tensor> Function::Call(absl::Span<const Tensor> inputs) const {
  const Compiled& own = Compiled::Of(*this, kFunction);
  Require(inputs.size() == own.inputs.size(), kFunction, "takes ", own.inputs.size(),
          " inputs, but was given ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !Fits(inputs[i], own.inputs[i]))
      internal::RequireFits(inputs[i], own.inputs[i], internal::Text("input ", i), kFunction);
  }
  return (own.training && IsTraining() ? own.training : own.inference)->Run(inputs);
}

Tensor Function::CallForOne(absl::Span<const Tensor> inputs) const {
  Require(outputs().size() == 1, kFunction, "has ", outputs().size(), " results; use Call");
  return std::move(Call(inputs)[0]);
}

Explanation Function::Explain() const {
  const internal::Model& model = Compiled::Of(*this, kFunction).inference->model();
  const internal::Graph& graph = model.graph;
  const auto describe = [&](int v) {
    const internal::TensorType& type = graph.values[v].type;
    return Describe(type, type.shape.rows() == 0 ? "*" : "");
  };
  internal::Diagram diagram = {{{"given"}, {"ops"}, {"results"}}};
  const std::vector<int> uses = graph.UseCounts();
  for (int v = 0; v < graph.value_count(); ++v) {
    const Value& value = graph.values[v];
    if (value.source == Value::kComputed || uses[v] == 0) continue;
    const std::string label = value.source == Value::kInput ? internal::Text("input ", value.index)
                              : value.source == Value::kCaptured
                                  ? "constant"
                                  : model.parameters[value.index].name();
    diagram.sections[0].lines.push_back({label, {}, {v}, describe(v)});
  }
  for (const internal::Node& node : graph.nodes) {
    diagram.sections[1].lines.push_back({std::string(node.op.name()),
                                         {node.inputs.begin(), node.inputs.end()},
                                         {node.outputs.begin(), node.outputs.end()},
                                         describe(node.outputs[0])});
  }
  for (const int output : graph.outputs) diagram.sections[2].lines.push_back({"result", {output}});
  return Explanation(std::move(diagram));
}

}  // namespace lode
