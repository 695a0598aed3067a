#include "lode/graph/run/bridge.h"

#include <utility>

#include "lode/graph/run/machine.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/rows.h"

namespace lode::internal {

Bridge::Bridge(const LoopData& loop, Recording* tape)
    : loop_(loop), graph_(loop.executable->graph()), schedule_(*loop.schedule) {
  if (!loop.program->uses_tensors) return;
  if (tape != nullptr) recording_ = std::make_unique<Recording>(tape->options(), tape);
  frame_ = loop.frame;
  crossings_.resize(frame_.size());
  pieces_.resize(frame_.size());
  for (int v = 0; v < graph_.value_count(); ++v) {
    if (loop.program->entries[v].exported && graph_.values[v].ragged())
      pieces_[v].resize(schedule_.waves());
  }
}

void Bridge::KeepPieces(int64_t wave) {
  for (size_t v = 0; v < pieces_.size(); ++v) {
    if (!pieces_[v].empty()) pieces_[v][wave] = frame_[v];
  }
}

void Bridge::Execute(const Instruction& instruction, const Operand* operands, int64_t begin,
                     int64_t end) {
  begin_ = begin;
  end_ = end;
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

void Bridge::MoveChildren(const Value& value, const Operand& rows, const Operand& states,
                          bool to_states) const {
  WithElement(rows.type->dtype, [&]<class T>() {
    const int64_t first = schedule_.StateRow(begin_);
    for (int64_t r = 0; r < rows.rows; ++r) {
      const int64_t child = value.ragged() ? schedule_.children[schedule_.child_offsets[begin_] + r]
                                           : schedule_.Child(begin_ + r, value.child);
      const View<T> row = rows.view<T>().Rows(r, r + 1);
      if (child >= 0) {
        const View<T> state = states.view<T>().Rows(child - first, child - first + 1);
        simd::Copy<T>(to_states ? row : state, to_states ? state : row, to_states);
      } else if (!to_states) {
        row.Fill(0);
      }
    }
  });
}

Tensor Bridge::Lift(int v, const Operand& rows) {
  const Value& value = graph_.values[v];
  const std::vector<int64_t>& lanes = schedule_.lanes;
  if (value.ragged() && value.source != Value::kChildren) {
    const Tensor& all = loop_.frame[v];
    if (loop_.executable->plan().stages[v] == Stage::kBefore) return SliceItems(all, begin_, end_);
    if (!schedule_.is_tree) return SliceItems(all, lanes[begin_], lanes[end_ - 1] + 1);
    return TakeItems(all, 0, absl::MakeConstSpan(lanes).subspan(begin_, end_ - begin_));
  }
  const LoD lod = value.ragged() ? schedule_.Children(begin_, end_).second : LoD();
  Tensor tensor =
      Access::Allocate({value.type.shape.With(0, value.ragged() ? lod.rows() : end_ - begin_),
                        value.type.dtype, lod});
  value.ragged() ? MoveChildren(value, Operand::Of(tensor), rows, false)
                 : CopyOperand(rows, Operand::Of(tensor));
  return loop_.program->entries[v].wanted ? Cross(v, recording_->Watch(std::move(tensor))) : tensor;
}

Tensor Bridge::Cross(int v, Tensor tensor) {
  if (loop_.program->entries[v].wanted) {
    crossings_[v].push_back(
        {Access::Hollow(Access::Type(tensor), Access::OriginOf(tensor)), recording_->mark()});
  }
  return tensor;
}

Bridge::Crossing Bridge::CrossBack(int v) {
  Crossing crossing = std::move(crossings_[v].back());
  crossings_[v].pop_back();
  return crossing;
}

}  // namespace lode::internal
