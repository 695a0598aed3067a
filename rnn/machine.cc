#include "lode/rnn/machine.h"

#include <algorithm>

#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/lookahead.h"

namespace lode::internal {

Machine::Machine(const Plan& plan, const Program& program, const Routine& routine,
                 const std::vector<Tensor>& slabs, int64_t tile_rows)
    : graph_(plan.graph), operands_(routine.refs.size() + 1) {
  constexpr int64_t kCacheLine = 64;
  std::vector<int64_t> offsets(program.slabs.size(), -1);
  int64_t bytes = 0;
  for (const Ref& ref : routine.refs) {
    if (!ref.defined() || offsets[ref.slab] >= 0) continue;
    const Slab& slab = program.slabs[ref.slab];
    const int64_t row_bytes = slab.cols * SizeOf(slab.dtype);
    offsets[ref.slab] = bytes;
    if (slab.extent == Extent::kTile) {
      bytes += (tile_rows * row_bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
    } else if (slab.extent == Extent::kTokens && Access::Data(slabs[ref.slab]) != nullptr) {
      streams_.push_back({Access::Data(slabs[ref.slab]), 0, row_bytes, row_bytes});
    }
  }
  std::ranges::reverse(streams_);
  scratch_ = Buffer(bytes);

  cursors_.reserve(routine.refs.size());
  for (size_t i = 0; i < routine.refs.size(); ++i) {
    const Ref& ref = routine.refs[i];
    if (!ref.defined()) continue;
    const Slab& slab = program.slabs[ref.slab];
    if (slab.extent == Extent::kShared) {
      operands_[i] = Operand::Of(slabs[ref.slab]);
      continue;
    }
    operands_[i] = {
        .cols = ref.cols, .stride = slab.cols, .type = ref.type, .request = ref.request};
    std::byte* base = slab.extent == Extent::kTile ? scratch_.data() + offsets[ref.slab]
                                                   : Access::Data(slabs[ref.slab]);
    // A slab that was let go, since no gradient kernel reads it, has no memory.
    const int64_t size = base != nullptr ? SizeOf(slab.dtype) : 0;
    cursors_.push_back({&operands_[i], base + ref.column * size,
                        slab.extent == Extent::kTokens ? slab.cols * size : 0,
                        slab.extent == Extent::kStates ? slab.cols * size : 0});
  }
}

void Machine::Seek(int64_t token, int64_t state_row, int64_t rows) {
  for (const Cursor& cursor : cursors_) {
    cursor.operand->data =
        cursor.base + token * cursor.token_bytes + state_row * cursor.state_bytes;
    cursor.operand->rows = rows;
  }
}

void Machine::Expect(int64_t begin, int64_t end) const {
  simd::Lookahead& ahead = simd::Lookahead::OfThisThread();
  ahead.Clear();
  for (const View<const std::byte>& stream : streams_) ahead.Add(stream.Rows(begin, end));
}

void Machine::Execute(const Instruction& instruction) {
  const Operand* own = operands(instruction);
  if (instruction.code == Instruction::kCopy) return CopyOperand(own[1], own[0]);
  if (instruction.code == Instruction::kZero) {
    return WithFloat(own->type->dtype, [&]<class T>() { own->view<T>().Fill(0); });
  }
  const Node& node = graph_.nodes[instruction.subject];
  const Call call = {node.op.name(), own, static_cast<int>(node.inputs.size()),
                     static_cast<int>(node.outputs.size())};
  instruction.code == Instruction::kForward ? node.op.Forward(node.dtype, call)
                                            : node.op.Backward(node.dtype, call);
}

void CopyOperand(const Operand& from, const Operand& to) {
  WithElement(to.type->dtype, [&]<class T>() {
    simd::Copy<T>(from.view<const T>(), to.view<T>(), to.request == Request::kAdd);
  });
}

}  // namespace lode::internal
