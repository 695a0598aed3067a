#include "lode/rnn/stream.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "lode/framework/thread_state.h"
#include "lode/ops/simd/lookahead.h"
#include "lode/rnn/stream/live.h"

namespace lode {

using internal::LiveModel;
using internal::Operand;
using internal::Require;

constexpr std::string_view kStream = "Stream";

// One live stream, with all that its kernels would otherwise take from the thread.
struct Stream::Prepared {
  Prepared(const LiveModel& model, const StreamOptions& options)
      : live(internal::Live::Make(model, 1, options, /*real_time=*/true, kStream)),
        identity(model.identify()),
        signals(model.streamed->signals.size()),
        results(model.streamed->results),
        room(results.size()) {
    {
      const internal::ThreadState::Lend lend(thread);
      live->Rehearse();
    }
    scratch.Grow();
  }

  // Takes so many frames of the `signals`.
  void Run(int64_t count, bool ends) {
    const internal::ThreadState::Lend lend(thread);
    const internal::Piece piece = {0, 0, count, ends};
    has_rows = false;
    if (count > live->max_block()) {
      RunInBlocks(piece);
    } else {
      live->Run(ends ? internal::Signals() : signals, {piece});
      for (int i = 0; i < std::ssize(results); ++i) results[i] = LatestRows(i);
    }
    has_rows = true;
  }

  Operand LatestRows(int index) const {
    return RowsOf(Operand::Of(live->output(index)), 0, live->arrivals(index)[0].count());
  }

  // Whether a signal is the stream's own last rows, which the first block would overwrite.
  bool IsFedBack(const Operand& signal) const {
    return std::ranges::any_of(results, [&](const Operand& rows) {
      return rows.rows > 0 && !std::less<>()(signal.data, rows.data) &&
             std::less<>()(signal.data, RowsOf(rows, rows.rows, rows.rows).data);
    });
  }

  void RunInBlocks(const internal::Piece& piece) {
    std::vector<Tensor> copies;
    for (Operand& signal : signals) {
      if (!IsFedBack(signal)) continue;
      copies.push_back(
          internal::Access::Allocate({{signal.rows, signal.cols}, signal.type->dtype}));
      CopyOperand(signal, Operand::Of(copies.back()));
      signal.data = internal::Access::Data(copies.back());
    }
    for (int i = 0; i < std::ssize(results); ++i) {
      const int64_t rows = live->RowsAdded(piece, i);
      const Tensor& block = live->output(i);
      if (!room[i].defined() || room[i].dim(0) < rows)
        room[i] = internal::Access::Allocate({block.shape().With(0, rows), block.dtype()});
      results[i] = RowsOf(Operand::Of(room[i]), 0, 0);
    }
    live->RunAll(signals, {piece}, [&] {
      for (int i = 0; i < std::ssize(results); ++i) {
        const Operand more = LatestRows(i);
        CopyOperand(more, RowsOf(results[i], results[i].rows, results[i].rows + more.rows));
        results[i].rows += more.rows;
      }
    });
  }

  const internal::Clock& ClockOf(int index) const {
    return live->streamed().layout->clocks[live->streamed().ClockOfResult(CheckIndex(index))];
  }

  int CheckIndex(int index) const {
    const int count = live->streamed().results;
    Require(index >= 0 && index < count, kStream, "there is no output ", index, " among ", count);
    return index;
  }

  std::unique_ptr<internal::Live> live;
  internal::Identity identity;
  std::vector<Operand> signals;
  std::vector<Operand> results;  // Those of the last push, if it `has_rows`.
  std::vector<Tensor> room;      // For those of a push of several blocks.
  bool has_rows = false;
  internal::ScratchReserve scratch;
  internal::simd::Lookahead lookahead;
  internal::ThreadState thread = {.thread_limit = 1, .reserve = &scratch, .lookahead = &lookahead};
};

Stream::Stream(const Function& model, const StreamOptions& options)
    : prepared_(std::make_unique<Prepared>(
          LiveModel::Of(model, options.statics, 1, "stream", kStream), options)) {}

Stream::Stream(const Shape& frame, const std::function<void(Step&, const Tensor&)>& function,
               const StreamOptions& options) {
  Require(options.statics.empty(), kStream,
          "a step function has no further inputs; it captures what it needs, with step.Static");
  StreamOptions own = options;
  own.max_block = options.max_block.value_or(1);
  prepared_ = std::make_unique<Prepared>(
      LiveModel::Of({frame.Inserting(0, 0), options.dtype}, function, kStream), own);
}

Stream::~Stream() = default;
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;

void Stream::PushSignals(absl::Span<const Values> signals) {
  const internal::Streamed& streamed = prepared_->live->streamed();
  Require(signals.size() == streamed.signals.size(), kStream, "the model takes ",
          streamed.signals.size(), " inputs with each push, but was given ", signals.size(),
          "; those that are known from the start belong in .statics");
  for (size_t i = 0; i < signals.size(); ++i) {
    const auto [data, size, dtype] = signals[i];
    const internal::TensorType& type = streamed.frames(i);
    const int64_t cols = type.shape.cols();
    // A frame of no elements cannot be counted.
    const int64_t count = cols > 0 ? size / cols : 1;
    Require(dtype == type.dtype && count * cols == size, kStream, "a frame has ", cols,
            " elements of ", type.dtype, ", but this push has ", size, " of ", dtype, " for input ",
            i);
    prepared_->signals[i] = {const_cast<void*>(data), count, cols, cols, &type};
    Require(count == prepared_->signals[0].rows, kStream, "the inputs arrive together, but input ",
            i, " has ", count, " frames and input 0 has ", prepared_->signals[0].rows);
  }
  prepared_->Run(prepared_->signals[0].rows, /*ends=*/false);
}

void Stream::SetControl(int index, const Values& values) {
  const internal::ThreadState::Lend lend(prepared_->thread);
  prepared_->live->SetControl(index, values.data, values.size, values.dtype, kStream);
}

void Stream::Finish() { prepared_->Run(0, /*ends=*/true); }

std::pair<const void*, size_t> Stream::Output(int index, DType dtype) const {
  const Tensor& block = prepared_->live->output(prepared_->CheckIndex(index));
  Require(block.dtype() == dtype, kStream, "output ", index, " is ", block.dtype(), ", not ",
          dtype);
  if (!prepared_->has_rows) return {internal::Access::Data(block), 0};
  const Operand& rows = prepared_->results[index];
  return {rows.data, rows.rows * rows.cols};
}

int64_t Stream::latency(int index) const { return prepared_->ClockOf(index).latency; }

int64_t Stream::stride(int index) const {
  const internal::Clock& clock = prepared_->ClockOf(index);
  return clock.period / std::gcd(clock.period, clock.rows);
}

int64_t Stream::rows_per_stride(int index) const {
  const internal::Clock& clock = prepared_->ClockOf(index);
  return clock.rows / std::gcd(clock.period, clock.rows);
}

void Stream::Reset() {
  prepared_->live->states().Reset(0);
  prepared_->has_rows = false;
}

TensorMap Stream::state() const {
  TensorMap all;
  ReadState(all);
  return all;
}

void Stream::ReadState(TensorMap& state) const {
  prepared_->live->states().Read(prepared_->identity, state);
}

absl::Status Stream::Restore(const TensorMap& state) {
  return internal::StatusOf([&] { RestoreOrThrow(state); });
}

void Stream::RestoreOrThrow(const TensorMap& state) {
  prepared_->live->states().Restore(prepared_->identity, state);
  prepared_->has_rows = false;
}

void Stream::CopyStateFrom(const Stream& other) {
  const internal::States& from = other.prepared_->live->states();
  Require(prepared_->live->states().Resembles(from) &&
              prepared_->identity.Accepts(other.prepared_->identity),
          kStream, "the other stream has another model, or another capacity");
  prepared_->live->states().Copy(from, 0, 0);
  prepared_->has_rows = false;
}

}  // namespace lode
