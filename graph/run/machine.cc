#include "lode/graph/run/machine.h"

#include <algorithm>
#include <utility>

#include "lode/framework/profile.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/lookahead.h"

namespace lode::internal {

Machine::Machine(const Plan& plan, const Program& program, const Routine& routine,
                 const std::vector<Tensor>& slabs, int64_t tile_rows, std::byte* window)
    : graph_(plan.graph), routine_(routine), operands_(routine.refs.size() + 1) {
  const std::vector<int> hosts = Overlay(graph_, program, routine);
  const std::vector<int64_t> offsets =
      AllocateScratch(program, routine, hosts, tile_rows, window != nullptr);
  std::vector<bool> seen(program.slabs.size());
  cursors_.reserve(routine.refs.size());
  for (size_t i = 0; i < routine.refs.size(); ++i) {
    const Ref& ref = routine.refs[i];
    if (!ref.defined()) continue;
    const int host = hosts[ref.slab];
    const Slab& slab = program.slabs[host];
    if (slab.extent == Extent::kShared) {
      operands_[i] = Operand::Of(slabs[host]);
      continue;
    }
    operands_[i] = {
        .cols = ref.cols, .stride = slab.cols, .type = ref.type, .request = ref.request};
    Cursor cursor = {&operands_[i]};
    if (offsets[host] >= 0) {
      cursor.base = scratch_.data() + offsets[host];
    } else if (slab.extent == Extent::kTile) {
      cursor.step_bytes = tile_rows * program.window_bytes;
      cursor.base = window + tile_rows * slab.window_offset + (slab.ahead ? cursor.step_bytes : 0);
    } else if (Access::Data(slabs[host]) != nullptr) {
      cursor.base = Access::Data(slabs[host]);
      (slab.extent == Extent::kTokens ? cursor.token_bytes : cursor.state_bytes) = slab.row_bytes();
    }
    // A slab that was let go, since no gradient kernel reads it, has no memory.
    if (cursor.token_bytes > 0 && !seen[host])
      streams_.push_back({cursor.base, 0, cursor.token_bytes, cursor.token_bytes});
    seen[host] = true;
    if (cursor.base != nullptr) cursor.base += ref.column * SizeOf(slab.dtype);
    cursors_.push_back(cursor);
  }
  std::ranges::reverse(streams_);
  const auto fixed = std::ranges::partition(cursors_, [](const Cursor& cursor) {
    return (cursor.token_bytes | cursor.state_bytes | cursor.step_bytes) != 0;
  });
  moving_ = cursors_.size() - fixed.size();
  PrepareLoops(program, routine);
  if (tile_rows == 1 && &routine == &program.forward) script_ = Script(plan, program, operands_);
}

std::vector<int64_t> Machine::AllocateScratch(const Program& program, const Routine& routine,
                                              const std::vector<int>& hosts, int64_t tile_rows,
                                              bool has_window) {
  std::vector<int64_t> offsets(program.slabs.size(), -1);
  int64_t bytes = 0;
  for (const Ref& ref : routine.refs) {
    if (!ref.defined() || offsets[hosts[ref.slab]] >= 0) continue;
    const Slab& slab = program.slabs[hosts[ref.slab]];
    if (slab.extent != Extent::kTile || (has_window && slab.window_offset >= 0)) continue;
    offsets[hosts[ref.slab]] = bytes;
    bytes += WholeLines(tile_rows * slab.row_bytes());
  }
  scratch_ = Buffer(bytes);
  return offsets;
}

void Machine::PrepareLoops(const Program& program, const Routine& routine) {
  prepared_.reserve(routine.forms.size());
  for (const Instruction& instruction : routine.instructions) {
    if (instruction.code != Instruction::kContract) continue;
    const Contraction& form = routine.forms[instruction.form];
    const absl::Span<const Ref> refs = routine.RefsOf(instruction);
    std::array<const Operand*, 5> slots = {};
    std::array<int64_t, 5> strides = {};
    for (int slot = 0; slot < 5; ++slot) {
      const int i = slot < 4 ? form.operands[slot] : instruction.ref_count - 1;
      slots[slot] = operands(instruction) + std::max(i, 0);
      if (i != Contraction::kOne && program.slabs[refs[i].slab].extent != Extent::kShared)
        strides[slot] = slots[slot]->stride;
    }
    const Ref& result = refs.back();
    prepared_.push_back(
        {slots, Loops(form, result.type->dtype, strides, result.request == Request::kAdd)});
  }
}

void Machine::Seek(int64_t token, int64_t state_row, int64_t rows, int64_t step) {
  const size_t count = std::exchange(rows_, rows) == rows ? moving_ : cursors_.size();
  for (const Cursor& cursor : absl::MakeConstSpan(cursors_.data(), count)) {
    cursor.operand->data = cursor.base + token * cursor.token_bytes +
                           state_row * cursor.state_bytes + step * cursor.step_bytes;
    cursor.operand->rows = rows;
  }
}

void Machine::Expect(int64_t begin, int64_t end) const {
  simd::Lookahead& ahead = simd::Lookahead::OfThisThread();
  ahead.Clear();
  for (const View<const std::byte>& stream : streams_) ahead.Add(stream.Rows(begin, end));
}

void Machine::Execute(const Instruction& instruction) {
  if (instruction.code == Instruction::kContract) {
    auto& [slots, loops] = prepared_[instruction.form];
    const auto [a, b, c, d, result] = slots;
    const ProfiledCall profiled("Einsum", /*backward=*/result->request != Request::kSkip);
    return loops.Run({a->data, b->data, c->data, d->data, result->data}, result->rows);
  }
  const Operand* own = operands(instruction);
  if (instruction.code == Instruction::kCopy) {
    if (own[0].data != own[1].data) CopyOperand(own[1], own[0]);
    return;
  }
  if (instruction.code == Instruction::kZero) {
    return WithFloat(own->type->dtype, [&]<class T>() { own->view<T>().Fill(0); });
  }
  const Node& node = graph_.nodes[instruction.subject];
  const Call call = {node.op.name(), own, static_cast<int>(node.inputs.size()),
                     static_cast<int>(node.outputs.size())};
  instruction.code == Instruction::kForward ? node.op.Forward(node.dtype, call)
                                            : node.op.Backward(node.dtype, call);
}

void Machine::Run() {
  if (scripted() && !ProfiledCall::active.load(std::memory_order_relaxed))
    return simd::RunScript(script_.lines, [this](int64_t i) { Execute(routine_.instructions[i]); });
  for (const Instruction& instruction : routine_.instructions) Execute(instruction);
}

void CopyOperand(const Operand& from, const Operand& to) {
  WithElement(to.type->dtype, [&]<class T>() {
    simd::Copy<T>(from.view<const T>(), to.view<T>(), to.request == Request::kAdd);
  });
}

}  // namespace lode::internal
