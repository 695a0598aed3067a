// Decoders that take one utterance's frames as they arrive, such as the rows of a `Stream`. However
// the frames are cut into pushes, the results are the same.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/tensor.h"
#include "lode/ops/structured/label_tree.h"

namespace lode {

// One guess at what was said.
struct Transcript {
  std::vector<int64_t> labels;
  std::vector<int64_t> frames;  // The frame at which each label came.
  double score = 0;             // The log probability, plus what the scorer gave.
};

// How a `CtcDecoder` or a `TransducerDecoder` searches.
struct FrameDecoderOptions {
  int64_t blank = 0;
  // The guesses that are kept after each frame. 1 is greedy: it takes the best class at each turn.
  int64_t width = 8;
  // A language model or a word list: what to add to the score when `next` follows `labels`, and
  // minus infinity to forbid it. For the end of the utterance, `next` is the blank.
  std::function<double(absl::Span<const int64_t> labels, int64_t next)> scorer = {};
  // Drops guesses whose score is more than this below the best.
  double margin = 20;
  // Drops those that differ from the best about what came this many frames ago, which bounds the
  // wait for a label to settle, and the cost of a frame.
  int64_t max_delay = 200;
  // Of a transducer only: the most labels at one frame.
  int64_t labels_a_frame = 8;
};

// What the two decoders share. One thread at a time may use a decoder. A copy goes on by itself.
class FrameDecoder {
 public:
  // The best guess so far, which later frames may change.
  Transcript Best() const;
  // All the guesses, best first.
  std::vector<Transcript> All() const;
  // The first labels of the best guess, which nothing can change any more.
  absl::Span<const int64_t> settled() const;
  // The number of frames taken.
  int64_t frames() const { return frames_; }

  // Ends the utterance: scores its end, unless that forbids every guess, and settles the best.
  void Finish();

 protected:
  struct Guess {
    internal::LabelTree::Branch labels = {};
    double score = 0;
    // Of CTC: the part of the score whose alignments end in a blank, and in the last label.
    double by_blank = 0;
    double by_label = 0;
    // Of a transducer.
    Tensor prediction = {};
    std::vector<Tensor> state = {};
  };
  // A guess followed by a label, or left as it is.
  struct Move {
    double score;
    int64_t guess;
    int64_t label;
  };

  FrameDecoder(const char* name, FrameDecoderOptions options);
  ~FrameDecoder() = default;
  FrameDecoder(const FrameDecoder&) = default;
  FrameDecoder& operator=(const FrameDecoder&) = default;

  // The log softmax of a frame's logits. Throws if it is not finite.
  std::vector<double> LogProbabilities(absl::Span<const float> logits) const;
  // Adds the scorer's opinion of each label after `guess` to `scores`; not that of the blank.
  void AddScorer(const Guess& guess, std::vector<double>& scores);
  // Leaves the best of `moves`, best first: no more than the width, and none below `least`.
  void KeepBest(std::vector<Move>& moves, double least) const;
  Guess Extended(Guess guess, int64_t label, double score);
  // Ends a frame with these guesses, best first, and settles what it can.
  void EndFrame(std::vector<Guess> beam);
  void RequireOpen() const;

  const char* name_;
  FrameDecoderOptions options_;
  internal::LabelTree tree_;
  std::vector<Guess> beam_;
  bool settles_ = true;  // Without this, no label settles, and `max_delay` drops no guess.

 private:
  Transcript TranscriptOf(const Guess& guess) const;
  // Drops the guesses that have differed from the best for too long. True if all that are left
  // agree on the first label that is not settled.
  bool DropLateRivals();

  int64_t frames_ = 0;
  std::vector<Transcript> ended_;  // All the guesses, once the utterance is finished.
};

// Prefix beam search, as in `CtcBeamSearch`, or the greedy search of `CtcGreedyDecode`.
class CtcDecoder : public FrameDecoder {
 public:
  explicit CtcDecoder(int64_t classes, FrameDecoderOptions options = {});

  // Takes any number of whole frames of `classes` logits.
  void Push(absl::Span<const float> logits);

 protected:
  // Takes one frame of log probabilities.
  void Advance(const std::vector<double>& frame);

  bool greedy_;  // Whether a guess keeps only its best alignment.

 private:
  // For each guess, the place of the one that lacks its last label, or -1.
  std::vector<int64_t> Parents() const;

  int64_t classes_;
};

// The two parts of a transducer that follow its encoder.
struct TransducerNetworks {
  // The prediction [1, width] after `label`, a sequence of one. It replaces `state`, which is
  // whatever it must know of the earlier labels. The first call has the blank and an empty state.
  std::function<Tensor(const Tensor& label, std::vector<Tensor>& state)> predict;
  // Logits [rows, classes] from rows that are each a frame plus a prediction.
  std::function<Tensor(const Tensor& sums)> join;
};

// Beam search that sums the alignments of equal labels, or greedy search.
class TransducerDecoder : public FrameDecoder {
 public:
  explicit TransducerDecoder(TransducerNetworks transducer, FrameDecoderOptions options = {});

  // Takes any number of whole frames of the encoder, each as wide as a prediction.
  void Push(absl::Span<const float> frames);

 private:
  void Predict(Guess& guess, int64_t label) const;
  void Advance(const Tensor& frame);

  TransducerNetworks transducer_;
};

}  // namespace lode
