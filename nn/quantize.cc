#include "lode/nn/quantize.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "lode/data/internal/quantized.h"
#include "lode/framework/log.h"
#include "lode/graph/compiled.h"
#include "lode/graph/plan/open.h"
#include "lode/rnn/call/body.h"

namespace lode {
namespace internal {
namespace {

constexpr std::string_view kQuantize = "Quantize";

// Follows a model's parameters to the ops that read them, and into steps.
class WeightUses {
 public:
  explicit WeightUses(const Model& model)
      : parameters_(model.parameters), uses_(parameters_.size()) {
    Follow(model.graph, [](const Value& source) {
      return source.source == Value::kParameter ? Holdings{{source.index}} : Holdings();
    });
  }

  // None unless the parameter is only ever a weight. If it is one in both ways, the first decides.
  std::optional<Channels> ChannelsOf(size_t parameter) const {
    return uses_[parameter].other ? std::nullopt : uses_[parameter].channels;
  }

 private:
  struct Use {
    std::optional<Channels> channels;
    bool other = false;
  };
  // A parameter whose elements a value has.
  struct Holding {
    int parameter;
    bool transposed = false;
    bool operator==(const Holding&) const = default;
  };
  using Holdings = std::vector<Holding>;

  void Follow(const Graph& graph, absl::FunctionRef<Holdings(const Value&)> of_source) {
    std::vector<Holdings> held(graph.values.size());
    for (int v = 0; v < graph.value_count(); ++v) {
      if (graph.Maker(v) == nullptr) held[v] = of_source(graph.values[v]);
    }
    for (const Node& node : graph.nodes) {
      int next = 1;
      const std::vector<const Body*> bodies = BodiesOf(node.op);
      for (const Body* body : bodies) {
        for (int i = 0; i < body->argument_count(); ++i) NoteOther(held[node.inputs[next + i]]);
        Follow(body->traced(), [&, first = next + body->argument_count()](const Value& source) {
          return source.source == Value::kCaptured ? held[node.inputs[first + source.index]]
                                                   : Holdings();
        });
        next += body->operand_count();
      }
      for (int i = 0; bodies.empty() && i < std::ssize(node.inputs); ++i)
        Note(node.op.traits(), i, graph.values[node.inputs[i]].type.shape, held[node.inputs[i]],
             held[node.outputs[0]]);
    }
    for (const int output : graph.outputs) NoteOther(held[output]);
    for (const Graph::Memory& memory : graph.memories) NoteOther(held[memory.next]);
  }

  // For operand `i` of an op, which has this `shape`.
  void Note(const OpTraits& traits, int i, const Shape& shape, const Holdings& operand,
            Holdings& result) {
    for (const auto [parameter, transposed] : operand) {
      const bool by_rows = traits.scaled_by_rows.Has(i);
      const Shape& whole = parameters_[parameter].shape();
      const bool is_one_of_a_stack = whole.rank() == 3 && shape == whole.Without(0);
      Use& use = uses_[parameter];
      if (traits.rearranges) {
        const Holding moved = {parameter, transposed != traits.transposes};
        if (std::ranges::count(result, moved) == 0) result.push_back(moved);
      } else if (traits.scaled_by_inner_rows.Has(i) || (by_rows && is_one_of_a_stack)) {
        if (!use.channels) use.channels = transposed ? Channels::kColumns : Channels::kInnerRows;
      } else if (by_rows || traits.scaled_by_columns.Has(i)) {
        if (!use.channels)
          use.channels = by_rows != transposed ? Channels::kRows : Channels::kColumns;
      } else if (!traits.tells_precision) {
        use.other = true;
      }
    }
  }

  void NoteOther(const Holdings& holdings) {
    for (const Holding& holding : holdings) uses_[holding.parameter].other = true;
  }

  const std::vector<Parameter>& parameters_;
  std::vector<Use> uses_;
};

}  // namespace
}  // namespace internal

void Quantize(const Function& function) {
  using internal::kQuantize;
  constexpr int64_t kWorthSaying = 16'384;  // Elements.
  const internal::Compiled& compiled = internal::Compiled::Of(function, kQuantize);
  internal::Require(compiled.parameters.dtype() == DType::kFloat32, kQuantize,
                    "the parameters are ", compiled.parameters.dtype(),
                    ", but only float32 can be quantised");
  const internal::Model model = Open(compiled.inference->model(), /*training=*/std::nullopt);
  const internal::WeightUses uses(model);
  std::vector<std::pair<Parameter, Tensor>> changes;
  for (const Parameter& parameter : compiled.parameters.All()) {
    const auto place = std::ranges::find(model.parameters, parameter);
    if (place == model.parameters.end() || parameter.is_statistic()) continue;
    const std::optional<internal::Channels> channels =
        uses.ChannelsOf(place - model.parameters.begin());
    const Tensor values = parameter.value();
    if (!channels || !SuitsInt8(values, *channels)) {
      if (values.rank() > 1 && values.size() >= kWorthSaying) {
        LogInfo(
            internal::Text(kQuantize, ": ", parameter.name(), " keeps its float32 values: ",
                           channels ? "it is too narrow" : "it is not only a product's weight"));
      }
      continue;
    }
    internal::Require(
        std::ranges::all_of(values.data<float>(), [](float value) { return std::isfinite(value); }),
        kQuantize, parameter.name(), " holds an infinity or a NaN, which int8 cannot");
    changes.emplace_back(parameter, RoundedToInt8(values, *channels));
  }
  internal::ManyParameters::Assign(std::move(changes));
  if (!compiled.parameters.All().empty()) compiled.parameters.SetPrecision(Precision::kInt8);
}

}  // namespace lode
