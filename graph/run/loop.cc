#include "lode/graph/run/loop.h"

#include <algorithm>
#include <utility>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"

namespace lode::internal {
namespace {

// Cuts the lanes into at most `count` ranges of about equal cost.
std::vector<int64_t> CutLanes(const Waves& schedule, int64_t count) {
  std::vector<int64_t> cuts = {0};
  if (count > 1) {
    std::vector<int64_t> costs(schedule.lane_count, schedule.block);
    for (const int64_t lane : schedule.lanes) ++costs[lane];
    // The longest sequence ends in waves of one or two rows, which cost about as much as three.
    const int64_t tail = schedule.is_tree ? 0 : schedule.waves();
    const int64_t total = schedule.tokens() + tail;
    for (int64_t lane = 0, sum = tail; lane + 1 < schedule.lane_count; ++lane) {
      sum += costs[lane];
      const bool due = (2 * sum + costs[lane + 1]) * count >= 2 * total * std::ssize(cuts);
      if (due && sum < total && std::ssize(cuts) < count) cuts.push_back(lane + 1);
    }
  }
  cuts.push_back(schedule.lane_count);
  return cuts;
}

}  // namespace

Loop::Loop(std::shared_ptr<const Executable> executable, std::shared_ptr<const Waves> waves,
           const Frame& frame, std::vector<Tensor> initial, Recording* tape)
    : data_{std::move(executable), std::move(waves), nullptr, {}, frame},
      initial_(std::move(initial)) {
  std::vector<bool> wanted(tape != nullptr ? frame.size() : 0);
  for (size_t v = 0; v < wanted.size(); ++v) wanted[v] = tape->Reaches(frame[v]);
  data_.program = &data_.executable->Forward(wanted);
  data_.slabs.resize(program().slabs.size());
  for (size_t m = 0; m < initial_.size(); ++m) {
    const Operand all = Operand::Of(Allocate(program().states[m]));
    WithElement(initial_[m].dtype(), [&]<class T>() {
      const View<const T> from = Operand::Of(initial_[m]).view<const T>();
      CopyRows<T>(from, all.view<T>().Rows(0, from.rows));
    });
  }
  ForValues([&](int v, const Program::Entry& entry) {
    if (!entry.value.defined() || entry.is_view) return;
    if (IsFromOutside(v)) {
      data_.slabs[entry.value.slab] = frame[v];
    } else if (program().slabs[entry.value.slab].extent == Extent::kTokens) {
      Allocate(entry.value);
    }
  });

  const int64_t cycles = schedule().tokens() * program().row_cycles;
  // Ops on tensors add up the weights' gradients shard by shard, so for the same bits on any
  // number of threads their shards depend on the batch alone.
  const bool fixed = program().uses_tensors && tape != nullptr;
  const int64_t most =
      fixed ? std::clamp<int64_t>(schedule().lane_count / 32 * 2, 2, 8) : ThreadCount();
  const std::vector<int64_t> cuts = CutLanes(schedule(), std::min(most, cycles / kTaskCycles));
  for (size_t i = 0; i + 1 < cuts.size(); ++i)
    shards_.emplace_back(data_, cuts[i], cuts[i + 1], tape);
}

void Loop::Forward() { ForShards(&Shard::Forward); }

std::vector<Tensor> Loop::Results() {
  std::vector<Tensor> results;
  results.reserve(initial_.size() + graph().outputs.size());
  for (const Ref& state : program().states) results.push_back(data_.slabs[state.slab]);
  ForValues([&](int /*v*/, const Program::Entry& entry) {
    if (entry.exported && entry.value.defined()) results.push_back(data_.slabs[entry.value.slab]);
  });
  ForPieces([&](int /*v*/, Shard& /*shard*/, const Tensor& piece) { results.push_back(piece); });
  return results;
}

void Loop::Distribute(const std::vector<Tensor>& results, Frame& frame,
                      std::vector<Tensor>& states) {
  auto next = results.begin();
  for (Tensor& state : states) state = *next++;
  std::vector<std::vector<Tensor>> pieces(program().uses_tensors ? frame.size() : 0);
  ForValues([&](int v, const Program::Entry& entry) {
    if (entry.exported)
      frame[v] = entry.value.defined() ? *next++ : Access::Allocate(graph().values[v].type);
  });
  ForPieces(
      [&](int v, Shard& /*shard*/, const Tensor& /*piece*/) { pieces[v].push_back(*next++); });
  for (size_t v = 0; v < pieces.size(); ++v) {
    if (!pieces[v].empty()) frame[v] = Concat(pieces[v], 0);
  }
}

void Loop::LetGoOfUnread() {
  for (size_t slab = 0; slab < data_.slabs.size(); ++slab) {
    const Slab& own = program().slabs[slab];
    if (own.extent != Extent::kShared && !own.read_backward) data_.slabs[slab] = {};
  }
  for (Shard& shard : shards_) shard.LetGo();
  for (Tensor& tensor : data_.frame)
    tensor = Access::Hollow(Access::Type(tensor), Access::OriginOf(tensor));
}

void Loop::ForPieces(absl::FunctionRef<void(int, Shard&, const Tensor&)> visit) {
  ForValues([&](int v, const Program::Entry& entry) {
    for (int64_t wave = 0; entry.exported && !entry.value.defined() && wave < schedule().waves();
         ++wave) {
      for (Shard& shard : shards_) {
        const Tensor& piece = shard.bridge().piece(v, wave);
        if (piece.defined()) visit(v, shard, piece);
      }
    }
  });
}

void Loop::ForShards(void (Shard::*pass)()) {
  ParallelForEach(std::ssize(shards_), kTaskCycles, [&](int64_t i) { (shards_[i].*pass)(); });
}

TensorType Loop::TypeOf(const Ref& ref) const {
  const bool by_state = program().slabs[ref.slab].extent == Extent::kStates;
  return {ref.type->shape.With(0, by_state ? schedule().state_rows() : schedule().tokens()),
          ref.type->dtype};
}

}  // namespace lode::internal
