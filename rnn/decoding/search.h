// The hypotheses of all sources: the live ones, as a tree of tokens, and the finished ones.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/rnn/decoding/decoder.h"

namespace lode::internal {

class Search {
 public:
  // A live hypothesis with one more token.
  struct Candidate {
    double log_probability;
    int64_t parent;
    int64_t token;
  };
  using Candidates = std::vector<Candidate>;
  // Given the log-probabilities, puts the best continuations of one source's live hypotheses
  // [first, last) in `best`, which is empty, best first. It may be called on several threads.
  using Propose = absl::FunctionRef<void(const Search& search, View<const double> next,
                                         int64_t first, int64_t last, Candidates& best)>;

  Search(std::string_view who, int64_t sources, const DecodeOptions& options,
         const BeamOptions& beam);

  Hypotheses Run(Decoder& decoder, Propose propose);

  double log_probability(int64_t hypothesis) const { return live_[hypothesis].score; }
  int64_t source(int64_t hypothesis) const { return sources_[hypothesis]; }
  int64_t length() const { return length_; }

 private:
  struct Link {
    int64_t token;
    int64_t before;
  };
  struct Hypothesis {
    double score = 0;
    int64_t last = -1;    // In `links_`.
    int64_t untold = -1;  // Its first link that `on_token` was not given, if it has one.
  };
  struct Source {
    std::vector<Hypothesis> finished;  // Best first.
    int64_t told = -1;                 // The last link that `on_token` was given.
    bool stopped = false;
  };

  double Penalised(double log_probability, int64_t length) const;
  void Finish(int64_t source, Hypothesis hypothesis, int64_t length);
  bool HasHope(int64_t source, double log_probability) const;
  // Moves one source's hypotheses on, into the lists for the next step.
  void Advance(int64_t source, const Candidates& candidates);
  // Tells `on_token` what `live` and the source's best finished hypothesis agree on. False if the
  // source is to stop.
  bool Tell(int64_t source, absl::Span<Hypothesis> live);
  std::vector<int64_t> Tokens(int64_t after, int64_t last) const;

  const std::string_view who_;
  const DecodeOptions& options_;
  const BeamOptions beam_;
  int64_t length_ = 0;
  std::vector<Link> links_;
  std::vector<Source> by_source_;
  std::vector<Hypothesis> live_;
  std::vector<int64_t> sources_;  // Of the live ones.

  std::vector<Hypothesis> next_live_;
  std::vector<int64_t> next_sources_;
  std::vector<int64_t> parents_;
  std::vector<int64_t> tokens_;
};

}  // namespace lode::internal
