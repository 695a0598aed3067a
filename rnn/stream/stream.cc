#include "lode/rnn/stream.h"

#include <utility>

#include "lode/framework/thread_state.h"
#include "lode/ops/simd/lookahead.h"
#include "lode/rnn/stream/live.h"

namespace lode {

using internal::LiveModel;
using internal::Require;

constexpr std::string_view kStream = "Stream";

// One live stream, with all that its kernels would otherwise take from the thread.
struct Stream::Prepared {
  Prepared(const LiveModel& model, const StreamOptions& options)
      : live(internal::Live::Make(model, 1, options, /*real_time=*/true, kStream)),
        identity(model.identify()) {
    {
      const internal::ThreadState::Lend lend(thread);
      live->Rehearse();
    }
    scratch.Grow();
  }

  void Run(const void* frames, int64_t count, bool ends) {
    const internal::ThreadState::Lend lend(thread);
    const internal::TensorType& type = live->streamed().frames;
    const int64_t cols = type.shape.cols();
    has_rows = false;
    live->Run({internal::Piece{0, {const_cast<void*>(frames), count, cols, cols, &type}, ends}});
    has_rows = true;
  }

  int CheckIndex(int index) const {
    const int count = live->streamed().results;
    Require(index >= 0 && index < count, kStream, "there is no output ", index, " among ", count);
    return index;
  }

  std::unique_ptr<internal::Live> live;
  internal::Identity identity;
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

void Stream::Push(const void* frames, int64_t size, DType dtype) {
  const internal::TensorType& type = prepared_->live->streamed().frames;
  const int64_t cols = type.shape.cols();
  // A frame of no elements cannot be counted.
  const int64_t count = cols > 0 ? size / cols : 1;
  Require(dtype == type.dtype && count * cols == size, kStream, "a frame has ", cols,
          " elements of ", type.dtype, ", but this push has ", size, " of ", dtype);
  Require(count <= prepared_->live->max_block(), kStream, "the push has ", count,
          " frames, but max_block is ", prepared_->live->max_block());
  prepared_->Run(frames, count, /*ends=*/false);
}

void Stream::Finish() { prepared_->Run(nullptr, 0, /*ends=*/true); }

std::pair<const void*, size_t> Stream::Output(int index, DType dtype) const {
  const Tensor& block = prepared_->live->output(prepared_->CheckIndex(index));
  Require(block.dtype() == dtype, kStream, "output ", index, " is ", block.dtype(), ", not ",
          dtype);
  const int64_t rows = prepared_->has_rows ? prepared_->live->arrivals(index)[0].count() : 0;
  return {internal::Access::Data(block), rows * block.shape().cols()};
}

int64_t Stream::latency(int index) const {
  return prepared_->live->streamed().ClockOfResult(prepared_->CheckIndex(index)).first - 1;
}

int64_t Stream::stride(int index) const {
  return prepared_->live->streamed().ClockOfResult(prepared_->CheckIndex(index)).period;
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
  absl::Status status = prepared_->live->states().Restore(prepared_->identity, state);
  if (status.ok()) prepared_->has_rows = false;
  return status;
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
