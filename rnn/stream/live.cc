#include "lode/rnn/stream/live.h"

#include <cstring>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/profile.h"
#include "lode/framework/thread_state.h"
#include "lode/framework/tracer.h"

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

std::vector<int64_t> Times(std::vector<int64_t> rows, int64_t streams) {
  for (int64_t& count : rows) count = CheckedElements({count, streams});
  return rows;
}

}  // namespace

int64_t UsualMaxBytes(const Frame& weights, int64_t streams) {
  double bytes = 256 << 20;
  for (const Tensor& weight : weights) {
    if (weight.defined())
      bytes += 16.0 * static_cast<double>(weight.size() * SizeOf(weight.dtype()));
  }
  return static_cast<int64_t>(std::min(bytes * static_cast<double>(streams), 0x1p62));
}

std::unique_ptr<Live> Live::Make(const LiveModel& model, int64_t streams,
                                 const StreamOptions& options, bool real_time,
                                 std::string_view who) {
  const int64_t block = options.max_block.value_or(
      std::clamp(kRowsOfRun / std::max<int64_t>(streams, 1), kLeastBlock, kUsualBlock));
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
  ThreadState limits = {
      .thread_limit = 1,
      .allowance = options.max_bytes.value_or(UsualMaxBytes(model.weights, streams * longer)),
      .allowed_for = "making a stream; if the model needs so much, raise max_bytes"};
  const ThreadState::Lend lend(limits);
  std::unique_ptr<Live> live(new Live(model, streams, block, options.capacity, who));
  if (real_time) live->states_.ReserveAll();
  return live;
}

Live::Live(const LiveModel& model, int64_t streams, int64_t max_block, int64_t capacity,
           std::string_view who)
    : streamed_(model.streamed),
      who_(who),
      plan_(PlanLive(*streamed_, model.weights, who)),
      together_(std::min(streams, kRowsOfRun / kLeastBlock)),
      most_(MostRows(*streamed_->layout, max_block)),
      rows_(Times(most_, together_)),
      arrivals_(most_.size(), std::vector<Arrival>(together_)),
      states_(*streamed_->layout, plan_.constants, streams, most_, capacity, who),
      buffers_(plan_.constants),
      slabs_(MakeSlabs()),
      machine_(graph(), plan_.executable->Forward(), plan_.executable->Forward().forward, slabs_,
               rows_) {
  for (const Instruction& instruction : plan_.executable->Forward().forward.instructions) {
    if (instruction.code != Instruction::kHosted) continue;
    sliding_.resize(std::max<size_t>(sliding_.size(), instruction.ref_count));
    if (const auto loop = plan_.loops.find(instruction.subject); loop != plan_.loops.end())
      steppers_.try_emplace(loop->first, loop->second, machine_.operands(instruction), states_,
                            together_);
  }
}

std::vector<Tensor> Live::MakeSlabs() {
  const Program& program = plan_.executable->Forward();
  std::vector<Tensor> slabs(program.slabs.size());
  for (int v = 0; v < graph().value_count(); ++v) {
    const Program::Entry& entry = program.entries[v];
    const auto& [shape, dtype, lod] = graph().values[v].type;
    if (v == plan_.input || entry.exported)
      buffers_[v] = Access::Zeros({shape.With(0, rows_[ClockOf(v)]), dtype});
    if (buffers_[v].defined() && entry.value.defined()) slabs[entry.value.slab] = buffers_[v];
  }
  return slabs;
}

void Live::Tick(absl::Span<const Piece> pieces) {
  const std::vector<Clock>& clocks = streamed_->layout->clocks;
  for (size_t c = 0; c < clocks.size(); ++c) {
    arrivals_[c].resize(pieces.size());
    rows_[c] = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto& [stream, frames, ends] = pieces[i];
      Arrival& own = arrivals_[c][i] = {stream, states_.frames(stream),
                                        states_.frames(stream) + frames.rows, rows_[c], ends};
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

void Live::Run(absl::Span<const Piece> pieces) {
  for (const Piece& piece : pieces) states_.CheckRoom(piece.stream, piece.frames.rows);
  Tick(pieces);
  const FloatMode mode;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Arrival& own = arrivals_[0][i];
    CopyOperand(pieces[i].frames,
                RowsOf(Operand::Of(buffers_[plan_.input]), own.row, own.row + own.count()));
  }
  bool changed = false;
  try {
    machine_.Run([&](const Instruction& instruction, Operand* operands) {
      const Node& node = graph().nodes[instruction.subject];
      if (const auto* window = node.op.As<WindowOp>()) return RunWindow(node, *window, operands);
      changed = true;
      steppers_.at(instruction.subject).Run(arrivals_[ClockOf(node.inputs[0])]);
    });
  } catch (...) {
    for (const Piece& piece : pieces) {
      if (changed) states_.Break(piece.stream);
    }
    throw;
  }
  for (const auto& [stream, frames, ends] : pieces)
    ends ? states_.Reset(stream) : states_.Advance(stream, frames.rows);
}

void Live::RunAll(absl::Span<const Piece> pieces, absl::FunctionRef<void()> take) {
  for (const Piece& piece : pieces) states_.CheckRoom(piece.stream, piece.frames.rows);
  bool started = false;
  std::vector<Piece> run;
  for (size_t first = 0; first < pieces.size(); first += together_) {
    for (int64_t done = 0;; done += max_block()) {
      run.clear();
      for (const auto& [stream, frames, ends] : pieces.subspan(first, together_)) {
        const int64_t end = std::min(done + max_block(), frames.rows);
        if (done < end || done == 0)
          run.push_back({stream, RowsOf(frames, done, end), ends && end == frames.rows});
      }
      if (run.empty()) break;
      try {
        Run(run);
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

void Live::RunWindow(const Node& node, const WindowOp& window, const Operand* operands) {
  for (size_t p = 0; p < arrivals_[0].size(); ++p) {
    const Arrival& given = arrivals_[window.from][p];
    const Arrival& own = arrivals_[window.to][p];
    for (size_t i = 0; i < window.pasts.size(); ++i) {
      if (window.pasts[i] < 0) continue;
      states_.history(window.pasts[i])
          .Append(own.stream, given.before,
                  RowsOf(operands[i], given.row, given.row + given.count()), own.ends);
    }
    Require(!own.ends || own.after == window.reach.Count(given.after), who_,
            "two branches of the model meet with ", given.after, " and ", own.after,
            " rows for a sequence of ", arrivals_[0][p].after, " frames");
    if (own.count() == 0) continue;
    if (window.memory >= 0)
      states_.history(window.memory).Extend(own.stream, own.before, own.after);
    Slide(node, operands, own, [&](int kept, int64_t begin, int64_t end) {
      return states_.history(kept).Rows(own.stream, begin, end);
    });
  }
}

void Live::Slide(const Node& node, const Operand* operands, const Arrival& own,
                 RowsKept rows_kept) {
  const WindowOp& window = *node.op.As<WindowOp>();
  const Reach& reach = window.reach;
  const int inputs = static_cast<int>(window.pasts.size());
  for (int i = 0; i < inputs + window.results; ++i) {
    const int past = i < inputs ? window.pasts[i] : WindowOp::kNewRows;
    if (past == WindowOp::kWeight) {
      sliding_[i] = operands[i];
    } else if (past == WindowOp::kNewRows) {
      sliding_[i] = RowsOf(operands[i], own.row, own.row + own.count());
    } else if (reach.current.Has(i)) {
      sliding_[i] = rows_kept(past, own.before, own.after);
    } else if (reach.span == Reach::kAll) {
      sliding_[i] = rows_kept(past, 0, own.after);
    } else {
      sliding_[i] = rows_kept(past, own.before * reach.stride + reach.start,
                              (own.after - 1) * reach.stride + reach.start + reach.span);
    }
    sliding_[i].type = operands[i].type;
  }
  // An op that feeds back writes after its last row, from where its results are copied.
  const Operand result = sliding_[inputs];
  if (window.memory >= 0)
    sliding_[inputs].data = RowsOf(rows_kept(window.memory, own.before - 1, own.after), 1, 1).data;
  const ProfiledCall profiled(window.op.name(), /*backward=*/false);
  window.op.def().slide[static_cast<size_t>(node.dtype)](
      window.op.attributes(), {window.op.name(), sliding_.data(), inputs, window.results},
      own.before);
  if (window.memory >= 0) CopyOperand(sliding_[inputs], result);
}

void Live::Rehearse() {
  const FloatMode mode;
  const auto any_rows = [&](int kept, int64_t begin, int64_t end) {
    Operand all = Operand::Of(states_.history(kept).tensor());
    all.storage = nullptr;
    return RowsOf(all, 0, end - begin);
  };
  // A kernel may choose its method by the number of rows.
  for (int64_t rows = 1; rows < 2 * std::ranges::max(most_); rows *= 2) {
    for (size_t c = 0; c < most_.size(); ++c) rows_[c] = std::min(rows, most_[c]);
    machine_.Resize(rows_);
    machine_.Rehearse([&](const Instruction& instruction, Operand* operands) {
      const Node& node = graph().nodes[instruction.subject];
      if (node.op.As<WindowOp>() == nullptr) return steppers_.at(instruction.subject).Rehearse();
      const int64_t late = states_.capacity();
      Slide(node, operands, {.before = late, .after = late + rows_[ClockOf(node.outputs[0])]},
            any_rows);
    });
  }
  states_.Reset(0);
}

}  // namespace lode::internal
