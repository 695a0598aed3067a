// Turns a whole model into a graph, by calling it on symbols.
//
// Each op is tried on a few small batches, the probes. That runs its rule, and shows which sizes of
// its results follow the batch. The values are made up, so an op may refuse some of the probes.
#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/autograd/recording.h"
#include "lode/framework/random.h"
#include "lode/framework/storage.h"
#include "lode/framework/tracer.h"
#include "lode/graph/compiled.h"

namespace lode::internal {
namespace {

constexpr std::string_view kCompile = "Compile";

// A value in each probe, undefined in those that an op has refused; or, if it is the same in all
// calls but for its values, just one tensor.
using Probes = std::vector<Tensor>;

// Zeros like `example`: no sequences; one item at each depth; and two sequences, of which the first
// has two children at each depth. Inputs of different depths then agree as far as they go.
Probes MakeUp(const TensorType& example) {
  Probes probes;
  for (const int64_t top : {0, 1, 2}) {
    std::vector<std::vector<int64_t>> lengths;
    int64_t items = top;
    for (int level = 0; level < example.lod.levels(); ++level) {
      lengths.emplace_back(items, 1);
      if (top < 2) continue;
      ++lengths.back()[0];
      ++items;
    }
    const Shape shape = example.shape.rank() > 0 ? example.shape.With(0, items) : Shape();
    probes.push_back(Access::Zeros({shape, example.dtype, LoD::FromLengths(lengths)}));
  }
  return probes;
}

class ModelTracer final : public Tracer {
 public:
  // `tape` is the one that was recording when `Compile` was called, if any.
  ModelTracer(const Parameters& known, const Recording* tape, bool training)
      : Tracer(kModel), known_(known), tape_(tape), training_(training) {}

  // Whether the graph depends on `training`.
  bool asked() const { return asked_; }

  Tensor AddInput(int index, Probes probes) {
    const uint16_t rows = probes[0].rank() > 0 ? 1 : 0;
    return SymbolOf(Add(std::move(probes), Value::kInput, index, rows));
  }

  TensorSpec SpecOf(const Tensor& tensor) {
    const int v = ValueOf(tensor);
    const TensorType& type = model_.graph.values[v].type;
    TensorSpec spec = {type.dtype, type.shape, type.lod.levels()};
    for (int axis = 0; axis < type.shape.rank(); ++axis) {
      if ((seen_[v].open_axes >> axis & 1) != 0) spec.shape = spec.shape.With(axis, -1);
    }
    return spec;
  }

  Model Finish(const std::vector<Tensor>& results) {
    for (const Tensor& result : results) model_.graph.outputs.push_back(ValueOf(result));
    model_.graph = Prune(std::move(model_.graph));
    return std::move(model_);
  }

  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override {
    Node node = {.op = op};
    bool open = false;
    bool blind = false;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      Require(inputs[i].defined(), op.name(), "operand ", i, " is an undefined tensor");
      node.inputs.push_back(ValueOf(inputs[i]));
      const Seen& seen = seen_[node.inputs.back()];
      open |= seen.open_axes != 0;
      blind |= seen.blind;
    }
    Tensors symbols;
    for (Probes& probes : Try(node)) {
      const uint16_t axes = OpenAxes(op.name(), probes, open, blind);
      const int place = static_cast<int>(model_.graph.nodes.size());
      node.outputs.push_back(Add(std::move(probes), Value::kComputed, place, axes));
      symbols.push_back(SymbolOf(node.outputs.back()));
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

  void Assign(const Parameter& parameter, const Tensor& value) override {
    const int next = ValueOf(Detach(value));
    Use& use = UseOf(parameter);
    std::vector<Graph::Memory>& memories = model_.graph.memories;
    std::erase_if(memories, [&](const Graph::Memory& old) { return old.initial == use.index; });
    memories.push_back({{parameter.shape(), parameter.dtype()}, use.index, next});
    use.value = next;
  }

 private:
  struct Seen {
    Probes probes;
    uint16_t open_axes;
    bool blind;  // Its rows follow the batch, though the probes do not show it.
  };
  struct Use {
    int index;  // In `Model::parameters`.
    int value;
  };

  Tensor Read(const Parameter& parameter, Tensor /*outside*/) override {
    return SymbolOf(UseOf(parameter).value);
  }

  Use& UseOf(const Parameter& parameter) {
    const auto [use, is_new] = uses_.try_emplace(ParameterWriter::Id(parameter));
    if (is_new) {
      const Hide hide;
      const int index = static_cast<int>(model_.parameters.size());
      use->second = {index, Add({parameter.value()}, Value::kParameter, index, 0)};
      model_.parameters.push_back(parameter);
    }
    return use->second;
  }

  Tensor SymbolOf(int v) const {
    const TensorType& type = model_.graph.values[v].type;
    const uint16_t axes = seen_[v].open_axes;
    return Access::Hollow(type, {id(), v, Origin::kTraced, axes % 2 == 1, axes});
  }

  int Add(Probes probes, Value::Kind source, int index, uint16_t open_axes) {
    TensorType type = Access::Type(*std::ranges::find_if(probes, &Tensor::defined));
    const bool blind = open_axes % 2 == 1 && !Varies(probes, 0);
    for (int axis = 0; axis < type.shape.rank(); ++axis) {
      if ((open_axes >> axis & 1) != 0) type.shape = type.shape.With(axis, 0);
    }
    if (open_axes % 2 == 1) type.lod = EmptyLoD(type.lod.levels());
    seen_.push_back({std::move(probes), open_axes, blind});
    return model_.graph.AddValue({std::move(type), source, index});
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
    // A snapshot that was taken earlier still stands for its parameter.
    if (origin.kind == Origin::kParameter || origin.kind == Origin::kFrozen) {
      for (const Parameter& parameter : known_.All()) {
        if (ParameterWriter::Id(parameter) != origin.owner) continue;
        return ValueOf(SymbolOf(UseOf(parameter).value).WithLoD(tensor.lod()));
      }
    }
    return ConstantOf(tensor);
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
    const int v = Add({own}, Value::kCaptured, static_cast<int>(model_.constants.size()), 0);
    constants_.emplace(Access::Data(own), v);
    model_.constants.push_back(std::move(own));
    return v;
  }

  // The probes of each of the node's outputs. Throws if the op takes none.
  std::vector<Probes> Try(const Node& node) const {
    const Hide hide;
    size_t count = 1;
    for (const int input : node.inputs) count = std::max(count, seen_[input].probes.size());
    std::vector<Probes> outputs;
    std::string fault = Text(node.op.name(), ": no small batch fits all the operands");
    for (size_t p = 0; p < count; ++p) {
      std::vector<Tensor> operands;
      operands.reserve(node.inputs.size());
      for (const int input : node.inputs) {
        const Probes& probes = seen_[input].probes;
        operands.push_back(probes[std::min(p, probes.size() - 1)]);
      }
      if (!std::ranges::all_of(operands, &Tensor::defined)) continue;
      try {
        Tensors results = Rerun(node.op, operands);
        if (outputs.empty()) outputs.resize(results.size(), Probes(count));
        outputs.resize(std::min(outputs.size(), results.size()));
        for (size_t i = 0; i < outputs.size(); ++i) outputs[i][p] = std::move(results[i]);
      } catch (const Error& error) {
        fault = error.what();
      }
    }
    if (outputs.empty()) throw Error(fault);
    return outputs;
  }

  static bool Varies(const Probes& probes, int axis) {
    const Tensor& first = *std::ranges::find_if(probes, &Tensor::defined);
    return std::ranges::any_of(probes, [&](const Tensor& probe) {
      return probe.defined() && probe.dim(axis) != first.dim(axis);
    });
  }

  // `open` if some operand has an open axis, and `blind` if one is.
  static uint16_t OpenAxes(std::string_view op, const Probes& probes, bool open, bool blind) {
    const auto found = std::ranges::find_if(probes, &Tensor::defined);
    Require(found != probes.end(), op, "a result is an undefined tensor");
    const Tensor& first = *found;
    for (const Tensor& probe : probes) {
      Require(!probe.defined() || (probe.rank() == first.rank() && probe.dtype() == first.dtype() &&
                                   probe.lod().levels() == first.lod().levels()),
              op, "cannot be compiled here, since the form of its result depends on the batch");
    }
    blind |= open && std::ranges::count_if(probes, &Tensor::defined) < 2;
    uint16_t axes = 0;
    for (int axis = 0; probes.size() > 1 && axis < first.rank(); ++axis) {
      const bool empty = first.dim(axis) == 0;
      const bool doubtful = axis == 0 ? blind || empty || first.lod().levels() > 0 : blind && empty;
      if (doubtful || Varies(probes, axis)) axes |= 1 << axis;
    }
    return axes;
  }

  const Parameters& known_;
  const Recording* tape_;
  const bool training_;
  bool asked_ = false;
  Model model_;
  std::vector<Seen> seen_;  // By value.
  std::map<uint64_t, Use> uses_;
  std::multimap<const std::byte*, int> constants_;
};

std::shared_ptr<Compiled> TraceOn(const std::vector<Probes>& probes, const Parameters& parameters,
                                  ModelCode code, const Recording* tape) {
  auto compiled = std::make_shared<Compiled>();
  compiled->parameters = parameters;
  for (const bool training : {false, true}) {
    ModelTracer tracer(parameters, tape, training);
    std::vector<Tensor> inputs(probes.size());
    for (int i = 0; i < std::ssize(probes); ++i) inputs[i] = tracer.AddInput(i, probes[i]);
    const std::vector<Tensor> results = code(inputs);
    Require(!results.empty(), kCompile, "the model returns no tensor");
    if (!training) {
      for (const Tensor& input : inputs) compiled->inputs.push_back(tracer.SpecOf(input));
      for (const Tensor& result : results) compiled->outputs.push_back(tracer.SpecOf(result));
    }
    (training ? compiled->training : compiled->inference).emplace(tracer.Finish(results));
    if (!tracer.asked()) break;
  }
  return compiled;
}

}  // namespace

std::shared_ptr<Compiled> TraceModel(const Parameters& parameters, ModelCode code,
                                     const std::vector<Tensor>& examples) {
  const Recording* tape = Recording::Active();
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  const RandomScope undraw;
  std::vector<Probes> probes;
  probes.reserve(examples.size());
  for (const Tensor& example : examples) {
    Require(example.defined(), kCompile, "example ", probes.size(), " is an undefined tensor");
    probes.push_back(MakeUp(Access::Type(example)));
  }
  std::string fault;
  try {
    return TraceOn(probes, parameters, code, tape);
  } catch (const Error& error) {
    fault = error.what();
  }
  if (std::ranges::any_of(examples, Access::IsTraced)) throw Error(fault);
  for (size_t i = 0; i < examples.size(); ++i) probes[i].push_back(Detach(examples[i]));
  std::shared_ptr<Compiled> compiled = TraceOn(probes, parameters, code, tape);
  for (const Tensor& example : examples) compiled->example.push_back(Access::Type(example));
  return compiled;
}

}  // namespace lode::internal
