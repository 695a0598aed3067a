#include "lode/rnn/stream/row_loop.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "lode/graph/plan/executable.h"
#include "lode/graph/run/machine.h"
#include "lode/rnn/stream/history.h"

namespace lode::internal {
namespace {

// Some rows go together, each as a lane. A buffer has all the lanes' first tokens, then their
// second.
class RowLoop {
 public:
  RowLoop(Plan plan, Frame constants, int64_t length, bool reverse)
      : length_(length),
        reverse_(reverse),
        hoisted_(AsRegion(plan, Stage::kBefore)),
        loop_(std::move(plan)),
        lanes_(std::min(loop_.Forward().TileRows(), kMostLanes)),
        buffers_(std::move(constants)),
        before_(MachineFor(hoisted_, length_ * lanes_)),
        alone_(MachineFor(loop_, 1)),
        together_(MachineFor(loop_, lanes_)) {
    for (const int v : loop_.graph().outputs) BufferOf(v);
  }

  void Run(const Call& call) {
    for (int64_t row = 0; row < call.out(0).rows; row += lanes_)
      Run(call, row, std::min(lanes_, call.out(0).rows - row));
  }

 private:
  static constexpr int64_t kMostLanes = 12;

  const Tensor& BufferOf(int value) {
    const TensorType& type = loop_.graph().values[value].type;
    if (!buffers_[value].defined())
      buffers_[value] = Access::Zeros({type.shape.With(0, length_ * lanes_), type.dtype});
    return buffers_[value];
  }

  Machine MachineFor(const Executable& executable, int64_t tile_rows) {
    const Program& program = executable.Forward();
    std::vector<Tensor> slabs(program.slabs.size());
    for (size_t m = 0; m < program.states.size(); ++m) {
      const TensorType& type = executable.graph().memories[m].type;
      if (m == states_.size())
        states_.push_back(Access::Zeros({type.shape.With(0, lanes_), type.dtype}));
      slabs[program.states[m].slab] = states_[m];
    }
    for (int v = 0; v < executable.graph().value_count(); ++v) {
      const Program::Entry& entry = program.entries[v];
      if (!entry.value.defined() || entry.is_view) continue;
      const Extent extent = program.slabs[entry.value.slab].extent;
      if (extent == Extent::kShared || extent == Extent::kTokens)
        slabs[entry.value.slab] = BufferOf(v);
    }
    return {executable.graph(), program, program.forward, slabs_.emplace_back(std::move(slabs)),
            std::array{tile_rows}};
  }

  // A value's tokens in one of so many lanes, and the same in a row of the op's.
  Operand InLane(int value, int64_t lane, int64_t lanes) const {
    Operand tokens = RowsOf(Operand::Of(buffers_[value]), lane, lane + length_);
    tokens.stride *= lanes;
    return tokens;
  }
  static Operand InRow(const Operand& all, int64_t row, const Operand& like) {
    // A row that is only one token wide is a static.
    return {RowsOf(all, row, row + 1).data, like.rows, like.cols,
            all.cols == like.cols ? 0 : like.cols, like.type};
  }

  void Run(const Call& call, int64_t first, int64_t lanes) {
    const Graph& step = loop_.graph();
    for (int v = 0; v < step.value_count(); ++v) {
      const Value& value = step.values[v];
      if (value.source != Value::kInput && value.source != Value::kStatic) continue;
      for (int64_t lane = 0; buffers_[v].defined() && lane < lanes; ++lane) {
        const Operand tokens = InLane(v, lane, lanes);
        CopyOperand(InRow(call.in(1 + value.index), first + lane, tokens), tokens);
      }
    }
    for (size_t m = 0; m < states_.size(); ++m) Start(call, m, first, lanes);

    before_.Seek(0, 0, length_ * lanes);
    before_.Run();
    Machine& machine = lanes == 1 ? alone_ : together_;
    for (int64_t t = 0; t < length_; ++t) {
      machine.Seek((reverse_ ? length_ - 1 - t : t) * lanes, 0, lanes);
      machine.Run();
    }

    int i = 0;
    for (const int v : step.outputs) {
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const Operand tokens = InLane(v, lane, lanes);
        CopyOperand(tokens, InRow(call.out(i), first + lane, tokens));
      }
      ++i;
    }
    for (const Tensor& state : states_)
      CopyOperand(Operand::Of(state), RowsOf(call.out(i++), first, first + lanes));
  }

  void Start(const Call& call, size_t memory, int64_t first, int64_t lanes) const {
    const Operand state = RowsOf(Operand::Of(states_[memory]), 0, lanes);
    const int initial = loop_.graph().memories[memory].initial;
    if (initial < 0)
      return WithElement(state.type->dtype, [&]<class T>() { state.view<T>().Fill(0); });
    Operand given = call.in(1 + initial);
    if (given.rows == 1) given.stride = 0;
    CopyOperand(RowsOf(given, first, first + lanes), state);
  }

  const int64_t length_;
  const bool reverse_;
  const Executable hoisted_;
  const Executable loop_;
  const int64_t lanes_;
  Frame buffers_;  // By value: a constant, or its tokens.
  std::vector<Tensor> states_;
  std::vector<std::vector<Tensor>> slabs_;  // Those of each machine.
  Machine before_;
  Machine alone_;
  Machine together_;
};

struct LoopInRowsOp {
  static constexpr OpTraits kTraits = {.name = "RowLoop", .of_planner = true};
  std::shared_ptr<RowLoop> loop;

  void Infer(Rule& /*rule*/) const {}
  template <class T>
  void Forward(const Kernel<T>& k) const {
    loop->Run(k.call());
  }
};

}  // namespace

Op RowLoopOp(Plan plan, Frame constants, int64_t length, bool reverse) {
  return Op::Of(LoopInRowsOp{
      std::make_shared<RowLoop>(std::move(plan), std::move(constants), length, reverse)});
}

}  // namespace lode::internal
