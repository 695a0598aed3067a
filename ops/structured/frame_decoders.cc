#include "lode/ops/frame_decoders.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "lode/autograd/tape.h"
#include "lode/framework/float_mode.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/layout.h"
#include "lode/ops/structured/log_space.h"

namespace lode {
namespace {

using internal::kLogZero;
using internal::LogAdd;
using internal::Require;

constexpr auto kScore = [](const auto& guess) { return guess.tail.score; };

void Append(std::vector<int64_t>& to, absl::Span<const int64_t> more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

FrameDecoder::FrameDecoder(const char* name, FrameDecoderOptions options)
    : name_(name), options_(std::move(options)), beam_{{.by_label = kLogZero}} {
  Require(options_.width > 0 && options_.labels_a_frame > 0, name, "the width ", options_.width,
          " and labels_a_frame ", options_.labels_a_frame, " must be positive");
  Require(options_.margin >= 0 && options_.max_delay >= 0, name, "the margin ", options_.margin,
          " and max_delay ", options_.max_delay, " must not be negative");
}

Transcript FrameDecoder::TranscriptOf(const Guess& guess) const {
  if (finished_) return guess.tail;
  Transcript whole = {settled_.labels, settled_.frames, guess.tail.score};
  Append(whole.labels, guess.tail.labels);
  Append(whole.frames, guess.tail.frames);
  return whole;
}

std::vector<Transcript> FrameDecoder::All() const {
  std::vector<Transcript> all;
  all.reserve(beam_.size());
  for (const Guess& guess : beam_) all.push_back(TranscriptOf(guess));
  return all;
}

void FrameDecoder::RequireOpen() const {
  Require(!finished_, name_, "the utterance is finished; the next needs a decoder of its own");
}

void FrameDecoder::Finish() {
  RequireOpen();
  std::vector<Guess> ended;
  for (Guess guess : beam_) {
    guess.tail = TranscriptOf(guess);
    if (options_.scorer) guess.tail.score += options_.scorer(guess.tail.labels, options_.blank);
    if (guess.tail.score > kLogZero) ended.push_back(std::move(guess));
  }
  if (ended.empty()) ended.push_back({Best()});
  std::ranges::stable_sort(ended, std::greater(), kScore);
  beam_ = std::move(ended);
  settled_ = beam_.front().tail;
  finished_ = true;
}

std::vector<double> FrameDecoder::LogProbabilities(absl::Span<const float> logits) const {
  Require(options_.blank >= 0 && options_.blank < std::ssize(logits), name_, "the blank ",
          options_.blank, " is out of range for ", logits.size(), " classes");
  const double peak = internal::Peak(logits.data(), std::ssize(logits));
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - peak);
  Require(sum >= 1, name_, "frame ", frames_, " has no finite softmax");
  std::vector<double> logs(logits.begin(), logits.end());
  const double log_sum = peak + std::log(sum);
  for (double& log : logs) log -= log_sum;
  return logs;
}

void FrameDecoder::AddScorer(const Guess& guess, std::vector<double>& scores) {
  if (!options_.scorer) return;
  // The tail is lent to the settled labels, which may be too many to copy at each frame.
  std::vector<int64_t>& labels = settled_.labels;
  const absl::Cleanup restore = [&labels, size = labels.size()] { labels.resize(size); };
  Append(labels, guess.tail.labels);
  for (int64_t c = 0; c < std::ssize(scores); ++c) {
    if (c == options_.blank) continue;
    const double score = options_.scorer(labels, c);
    Require(score < -kLogZero, name_, "the scorer gave ", score, " for label ", c);
    scores[c] += score;
  }
}

void FrameDecoder::KeepBest(std::vector<Move>& moves, double least) const {
  for (const Move& move : moves) least = std::max(least, move.score - options_.margin);
  std::erase_if(moves, [&](const Move& m) { return m.score == kLogZero || m.score < least; });
  const int64_t kept = std::min<int64_t>(options_.width, std::ssize(moves));
  std::ranges::partial_sort(moves, moves.begin() + kept, {},
                            [](const Move& m) { return std::tuple(-m.score, m.guess, m.label); });
  moves.resize(kept);
}

FrameDecoder::Guess FrameDecoder::Extended(Guess guess, int64_t label, double score) const {
  guess.tail.labels.push_back(label);
  guess.tail.frames.push_back(frames_);
  guess.tail.score = score;
  return guess;
}

void FrameDecoder::EndFrame(std::vector<Guess> beam) {
  Require(!beam.empty(), name_, "nothing is allowed at frame ", frames_);
  ++frames_;
  while (true) {
    const Transcript& best = beam.front().tail;
    const int64_t label = best.labels.empty() ? -1 : best.labels.front();
    const int64_t frame = best.labels.empty() ? frames_ : best.frames.front();
    const auto differs = [&](const Guess& guess) {
      return guess.tail.labels.empty() ? label >= 0 : guess.tail.labels.front() != label;
    };
    std::erase_if(beam, [&](const Guess& guess) {
      const int64_t own = guess.tail.labels.empty() ? frames_ : guess.tail.frames.front();
      return differs(guess) && frames_ - std::min(own, frame) > options_.max_delay;
    });
    if (label < 0 || std::ranges::any_of(beam, differs)) break;
    settled_.labels.push_back(label);
    settled_.frames.push_back(frame);
    for (Guess& guess : beam) {
      guess.tail.labels.erase(guess.tail.labels.begin());
      guess.tail.frames.erase(guess.tail.frames.begin());
    }
  }
  beam_ = std::move(beam);
}

CtcDecoder::CtcDecoder(int64_t classes, FrameDecoderOptions options)
    : FrameDecoder("CtcDecoder", std::move(options)), classes_(classes) {
  Require(options_.blank >= 0 && options_.blank < classes, name_, "the blank ", options_.blank,
          " is out of range for ", classes, " classes");
}

void CtcDecoder::Push(absl::Span<const float> logits) {
  RequireOpen();
  Require(std::ssize(logits) % classes_ == 0, name_, logits.size(),
          " logits are not whole frames of ", classes_);
  const internal::FloatMode mode;
  for (; !logits.empty(); logits.remove_prefix(classes_)) {
    Advance(LogProbabilities(logits.first(classes_)));
  }
}

void CtcDecoder::Advance(const std::vector<double>& frame) {
  const int64_t blank = options_.blank;
  const bool greedy = options_.width == 1;
  std::vector<Guess> same = beam_;
  std::vector<Move> moves;
  moves.reserve(beam_.size() * classes_);
  for (int64_t b = 0; b < std::ssize(beam_); ++b) {
    const Guess& guess = beam_[b];
    const absl::Span<const int64_t> labels =
        guess.tail.labels.empty() ? settled() : guess.tail.labels;
    const int64_t last = labels.empty() ? blank : labels.back();
    same[b].by_blank = guess.tail.score + frame[blank];
    same[b].by_label = guess.by_label + frame[last];
    std::vector<double> scores = frame;
    AddScorer(guess, scores);
    for (int64_t c = 0; c < classes_; ++c) {
      moves.push_back({scores[c] + (c == last ? guess.by_blank : guess.tail.score), b, c});
    }
  }
  for (int64_t b = 0; b < std::ssize(beam_); ++b) {
    // A guess is also reached from the one that lacks its last label.
    Guess& guess = same[b];
    const absl::Span<const int64_t> labels = guess.tail.labels;
    for (int64_t parent = 0; parent < std::ssize(beam_) && !labels.empty(); ++parent) {
      if (labels.first(labels.size() - 1) != beam_[parent].tail.labels) continue;
      const double anew = std::exchange(moves[parent * classes_ + labels.back()].score, kLogZero);
      if (anew > LogAdd(guess.by_label, guess.by_blank)) guess.tail.frames.back() = frames();
      guess.by_label = LogAdd(guess.by_label, anew);
    }
    if (greedy) (guess.by_label > guess.by_blank ? guess.by_blank : guess.by_label) = kLogZero;
    moves[b * classes_ + blank].score = guess.tail.score = LogAdd(guess.by_blank, guess.by_label);
  }
  KeepBest(moves, kLogZero);
  std::vector<Guess> next;
  next.reserve(moves.size());
  for (const auto& [score, b, label] : moves) {
    next.push_back(label == blank ? std::move(same[b])
                                  : Extended({beam_[b].tail, kLogZero, score}, label, score));
  }
  EndFrame(std::move(next));
}

TransducerDecoder::TransducerDecoder(TransducerNetworks transducer, FrameDecoderOptions options)
    : FrameDecoder("TransducerDecoder", std::move(options)), transducer_(std::move(transducer)) {
  Require(transducer_.predict && transducer_.join, name_, "needs both predict and join");
  const PauseTape inference;
  Predict(beam_.front(), options_.blank);
}

void TransducerDecoder::Predict(Guess& guess, int64_t label) const {
  const Tensor y = transducer_.predict(Ragged<int64_t>({{label}}), guess.state);
  Require(y.defined() && y.rank() == 2 && y.dim(0) == 1 && y.dim(1) > 0, name_,
          "a prediction must be [1, width], not ", y.shape());
  guess.prediction = y.WithLoD({});
}

void TransducerDecoder::Push(absl::Span<const float> frames) {
  RequireOpen();
  const int64_t width = beam_.front().prediction.dim(1);
  const DType dtype = beam_.front().prediction.dtype();
  Require(std::ssize(frames) % width == 0, name_, frames.size(), " values are not whole frames of ",
          width, ", the width of a prediction");
  const internal::FloatMode mode;
  const PauseTape inference;
  for (; !frames.empty(); frames.remove_prefix(width)) {
    Advance(Cast(Tensor::From<float>(frames.first(width)), dtype));
  }
}

// In each round, every guess that is still at this frame ends it with a blank, and the best
// extensions by one label make the next round.
void TransducerDecoder::Advance(const Tensor& frame) {
  const bool greedy = options_.width == 1;
  std::vector<Guess> open = beam_;
  std::vector<Guess> ended;
  for (int64_t round = 0; !open.empty(); ++round) {
    std::vector<Tensor> predictions;
    predictions.reserve(open.size());
    for (const Guess& guess : open) predictions.push_back(guess.prediction);
    const Tensor logits = Cast(transducer_.join(Concat(predictions, 0) + frame), DType::kFloat32);
    Require(logits.rank() == 2 && logits.dim(0) == std::ssize(open), name_, "join gave ",
            logits.shape(), " for ", open.size(), " rows");
    const int64_t classes = logits.dim(1);

    if (greedy) ended.clear();
    std::vector<Move> moves;
    for (int64_t b = 0; b < std::ssize(open); ++b) {
      std::vector<double> scores =
          LogProbabilities(logits.data<float>().subspan(b * classes, classes));
      Guess guess = open[b];
      guess.tail.score += scores[options_.blank];
      const auto twin = std::ranges::find_if(
          ended, [&](const Guess& other) { return other.tail.labels == guess.tail.labels; });
      if (twin == ended.end()) {
        ended.push_back(std::move(guess));
      } else {
        if (guess.tail.score > twin->tail.score) twin->tail.frames = guess.tail.frames;
        twin->tail.score = LogAdd(twin->tail.score, guess.tail.score);
      }
      if (round == options_.labels_a_frame) continue;
      AddScorer(open[b], scores);
      for (int64_t c = 0; c < classes; ++c) {
        if (c != options_.blank) moves.push_back({open[b].tail.score + scores[c], b, c});
      }
    }

    std::ranges::stable_sort(ended, std::greater(), kScore);
    double least = ended.front().tail.score - options_.margin;
    if (std::ssize(ended) >= options_.width) {
      least = std::max(least, ended[options_.width - 1].tail.score);
    }
    std::erase_if(ended, [&](const Guess& guess) { return guess.tail.score < least; });
    KeepBest(moves, std::nextafter(least, -kLogZero));
    std::vector<Guess> next;
    next.reserve(moves.size());
    for (const auto& [score, b, label] : moves) {
      Predict(next.emplace_back(Extended(open[b], label, score)), label);
    }
    open = std::move(next);
  }
  std::erase_if(ended, [](const Guess& guess) { return guess.tail.score == kLogZero; });
  ended.resize(std::min<int64_t>(options_.width, std::ssize(ended)));
  EndFrame(std::move(ended));
}

}  // namespace lode
