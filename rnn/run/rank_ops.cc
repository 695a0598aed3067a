#include "lode/rnn/rank_ops.h"

#include <algorithm>

#include "lode/graph/run/waves.h"
#include "lode/ops/index/take.h"
#include "lode/ops/layout.h"

namespace lode {

using internal::Access;
using internal::Require;
using internal::Waves;

namespace {

Waves AllSteps(const LoDRankTable& table, const TimeStepOptions& options) {
  return Waves::OfSteps(table, options.reverse, 0, std::max<int64_t>(table.max_length(), 1));
}

int64_t CountItems(const Tensor& x, std::string_view who) {
  Require(x.defined() && !Access::IsSymbol(x) && x.rank() > 0, who,
          "needs a tensor that has rows, and is not a step tensor");
  Require(Access::OriginOf(x).open_axes == 0, who,
          "a rank table fits one batch, and a compiled function takes any; use DynamicRnn");
  return internal::ItemCount(Access::Type(x));
}

void RequireOneForEach(const Tensor& x, const LoDRankTable& table, std::string_view who) {
  const int64_t count = CountItems(x, who);
  Require(count == std::ssize(table.items()), who, "the tensor ", x.shape(), " has ", count,
          " items, but the table ranks ", table.items().size(), " sequences");
}

}  // namespace

std::vector<Tensor> ToTimeSteps(const Tensor& x, const LoDRankTable& table,
                                const TimeStepOptions& options) {
  const int depth = table.level() + 1;
  Require(x.lod().levels() >= depth && x.lod().Outer(depth) == table.lod(), "ToTimeSteps",
          "the tensor's LoD ", x.lod(), " differs from the table's, ", table.lod());
  const Waves schedule = AllSteps(table, options);
  const Tensor by_time = internal::Arrange(x, depth, schedule.items);
  std::vector<Tensor> steps;
  steps.reserve(schedule.waves());
  for (int64_t step = 0; step < schedule.waves(); ++step) {
    steps.push_back(
        internal::SliceItems(by_time, schedule.offsets[step], schedule.offsets[step + 1]));
  }
  return steps;
}

Tensor FromTimeSteps(absl::Span<const Tensor> steps, const LoDRankTable& table,
                     const TimeStepOptions& options) {
  const Waves schedule = AllSteps(table, options);
  Require(std::ssize(steps) == schedule.waves(), "FromTimeSteps", "there are ", steps.size(),
          " steps, but the table has ", schedule.waves());
  for (int64_t step = 0; step < schedule.waves(); ++step) {
    const int64_t count = CountItems(steps[step], "FromTimeSteps");
    Require(count == table.Alive(step), "FromTimeSteps", "step ", step, " has ", count,
            " items, but ", table.Alive(step), " sequences are alive then");
  }
  return internal::ArrangeUnder(table.lod(), Concat(steps, 0), internal::Inverse(schedule.items));
}

Tensor ShrinkMemory(const Tensor& memory, int64_t step, const LoDRankTable& table) {
  Require(step >= 0, "ShrinkMemory", "the step ", step, " is negative");
  const int64_t count = CountItems(memory, "ShrinkMemory");
  Require(count >= table.Alive(step), "ShrinkMemory", "the memory has ", count, " items, but ",
          table.Alive(step), " sequences are alive at step ", step);
  return internal::SliceItems(memory, 0, table.Alive(step));
}

Tensor ReorderByRank(const Tensor& x, const LoDRankTable& table) {
  const LoD lod = x.lod();
  const bool coarse =
      lod.levels() >= table.level() && lod.Outer(table.level()) == table.coarse_lod();
  const Tensor own = coarse ? x.WithLoD(lod.Inner(table.level())) : x;
  RequireOneForEach(own, table, "ReorderByRank");
  return internal::Arrange(own, 0, internal::RankOrder(table));
}

Tensor RestoreOrder(const Tensor& x, const LoDRankTable& table) {
  RequireOneForEach(x, table, "RestoreOrder");
  return internal::ArrangeUnder(table.coarse_lod(), x,
                                internal::Inverse(internal::RankOrder(table)));
}

}  // namespace lode
