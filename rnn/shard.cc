#include "lode/rnn/shard.h"

#include <algorithm>

#include "lode/framework/float_mode.h"
#include "lode/ops/rows.h"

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
      last_lane_(last) {
  if (!loop.program.uses_tensors) return;
  if (tape != nullptr) recording_ = std::make_unique<Recording>(tape->options(), tape);
  frame_ = loop.frame;
  crossings_.resize(frame_.size());
  pieces_.resize(frame_.size());
  for (int v = 0; v < graph_.value_count(); ++v) {
    if (loop.program.entries[v].exported && graph_.values[v].ragged())
      pieces_[v].resize(schedule_.waves());
  }
}

int64_t Shard::TileRows() const {
  const Program& program = loop_.program;
  int64_t widest = 1;
  for (int64_t wave = 0; wave < schedule_.waves(); ++wave) {
    const auto [begin, end] = schedule_.Tokens(wave, first_lane_, last_lane_);
    widest = std::max(widest, end - begin);
    if (!schedule_.is_tree) break;
  }
  if (program.uses_tensors) return widest;
  // The product reads its weights again for every 6 rows. From L2 that is free, so tiles can be
  // small enough for each value to be in L1 when it is read. Larger weights want more rows a pass.
  constexpr int64_t kRows = 6;
  constexpr int64_t kTileBytes = int64_t{96} * 1024;
  constexpr int64_t kWeightBytes = int64_t{320} * 1024;
  constexpr int64_t kMostStrips = 8;
  const int64_t strips = program.weight_bytes > kWeightBytes
                             ? kMostStrips
                             : kTileBytes / (kRows * program.row_bytes + 1);
  return std::min(widest, kRows * std::clamp<int64_t>(strips, 1, kMostStrips));
}

void Shard::Forward() {
  const FloatMode mode;
  const RecordOn scope(recording_.get());
  const int64_t tile_rows = TileRows();
  Machine machine(*loop_.plan, loop_.program, loop_.program.forward, loop_.slabs, tile_rows);
  for (int64_t wave = 0; wave < schedule_.waves(); ++wave) {
    RunWave(machine, loop_.program.forward, wave, std::min(wave + 1, schedule_.waves() - 1),
            tile_rows);
    for (size_t v = 0; v < pieces_.size() && begin_ < end_; ++v) {
      if (!pieces_[v].empty()) pieces_[v][wave] = frame_[v];
    }
  }
  frame_.clear();
}

void Shard::Backward() {
  const int64_t tile_rows = TileRows();
  Machine machine(*loop_.plan, loop_.program, loop_.program.backward, loop_.slabs, tile_rows);
  for (int64_t wave = schedule_.waves() - 1; wave >= 0; --wave) {
    RunWave(machine, loop_.program.backward, wave, std::max<int64_t>(wave - 1, 0), tile_rows);
  }
  if (recording_) recording_->Unwind();
}

void Shard::RunWave(Machine& machine, const Routine& routine, int64_t wave, int64_t next_wave,
                    int64_t tile_rows) {
  const auto [begin, end] = schedule_.Tokens(wave, first_lane_, last_lane_);
  for (begin_ = end_ = begin; end_ < end;) {
    begin_ = end_;
    // A few rows left over would make a slow product, so the last tiles share them.
    const int64_t left = end - begin_;
    end_ += left <= tile_rows ? left : left < tile_rows + 4 ? (left + 1) / 2 : tile_rows;
    machine.Seek(begin_, schedule_.StateRow(begin_), end_ - begin_);
    const auto [next, limit] =
        end_ < end ? std::pair(end_, end) : schedule_.Tokens(next_wave, first_lane_, last_lane_);
    machine.Expect(next, std::min({limit, next + tile_rows, next + kRowsAhead}));
    for (const Instruction& instruction : routine.instructions) {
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
