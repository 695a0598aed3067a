// Turns a whole model into a graph, by calling it on symbols.
//
// Each op's rule gives the types of its results, in which a size is a number or unknown. The same
// rules follow the examples' types through the graph, for what a rule cannot check without sizes.
#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/autograd/result_types.h"
#include "lode/autograd/tape.h"
#include "lode/autograd/trials.h"
#include "lode/framework/allowance.h"
#include "lode/framework/random.h"
#include "lode/framework/storage.h"
#include "lode/framework/tracer.h"
#include "lode/graph/compiled.h"

namespace lode::internal {
namespace {

constexpr std::string_view kCompile = "Compile";

TensorSpec SpecOf(const Tensor& tensor) {
  return {tensor.dtype(), SizesOf(tensor), LoDOf(tensor).levels()};
}

class ModelTracer final : public Tracer {
 public:
  // `tape` is the one that was recording when `Compile` was called, if any.
  ModelTracer(const Parameters& known, const Recording* tape, bool training)
      : Tracer(kModel), known_(known), tape_(tape), training_(training) {}

  // Whether the graph depends on `training`, and whether an op could be traced only on the
  // examples.
  bool asked() const { return asked_; }
  bool needed_examples() const { return needed_examples_; }

  Tensor AddInput(int index, const Tensor& example) {
    SymbolType type = SymbolType::Of(example);
    if (example.rank() > 0) type.Forget(0);
    const int v = Add(type, Value::kInput, index);
    if (ShapeOf(example).rows() > 0) on_examples_[v] = SymbolType::Of(example);
    return SymbolOf(v);
  }

  Model Finish(const std::vector<Tensor>& results) {
    for (const Tensor& result : results) model_.graph.outputs.push_back(ValueOf(result));
    model_.graph = Prune(std::move(model_.graph));
    return std::move(model_);
  }

  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override {
    Node node = {.op = op};
    for (int i = 0; i < std::ssize(inputs); ++i) {
      Require(inputs[i].defined(), op.name(), "operand ", i, " is an undefined tensor");
      node.inputs.push_back(ValueOf(inputs[i]));
    }
    std::optional<ResultTypes> results = DeclaredTypes(op, OperandsOf(node, false));
    SymbolTypes on_examples = OnExamples(node, results && results->pins);
    if (!results) results = {.types = Try(node, on_examples), .tried = true};

    Tensors symbols;
    for (size_t i = 0; i < results->types.size(); ++i) {
      const SymbolType& type = results->types[i];
      const int v = Add(type, Value::kComputed, static_cast<int>(model_.graph.nodes.size()));
      if (i < on_examples.size()) on_examples_[v] = std::move(on_examples[i]);
      if (results->tried) node.tried_sizes.push_back(type.sizes());
      node.outputs.push_back(v);
      symbols.push_back(SymbolOf(v));
    }
    node.results = static_cast<int>(node.outputs.size());
    model_.graph.nodes.push_back(std::move(node));
    return symbols;
  }

  Tensor Symbol(const Origin& origin) const override { return SymbolOf(origin.slot); }
  Tensor Keys(const Origin& /*symbol*/, bool /*per_sequence*/) override { return {}; }
  bool Training() override {
    asked_ = true;
    return training_;
  }

  bool Has(const Parameter& parameter) const override {
    return std::ranges::count(known_.All(), parameter) > 0;
  }

  void Assign(const Parameter& parameter, const Tensor& value) override {
    const int next = ValueOf(Detach(value).WithLoD({}));
    Use& use = UseOf(parameter);
    std::vector<Graph::Memory>& memories = model_.graph.memories;
    std::erase_if(memories, [&](const Graph::Memory& old) { return old.initial == use.index; });
    memories.push_back({{parameter.shape(), parameter.dtype()}, use.index, next});
    use.latest = next;
  }

 private:
  struct Use {
    int index;   // In `Model::parameters`.
    int first;   // Its value as a call begins.
    int latest;  // Its value after what the model has assigned so far.
  };

  Tensor Read(const Parameter& parameter, Tensor /*outside*/) override {
    return SymbolOf(UseOf(parameter).latest);
  }

  Use& UseOf(const Parameter& parameter) {
    const auto [use, is_new] = uses_.try_emplace(ParameterWriter::Id(parameter));
    if (is_new) {
      const int index = static_cast<int>(model_.parameters.size());
      const int v = Add({{parameter.shape(), parameter.dtype()}}, Value::kParameter, index);
      use->second = {index, v, v};
      model_.parameters.push_back(parameter);
    }
    return use->second;
  }

  Tensor SymbolOf(int v) const {
    return SymbolType{model_.graph.values[v].type, open_axes_[v]}.AsSymbol(id(), v);
  }

  int Add(const SymbolType& type, Value::Kind source, int index) {
    SpendOnValue();
    open_axes_.push_back(type.open_axes);
    return model_.graph.AddValue({type.type, source, index});
  }

  int ValueOf(const Tensor& tensor) {
    Require(tensor.defined(), kCompile, "a result is an undefined tensor");
    const Origin& origin = Access::OriginOf(tensor);
    if (origin.symbolic()) {
      Require(&Of(origin, kCompile) == this, kCompile,
              "a tensor of a step, or of Grad or Jvp, has left it");
      return origin.slot;
    }
    Require(origin.kind != Origin::kRecorded || tape_ == nullptr || !tape_->Reaches(tensor),
            kCompile,
            "the model captures a tensor of the live tape, whose gradient would be lost; make it "
            "an input, or Detach it");
    if (const Parameter parameter = StillHolding(tensor); parameter.defined())
      return ValueOf(SymbolOf(UseOf(parameter).first).WithLoD(tensor.lod()));
    return ConstantOf(tensor);
  }

  // The parameter that `tensor` is a snapshot of, unless that has changed since. A snapshot keeps
  // its memory alive, so a parameter that has changed lies elsewhere.
  Parameter StillHolding(const Tensor& tensor) const {
    const Origin& origin = Access::OriginOf(tensor);
    if (origin.kind != Origin::kParameter && origin.kind != Origin::kFrozen) return {};
    const Hide hide;
    for (const Parameter& parameter : known_.All()) {
      if (ParameterWriter::Id(parameter) != origin.owner) continue;
      if (Access::Data(parameter.value()) == Access::Data(tensor)) return parameter;
    }
    return {};
  }

  int ConstantOf(const Tensor& tensor) {
    const auto [first, last] = constants_.equal_range(Access::Data(tensor));
    for (const auto& [data, v] : std::ranges::subrange(first, last)) {
      const TensorType& type = model_.graph.values[v].type;
      if (type.shape == tensor.shape() && type.dtype == tensor.dtype() && type.lod == tensor.lod())
        return v;
    }
    Tensor own = Access::Alias(tensor, Access::Type(tensor));
    if (Access::StorageOf(own)->borrowed()) Access::Own(own);
    const int index = static_cast<int>(model_.constants.size());
    const int v = Add(SymbolType::Of(own), Value::kCaptured, index);
    constants_.emplace(Access::Data(own), v);
    model_.constants.push_back(std::move(own));
    return v;
  }

  // The node's constants, and symbols for the rest: of any call, or of one `on_examples`.
  Tensors OperandsOf(const Node& node, bool on_examples) const {
    Tensors operands;
    for (const int v : node.inputs) {
      const Value& value = model_.graph.values[v];
      if (value.source == Value::kCaptured) {
        operands.push_back(model_.constants[value.index]);
      } else if (on_examples && on_examples_.contains(v)) {
        operands.push_back(on_examples_.at(v).AsSymbol(id(), v));
      } else {
        operands.push_back(SymbolOf(v));
      }
    }
    return operands;
  }

  // The types of the node's results on the examples, or none. An example need not suit an op that
  // takes other sizes, but it must suit one that `pins` a size.
  SymbolTypes OnExamples(const Node& node, bool pins) const {
    if (std::ranges::none_of(node.inputs, [&](int v) { return on_examples_.contains(v); }))
      return {};
    try {
      return DeclaredTypes(node.op, OperandsOf(node, true)).value_or(ResultTypes()).types;
    } catch (const Error&) {
      if (pins) throw;
      return {};
    }
  }

  // For an op that does not declare its results. If it refuses every trial, it gets the sizes of
  // the examples, and what it makes of them is put in `on_examples`.
  SymbolTypes Try(const Node& node, SymbolTypes& on_examples) {
    try {
      return TryOut(node.op, OperandsOf(node, false));
    } catch (const NotKnown&) {
      on_examples = TryOut(node.op, OperandsOf(node, true));
    }
    needed_examples_ = true;
    SymbolTypes types = on_examples;
    for (SymbolType& symbol : types) {
      if (symbol.type.shape.rank() > 0) symbol.Forget(0);
    }
    return types;
  }

  const Parameters& known_;
  const Recording* tape_;
  const bool training_;
  bool asked_ = false;
  bool needed_examples_ = false;
  Model model_;
  std::vector<uint16_t> open_axes_;        // By value.
  std::map<int, SymbolType> on_examples_;  // By value, where the examples tell more.
  std::map<uint64_t, Use> uses_;
  std::multimap<const std::byte*, int> constants_;
};

}  // namespace

std::shared_ptr<Compiled> TraceModel(const Parameters& parameters, ModelCode code,
                                     const std::vector<Tensor>& examples) {
  const Recording* tape = Recording::Active();
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  const RandomScope undraw;
  auto compiled = std::make_shared<Compiled>();
  compiled->parameters = parameters;
  for (const bool training : {false, true}) {
    ModelTracer tracer(parameters, tape, training);
    std::vector<Tensor> inputs(examples.size());
    for (int i = 0; i < std::ssize(examples); ++i) {
      Require(examples[i].defined(), kCompile, "example ", i, " is an undefined tensor");
      inputs[i] = tracer.AddInput(i, examples[i]);
    }
    const std::vector<Tensor> results = code(inputs);
    Require(!results.empty(), kCompile, "the model returns no tensor");
    (training ? compiled->training : compiled->inference).emplace(tracer.Finish(results));
    if (!training) {
      for (const Tensor& input : inputs) compiled->inputs.push_back(SpecOf(input));
      for (const Tensor& result : results) compiled->outputs.push_back(SpecOf(result));
      compiled->input_names = NumberedNames("input", inputs.size());
      compiled->output_names = NumberedNames("output", results.size());
    }
    if (tracer.needed_examples() && compiled->example.empty()) {
      for (const Tensor& example : examples) compiled->example.push_back(Access::Type(example));
    }
    if (!tracer.asked()) break;
  }
  return compiled;
}

}  // namespace lode::internal
