#include "lode/rnn/run/shard.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>

#include "lode/framework/float_mode.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/simd/lookahead.h"

namespace lode::internal {
namespace {

// Fetching more rows ahead than this would push the weights out of L2.
constexpr int64_t kRowsAhead = 24;

Operand Row(Operand all, int64_t row, Request request = Request::kWrite) {
  all.data = static_cast<std::byte*>(all.data) + row * all.stride * SizeOf(all.type->dtype);
  all.rows = 1;
  all.request = request;
  return all;
}

}  // namespace

Shard::Shard(const LoopData& loop, int64_t first, int64_t last, Recording* tape)
    : loop_(loop),
      graph_(loop.plan->graph),
      schedule_(*loop.schedule),
      first_lane_(first),
      last_lane_(last),
      group_lanes_(std::max<int64_t>(last - first, 1)) {
  for (int64_t wave = 0; wave < schedule_.waves() && (wave == 0 || schedule_.is_tree); ++wave) {
    const auto [begin, end] = schedule_.Tokens(wave, first, last);
    tile_rows_ = std::max(tile_rows_, end - begin);
  }
  if (!loop.program.uses_tensors) {
    tile_rows_ = std::min(tile_rows_, loop.program.TileRows());
    if (loop.program.wide_bytes > 0 && !schedule_.is_tree) group_lanes_ = tile_rows_;
    return;
  }
  if (tape != nullptr) recording_ = std::make_unique<Recording>(tape->options(), tape);
  frame_ = loop.frame;
  crossings_.resize(frame_.size());
  pieces_.resize(frame_.size());
  for (int v = 0; v < graph_.value_count(); ++v) {
    if (loop.program.entries[v].exported && graph_.values[v].ragged())
      pieces_[v].resize(schedule_.waves());
  }
}

int64_t Shard::EnterGroup(int64_t first) {
  group_first_ = first;
  group_last_ = std::min(first + group_lanes_, last_lane_);
  return schedule_.WavesOf(first);
}

void Shard::Forward() {
  const FloatMode mode;
  const RecordOn scope(recording_.get());
  const Program& program = loop_.program;
  const int64_t steps = program.WindowSteps();
  if (!program.checkpoints.empty()) {
    int64_t rows = 0;
    for (int64_t lane = first_lane_; lane < last_lane_; ++lane)
      rows += (schedule_.WavesOf(lane) + steps - 1) / steps;
    saved_ = Buffer(rows * program.CheckpointBytes());
  }
  Machine machine(*loop_.plan, program, program.forward, loop_.slabs, tile_rows_);
  for (int64_t lane = first_lane_; lane < last_lane_; lane += group_lanes_) {
    const int64_t waves = EnterGroup(lane);
    for (int64_t wave = 0; wave < waves; ++wave) {
      if (!program.checkpoints.empty() && wave % steps == 0) SaveMemories(wave);
      RunWave(machine, program.forward, wave, std::min(wave + 1, waves - 1));
      for (size_t v = 0; v < pieces_.size() && begin_ < end_; ++v) {
        if (!pieces_[v].empty()) pieces_[v][wave] = frame_[v];
      }
    }
  }
  frame_.clear();
}

void Shard::Backward() {
  const Program& program = loop_.program;
  const int64_t steps = program.WindowSteps();
  Buffer window;
  std::optional<Machine> replay;
  if (program.window_bytes > 0) {
    window = Buffer((steps + 1) * tile_rows_ * program.window_bytes);
    replay.emplace(*loop_.plan, program, program.replay, loop_.slabs, tile_rows_, window.data());
  }
  Machine machine(*loop_.plan, program, program.backward, loop_.slabs, tile_rows_, window.data());
  for (int64_t group = (last_lane_ - first_lane_ + group_lanes_ - 1) / group_lanes_; group-- > 0;) {
    for (int64_t end = EnterGroup(first_lane_ + group * group_lanes_), first = 0; end > 0;
         end = first) {
      if (replay) {
        first = (end - 1) / steps * steps;
        RestoreMemories(first, window.data());
        for (int64_t wave = first; wave < end; ++wave)
          RunWave(*replay, program.replay, wave, std::min(wave + 1, end - 1), wave - first);
      }
      for (int64_t wave = end - 1; wave >= first; --wave)
        RunWave(machine, program.backward, wave, std::max<int64_t>(wave - 1, 0), wave - first);
    }
  }
  if (recording_) recording_->Unwind();
}

void Shard::SaveMemories(int64_t wave) {
  const auto [begin, end] = schedule_.Tokens(wave, group_first_, group_last_);
  for (const Program::Checkpoint& memory : loop_.program.checkpoints) {
    const int64_t row_bytes = loop_.program.slabs[memory.state].row_bytes();
    std::memcpy(saved_.data() + saved_bytes_,
                Access::Data(loop_.slabs[memory.state]) + group_first_ * row_bytes,
                (end - begin) * row_bytes);
    saved_bytes_ += (end - begin) * row_bytes;
  }
}

void Shard::RestoreMemories(int64_t wave, std::byte* window) {
  const auto [begin, end] = schedule_.Tokens(wave, group_first_, group_last_);
  for (const Program::Checkpoint& memory : std::views::reverse(loop_.program.checkpoints)) {
    const Slab& previous = loop_.program.slabs[memory.previous];
    saved_bytes_ -= (end - begin) * previous.row_bytes();
    std::memcpy(window + tile_rows_ * previous.window_offset, saved_.data() + saved_bytes_,
                (end - begin) * previous.row_bytes());
  }
}

void Shard::RunWave(Machine& machine, const Routine& routine, int64_t wave, int64_t next_wave,
                    int64_t step) {
  simd::Lookahead& ahead = simd::Lookahead::OfThisThread();
  const auto [begin, end] = schedule_.Tokens(wave, group_first_, group_last_);
  for (begin_ = end_ = begin; end_ < end;) {
    begin_ = end_;
    // A few rows left over would make a slow product, so the last tiles share them.
    const int64_t left = end - begin_;
    end_ +=
        std::min(tile_rows_, left > tile_rows_ && left < tile_rows_ + 4 ? (left + 1) / 2 : left);
    machine.Seek(schedule_.Row(begin_), schedule_.StateRow(begin_), end_ - begin_, step);
    const auto [next, limit] =
        end_ < end ? std::pair(end_, end) : schedule_.Tokens(next_wave, group_first_, group_last_);
    const int64_t row = next < limit ? schedule_.Row(next) : 0;
    machine.Expect(row, row + std::min({limit - next, tile_rows_, kRowsAhead}));
    for (const Instruction& instruction : routine.instructions) {
      if (instruction.code == Instruction::kContract) ahead.Advance();
      instruction.code <= Instruction::kZero ? machine.Execute(instruction)
                                             : Execute(machine, instruction);
    }
  }
}

void Shard::Execute(Machine& machine, const Instruction& instruction) {
  const Operand* operands = machine.operands(instruction);
  const int v = instruction.subject;
  switch (instruction.code) {
    case Instruction::kFromChild:
    case Instruction::kToChild:
      return MoveChildren(graph_.values[v], operands[0], operands[1],
                          instruction.code == Instruction::kToChild);
    case Instruction::kLift:
      frame_[v] = Lift(v, operands[0]);
      return;
    case Instruction::kReplay:
      return Replay(graph_.nodes[instruction.subject], frame_);
    case Instruction::kLower:
      return CopyOperand(Operand::Of(Cross(v, frame_[v])), operands[0]);
    case Instruction::kLowerGradient: {
      const Tensor tensor = CrossBack(v).tensor;
      if (!recording_->Reaches(tensor)) return;
      return CopyOperand(operands[0], recording_->GradientOf(tensor).Open(Access::Type(tensor)));
    }
    default: {
      // Every op that read the lifted tensor has its own gradient by now.
      const auto [tensor, mark] = CrossBack(v);
      recording_->Unwind(mark);
      const Tensor gradient = recording_->GradientOf(tensor).TakeDense(Access::Type(tensor));
      if (!graph_.values[v].ragged()) return CopyOperand(Operand::Of(gradient), operands[0]);
      return MoveChildren(graph_.values[v], Operand::Of(gradient), operands[0], true);
    }
  }
}

// Copies the tile's children from the state array to `rows`, or adds `rows` to it.
void Shard::MoveChildren(const Value& value, const Operand& rows, const Operand& states,
                         bool to_states) const {
  for (int64_t r = 0; r < rows.rows; ++r) {
    const int64_t child = value.ragged() ? schedule_.children[schedule_.child_offsets[begin_] + r]
                                         : schedule_.Child(begin_ + r, value.child);
    if (child >= 0) {
      const Operand state = Row(states, child - schedule_.StateRow(begin_), Request::kAdd);
      to_states ? CopyOperand(Row(rows, r), state) : CopyOperand(state, Row(rows, r));
    } else if (!to_states) {
      WithElement(rows.type->dtype, [&]<class T>() { Row(rows, r).view<T>().Fill(0); });
    }
  }
}

Tensor Shard::Lift(int v, const Operand& rows) {
  const Value& value = graph_.values[v];
  const std::vector<int64_t>& lanes = schedule_.lanes;
  if (value.ragged() && value.source != Value::kChildren) {
    const Tensor& all = loop_.frame[v];
    if (loop_.plan->stages[v] == Stage::kBefore) return SliceItems(all, begin_, end_);
    if (!schedule_.is_tree) return SliceItems(all, lanes[begin_], lanes[end_ - 1] + 1);
    return TakeItems(all, 0, {lanes.begin() + begin_, lanes.begin() + end_});
  }
  const LoD lod = value.ragged() ? schedule_.Children(begin_, end_).second : LoD();
  Tensor tensor =
      Access::Allocate({value.type.shape.With(0, value.ragged() ? lod.rows() : end_ - begin_),
                        value.type.dtype, lod});
  value.ragged() ? MoveChildren(value, Operand::Of(tensor), rows, false)
                 : CopyOperand(rows, Operand::Of(tensor));
  return loop_.program.entries[v].wanted ? Cross(v, recording_->Watch(std::move(tensor))) : tensor;
}

Tensor Shard::Cross(int v, Tensor tensor) {
  if (loop_.program.entries[v].wanted) {
    crossings_[v].push_back(
        {Access::Hollow(Access::Type(tensor), Access::OriginOf(tensor)), recording_->mark()});
  }
  return tensor;
}

Shard::Crossing Shard::CrossBack(int v) {
  Crossing crossing = std::move(crossings_[v].back());
  crossings_[v].pop_back();
  return crossing;
}

}  // namespace lode::internal
