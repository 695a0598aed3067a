#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "lode/framework/float_mode.h"
#include "lode/ops/simd/reduce.h"
#include "lode/rnn/decoding/decoder.h"
#include "lode/rnn/stream/pipeline.h"

namespace lode::internal {
namespace {

class OfModel final : public Decoder {
 public:
  // `prompts` has a sequence for each stream, which is empty only from stream `sources` on.
  OfModel(Flow flow, const Tensor& prompts, int64_t sources, int64_t capacity, std::string_view who)
      : pipeline_(std::move(flow), prompts.lod().sequences(0),
                  Pipeline::BlockFor(prompts.lod().sequences(0)), capacity, who),
        vocabulary_(pipeline_.output(0).dim(1)),
        streams_(sources),
        counts_(pipeline_.streams()),
        tokens_(pipeline_.streams()),
        next_(pipeline_.streams() * vocabulary_) {
    std::iota(streams_.begin(), streams_.end(), 0);
    pipeline_.RunAll(prompts, [&] { Normalize(); });
  }

  View<const double> Predict() override {
    if (std::exchange(waiting_, false)) {
      auto* input = Access::Data<int64_t>(pipeline_.input());
      for (size_t s = 0; s < counts_.size(); ++s) {
        if (counts_[s] > 0) *input++ = tokens_[s];
      }
      pipeline_.Run(counts_);
      Normalize();
    }
    return {next_.data(), std::ssize(streams_), vocabulary_, vocabulary_};
  }

  // A hypothesis's first child keeps its stream, and the others get copies.
  void Continue(absl::Span<const int64_t> /*sources*/, absl::Span<const int64_t> parents,
                absl::Span<const int64_t> tokens) override {
    std::ranges::fill(counts_, 0);
    std::swap(streams_, before_);
    streams_.assign(parents.size(), -1);
    for (size_t i = 0; i < parents.size(); ++i) {
      const int64_t own = before_[parents[i]];
      if (std::exchange(counts_[own], 1) == 0) streams_[i] = own;
    }
    for (size_t i = 0, spare = 0; i < parents.size(); ++i) {
      if (streams_[i] < 0) {
        while (std::exchange(counts_[spare], 1) != 0) ++spare;
        streams_[i] = static_cast<int64_t>(spare);
        pipeline_.Copy(pipeline_, before_[parents[i]], streams_[i]);
      }
      tokens_[streams_[i]] = tokens[i];
    }
    waiting_ = true;
  }

 private:
  // Puts the distribution of each hypothesis's last new row, if it has one, in `next_`.
  void Normalize() {
    const FloatMode mode;
    const Tensor& logits = pipeline_.output(0);
    WithFloat(logits.dtype(), [&]<class T>() {
      for (int64_t i = 0; i < std::ssize(streams_); ++i) {
        const Arrival& own = pipeline_.arrivals(0)[streams_[i]];
        if (own.count() == 0) continue;
        T* row = Access::Data<T>(logits) + (own.row + own.count() - 1) * vocabulary_;
        simd::Softmax<T>({row, vocabulary_, 1, 1}, /*log=*/true, row);
        std::copy_n(row, vocabulary_, &next_[i * vocabulary_]);
      }
    });
  }

  Pipeline pipeline_;
  const int64_t vocabulary_;
  std::vector<int64_t> streams_;  // By hypothesis; and the same for the step before.
  std::vector<int64_t> before_;
  std::vector<int64_t> counts_;  // By stream: 1 if it has a token waiting, and that token.
  std::vector<int64_t> tokens_;
  bool waiting_ = false;
  std::vector<double> next_;
};

}  // namespace

std::unique_ptr<Decoder> ModelDecoder(std::string_view who, const Function& model,
                                      const Tensor& prompts, const DecodeOptions& options,
                                      int64_t width) {
  Flow flow = FlowToStream(model, who);
  const TensorSpec& input = model.inputs()[0];
  const TensorSpec& logits = model.outputs()[0];
  Require(input.dtype == DType::kInt64 && input.shape.rank() == 1 && IsFloat(logits.dtype) &&
              logits.shape.rank() == 2 && logits.shape[1] > 0,
          who, "the model must take int64 tokens and give a row of logits for each, but it takes ",
          input, " and gives ", logits);
  const Clock& clock = flow.clocks[flow.clock_of[flow.outputs[0]]];
  Require(clock.period == 1 && clock.first == 1, who,
          "the model looks ahead or strides, so a token's logits do not come with it; make its "
          "convolutions causal");
  CheckEnd(who, options, logits.shape[1]);
  flow.CheckInput(prompts, who);

  const int64_t sources = prompts.lod().sequences(0);
  const absl::Span<const int64_t> offsets = prompts.lod().Offsets(0);
  std::vector<std::vector<int64_t>> all(std::max<int64_t>(CheckedElements({sources, width}), 1));
  int64_t longest = 1;
  for (int64_t s = 0; s < sources; ++s) {
    const auto own = prompts.data<int64_t>().subspan(offsets[s], offsets[s + 1] - offsets[s]);
    all[s] = own.empty() ? std::vector{options.start} : std::vector(own.begin(), own.end());
    longest = std::max(longest, std::ssize(own));
  }
  const int64_t capacity = longest + std::min(options.max_length, (int64_t{1} << 30) - longest);
  return std::make_unique<OfModel>(std::move(flow), Ragged<int64_t>(all), sources, capacity, who);
}

}  // namespace lode::internal
