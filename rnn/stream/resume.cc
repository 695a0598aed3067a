// `Resume`: a call of the graph whose state is explicit.
#include <algorithm>
#include <functional>

#include "lode/autograd/tape.h"
#include "lode/framework/tracer.h"
#include "lode/rnn/stream.h"
#include "lode/rnn/stream/live_model.h"
#include "lode/rnn/stream/states.h"

namespace lode {
namespace {

constexpr std::string_view kResume = "Resume";

Tensor AtTheStart(const internal::Kept& kept, int64_t streams) {
  const auto& [row, dtype, lod] = kept.row;
  if (kept.is_memory) return Tensor::Zeros(row.With(0, kept.start < 0 ? streams : 0), dtype);
  return Tensor::Full(row.With(0, kept.holds_all() ? 0 : kept.rows).Inserting(0, streams),
                      kept.fill, dtype);
}

void RequireUsualState(const internal::Streamed& streamed) {
  double bytes = 0;
  for (const internal::Kept& kept : streamed.layout->kept) {
    bytes += static_cast<double>(std::max<int64_t>(kept.rows, 1)) *
             static_cast<double>(kept.row.shape.cols() * internal::SizeOf(kept.row.dtype));
  }
  const int64_t limit = internal::UsualMaxBytes(streamed.runner->ReadWeights().frame, 1);
  internal::Require(bytes <= static_cast<double>(limit), kResume, "the model's state takes ", bytes,
                    " bytes for each sequence, which is beyond the limit of ", limit);
}

// The values alone, which no tape or tracer follows.
Tensor AsConstant(const Tensor& tensor) {
  return internal::Access::Alias(tensor, {tensor.shape(), tensor.dtype()});
}

}  // namespace

std::vector<Tensor> Resume(const Function& model, const Tensor& x, TensorMap& state,
                           absl::Span<const Tensor> statics) {
  return Resume(model, absl::MakeConstSpan(&x, 1), state, statics);
}

std::vector<Tensor> Resume(const Function& model, absl::Span<const Tensor> signals,
                           TensorMap& state, absl::Span<const Tensor> statics) {
  using internal::Tracer;
  internal::Require(Tracer::OfModel() == nullptr && Tracer::Current(Tracer::kStep) == nullptr,
                    kResume,
                    "it moves its state on at each call, so it cannot be part of a step or of a "
                    "compiled function; compile the model, and call Resume on that");
  const auto streamed = internal::StreamedOf(model, statics.size(), IsTraining(), kResume);
  const internal::Layout& layout = *streamed->layout;
  streamed->CheckSignals(signals, kResume);
  std::vector<int64_t> frames = signals[0].lod().Lengths(0);
  const int64_t streams = std::ssize(frames);
  internal::CheckStatics(model, statics, streams, "sequence", kResume);
  if (state.empty()) {
    RequireUsualState(*streamed);
  } else {
    const absl::Status status = internal::StatusOf([&] {
      layout.Check(state, streams);
      streamed->identity->Check(state.metadata);
    });
    internal::Require(status.ok(), kResume, status.message());
  }

  const Tensor before =
      state.empty() ? Tensor::Zeros({streams}, DType::kInt64) : state.at(layout.frames_name);
  std::ranges::transform(frames, before.data<int64_t>(), frames.begin(), std::plus());
  TensorMap next = {{layout.frames_name, Tensor::From<int64_t>(frames)}};
  std::vector<Tensor> inputs = {signals[0], before, next.at(layout.frames_name)};
  inputs.insert(inputs.end(), signals.begin() + 1, signals.end());
  inputs.insert(inputs.end(), statics.begin(), statics.end());
  for (const internal::Kept& kept : layout.kept) {
    inputs.push_back(state.empty() ? AtTheStart(kept, streams)
                                   : AsConstant(state.at(layout.NameIn(state, kept))));
  }
  std::vector<Tensor> results = streamed->runner->Run(inputs);

  for (size_t i = 0; i < layout.kept.size(); ++i)
    next[layout.kept[i].name] = AsConstant(results[streamed->results + i]);
  next.metadata = state.metadata;
  streamed->identity->Stamp(next.metadata);
  state = std::move(next);
  results.resize(streamed->results);
  return results;
}

}  // namespace lode
