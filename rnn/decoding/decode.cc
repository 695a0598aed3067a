#include "lode/rnn/decode.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include "lode/framework/random.h"
#include "lode/framework/threads.h"
#include "lode/ops/index/choice.h"
#include "lode/rnn/decoding/decoder.h"

namespace lode {
namespace {

using internal::Decoder;
using internal::Require;

// The hypotheses of all sources: the live ones, as a tree of tokens, and the finished ones.
class Search {
 public:
  // A live hypothesis, perhaps with one more token.
  struct Candidate {
    double log_probability;
    int64_t parent;
    int64_t token;
  };

  Search(std::string_view name, int64_t sources, const DecoderCell& cell,
         const DecodeOptions& options, const BeamOptions& beam)
      : decoder_(name, sources, cell, options),
        options_(options),
        beam_(beam),
        live_(sources),
        finished_(sources) {}

  // At each step `propose(log-probabilities, first, last)` gives the best continuations, best
  // first, of one source's live hypotheses [first, last).
  template <class Propose>
  Hypotheses Run(const Propose& propose) {
    for (; !live_.empty() && length_ < options_.max_length; ++length_) {
      const View<const double> next = decoder_.Predict();
      const std::vector<int64_t>& sources = decoder_.sources();
      std::vector<int64_t> starts;
      for (int64_t i = 0; i <= next.rows; ++i) {
        if (i == 0 || i == next.rows || sources[i] != sources[i - 1]) starts.push_back(i);
      }
      std::vector<std::vector<Candidate>> proposed(starts.size() - 1);
      ParallelForEach(std::ssize(proposed), 4 * next.size() / std::ssize(proposed),
                      [&](int64_t i) { proposed[i] = propose(next, starts[i], starts[i + 1]); });
      Advance(proposed);
    }
    for (size_t i = 0; i < live_.size(); ++i) Finish(decoder_.sources()[i], live_[i], length_);
    return Collect();
  }

  double log_probability(int64_t hypothesis) const { return live_[hypothesis].score; }
  int64_t source(int64_t hypothesis) const { return decoder_.sources()[hypothesis]; }
  int64_t length() const { return length_; }

 private:
  struct Link {
    int64_t token;
    int64_t before;
  };
  struct Hypothesis {
    double score = 0;
    int64_t last = -1;  // In `links_`.
  };

  double Penalised(double log_probability, int64_t length) const {
    return log_probability / std::pow(std::max<int64_t>(length, 1), beam_.length_penalty);
  }

  void Finish(int64_t source, Hypothesis hypothesis, int64_t length) {
    hypothesis.score = Penalised(hypothesis.score, length);
    std::vector<Hypothesis>& best = finished_[source];
    best.insert(
        std::ranges::upper_bound(best, hypothesis.score, std::greater(), &Hypothesis::score),
        hypothesis);
    if (std::ssize(best) > beam_.n_best) best.pop_back();
  }

  // Whether a hypothesis could still end among its source's best: its log-probability only falls.
  bool HasHope(int64_t source, double log_probability) const {
    const std::vector<Hypothesis>& best = finished_[source];
    const int64_t kindest = beam_.length_penalty > 0 ? options_.max_length : length_ + 1;
    return std::ssize(best) < beam_.n_best ||
           Penalised(log_probability, kindest) > best.back().score;
  }

  void Advance(const std::vector<std::vector<Candidate>>& proposed) {
    std::vector<Hypothesis> live;
    std::vector<int64_t> parents;
    std::vector<int64_t> tokens;
    for (const std::vector<Candidate>& candidates : proposed) {
      int64_t kept = 0;
      for (const auto& [log_probability, parent, token] : candidates) {
        if (kept == beam_.width) break;
        if (token == options_.end) {
          Finish(source(parent), {log_probability, live_[parent].last}, length_ + 1);
        } else if (HasHope(source(parent), log_probability)) {
          live.push_back({log_probability, std::ssize(links_)});
          links_.push_back({token, live_[parent].last});
          parents.push_back(parent);
          tokens.push_back(token);
          ++kept;
        }
      }
    }
    live_ = std::move(live);
    decoder_.Continue(parents, tokens);
  }

  Hypotheses Collect() const {
    std::vector<std::vector<std::vector<int64_t>>> tokens(finished_.size());
    std::vector<std::vector<double>> scores(finished_.size());
    for (size_t source = 0; source < finished_.size(); ++source) {
      for (const Hypothesis& hypothesis : finished_[source]) {
        std::vector<int64_t>& own = tokens[source].emplace_back();
        for (int64_t link = hypothesis.last; link >= 0; link = links_[link].before)
          own.push_back(links_[link].token);
        std::ranges::reverse(own);
        scores[source].push_back(hypothesis.score);
      }
    }
    return {Ragged<int64_t>(tokens), Ragged<double>(scores)};
  }

  Decoder decoder_;
  const DecodeOptions& options_;
  const BeamOptions beam_;
  int64_t length_ = 0;
  std::vector<Link> links_;
  std::vector<Hypothesis> live_;
  std::vector<std::vector<Hypothesis>> finished_;  // Best first.
};

using Candidates = std::vector<Search::Candidate>;

bool Precedes(const Search::Candidate& a, const Search::Candidate& b) {
  return std::tie(b.log_probability, a.parent, a.token) <
         std::tie(a.log_probability, b.parent, b.token);
}

// The `count` likeliest continuations of the hypotheses [first, last), in no order, leaving out
// impossible ones.
Candidates Likeliest(const Search& search, View<const double> next, int64_t first, int64_t last,
                     int64_t count) {
  Candidates best;
  double floor = -std::numeric_limits<double>::infinity();
  const auto trim = [&] {
    if (std::ssize(best) < count) return;
    std::ranges::nth_element(best, best.begin() + count - 1, Precedes);
    best.resize(count);
    floor = best.back().log_probability;
  };
  for (int64_t parent = first; parent < last; ++parent) {
    for (int64_t token = 0; token < next.cols; ++token) {
      const double log_probability = search.log_probability(parent) + next[parent][token];
      if (log_probability <= floor) continue;
      best.push_back({log_probability, parent, token});
      if (std::ssize(best) / 2 >= count) trim();
    }
  }
  trim();
  return best;
}

}  // namespace

Hypotheses BeamSearch(int64_t sources, const DecoderCell& cell, const DecodeOptions& options,
                      const BeamOptions& beam) {
  Require(beam.width > 0 && beam.n_best > 0, "BeamSearch", "the width, ", beam.width,
          ", and n_best, ", beam.n_best, ", must be positive");
  Require(std::isfinite(beam.length_penalty), "BeamSearch", "the length penalty is not finite");
  Search search("BeamSearch", sources, cell, options, beam);
  return search.Run([&](View<const double> next, int64_t first, int64_t last) {
    // Each hypothesis may end, and `width` must be left after those.
    Candidates best =
        Likeliest(search, next, first, last, std::min(beam.width, next.size()) + last - first);
    std::ranges::sort(best, Precedes);
    return best;
  });
}

Hypotheses GreedyDecode(int64_t sources, const DecoderCell& cell, const DecodeOptions& options) {
  Search search("GreedyDecode", sources, cell, options, {.width = 1});
  return search.Run([&](View<const double> next, int64_t first, int64_t last) {
    return Likeliest(search, next, first, last, 1);
  });
}

Hypotheses Sample(int64_t sources, const DecoderCell& cell, const DecodeOptions& options,
                  const SampleOptions& sampling) {
  Require(sampling.temperature > 0, "Sample", "the temperature ", sampling.temperature,
          " is not positive; for 0 use GreedyDecode");
  Require(sampling.top_k >= 0, "Sample", "top_k ", sampling.top_k, " is negative");
  Require(sampling.top_p > 0 && sampling.top_p <= 1, "Sample",
          "top_p must be above 0 and at most 1, not ", sampling.top_p);
  Search search("Sample", sources, cell, options, {.width = 1});
  const Random random = NextRandom();
  return search.Run([&](View<const double> next, int64_t first, int64_t last) {
    const auto choose = [&](absl::Span<const double> scores) {
      return internal::Choose(scores, sampling.temperature, sampling.top_p,
                              random.Split(search.source(first)).Uniform(search.length()));
    };
    if (sampling.top_k == 0 || sampling.top_k >= next.cols) {
      const int64_t token = choose(absl::MakeSpan(next[first], next.cols));
      return Candidates{{search.log_probability(first) + next[first][token], first, token}};
    }
    const Candidates among = Likeliest(search, next, first, last, sampling.top_k);
    std::vector<double> scores(among.size());
    std::ranges::transform(among, scores.begin(), &Search::Candidate::log_probability);
    return Candidates{among[choose(scores)]};
  });
}

}  // namespace lode
