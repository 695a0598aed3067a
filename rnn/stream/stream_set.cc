#include <algorithm>
#include <numeric>
#include <vector>

#include "lode/rnn/stream.h"
#include "lode/rnn/stream/pipeline.h"

namespace lode {
namespace {

using internal::Access;
using internal::Operand;
using internal::Pipeline;
using internal::Require;

constexpr std::string_view kStreamSet = "StreamSet";

void CheckStream(const Pipeline& pipeline, int64_t stream) {
  Require(stream >= 0 && stream < pipeline.streams(), kStreamSet, "there is no stream ", stream,
          " among ", pipeline.streams());
}

// Gathers the rows of several runs into a tensor for each result.
class Collector {
 public:
  // `counts` has the frames that each stream is about to get.
  Collector(const Pipeline& pipeline, absl::Span<const int64_t> counts, int64_t ending)
      : pipeline_(pipeline) {
    const internal::Flow& flow = pipeline.flow();
    for (const int value : flow.outputs) {
      std::vector<int64_t>& offsets = next_.emplace_back(1, 0);
      offsets.reserve(counts.size() + 1);
      for (int64_t s = 0; s < std::ssize(counts); ++s) {
        const int64_t frames = pipeline.frames(s);
        offsets.push_back(offsets.back() +
                          flow.Count(flow.clock_of[value], frames + counts[s], s == ending) -
                          flow.Count(flow.clock_of[value], frames));
      }
      const internal::TensorType& type = flow.type(value);
      results_.push_back(Access::Allocate(
          {type.shape.With(0, offsets.back()), type.dtype, LoD::FromOffsets({offsets})}));
    }
  }

  void TakeRun() {
    for (int i = 0; i < std::ssize(results_); ++i) {
      auto next = next_[i].begin();
      for (const internal::Arrival& own : pipeline_.arrivals(i)) {
        CopyOperand(RowsOf(Operand::Of(pipeline_.output(i)), own.row, own.row + own.count()),
                    RowsOf(Operand::Of(results_[i]), *next, *next + own.count()));
        *next++ += own.count();
      }
    }
  }

  std::vector<Tensor> Finish() && { return std::move(results_); }

 private:
  const Pipeline& pipeline_;
  std::vector<Tensor> results_;
  std::vector<std::vector<int64_t>> next_;  // By result and stream: the row that comes next.
};

}  // namespace

StreamSet::StreamSet(const Function& model, int64_t streams, const StreamOptions& options)
    : pipeline_(std::make_unique<Pipeline>(internal::FlowToStream(model, kStreamSet), streams,
                                           Pipeline::BlockFor(streams), options.capacity,
                                           kStreamSet)),
      identity_(std::make_unique<internal::Identity>(pipeline_->flow().original)) {}

StreamSet::~StreamSet() = default;
StreamSet::StreamSet(StreamSet&&) noexcept = default;
StreamSet& StreamSet::operator=(StreamSet&&) noexcept = default;

int64_t StreamSet::size() const { return pipeline_->streams(); }

Tensor StreamSet::Push(const Tensor& frames) {
  pipeline_->Check(frames);
  Collector collector(*pipeline_, frames.lod().Lengths(0), Pipeline::kNone);
  pipeline_->RunAll(frames, [&] { collector.TakeRun(); });
  outputs_ = std::move(collector).Finish();
  return outputs_[0];
}

Tensor StreamSet::Finish(int64_t stream) {
  CheckStream(*pipeline_, stream);
  const std::vector<int64_t> none(size());
  Collector collector(*pipeline_, none, stream);
  pipeline_->Run(none, stream);
  collector.TakeRun();
  outputs_ = std::move(collector).Finish();
  return outputs_[0];
}

void StreamSet::Reset(int64_t stream) {
  CheckStream(*pipeline_, stream);
  pipeline_->Reset(stream);
}

void StreamSet::Copy(int64_t from, int64_t to) {
  CheckStream(*pipeline_, from);
  CheckStream(*pipeline_, to);
  pipeline_->Copy(*pipeline_, from, to);
}

TensorMap StreamSet::state() const {
  TensorMap all;
  pipeline_->Read(*identity_, all);
  return all;
}

absl::Status StreamSet::Restore(const TensorMap& state) {
  return pipeline_->Restore(*identity_, state);
}

}  // namespace lode
