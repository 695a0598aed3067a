#include "lode/rnn/run/planned.h"

#include <algorithm>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/graph/plan/routine.h"
#include "lode/rnn/run/windowed.h"

namespace lode::internal {
namespace {

bool NeedsWindows(const Plan& plan, int64_t tokens, bool recompute) {
  // The size of a ragged output is not known beforehand, so there is nothing to write windows into.
  const auto ragged = [&](int v) { return plan.graph.values[v].ragged(); };
  if (tokens <= 2 * kWindowTokens || std::ranges::any_of(plan.graph.outputs, ragged)) return false;
  if (recompute || Recording::Active() == nullptr) return true;
  // Matrix memories are meant for very long sequences, so they need no option.
  constexpr int64_t kMostKeptBytes = int64_t{256} << 20;
  return !plan.wide.empty() && tokens * KeptBytes(plan, CompileForTraining(plan)) > kMostKeptBytes;
}

bool RunsRowByRow(const Executable& executable) {
  if (executable.plan().wide.empty()) return false;
  const Program& program = executable.Forward();
  return !program.uses_tensors && program.TileRows() == 1;
}

// `states` has the initial memories, in the caller's order.
RnnResult RunJob(Job job, std::vector<Tensor>& states, const std::vector<int64_t>& order,
                 bool recompute) {
  const Plan& plan = job.executable->plan();
  const LoDRankTable table = job.table;
  RnnResult result;
  if (NeedsWindows(plan, table.lod().rows(), recompute)) {
    result.outputs = RunInWindows(std::move(job), states);
    for (const Tensor& state : states) result.finals.push_back(state.WithLoD(table.coarse_lod()));
    return result;
  }

  for (Tensor& state : states) state = Arrange(state, 0, order);
  const auto schedule =
      std::make_shared<Waves>(Waves::OfSteps(table, job.reverse, 0, table.max_length()));
  if (RunsRowByRow(*job.executable)) schedule->KeepCallersOrder();
  const std::vector<int64_t> tokens = Inverse(schedule->items);
  for (const Tensor& output : job.Run(schedule, 0, states))
    result.outputs.push_back(ArrangeUnder(table.lod(), output, tokens));
  const std::vector<int64_t> ranks = Inverse(order);
  for (const Tensor& state : states)
    result.finals.push_back(ArrangeUnder(table.coarse_lod(), state, ranks));
  return result;
}

}  // namespace

RnnResult RunPlanned(const std::shared_ptr<const Executable>& executable, Bound bound,
                     const LoDRankTable& table, bool reverse, bool recompute) {
  const Plan& plan = executable->plan();
  const Graph& graph = plan.graph;
  const std::vector<int64_t> order = RankOrder(table);
  Job job = {executable, std::move(bound.frame), table, reverse};
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source == Value::kStatic) job.frame[v] = Arrange(job.frame[v], 0, order);
  }
  plan.Replay(Stage::kConstant, job.frame);
  plan.Replay(Stage::kStatic, job.frame);
  return RunJob(std::move(job), bound.initial, order, recompute);
}

RnnResult RunFromStatics(const std::shared_ptr<const Executable>& executable, Bound bound,
                         const LoDRankTable& table) {
  const std::vector<int64_t> order = RankOrder(table);
  Job job = {executable, std::move(bound.frame), table, /*reverse=*/false};
  for (const int v : executable->plan().StaticsInUse())
    job.frame[v] = Arrange(job.frame[v], 0, order);
  return RunJob(std::move(job), bound.initial, order, /*recompute=*/false);
}

}  // namespace lode::internal
