#include "lode/graph/model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "lode/autograd/fork.h"
#include "lode/autograd/recording.h"
#include "lode/framework/tracer.h"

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
  PlanTurns();

  std::vector<bool> read_later(graph.values.size());
  for (const int output : graph.outputs) read_later[output] = true;
  for (const Graph::Memory& memory : graph.memories) read_later[memory.next] = true;
  for (Turn& turn : std::views::reverse(turns_)) {
    const auto meet = [&](int v) {
      if (!read_later[v]) turn.dead.push_back(v);
      read_later[v] = true;
    };
    for (const int n : turn.nodes) {
      std::ranges::for_each(graph.nodes[n].outputs, meet);
      std::ranges::for_each(graph.nodes[n].inputs, meet);
    }
  }
}

// An op that is made of others and reads weights, such as a recurrence, leaves threads waiting. So
// it is held back until its result is needed, and runs beside the next such op if that comes first.
void ModelRunner::PlanTurns() {
  const Graph& graph = model_.graph;
  std::vector<bool> derived(graph.values.size());
  for (const int v : sources_) derived[v] = graph.values[v].source != Value::kInput;
  std::optional<Turn> held;
  const auto release = [&] {
    if (held) turns_.push_back(*std::exchange(held, {}));
  };
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    Turn turn = {.nodes = {n}, .derived = !node.op.traits().draws};
    for (const int input : node.inputs) {
      const Value& value = graph.values[input];
      turn.derived &= derived[input];
      if (derived[input] && value.type.shape.rank() > 1)
        turn.weights += value.type.shape.elements();
      if (held && value.source == Value::kComputed && value.index == held->nodes[0]) release();
    }
    for (const int output : node.outputs) derived[output] = turn.derived;
    for (const int input : node.inputs) {
      if (turn.derived) derived_from_[input] = true;
    }
    if (turn.derived || turn.weights == 0 || node.op.def().expand == nullptr) {
      turns_.push_back(std::move(turn));
    } else if (held) {
      held->nodes.push_back(n);
      release();
    } else {
      held = std::move(turn);
    }
  }
  release();
}

void ModelRunner::Take(const Turn& turn, Frame& frame) const {
  const auto node = [&](int64_t i) -> const Node& { return model_.graph.nodes[turn.nodes[i]]; };
  if (turn.nodes.size() == 1) return Rerun(node(0), frame);
  const int64_t rows = ShapeOf(frame[node(0).inputs[0]]).rows();
  const int64_t cycles = std::min<int64_t>(rows, 1 << 20) * (turn.weights / 16);
  std::vector<std::vector<Tensor>> results =
      SideBySide(std::ssize(turn.nodes), cycles, [&](int64_t i) {
        Rerun(node(i), frame);
        std::vector<Tensor> outputs;
        outputs.reserve(node(i).outputs.size());
        for (const int output : node(i).outputs) outputs.push_back(std::move(frame[output]));
        return outputs;
      });
  for (int i = 0; i < std::ssize(results); ++i) {
    for (size_t j = 0; j < results[i].size(); ++j)
      frame[node(i).outputs[j]] = std::move(results[i][j]);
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

void ModelRunner::FillDerived(std::vector<uint64_t> versions, Frame& frame) const {
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Derived> known = derived_;
  lock.unlock();
  if (known != nullptr && known->versions == versions) {
    for (const auto& [v, tensor] : known->values) frame[v] = tensor;
    return;
  }
  Derived fresh = {std::move(versions)};
  for (const Turn& turn : turns_) {
    if (!turn.derived) continue;
    Take(turn, frame);
    for (const int v : model_.graph.nodes[turn.nodes[0]].outputs)
      fresh.values.emplace_back(v, frame[v]);
  }
  known = std::make_shared<const Derived>(std::move(fresh));
  lock.lock();
  derived_.swap(known);
}

std::vector<Tensor> ModelRunner::Run(absl::Span<const Tensor> inputs) const {
  const Graph& graph = model_.graph;
  // A tape or a tracer must see what is derived from the parameters.
  const bool reuses = Recording::Active() == nullptr && Tracer::Current() == nullptr;
  auto [frame, versions] = ReadWeights();
  for (const int v : sources_) {
    if (graph.values[v].source == Value::kInput) frame[v] = inputs[graph.values[v].index];
  }
  if (reuses) FillDerived(std::move(versions), frame);
  for (const Turn& turn : turns_) {
    if (!reuses || !turn.derived) Take(turn, frame);
    for (const int v : turn.dead) frame[v] = {};
  }
  for (const Graph::Memory& memory : graph.memories)
    model_.parameters[memory.initial].Assign(frame[memory.next]);
  return graph.OutputsIn(frame);
}

}  // namespace lode::internal
