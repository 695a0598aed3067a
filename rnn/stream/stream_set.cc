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

// Runs `pieces`, and returns a tensor for each result, with a sequence for each stream.
std::vector<Tensor> Collect(Live& live, absl::Span<const Piece> pieces) {
  const internal::Streamed& streamed = live.streamed();
  const internal::Layout& layout = *streamed.layout;
  std::vector<Tensor> results;
  std::vector<std::vector<int64_t>> next;  // By result and stream: the row that comes next.
  for (int i = 0; i < streamed.results; ++i) {
    const int clock = streamed.clock_of[streamed.runner->model().graph.outputs[i]];
    std::vector<int64_t>& offsets = next.emplace_back(live.states().streams() + 1);
    for (const auto& [stream, frames, ends] : pieces) {
      live.states().CheckRoom(stream, frames.rows);
      const int64_t before = live.states().frames(stream);
      offsets[stream + 1] =
          layout.Count(clock, before + frames.rows, ends) - layout.Count(clock, before);
    }
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    const Shape shape = live.output(i).shape().With(0, offsets.back());
    results.push_back(
        internal::Access::Allocate({shape, live.output(i).dtype(), LoD::FromOffsets({offsets})}));
  }
  live.RunAll(pieces, [&] {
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

Tensor StreamSet::Push(const Tensor& frames) {
  internal::RequireValues({frames}, kStreamSet);
  Require(!internal::Recording::Tracks(frames, kStreamSet), kStreamSet,
          "the frames take a gradient, which a push would lose; use Resume, or Detach them");
  live_->streamed().CheckInput(frames, kStreamSet);
  const absl::Span<const int64_t> offsets = internal::LoDOf(frames).Offsets(0);
  Require(std::ssize(offsets) - 1 == size(), kStreamSet, "needs a sequence for each of its ",
          size(), " streams, but was given ", offsets.size() - 1);
  std::vector<Piece> pieces;
  for (int64_t s = 0; s < size(); ++s) {
    if (offsets[s + 1] > offsets[s])
      pieces.push_back({s, RowsOf(Operand::Of(frames), offsets[s], offsets[s + 1])});
  }
  outputs_ = Collect(*live_, pieces);
  return outputs_[0];
}

Tensor StreamSet::Finish(int64_t stream) {
  const Operand nothing = {.type = &live_->streamed().frames};
  outputs_ = Collect(*live_, {Piece{CheckStream(*live_, stream), nothing, /*ends=*/true}});
  return outputs_[0];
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
  return live_->states().Restore(*identity_, state);
}

}  // namespace lode
