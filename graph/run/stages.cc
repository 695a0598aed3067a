#include "lode/graph/run/stages.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "lode/graph/run/loop.h"
#include "lode/ops/index/take.h"

namespace lode::internal {
namespace {

void RunLoop(const std::shared_ptr<const Executable>& executable,
             const std::shared_ptr<const Waves>& schedule, Frame& frame,
             std::vector<Tensor>& states) {
  Recording* tape = Recording::Active();
  std::vector<Tensor> inputs;
  const auto reaches = [&](const Tensor& tensor) {
    return tape != nullptr && tape->Reaches(tensor);
  };
  std::ranges::copy_if(frame, std::back_inserter(inputs), reaches);
  std::ranges::copy_if(states, std::back_inserter(inputs), reaches);
  if (inputs.empty()) tape = nullptr;
  auto owner = std::make_unique<Loop>(executable, schedule, frame, states, tape);
  Loop& loop = *owner;
  loop.Forward();
  std::vector<Tensor> results = loop.Results();
  if (tape != nullptr) {
    loop.LetGoOfUnread();
    tape->Record(std::move(owner), inputs, absl::MakeSpan(results));
  }
  loop.Distribute(results, frame, states);
}

// Runs the stage before or after the loop on all tokens.
void RunHoisted(const Executable& whole, Stage stage, int64_t tokens, Frame& frame) {
  const auto tiled = tokens >= kFewestTiledRows ? whole.Tiled(stage) : nullptr;
  tiled != nullptr ? RunRegion(tiled, tokens, frame) : whole.plan().Replay(stage, frame);
}

}  // namespace

void RunRegion(const std::shared_ptr<const Executable>& region, int64_t rows, Frame& frame) {
  std::vector<Tensor> no_states;
  const Waves blocks = Waves::OfRegion(rows, region->Forward().TileRows());
  RunLoop(region, std::make_shared<const Waves>(blocks), frame, no_states);
}

std::vector<Tensor> RunPlan(const std::shared_ptr<const Executable>& executable,
                            const std::shared_ptr<const Waves>& schedule, Frame frame,
                            std::vector<Tensor>& states) {
  const Plan& plan = executable->plan();
  const Graph& graph = plan.graph;
  // A static row is repeated for each token, and is then like an input. A static sequence is not:
  // the loop takes it by lane.
  std::vector<bool> spread(graph.values.size());
  const auto by_token = [&](int v) -> const Tensor& {
    if (plan.stages[v] == Stage::kStatic && !spread[v])
      frame[v] = TakeItems(frame[v], 0, schedule->lanes);
    spread[v] = true;
    return frame[v];
  };
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs) {
      if (plan.StageOf(node) > Stage::kStatic && !graph.values[input].ragged()) by_token(input);
    }
  }
  for (const Graph::Memory& memory : graph.memories) by_token(memory.next);

  RunHoisted(*executable, Stage::kBefore, schedule->tokens(), frame);
  RunLoop(executable, schedule, frame, states);
  RunHoisted(*executable, Stage::kAfter, schedule->tokens(), frame);
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const int output : graph.outputs) outputs.push_back(by_token(output));
  return outputs;
}

}  // namespace lode::internal
