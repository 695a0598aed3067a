#include "lode/rnn/stream/pipeline.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lode/framework/float_mode.h"
#include "lode/framework/profile.h"

namespace lode::internal {
namespace {

std::vector<int64_t> MostRows(const Flow& flow, int64_t streams, int64_t max_block,
                              int64_t capacity, std::string_view who) {
  constexpr int64_t kMost = int64_t{1} << 30;
  for (const auto& [name, size] : {std::pair("the number of streams", streams),
                                   {"max_block", max_block},
                                   {"the capacity", capacity}}) {
    Require(size > 0 && size <= kMost, who, name, " must be from 1 to ", kMost, ", not ", size);
  }
  std::vector<int64_t> most(flow.clocks.size(), max_block);
  for (size_t c = 1; c < most.size(); ++c)
    most[c] = flow.clocks[c].Most(most[flow.clocks[c].parent]);
  return most;
}

std::vector<int64_t> Times(std::vector<int64_t> rows, int64_t streams) {
  for (int64_t& count : rows) count = CheckedElements({count, streams});
  return rows;
}

}  // namespace

Pipeline::Pipeline(Flow flow, int64_t streams, int64_t max_block, int64_t capacity,
                   std::string_view who)
    : flow_(std::move(flow)),
      who_(who),
      max_block_(max_block),
      most_(MostRows(flow_, streams, max_block, capacity, who)),
      arena_(flow_, Times(most_, streams)),
      names_(flow_),
      tasks_(flow_.stations.size()),
      arrivals_(flow_.clocks.size() * streams),
      frames_(streams) {
  histories_.reserve(flow_.pasts.size());
  for (const Past& past : flow_.pasts) {
    histories_.emplace_back(past, flow_.type(past.value), streams,
                            most_[flow_.clock_of[past.value]], capacity);
  }
  memories_.reserve(flow_.memories.size());
  for (const Tensor& row : flow_.memories)
    memories_.push_back(Access::Allocate({row.shape().With(0, streams), row.dtype()}));
  for (size_t i = 0; i < tasks_.size(); ++i) {
    const Station& station = flow_.stations[i];
    Task& task = tasks_[i];
    for (const int input : station.node.inputs) task.operands.push_back(arena_[input]);
    for (const int output : station.node.outputs) task.operands.push_back(arena_[output]);
    if (station.kind == Station::kLoop) {
      task.stepper = &steppers_.emplace_back(station, arena_.tensors(), memories_, streams);
    } else if (station.memory >= 0) {
      const Tensor& row = flow_.memories[station.memory];
      task.staging = Access::Zeros({row.shape().With(0, 1 + most_[station.clock]), row.dtype()});
    }
  }
  for (int64_t stream = 0; stream < streams; ++stream) Reset(stream);
}

void Pipeline::CheckRoom(int64_t stream, int64_t count) const {
  Require(frames_[stream] != kBroken, who_, "an earlier push to stream ", stream,
          " failed half way; Reset or Restore it");
  for (int i = 0; i < std::ssize(histories_); ++i) {
    if (!histories_[i].holds_all()) continue;
    const int clock = flow_.clock_of[flow_.pasts[i].value];
    Require(flow_.Count(clock, frames_[stream] + count, /*ended=*/true) <= histories_[i].kept(),
            who_, "the model attends to all earlier rows, and the sequence would have more than ",
            histories_[i].kept(), "; raise the capacity, or give the attention a .window");
  }
}

void Pipeline::Tick(absl::Span<const int64_t> counts, int64_t ending) {
  for (int c = 0; c < std::ssize(flow_.clocks); ++c) {
    const Clock& clock = flow_.clocks[c];
    for (int64_t s = 0, row = 0; s < streams(); ++s) {
      Arrival& own = arrivals_[c * streams() + s];
      if (c == 0) {
        own = {frames_[s], frames_[s] + counts[s], row};
      } else {
        const Arrival& from = Arrivals(clock.parent)[s];
        own = {clock.Count(from.before, false), clock.Count(from.after, s == ending), row};
      }
      row += own.count();
    }
  }
}

void Pipeline::Run(absl::Span<const int64_t> counts, int64_t ending) {
  for (int64_t s = 0; s < streams(); ++s) {
    if (counts[s] > 0 || s == ending) CheckRoom(s, counts[s]);
  }
  Tick(counts, ending);
  const FloatMode mode;
  bool changed = false;
  try {
    for (size_t i = 0; i < tasks_.size(); ++i) {
      changed |= flow_.stations[i].memory >= 0;
      Execute(flow_.stations[i], tasks_[i], ending);
    }
  } catch (...) {
    for (int64_t s = 0; changed && s < streams(); ++s) {
      if (counts[s] > 0 || s == ending) frames_[s] = kBroken;
    }
    throw;
  }
  for (int64_t s = 0; s < streams(); ++s) frames_[s] += counts[s];
  if (ending != kNone) Reset(ending);
}

void Pipeline::Execute(const Station& station, Task& task, int64_t ending) {
  const Node& node = station.node;
  const absl::Span<const Arrival> arrivals = Arrivals(station.clock);
  if (station.kind == Station::kLoop) return task.stepper->Run(arrivals);
  if (station.kind == Station::kRows) {
    const int64_t rows = RowCount(station.clock);
    if (rows == 0 || arena_.IsView(node.outputs[0])) return;
    for (Operand& operand : task.operands) {
      if (operand.storage == nullptr) operand.rows = rows;
    }
    return node.op.Forward(
        node.dtype, {node.op.name(), task.operands.data(), static_cast<int>(node.inputs.size()),
                     static_cast<int>(node.outputs.size())});
  }
  for (int64_t s = 0; s < streams(); ++s) {
    const auto [before, after, row] = arrivals[s];
    if (before == after && s != ending) continue;
    const Operand own = RowsOf(task.operands.back(), row, row + after - before);
    if (station.kind == Station::kKeep) {
      histories_[station.pasts[0]].Append(s, before, own, s == ending);
    } else if (station.kind == Station::kDelay) {
      const int64_t given = Arrivals(flow_.clock_of[node.inputs[0]])[s].after;
      Require(s != ending || given == after, who_, "two branches of the model meet with ", given,
              " and ", after, " rows for a sequence of ", Arrivals(0)[s].after, " frames");
      CopyOperand(histories_[station.pasts[0]].Rows(s, before, after), own);
    } else if (before < after) {
      Slide(station, task, s, before);
    }
  }
}

void Pipeline::Slide(const Station& station, Task& task, int64_t stream, int64_t first) {
  const auto& [node, reach] = std::tie(station.node, station.reach);
  const auto [before, after, row] = Arrivals(station.clock)[stream];
  const int inputs = static_cast<int>(node.inputs.size());
  for (int i = 0; i < std::ssize(task.operands); ++i) {
    const int value = i < inputs ? node.inputs[i] : node.outputs[i - inputs];
    if (flow_.clock_of[value] < 0) continue;
    Operand& operand = task.operands[i];
    if (i >= inputs || station.pasts[i] < 0) {
      operand = RowsOf(arena_[value], row, row + after - before);
      continue;
    }
    const History& past = histories_[station.pasts[i]];
    operand = reach.current.Has(i) ? past.Rows(stream, before, after)
              : past.holds_all()   ? past.Rows(stream, before - past.kept(), after)
                                   : past.Rows(stream, before * reach.stride + reach.start,
                                               (after - 1) * reach.stride + reach.start + reach.span);
    operand.type = &flow_.type(value);
  }

  const ProfiledCall profiled(node.op.name(), /*backward=*/false);
  const auto slide = [&] {
    node.op.def().slide[static_cast<size_t>(node.dtype)](
        node.op.attributes(), {node.op.name(), task.operands.data(), inputs, node.results}, first);
  };
  if (station.memory < 0) return slide();
  const Operand staging = Operand::Of(task.staging);
  const Operand last = RowsOf(Operand::Of(memories_[station.memory]), stream, stream + 1);
  const Operand block = task.operands[inputs];
  CopyOperand(last, RowsOf(staging, 0, 1));
  task.operands[inputs].data = RowsOf(staging, 1, 1).data;
  slide();
  CopyOperand(task.operands[inputs], block);
  CopyOperand(RowsOf(block, block.rows - 1, block.rows), last);
}

void Pipeline::Check(const Tensor& x) const {
  flow_.CheckInput(x, who_);
  Require(x.lod().sequences(0) == streams(), who_, "needs a sequence for each of its ", streams(),
          " streams, but was given ", x.lod().sequences(0));
  const absl::Span<const int64_t> offsets = x.lod().Offsets(0);
  for (int64_t s = 0; s < streams(); ++s) {
    if (offsets[s + 1] > offsets[s]) CheckRoom(s, offsets[s + 1] - offsets[s]);
  }
}

void Pipeline::RunAll(const Tensor& x, absl::FunctionRef<void()> take) {
  const absl::Span<const int64_t> offsets = x.lod().Offsets(0);
  const int64_t longest = std::ranges::max(x.lod().Lengths(0));
  std::vector<int64_t> counts(streams());
  for (int64_t done = 0; done < longest; done += max_block_) {
    for (int64_t s = 0, row = 0; s < streams(); row += counts[s++]) {
      const int64_t first = offsets[s] + done;
      counts[s] = std::clamp<int64_t>(offsets[s + 1] - first, 0, max_block_);
      if (counts[s] == 0) continue;
      CopyOperand(RowsOf(Operand::Of(x), first, first + counts[s]),
                  RowsOf(Operand::Of(input()), row, row + counts[s]));
    }
    try {
      Run(counts);
    } catch (...) {
      for (int64_t s = 0; done > 0 && s < streams(); ++s) {
        if (offsets[s + 1] > offsets[s]) frames_[s] = kBroken;
      }
      throw;
    }
    take();
  }
}

void Pipeline::Rehearse() {
  const FloatMode mode;
  arena_.Clear();
  for (const History& history : histories_) history.Fill(Operand::Of(history.tensor()));
  for (size_t i = 0; i < tasks_.size(); ++i) {
    const Station& station = flow_.stations[i];
    if (station.kind == Station::kLoop) tasks_[i].stepper->Rehearse();
    if (station.kind != Station::kRows && station.kind != Station::kWindow) continue;
    // The first window may lie ahead of the sequence's start, and so then does a history's line.
    for (int input = 0; input < std::ssize(station.pasts); ++input) {
      if (station.pasts[input] < 0) continue;
      History& past = histories_[station.pasts[input]];
      past.Restart(0, past.kept() + (station.reach.current.Has(input) ? 0 : station.reach.start));
    }
    // A kernel may choose its method by the number of rows.
    const int64_t most = most_[station.clock];
    for (int64_t rows = 1, last = 0; last < most; last = rows, rows = std::min(2 * rows, most)) {
      arrivals_[station.clock * streams()] = {0, rows, 0};
      try {
        station.kind == Station::kRows ? Execute(station, tasks_[i], kNone)
                                       : Slide(station, tasks_[i], 0, int64_t{1} << 40);
      } catch (const Error&) {
        break;  // The values are made up.
      }
    }
  }
  std::ranges::fill(arrivals_, Arrival{});
  for (int64_t stream = 0; stream < streams(); ++stream) Reset(stream);
}

}  // namespace lode::internal
