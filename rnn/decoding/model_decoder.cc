#include <algorithm>
#include <numeric>
#include <utility>

#include "lode/framework/float_mode.h"
#include "lode/framework/thread_state.h"
#include "lode/framework/tracer.h"
#include "lode/graph/compiled.h"
#include "lode/ops/simd/reduce.h"
#include "lode/rnn/decoding/decoder.h"
#include "lode/rnn/stream/live.h"

namespace lode::internal {
namespace {

class OfModel final : public Decoder {
 public:
  // `prompts` has a sequence for each source, none of them empty. Only a prompt's last token needs
  // logits, so that is the first step.
  OfModel(std::unique_ptr<Live> live, const Tensor& prompts, bool branches)
      : live_(std::move(live)),
        vocabulary_(live_->output(0).dim(1)),
        branches_(branches),
        tokens_(prompts),
        hypothesis_of_(live_->states().streams(), -1),
        texts_(branches ? hypothesis_of_.size() : 0),
        next_(CheckedElements({hypothesis_of_.size(), vocabulary_})) {
    const absl::Span<const int64_t> offsets = LoDOf(tokens_).Offsets(0);
    for (int64_t s = 0; s + 1 < std::ssize(offsets); ++s) {
      before_.push_back({s, offsets[s], offsets[s + 1] - offsets[s] - 1});
      pieces_.push_back({s, offsets[s + 1] - 1, 1});
      hypothesis_of_[s] = s;
    }
    std::erase_if(before_, [](const Piece& piece) { return piece.count == 0; });
    live_->Prime({Operand::Of(tokens_)}, before_);
  }

  View<const double> Predict() override {
    // A small model's kernels would spend much of their time asking the pool for room.
    scratch_.Grow();
    ThreadState thread = ThreadState::Current();
    thread.reserve = &scratch_;
    const ThreadState::Lend lend(thread);
    live_->RunAll({Operand::Of(tokens_)}, pieces_, [&] { Normalize(); });
    return {next_.data(), std::ssize(pieces_), vocabulary_, vocabulary_};
  }

  // A hypothesis's first child keeps its stream, and the others get copies.
  void Continue(absl::Span<const int64_t> sources, absl::Span<const int64_t> parents,
                absl::Span<const int64_t> tokens) override {
    if (branches_ && steps_++ % Reach::kShared == 0) Share();
    std::swap(pieces_, before_);
    pieces_.clear();
    std::ranges::fill(hypothesis_of_, -1);
    for (int64_t i = std::ssize(parents) - 1; i >= 0; --i)
      hypothesis_of_[before_[parents[i]].stream] = i;
    tokens_ = Tensor::From<int64_t>(tokens);
    for (int64_t i = 0, spare = 0; i < std::ssize(parents); ++i) {
      int64_t stream = before_[parents[i]].stream;
      if (hypothesis_of_[stream] != i) {
        while (hypothesis_of_[spare] >= 0) ++spare;
        live_->states().Copy(live_->states(), stream, spare);
        live_->states().SetSource(spare, sources[i]);
        texts_[spare] = texts_[stream];
        hypothesis_of_[stream = spare] = i;
      }
      pieces_.push_back({stream, i, 1});
    }
    for (size_t i = 0; branches_ && i < pieces_.size(); ++i)
      texts_[pieces_[i].stream].push_back(tokens[i]);
  }

 private:
  // Has each source's hypotheses share the rows for its prompt, and for the tokens that they agree
  // on.
  void Share() {
    States& states = live_->states();
    std::vector<int64_t> streams;
    for (size_t first = 0; first < pieces_.size(); first += streams.size()) {
      const int64_t leader = pieces_[first].stream;
      const std::vector<int64_t>& text = texts_[leader];
      auto agreed = text.end();
      streams.clear();
      for (size_t i = first; i < pieces_.size(); ++i) {
        if (states.source(pieces_[i].stream) != states.source(leader)) break;
        streams.push_back(pieces_[i].stream);
        agreed = std::mismatch(text.begin(), agreed, texts_[streams.back()].begin()).first;
      }
      states.Share(streams, states.frames(leader) - (text.end() - agreed));
    }
  }

  // Puts the distribution of each hypothesis's last new row in `next_`.
  void Normalize() {
    const FloatMode mode;
    const Tensor& logits = live_->output(0);
    WithFloat(logits.dtype(), [&]<class T>() {
      for (const Arrival& own : live_->arrivals(0)) {
        T* row = Access::Data<T>(logits) + (own.row + own.count() - 1) * vocabulary_;
        simd::Softmax<T>({row, vocabulary_, 1, 1}, /*log=*/true, row);
        std::copy_n(row, vocabulary_, &next_[hypothesis_of_[own.stream] * vocabulary_]);
      }
    });
  }

  const std::unique_ptr<Live> live_;
  const int64_t vocabulary_;
  const bool branches_;  // Whether a hypothesis may have several children.
  int64_t steps_ = 0;
  Tensor tokens_;              // Those that are waiting.
  std::vector<Piece> pieces_;  // By hypothesis; and the same for the step before.
  std::vector<Piece> before_;
  std::vector<int64_t> hypothesis_of_;  // By stream; -1 for one that is spare.
  std::vector<std::vector<int64_t>>
      texts_;  // By stream, if they branch: the tokens after the prompt.
  std::vector<double> next_;
  ScratchReserve scratch_;
};

}  // namespace

std::unique_ptr<Decoder> ModelDecoder(std::string_view who, const Function& model,
                                      const Tensor& prompts, const DecodeOptions& options,
                                      int64_t width) {
  const size_t statics = options.statics.size();
  const size_t inputs = Compiled::Of(model, who).inputs.size();
  Require(inputs <= 1 + statics, who, "the function has ", inputs, " inputs, but was given ",
          statics, " in .statics, which are the inputs after the first");
  const auto streamed = StreamedOf(model, statics, /*training=*/false, who);
  const TensorSpec& input = model.inputs()[0];
  const TensorSpec& logits = model.outputs()[0];
  Require(input.dtype == DType::kInt64 && input.shape.rank() == 1 && IsFloat(logits.dtype) &&
              logits.shape.rank() == 2 && logits.shape[1] > 0,
          who, "the model must take int64 tokens and give a row of logits for each, but it takes ",
          input, " and gives ", logits);
  const Clock& clock = streamed->layout->clocks[streamed->ClockOfResult(0)];
  Require(clock.period == 1 && clock.rows == 1 && clock.latency == 0, who,
          "the model looks ahead or strides, so a token's logits do not come with it; make its "
          "convolutions causal");
  CheckEnd(who, options, logits.shape[1]);
  RequireValues({prompts}, who);
  streamed->CheckSignals({prompts}, who);

  const absl::Span<const int64_t> offsets = LoDOf(prompts).Offsets(0);
  std::vector<std::vector<int64_t>> all(offsets.size() - 1);
  for (size_t s = 0; s < all.size(); ++s) {
    const auto own = prompts.data<int64_t>().subspan(offsets[s], offsets[s + 1] - offsets[s]);
    all[s] = own.empty() ? std::vector{options.start} : std::vector(own.begin(), own.end());
  }
  const LiveModel live = LiveModel::Of(model, options.statics, std::ssize(all), "prompt", who);
  // What attention keeps grows with the text, so the capacity costs nothing.
  const int64_t streams = std::max<int64_t>(CheckedElements({all.size(), width}), 1);
  return std::make_unique<OfModel>(
      Live::Make(live, streams, {.capacity = int64_t{1} << 30}, /*real_time=*/false, who),
      Ragged<int64_t>(all), width > 1);
}

}  // namespace lode::internal
