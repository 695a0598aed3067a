#include "lode/ops/frame_decoders.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>
#include <utility>

#include "absl/container/inlined_vector.h"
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

// Something for each guess. A narrow beam would otherwise spend its time allocating these.
template <class T>
using ByGuess = absl::InlinedVector<T, 16>;

}  // namespace

FrameDecoder::FrameDecoder(const char* name, FrameDecoderOptions options)
    : name_(name),
      options_(std::move(options)),
      tree_(options_.blank),
      beam_{{.by_label = kLogZero}} {
  Require(options_.width > 0 && options_.labels_a_frame > 0, name, "the width ", options_.width,
          " and labels_a_frame ", options_.labels_a_frame, " must be positive");
  Require(options_.margin >= 0 && options_.max_delay >= 0, name, "the margin ", options_.margin,
          " and max_delay ", options_.max_delay, " must not be negative");
}

Transcript FrameDecoder::TranscriptOf(const Guess& guess) const {
  Transcript transcript = {.score = guess.score};
  tree_.Read(guess.labels, transcript.labels, transcript.frames);
  return transcript;
}

Transcript FrameDecoder::Best() const {
  return ended_.empty() ? TranscriptOf(beam_.front()) : ended_.front();
}

std::vector<Transcript> FrameDecoder::All() const {
  if (!ended_.empty()) return ended_;
  std::vector<Transcript> all;
  all.reserve(beam_.size());
  for (const Guess& guess : beam_) all.push_back(TranscriptOf(guess));
  return all;
}

absl::Span<const int64_t> FrameDecoder::settled() const {
  return ended_.empty() ? tree_.settled() : ended_.front().labels;
}

void FrameDecoder::RequireOpen() const {
  Require(ended_.empty(), name_, "the utterance is finished; the next needs a decoder of its own");
}

void FrameDecoder::Finish() {
  RequireOpen();
  std::vector<Transcript> ended;
  for (Transcript& guess : All()) {
    if (options_.scorer) guess.score += options_.scorer(guess.labels, options_.blank);
    if (guess.score > kLogZero) ended.push_back(std::move(guess));
  }
  if (ended.empty()) ended.push_back(Best());
  std::ranges::stable_sort(ended, std::greater(), &Transcript::score);
  ended_ = std::move(ended);
}

std::vector<double> FrameDecoder::LogProbabilities(absl::Span<const float> logits) const {
  Require(options_.blank >= 0 && options_.blank < std::ssize(logits), name_, "the blank ",
          options_.blank, " is out of range for ", logits.size(), " classes");
  std::vector<double> logs;
  Require(internal::FindLogSoftmax(logits.data(), std::ssize(logits), logs), name_, "frame ",
          frames_, " has no finite softmax");
  return logs;
}

void FrameDecoder::AddScorer(const Guess& guess, std::vector<double>& scores) {
  if (!options_.scorer) return;
  const absl::Span<const int64_t> labels = tree_.Spell(guess.labels);
  for (int64_t c = 0; c < std::ssize(scores); ++c) {
    if (c == options_.blank) continue;
    const double score = options_.scorer(labels, c);
    Require(score < -kLogZero, name_, "the scorer gave ", score, " for label ", c);
    scores[c] += score;
  }
}

void FrameDecoder::KeepBest(std::vector<Move>& moves, double least) const {
  const auto precedes = [](const Move& a, const Move& b) {
    if (a.score != b.score) return a.score > b.score;
    return std::tie(a.guess, a.label) < std::tie(b.guess, b.label);
  };
  const auto kept = moves.begin() + std::min<int64_t>(options_.width, std::ssize(moves));
  std::partial_sort(moves.begin(), kept, moves.end(), precedes);
  moves.erase(kept, moves.end());
  if (!moves.empty()) least = std::max(least, moves.front().score - options_.margin);
  std::erase_if(moves, [&](const Move& m) { return m.score == kLogZero || m.score < least; });
}

FrameDecoder::Guess FrameDecoder::Extended(Guess guess, int64_t label, double score) {
  guess.labels = tree_.Extended(guess.labels, label, frames_);
  guess.score = score;
  return guess;
}

bool FrameDecoder::DropLateRivals() {
  // A guess whose labels are all settled has its next one yet to come.
  const auto next_of = [&](const Guess& guess) {
    return guess.labels.first < 0 ? internal::LabelTree::Node{.label = -1, .frame = frames_}
                                  : tree_[guess.labels.first];
  };
  const internal::LabelTree::Node best = next_of(beam_.front());
  const auto differs = [&](const Guess& guess) { return next_of(guess).label != best.label; };
  std::erase_if(beam_, [&](const Guess& guess) {
    return differs(guess) &&
           frames_ - std::min(next_of(guess).frame, best.frame) > options_.max_delay;
  });
  return best.label >= 0 && std::ranges::none_of(beam_, differs);
}

void FrameDecoder::EndFrame(std::vector<Guess> beam) {
  Require(!beam.empty(), name_, "nothing is allowed at frame ", frames_);
  ++frames_;
  beam_ = std::move(beam);
  const auto branches = [&] {
    ByGuess<internal::LabelTree::Branch*> all(beam_.size());
    std::ranges::transform(beam_, all.begin(), [](Guess& guess) { return &guess.labels; });
    return all;
  };
  while (settles_ && DropLateRivals()) tree_.Settle(branches());
  tree_.Tidy(branches());
}

CtcDecoder::CtcDecoder(int64_t classes, FrameDecoderOptions options)
    : FrameDecoder("CtcDecoder", std::move(options)),
      greedy_(options_.width == 1),
      classes_(classes) {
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

std::vector<int64_t> CtcDecoder::Parents() const {
  ByGuess<std::pair<uint64_t, int64_t>> by_hash(beam_.size());
  for (int64_t b = 0; b < std::ssize(beam_); ++b)
    by_hash[b] = {tree_[beam_[b].labels.last].hash, b};
  std::ranges::sort(by_hash);
  std::vector<int64_t> parents(beam_.size(), -1);
  for (size_t b = 0; b < beam_.size(); ++b) {
    if (beam_[b].labels.first < 0) continue;
    const int64_t before = tree_[beam_[b].labels.last].before;
    for (const auto& [hash, parent] : std::ranges::equal_range(
             by_hash, tree_[before].hash, {}, &std::pair<uint64_t, int64_t>::first)) {
      if (tree_.SameLabels(before, beam_[parent].labels.last)) parents[b] = parent;
    }
  }
  return parents;
}

// Move `b * classes + c` is guess b followed by c or, for the blank, guess b as it is.
void CtcDecoder::Advance(const std::vector<double>& frame) {
  const int64_t blank = options_.blank;
  struct Stay {
    internal::LabelTree::Branch labels;
    double by_blank;
    double by_label;
  };
  ByGuess<Stay> same(beam_.size());
  std::vector<Move> moves(beam_.size() * classes_);
  std::vector<double> scored;
  for (int64_t b = 0; b < std::ssize(beam_); ++b) {
    const Guess& guess = beam_[b];
    const int64_t last = tree_[guess.labels.last].label;
    same[b] = {guess.labels, guess.score + frame[blank], guess.by_label + frame[last]};
    if (options_.scorer) {
      scored = frame;
      AddScorer(guess, scored);
    }
    const std::vector<double>& scores = options_.scorer ? scored : frame;
    for (int64_t c = 0; c < classes_; ++c)
      moves[b * classes_ + c] = {scores[c] + (c == last ? guess.by_blank : guess.score), b, c};
  }
  const std::vector<int64_t> parents = Parents();
  for (int64_t b = 0; b < std::ssize(beam_); ++b) {
    // A guess is also reached from the one that lacks its last label.
    Stay& guess = same[b];
    if (parents[b] >= 0) {
      Move& twin = moves[parents[b] * classes_ + tree_[guess.labels.last].label];
      const double anew = std::exchange(twin.score, kLogZero);
      if (anew > LogAdd(guess.by_label, guess.by_blank))
        guess.labels = tree_.Retimed(guess.labels, frames());
      guess.by_label = LogAdd(guess.by_label, anew);
    }
    if (greedy_) {
      if (guess.by_label > guess.by_blank) {
        guess.by_blank = kLogZero;
      } else {
        guess.by_label = kLogZero;
      }
    }
    moves[b * classes_ + blank].score = LogAdd(guess.by_blank, guess.by_label);
  }
  KeepBest(moves, kLogZero);
  std::vector<Guess> next;
  next.reserve(moves.size());
  for (const auto& [score, b, label] : moves) {
    if (label == blank) {
      next.push_back({same[b].labels, score, same[b].by_blank, same[b].by_label});
    } else {
      next.push_back({tree_.Extended(beam_[b].labels, label, frames()), score, kLogZero, score});
    }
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
      guess.score += scores[options_.blank];
      const auto twin = std::ranges::find_if(ended, [&](const Guess& other) {
        return tree_.SameLabels(other.labels.last, guess.labels.last);
      });
      if (twin == ended.end()) {
        ended.push_back(std::move(guess));
      } else {
        if (guess.score > twin->score) twin->labels = guess.labels;  // For its frames.
        twin->score = LogAdd(twin->score, guess.score);
      }
      if (round == options_.labels_a_frame) continue;
      AddScorer(open[b], scores);
      for (int64_t c = 0; c < classes; ++c) {
        if (c != options_.blank) moves.push_back({open[b].score + scores[c], b, c});
      }
    }

    std::ranges::stable_sort(ended, std::greater(), &Guess::score);
    double least = ended.front().score - options_.margin;
    if (std::ssize(ended) >= options_.width) {
      least = std::max(least, ended[options_.width - 1].score);
    }
    std::erase_if(ended, [&](const Guess& guess) { return guess.score < least; });
    KeepBest(moves, std::nextafter(least, -kLogZero));
    std::vector<Guess> next;
    next.reserve(moves.size());
    for (const auto& [score, b, label] : moves) {
      Predict(next.emplace_back(Extended(open[b], label, score)), label);
    }
    open = std::move(next);
  }
  std::erase_if(ended, [](const Guess& guess) { return guess.score == kLogZero; });
  ended.resize(std::min<int64_t>(options_.width, std::ssize(ended)));
  EndFrame(std::move(ended));
}

}  // namespace lode
