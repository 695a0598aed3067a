#include "lode/graph/run/machine.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "lode/framework/profile.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/weight.h"
#include "lode/ops/matmul.h"

namespace lode::internal {

Machine::Machine(const Graph& graph, const Program& program, const Routine& routine,
                 const std::vector<Tensor>& slabs, absl::Span<const int64_t> tile_rows,
                 std::byte* window)
    : graph_(graph),
      routine_(routine),
      rows_(tile_rows.begin(), tile_rows.end()),
      operands_(routine.refs.size() + 1) {
  const std::vector<int64_t> offsets = AllocateScratch(program, window != nullptr);
  std::vector<bool> seen(program.slabs.size());
  cursors_.reserve(routine.refs.size());
  for (size_t i = 0; i < routine.refs.size(); ++i) {
    const Ref& ref = routine.refs[i];
    if (!ref.defined()) continue;
    const int host = routine.hosts[ref.slab];
    const Slab& slab = program.slabs[host];
    if (slab.extent == Extent::kShared) {
      operands_[i] = Operand::Of(slabs[host]);
      continue;
    }
    operands_[i] = {.rows = rows_[slab.clock],
                    .cols = ref.cols,
                    .stride = slab.cols,
                    .type = ref.type,
                    .request = ref.request};
    Cursor cursor = {.operand = &operands_[i], .clock = slab.clock};
    if (slab.extent == Extent::kLanes) {
      operands_[i].rows = ref.type->shape.rows();
      operands_[i].cols = operands_[i].stride = ref.type->shape.cols();
      cursor.clock = -1;
    }
    if (offsets[host] >= 0) {
      cursor.base = scratch_.data() + offsets[host];
    } else if (slab.extent == Extent::kTile) {
      cursor.step_bytes = rows_[0] * program.window_bytes;
      cursor.base = window + rows_[0] * slab.window_offset + (slab.ahead ? cursor.step_bytes : 0);
    } else if (Access::Data(slabs[host]) != nullptr) {
      cursor.base = Access::Data(slabs[host]);
      (slab.extent == Extent::kTokens ? cursor.token_bytes : cursor.state_bytes) = slab.row_bytes();
    }
    // A slab that was let go, since no gradient kernel reads it, has no memory.
    if (cursor.token_bytes > 0 && !seen[host])
      streams_.push_back({cursor.base, 0, cursor.token_bytes, cursor.token_bytes});
    seen[host] = true;
    if (cursor.base != nullptr) cursor.base += ref.column * SizeOf(slab.dtype);
    operands_[i].data = cursor.base;
    cursors_.push_back(cursor);
  }
  std::ranges::reverse(streams_);
  const auto fixed = std::ranges::partition(cursors_, [](const Cursor& cursor) {
    return (cursor.token_bytes | cursor.state_bytes | cursor.step_bytes) != 0;
  });
  moving_ = cursors_.size() - fixed.size();

  prepared_.reserve(routine.forms.size());
  const bool one_row = rows_.size() == 1 && rows_[0] == 1;
  products_.resize(one_row ? routine.instructions.size() : 0);
  for (const Instruction& instruction : routine.instructions) {
    if (instruction.code == Instruction::kContract) PrepareLoops(program, instruction);
    if (instruction.code == Instruction::kChain) PrepareChain(program, instruction);
    if (instruction.code == Instruction::kForward && one_row) PrepareProduct(instruction);
  }
}

std::vector<int64_t> Machine::AllocateScratch(const Program& program, bool has_window) {
  std::vector<int64_t> offsets(program.slabs.size(), -1);
  int64_t bytes = 0;
  for (const Ref& ref : routine_.refs) {
    if (!ref.defined() || offsets[routine_.hosts[ref.slab]] >= 0) continue;
    const Slab& slab = program.slabs[routine_.hosts[ref.slab]];
    if (slab.extent != Extent::kTile || (has_window && slab.window_offset >= 0)) continue;
    offsets[routine_.hosts[ref.slab]] = bytes;
    bytes = CheckedElements(
        {bytes + WholeLines(CheckedElements({rows_[slab.clock], slab.row_bytes()}))});
  }
  scratch_ = Buffer(bytes);
  scratch_bytes_ = bytes;
  return offsets;
}

void Machine::PrepareLoops(const Program& program, const Instruction& instruction) {
  const Contraction& form = routine_.forms[instruction.form];
  const absl::Span<const Ref> refs = routine_.RefsOf(instruction);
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

void Machine::PrepareChain(const Program& program, const Instruction& instruction) {
  int i = instruction.first_ref;
  for (simd::Link& link : chains_.emplace_back(routine_.chains[instruction.form].links)) {
    for (simd::Port* port : {&link.a, &link.b, &link.out}) {
      if (const Ref& ref = routine_.refs[i]; ref.defined()) {
        port->data = &operands_[i].data;
        port->stride = program.slabs[ref.slab].extent == Extent::kShared ? 0 : operands_[i].stride;
      }
      ++i;
    }
  }
}

void Machine::PrepareProduct(const Instruction& instruction) {
  constexpr int64_t kMostWeights = int64_t{128} * 1024;  // More are worth threads.
  const Node& node = graph_.nodes[instruction.subject];
  const ProductForm* form = AsProduct(node.op);
  const Operand* own = operands(instruction);
  if (form == nullptr || node.dtype != DType::kFloat32 || own[0].type->shape.rank() != 2) return;
  Factor<float> weights = WeightFactor(own[1], own[1].view<const float>(), form->transposed);
  weights.matrix = form->Used(weights.matrix, own[0].cols);
  if (form->gradient_of && own[1].precision() == Precision::kInt8) return;
  const int64_t count = weights.matrix.size();
  if (count == 0 || count > kMostWeights || own[0].cols > kWidestLayer) return;
  products_[&instruction - routine_.instructions.data()].emplace(weights);
}

void Machine::Seek(int64_t token, int64_t state_row, int64_t rows, int64_t step) {
  if (rows != rows_[0]) Resize({rows});
  first_row_ = token;
  for (const Cursor& cursor : absl::MakeConstSpan(cursors_.data(), moving_)) {
    cursor.operand->data = cursor.base + token * cursor.token_bytes +
                           state_row * cursor.state_bytes + step * cursor.step_bytes;
  }
}

void Machine::Resize(absl::Span<const int64_t> rows) {
  if (std::ranges::equal(rows, rows_)) return;
  std::ranges::copy(rows, rows_.begin());
  for (const Cursor& cursor : cursors_) {
    if (cursor.clock >= 0) cursor.operand->rows = rows[cursor.clock];
  }
}

void Machine::Expect(int64_t begin, int64_t end) {
  ahead_ = &simd::Lookahead::OfThisThread();
  ahead_->Clear();
  for (const View<const std::byte>& stream : streams_) ahead_->Add(stream.Rows(begin, end));
}

inline void Machine::RunChain(const Instruction& instruction, int64_t begin, int64_t end) const {
  const Chain& chain = routine_.chains[instruction.form];
  const auto run = chain.dtype == DType::kFloat32 ? simd::RunChain<float> : simd::RunChain<double>;
  run(chains_[instruction.form], begin, end, chain.cols);
}

void Machine::RunKernel(const Instruction& instruction) {
  const Node& node = graph_.nodes[instruction.subject];
  const Call call = {node.op.name(), operands(instruction), static_cast<int>(node.inputs.size()),
                     static_cast<int>(node.outputs.size()), first_row_};
  if (instruction.code == Instruction::kBackward) return node.op.Backward(node.dtype, call);
  if (call.out(0).rows > 0) node.op.Forward(node.dtype, call);
}

void Machine::Execute(const Instruction& instruction, Host host) {
  Operand* own = operands(instruction);
  switch (instruction.code) {
    case Instruction::kForward:
    case Instruction::kBackward:
      return RunKernel(instruction);
    case Instruction::kChain: {
      const Chain& chain = routine_.chains[instruction.form];
      const ProfiledCall profiled("Chain", routine_.is_backward);
      return ParallelFor(rows_[chain.clock], chain.cols * std::ssize(chain.links) / 4 + 1,
                         [&](int64_t begin, int64_t end) { RunChain(instruction, begin, end); });
    }
    case Instruction::kContract: {
      if (ahead_ != nullptr) ahead_->Advance();
      auto& [slots, loops] = prepared_[instruction.form];
      const auto [a, b, c, d, result] = slots;
      const ProfiledCall profiled("Einsum", routine_.is_backward);
      return loops.Run({a->data, b->data, c->data, d->data, result->data}, result->rows);
    }
    case Instruction::kCopy:
      if (own[0].data != own[1].data) CopyOperand(own[1], own[0]);
      return;
    case Instruction::kZero:
      return WithFloat(own->type->dtype, [&]<class T>() { own->view<T>().Fill(0); });
    default:
      return host(instruction, own);
  }
}

void Machine::Run(Host host) {
  const bool one_row =
      !products_.empty() && rows_[0] == 1 && !ProfiledCall::active.load(std::memory_order_relaxed);
  for (size_t i = 0; i < routine_.instructions.size(); ++i) {
    const Instruction& instruction = routine_.instructions[i];
    if (one_row && products_[i]) {
      const Operand* own = operands(instruction);
      const Operand& result = own[instruction.ref_count - 1];
      const float* start = instruction.ref_count > 3 ? own[2].view<float>().data : nullptr;
      (*products_[i])(own->view<const float>(), start, result.view<float>());
    } else if (one_row && instruction.code == Instruction::kChain) {
      RunChain(instruction, 0, 1);
    } else {
      Execute(instruction, host);
    }
  }
}

void Machine::Rehearse(Host host) {
  std::fill_n(scratch_.data(), scratch_bytes_, std::byte{0});
  for (const Instruction& instruction : routine_.instructions) {
    try {
      Execute(instruction, host);
    } catch (const Error&) {
      continue;
    }
  }
}

void Machine::Unhosted(const Instruction& /*instruction*/, Operand* /*operands*/) {
  throw std::logic_error("a routine needs a host");
}

void CopyOperand(const Operand& from, const Operand& to) {
  WithElement(to.type->dtype, [&]<class T>() {
    simd::Copy<T>(from.view<const T>(), to.view<T>(), to.request == Request::kAdd);
  });
}

}  // namespace lode::internal
