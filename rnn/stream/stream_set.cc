#include <numeric>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/framework/tracer.h"
#include "lode/rnn/stream.h"
#include "lode/rnn/stream/live.h"

namespace lode {
namespace {

using internal::Live;
using internal::Operand;
using internal::Piece;
using internal::Require;

constexpr std::string_view kStreamSet = "StreamSet";

int64_t CheckStream(Live& live, int64_t stream) {
  const int64_t count = live.states().streams();
  Require(stream >= 0 && stream < count, kStreamSet, "there is no stream ", stream, " among ",
          count);
  return stream;
}

void RequireConstants(absl::Span<const Tensor> tensors, std::string_view subject) {
  internal::RequireValues(tensors, kStreamSet);
  for (const Tensor& tensor : tensors) {
    Require(!internal::Recording::Tracks(tensor, kStreamSet), kStreamSet, subject,
            " a gradient, which a push would lose; use Resume, or Detach them");
  }
}

// Runs `pieces`, and returns a tensor for each result, with a sequence for each stream.
std::vector<Tensor> Collect(Live& live, internal::Signals signals, absl::Span<const Piece> pieces) {
  const internal::Streamed& streamed = live.streamed();
  std::vector<Tensor> results;
  std::vector<std::vector<int64_t>> next;  // By result and stream: the row that comes next.
  for (int i = 0; i < streamed.results; ++i) {
    std::vector<int64_t>& offsets = next.emplace_back(live.states().streams() + 1);
    for (const Piece& piece : pieces) offsets[piece.stream + 1] = live.RowsAdded(piece, i);
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    const Shape shape = live.output(i).shape().With(0, offsets.back());
    results.push_back(
        internal::Access::Allocate({shape, live.output(i).dtype(), LoD::FromOffsets({offsets})}));
  }
  live.RunAll(signals, pieces, [&] {
    for (int i = 0; i < streamed.results; ++i) {
      for (const internal::Arrival& own : live.arrivals(i)) {
        const int64_t row = std::exchange(next[i][own.stream], next[i][own.stream] + own.count());
        CopyOperand(RowsOf(Operand::Of(live.output(i)), own.row, own.row + own.count()),
                    RowsOf(Operand::Of(results[i]), row, row + own.count()));
      }
    }
  });
  return results;
}

}  // namespace

StreamSet::StreamSet(const Function& model, int64_t streams, const StreamOptions& options) {
  const internal::LiveModel own =
      internal::LiveModel::Of(model, options.statics, streams, "stream", kStreamSet);
  live_ = Live::Make(own, streams, {.capacity = options.capacity, .max_bytes = options.max_bytes},
                     /*real_time=*/false, kStreamSet);
  identity_ = std::make_unique<internal::Identity>(own.identify());
}

StreamSet::~StreamSet() = default;
StreamSet::StreamSet(StreamSet&&) noexcept = default;
StreamSet& StreamSet::operator=(StreamSet&&) noexcept = default;

int64_t StreamSet::size() const { return live_->states().streams(); }

Tensor StreamSet::Push(absl::Span<const Tensor> signals) {
  RequireConstants(signals, "the frames take");
  live_->streamed().CheckSignals(signals, kStreamSet);
  absl::InlinedVector<Operand, 2> frames;
  for (const Tensor& signal : signals) frames.push_back(Operand::Of(signal));
  const absl::Span<const int64_t> offsets = internal::LoDOf(signals[0]).Offsets(0);
  Require(std::ssize(offsets) - 1 == size(), kStreamSet, "needs a sequence for each of its ",
          size(), " streams, but was given ", offsets.size() - 1);
  std::vector<Piece> pieces;
  for (int64_t s = 0; s < size(); ++s) {
    if (offsets[s + 1] > offsets[s]) pieces.push_back({s, offsets[s], offsets[s + 1] - offsets[s]});
  }
  outputs_ = Collect(*live_, frames, pieces);
  return outputs_[0];
}

Tensor StreamSet::Finish(int64_t stream) {
  outputs_ = Collect(*live_, {}, {Piece{CheckStream(*live_, stream), 0, 0, /*ends=*/true}});
  return outputs_[0];
}

void StreamSet::SetControl(int index, const Tensor& values) {
  RequireConstants({values}, "the values take");
  live_->SetControl(index, internal::Access::Data(values), values.size(), values.dtype(),
                    kStreamSet);
}

void StreamSet::Reset(int64_t stream) { live_->states().Reset(CheckStream(*live_, stream)); }

void StreamSet::Copy(int64_t from, int64_t to) {
  live_->states().Copy(live_->states(), CheckStream(*live_, from), CheckStream(*live_, to));
}

TensorMap StreamSet::state() const {
  TensorMap all;
  live_->states().Read(*identity_, all);
  return all;
}

absl::Status StreamSet::Restore(const TensorMap& state) {
  return internal::StatusOf([&] { live_->states().Restore(*identity_, state); });
}

}  // namespace lode
