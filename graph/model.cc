#include "lode/graph/model.h"

#include <algorithm>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/framework/tracer.h"
#include "lode/graph/plan/regions.h"

namespace lode::internal {

ModelRunner::ModelRunner(Model model)
    : model_(std::move(model)), derived_from_(model_.graph.values.size()) {
  const Graph& graph = model_.graph;
  const std::vector<int> uses = graph.UseCounts();
  for (int v = 0; v < graph.value_count(); ++v) {
    const Value& value = graph.values[v];
    if (value.source == Value::kComputed || uses[v] == 0) continue;
    sources_.push_back(v);
    if (value.source == Value::kParameter) read_.push_back(model_.parameters[value.index]);
  }
  const std::vector<bool> fixed = graph.FromWeightsAlone();
  for (const Node& node : graph.nodes) {
    if (!fixed[node.outputs[0]]) continue;
    derived_nodes_.push_back(node);
    for (const int input : node.inputs) derived_from_[input] = true;
  }
}

ModelRunner::Weights ModelRunner::ReadWeights() const {
  std::vector<ManyParameters::Snapshot> snapshots = ManyParameters::Read(read_);
  auto next = snapshots.begin();
  Weights weights = {Frame(model_.graph.values.size())};
  for (const int v : sources_) {
    const Value& value = model_.graph.values[v];
    if (value.source == Value::kCaptured) weights.frame[v] = model_.constants[value.index];
    if (value.source != Value::kParameter) continue;
    if (derived_from_[v]) weights.versions.push_back(next->version);
    weights.frame[v] = std::move(next->value);
    ++next;
  }
  return weights;
}

void ModelRunner::FillDerived(Weights& weights) const {
  const auto is_current = [&](const Derived& known) { return known.versions == weights.versions; };
  const auto derive = [&] {
    Derived fresh = {weights.versions};
    for (const Node& node : derived_nodes_) {
      Rerun(node, weights.frame);
      for (const int v : node.outputs) fresh.values.emplace_back(v, weights.frame[v]);
    }
    return fresh;
  };
  const std::shared_ptr<const Derived> derived = derived_.Get(is_current, derive);
  for (const auto& [v, tensor] : derived->values) weights.frame[v] = tensor;
}

std::vector<Tensor> ModelRunner::Run(absl::Span<const Tensor> inputs) const {
  const Graph& graph = model_.graph;
  Weights weights = ReadWeights();
  // A tape or a tracer must see what is derived from the parameters.
  if (Recording::Active() == nullptr && Tracer::Current() == nullptr) FillDerived(weights);
  Frame& frame = weights.frame;
  for (const int v : sources_) {
    if (graph.values[v].source == Value::kInput) frame[v] = inputs[graph.values[v].index];
  }
  // Whoever keeps the calls will save them, or plan them with its own.
  if (Tracer::OfModel() != nullptr) {
    Interpret(graph, frame);
  } else {
    Interpret(*planned_.Get([&] { return PairRecurrences(FindRegions(graph)); }), frame);
  }
  for (const Graph::Memory& memory : graph.memories)
    model_.parameters[memory.initial].Assign(frame[memory.next]);
  return graph.OutputsIn(frame);
}

}  // namespace lode::internal
