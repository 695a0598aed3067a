#include "lode/rnn/stream.h"

#include <algorithm>
#include <utility>

#include "lode/ops/simd/lookahead.h"
#include "lode/rnn/stream/pipeline.h"

namespace lode {

using internal::Access;
using internal::Pipeline;
using internal::Require;

constexpr std::string_view kStream = "Stream";

// A pipeline of one stream, with all that its kernels would otherwise take from the thread.
struct Stream::Prepared {
  Prepared(internal::Flow flow, const StreamOptions& options, int64_t usual_block)
      : pipeline(std::move(flow), 1, options.max_block.value_or(usual_block), options.capacity,
                 kStream),
        identity(pipeline.flow().original) {
    {
      const internal::ThreadState::Lend lend(thread);
      pipeline.Rehearse();
    }
    scratch.Grow();
  }

  void Run(int64_t count, int64_t ending) {
    const internal::ThreadState::Lend lend(thread);
    has_rows = false;
    pipeline.Run({&count, 1}, ending);
    has_rows = true;
  }

  int CheckIndex(int index) const {
    const size_t count = pipeline.flow().outputs.size();
    Require(index >= 0 && std::cmp_less(index, count), kStream, "there is no output ", index,
            " among ", count);
    return index;
  }

  Pipeline pipeline;
  internal::Identity identity;
  bool has_rows = false;
  internal::ScratchReserve scratch;
  internal::simd::Lookahead lookahead;
  internal::ThreadState thread = {.thread_limit = 1, .reserve = &scratch, .lookahead = &lookahead};
};

Stream::Stream(const Function& model, const StreamOptions& options)
    : prepared_(std::make_unique<Prepared>(internal::FlowToStream(model, kStream), options, 256)) {}

Stream::Stream(const Shape& frame, const std::function<void(Step&, const Tensor&)>& function,
               const StreamOptions& options)
    : prepared_(std::make_unique<Prepared>(
          internal::FlowToStream({frame.Inserting(0, 0), options.dtype}, function), options, 1)) {}

Stream::~Stream() = default;
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;

void Stream::Push(const void* frames, int64_t size, DType dtype) {
  const Tensor& input = prepared_->pipeline.input();
  const int64_t cols = input.shape().cols();
  // A frame of no elements cannot be counted.
  const int64_t count = cols > 0 ? size / cols : 1;
  Require(dtype == input.dtype() && count * cols == size, kStream, "a frame has ", cols,
          " elements of ", input.dtype(), ", but this push has ", size, " of ", dtype);
  Require(count <= prepared_->pipeline.max_block(), kStream, "the push has ", count,
          " frames, but max_block is ", prepared_->pipeline.max_block());
  std::copy_n(static_cast<const std::byte*>(frames), size * internal::SizeOf(dtype),
              Access::Data(input));
  prepared_->Run(count, Pipeline::kNone);
}

void Stream::Finish() { prepared_->Run(0, 0); }

std::pair<const void*, size_t> Stream::Output(int index, DType dtype) const {
  const Tensor& block = prepared_->pipeline.output(prepared_->CheckIndex(index));
  Require(block.dtype() == dtype, kStream, "output ", index, " is ", block.dtype(), ", not ",
          dtype);
  const int64_t rows = prepared_->has_rows ? prepared_->pipeline.arrivals(index)[0].count() : 0;
  return {Access::Data(block), rows * block.shape().cols()};
}

int64_t Stream::latency(int index) const {
  const internal::Flow& flow = prepared_->pipeline.flow();
  return flow.clocks[flow.clock_of[flow.outputs[prepared_->CheckIndex(index)]]].first - 1;
}

int64_t Stream::stride(int index) const {
  const internal::Flow& flow = prepared_->pipeline.flow();
  return flow.clocks[flow.clock_of[flow.outputs[prepared_->CheckIndex(index)]]].period;
}

void Stream::Reset() {
  prepared_->pipeline.Reset(0);
  prepared_->has_rows = false;
}

TensorMap Stream::state() const {
  TensorMap all;
  ReadState(all);
  return all;
}

void Stream::ReadState(TensorMap& state) const {
  prepared_->pipeline.Read(prepared_->identity, state);
}

absl::Status Stream::Restore(const TensorMap& state) {
  absl::Status status = prepared_->pipeline.Restore(prepared_->identity, state);
  if (status.ok()) prepared_->has_rows = false;
  return status;
}

void Stream::CopyStateFrom(const Stream& other) {
  Require(prepared_->pipeline.Resembles(other.prepared_->pipeline) &&
              prepared_->identity.Accepts(other.prepared_->identity),
          kStream, "the other stream has another model, or another capacity");
  prepared_->pipeline.Copy(other.prepared_->pipeline, 0, 0);
  prepared_->has_rows = false;
}

}  // namespace lode
