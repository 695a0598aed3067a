#include "lode/rnn/stream/live.h"

#include <utility>

#include "lode/autograd/recording.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/profile.h"
#include "lode/framework/thread_state.h"
#include "lode/framework/tracer.h"
#include "lode/ops/sequence/item_keys.h"
#include "lode/rnn/stream/replayer.h"

namespace lode::internal {
namespace {

// The rows that one run takes, if it has many streams.
constexpr int64_t kRowsOfRun = 1024;
constexpr int64_t kLeastBlock = 8;
constexpr int64_t kUsualBlock = 256;

std::vector<int64_t> MostRows(const Layout& layout, int64_t max_block) {
  std::vector<int64_t> most(layout.clocks.size(), max_block);
  for (size_t c = 1; c < most.size(); ++c)
    most[c] = layout.clocks[c].Most(most[layout.clocks[c].parent]);
  return most;
}

// A model that raises its rate far takes fewer frames at a time.
int64_t DefaultBlock(const Clocks& clocks, int64_t streams) {
  constexpr int64_t kModestRate = 32;
  int64_t rate = kModestRate;
  for (size_t c = 0; c < clocks.size(); ++c)
    rate = std::max(rate, clocks[c].rows / clocks[c].period);
  const int64_t frames =
      std::clamp(kRowsOfRun / std::max<int64_t>(streams, 1), kLeastBlock, kUsualBlock);
  return std::max<int64_t>(frames * kModestRate / rate, 1);
}

std::vector<int64_t> Times(std::vector<int64_t> rows, int64_t streams) {
  for (int64_t& count : rows) count = CheckedElements({count, streams});
  return rows;
}

int MostOperands(const Routine& routine) {
  int most = 0;
  for (const Instruction& instruction : routine.instructions)
    most = std::max(most, instruction.ref_count);
  return most;
}

}  // namespace

std::unique_ptr<Live> Live::Make(const LiveModel& model, int64_t streams,
                                 const StreamOptions& options, bool real_time,
                                 std::string_view who) {
  const int64_t block =
      options.max_block.value_or(DefaultBlock(model.streamed->layout->clocks, streams));
  constexpr int64_t kMost = int64_t{1} << 30;
  for (const auto& [name, size] : {std::pair("the number of streams", streams),
                                   {"max_block", block},
                                   {"the capacity", options.capacity}}) {
    Require(size > 0 && size <= kMost, who, name, " must be from 1 to ", kMost, ", not ", size);
  }
  Require(options.max_bytes.value_or(0) >= 0, who, "max_bytes is negative");
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  const int64_t longer = std::max({int64_t{1}, block / kUsualBlock,
                                   real_time ? options.capacity / StreamOptions().capacity : 0});
  const int64_t bytes = options.max_bytes.value_or(UsualMaxBytes(model.weights, streams * longer));
  for (int64_t frames = block;; frames = CeilingOf(frames, kLeastBlock)) {
    ThreadState limits = {
        .thread_limit = 1,
        .allowance = bytes,
        .allowed_for = real_time ? "making a stream; lower max_block, or raise max_bytes"
                                 : "making a stream; if the model needs so much, raise max_bytes"};
    const ThreadState::Lend lend(limits);
    try {
      std::unique_ptr<Live> live(
          new Live(model, streams, frames, options.capacity, real_time, who));
      if (real_time) live->states_.ReserveAll();
      return live;
    } catch (const Error&) {
      // A model whose frames are large may still fit with fewer at a time.
      if (options.max_block || options.max_bytes || frames == 1) throw;
    }
  }
}

Live::Live(const LiveModel& model, int64_t streams, int64_t max_block, int64_t capacity,
           bool real_time, std::string_view who)
    : streamed_(model.streamed),
      plan_(PlanLive(model, real_time, who)),
      together_(std::min(streams, kRowsOfRun / kLeastBlock)),
      most_(MostRows(*streamed_->layout, max_block)),
      rows_(Times(most_, together_)),
      arrivals_(most_.size(), std::vector<Arrival>(together_)),
      run_(together_),
      states_(*streamed_->layout, plan_.constants, streams, std::min(model.sources, streams), most_,
              capacity, who),
      buffers_(plan_.constants),
      slabs_(MakeSlabs()),
      machine_(graph(), plan_.executable->Forward(), plan_.executable->Forward().forward, slabs_,
               rows_),
      slider_(states_, MostOperands(plan_.executable->Forward().forward)) {
  const std::vector<Instruction>& instructions = plan_.executable->Forward().forward.instructions;
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (instructions[i].code != Instruction::kHosted) continue;
    const auto* window = graph().nodes[instructions[i].subject].op.As<WindowOp>();
    const auto loop = plan_.loops.find(instructions[i].subject);
    if (loop != plan_.loops.end() || (window != nullptr && window->keeps())) for_state_ = i + 1;
    if (loop != plan_.loops.end() && !loop->second.replays) {
      steppers_.try_emplace(loop->first, loop->second, machine_.operands(instructions[i]), states_,
                            together_);
    }
  }
}

std::vector<Tensor> Live::MakeSlabs() {
  const Program& program = plan_.executable->Forward();
  std::vector<Tensor> slabs(program.slabs.size());
  for (int v = 0; v < graph().value_count(); ++v) {
    const Program::Entry& entry = program.entries[v];
    const auto& [shape, dtype, lod] = graph().values[v].type;
    if (std::ranges::count(streamed_->signals, v) > 0 || entry.exported)
      buffers_[v] = Access::Allocate({shape.With(0, rows_[ClockOf(v)]), dtype});
    if (buffers_[v].defined() && entry.value.defined()) slabs[entry.value.slab] = buffers_[v];
  }
  return slabs;
}

void Live::Tick(absl::Span<const Piece> pieces) {
  const Clocks& clocks = streamed_->layout->clocks;
  for (size_t c = 0; c < clocks.size(); ++c) {
    arrivals_[c].resize(pieces.size());
    rows_[c] = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto& [stream, row, count, ends] = pieces[i];
      Arrival& own = arrivals_[c][i] = {stream, states_.frames(stream),
                                        states_.frames(stream) + count, rows_[c], ends};
      if (c > 0) {
        const Arrival& parent = arrivals_[clocks[c].parent][i];
        own.before = clocks[c].Count(parent.before, false);
        own.after = clocks[c].Count(parent.after, ends);
      }
      rows_[c] += own.count();
    }
  }
  machine_.Resize(rows_);
}

int64_t Live::RowsAdded(const Piece& piece, int index) const {
  states_.CheckRoom(piece.stream, piece.count);
  const Clocks& clocks = streamed_->layout->clocks;
  const int clock = streamed_->ClockOfResult(index);
  const int64_t before = states_.frames(piece.stream);
  return clocks.Count(clock, before + piece.count, piece.ends) - clocks.Count(clock, before);
}

void Live::Run(Signals signals, absl::Span<const Piece> pieces, bool for_results) {
  for (const Piece& piece : pieces) {
    states_.CheckRoom(piece.stream, piece.count);
    if (piece.ends) states_.CheckEnd(states_.frames(piece.stream) + piece.count);
  }
  Tick(pieces);
  const FloatMode mode;
  for (size_t s = 0; s < signals.size(); ++s) {
    const Operand all = Operand::Of(buffers_[streamed_->signals[s]]);
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto& [stream, row, count, ends] = pieces[i];
      const int64_t place = arrivals_[0][i].row;
      CopyOperand(RowsOf(signals[s], row, row + count), RowsOf(all, place, place + count));
    }
  }
  bool changed = false;
  const auto host = [&](const Instruction& instruction, Operand* operands) {
    const Node& node = graph().nodes[instruction.subject];
    if (node.op.As<WindowOp>() != nullptr) return slider_.Run(node, operands, arrivals_);
    const int clock = ClockOf(node.inputs[0]);
    if (node.op.traits().names_rows) return NameRows(operands[1], clock);
    changed = true;
    const auto stepper = steppers_.find(instruction.subject);
    if (stepper != steppers_.end()) return stepper->second.Run(arrivals_[clock]);
    ReplayLoop(plan_.loops.at(instruction.subject), operands, arrivals_[clock], states_);
  };
  try {
    if (for_results) machine_.Run(host);
    for (size_t i = 0; !for_results && i < for_state_; ++i)
      machine_.Execute(plan_.executable->Forward().forward.instructions[i], host);
  } catch (...) {
    for (const Piece& piece : pieces) {
      if (changed) states_.Break(piece.stream);
    }
    throw;
  }
  for (const auto& [stream, row, count, ends] : pieces)
    ends ? states_.Reset(stream) : states_.Advance(stream, count);
}

void Live::RunAll(Signals signals, absl::Span<const Piece> pieces, bool for_results,
                  absl::FunctionRef<void()> take) {
  for (const Piece& piece : pieces) states_.CheckRoom(piece.stream, piece.count);
  bool started = false;
  for (size_t first = 0; first < pieces.size(); first += together_) {
    for (int64_t done = 0;; done += max_block()) {
      run_.clear();
      for (const auto& [stream, row, count, ends] : pieces.subspan(first, together_)) {
        const int64_t end = std::min(done + max_block(), count);
        if (done < end || done == 0)
          run_.push_back({stream, row + done, end - done, ends && end == count});
      }
      if (run_.empty()) break;
      try {
        Run(signals, run_, for_results);
      } catch (...) {
        for (const Piece& piece : pieces) {
          if (started) states_.Break(piece.stream);
        }
        throw;
      }
      started = true;
      take();
    }
  }
}

void Live::NameRows(const Operand& names, int clock) const {
  for (const Arrival& own : arrivals_[clock]) {
    const Random sequence = ItemNames(states_.sequence(own.stream));
    for (int64_t i = 0; i < own.count(); ++i)
      *names.view<int64_t>()[own.row + i] = static_cast<int64_t>(sequence.Bits(own.before + i));
  }
}

void Live::Rehearse() {
  plan_.controls.Rehearse();
  const FloatMode mode;
  for (int v = 0; v < graph().value_count(); ++v) {
    if (!buffers_[v].defined() || ClockOf(v) < 0) continue;
    std::fill_n(Access::Data(buffers_[v]), buffers_[v].size() * SizeOf(buffers_[v].dtype()),
                std::byte{0});
  }
  // A kernel may choose its method by the number of rows.
  for (int64_t rows = 1; rows < 2 * std::ranges::max(most_); rows *= 2) {
    for (size_t c = 0; c < most_.size(); ++c) rows_[c] = std::min(rows, most_[c]);
    machine_.Resize(rows_);
    machine_.Rehearse([&](const Instruction& instruction, Operand* operands) {
      const Node& node = graph().nodes[instruction.subject];
      if (node.op.As<WindowOp>() != nullptr)
        return slider_.Rehearse(node, operands, rows_[ClockOf(node.outputs[0])]);
      if (!node.op.traits().names_rows) steppers_.at(instruction.subject).Rehearse();
    });
  }
  states_.Reset(0);
}

}  // namespace lode::internal
