#include "lode/rnn/decode.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include "lode/autograd/recording.h"
#include "lode/framework/random.h"
#include "lode/framework/tracer.h"
#include "lode/ops/index/choice.h"
#include "lode/rnn/decoding/search.h"

namespace lode {
namespace {

using internal::Require;
using internal::Search;
using internal::Tracer;
using Candidates = Search::Candidates;

// What is decoded: a cell for so many sources, or a model with its prompts.
struct Subject {
  int64_t sources = 0;
  const DecoderCell* cell = nullptr;
  const Function* model = nullptr;
  Tensor prompts = {};

  Hypotheses Decode(std::string_view who, const DecodeOptions& options, const BeamOptions& beam,
                    Search::Propose propose) const {
    Require(options.max_length >= 0, who, "max_length ", options.max_length, " is negative");
    const internal::RecordOn pause(nullptr);
    const auto decoder = cell != nullptr
                             ? internal::CellDecoder(who, sources, *cell, options)
                             : internal::ModelDecoder(who, *model, prompts, options, beam.width);
    return Search(who, cell != nullptr ? sources : prompts.lod().sequences(0), options, beam)
        .Run(*decoder, propose);
  }
};

bool Precedes(const Search::Candidate& a, const Search::Candidate& b) {
  return std::tie(b.log_probability, a.parent, a.token) <
         std::tie(a.log_probability, b.parent, b.token);
}

// Finds the `count` likeliest continuations of the hypotheses [first, last), in no order, leaving
// out impossible ones.
void FindLikeliest(const Search& search, View<const double> next, int64_t first, int64_t last,
                   int64_t count, Candidates& best) {
  double floor = -std::numeric_limits<double>::infinity();
  const auto trim = [&] {
    if (std::ssize(best) < count) return;
    std::ranges::nth_element(best, best.begin() + count - 1, Precedes);
    best.resize(count);
    floor = best.back().log_probability;
  };
  for (int64_t parent = first; parent < last; ++parent) {
    const double so_far = search.log_probability(parent);
    for (int64_t token = 0; token < next.cols; ++token) {
      const double log_probability = so_far + next[parent][token];
      if (log_probability <= floor) continue;
      best.push_back({log_probability, parent, token});
      if (std::ssize(best) / 2 >= count) trim();
    }
  }
  trim();
}

Hypotheses Beam(const Subject& subject, const DecodeOptions& options, const BeamOptions& beam) {
  Require(beam.width > 0 && beam.n_best > 0, "BeamSearch", "the width, ", beam.width,
          ", and n_best, ", beam.n_best, ", must be positive");
  Require(std::isfinite(beam.length_penalty), "BeamSearch", "the length penalty is not finite");
  const auto propose = [&](const Search& search, View<const double> next, int64_t first,
                           int64_t last, Candidates& best) {
    // Each hypothesis may end, and `width` must be left after those.
    FindLikeliest(search, next, first, last, std::min(beam.width, next.size()) + last - first,
                  best);
    std::ranges::sort(best, Precedes);
  };
  return subject.Decode("BeamSearch", options, beam, propose);
}

Hypotheses Greedy(const Subject& subject, const DecodeOptions& options) {
  const auto propose = [](const Search& search, View<const double> next, int64_t own,
                          int64_t /*last*/, Candidates& best) {
    const double* top = std::max_element(next[own], next[own] + next.cols);
    best.push_back({search.log_probability(own) + *top, own, top - next[own]});
  };
  return subject.Decode("GreedyDecode", options, {.width = 1}, propose);
}

Hypotheses Draw(const Subject& subject, const DecodeOptions& options,
                const SampleOptions& sampling) {
  Require(sampling.temperature > 0, "Sample", "the temperature ", sampling.temperature,
          " is not positive; for 0 use GreedyDecode");
  Require(sampling.top_k >= 0, "Sample", "top_k ", sampling.top_k, " is negative");
  Require(sampling.top_p > 0 && sampling.top_p <= 1, "Sample",
          "top_p must be above 0 and at most 1, not ", sampling.top_p);
  Require(Tracer::OfModel() == nullptr && Tracer::Current(Tracer::kStep) == nullptr, "Sample",
          "it would draw once, for every step of a step function or every call of a compiled one; "
          "call it outside them");
  const Random random = NextRandom();
  const auto propose = [&](const Search& search, View<const double> next, int64_t own, int64_t last,
                           Candidates& best) {
    const auto choose = [&](absl::Span<const double> scores) {
      return internal::Choose(scores, sampling.temperature, sampling.top_p,
                              random.Split(search.source(own)).Uniform(search.length()));
    };
    if (sampling.top_k == 0 || sampling.top_k >= next.cols) {
      const int64_t token = choose(absl::MakeSpan(next[own], next.cols));
      return best.push_back({search.log_probability(own) + next[own][token], own, token});
    }
    FindLikeliest(search, next, own, last, sampling.top_k, best);
    std::vector<double> scores(best.size());
    std::ranges::transform(best, scores.begin(), &Search::Candidate::log_probability);
    best = {best[choose(scores)]};
  };
  return subject.Decode("Sample", options, {.width = 1}, propose);
}

}  // namespace

Hypotheses BeamSearch(int64_t sources, const DecoderCell& cell, const DecodeOptions& options,
                      const BeamOptions& beam) {
  return Beam({sources, &cell}, options, beam);
}
Hypotheses BeamSearch(const Function& model, const Tensor& prompts, const DecodeOptions& options,
                      const BeamOptions& beam) {
  return Beam({.model = &model, .prompts = prompts}, options, beam);
}

Hypotheses GreedyDecode(int64_t sources, const DecoderCell& cell, const DecodeOptions& options) {
  return Greedy({sources, &cell}, options);
}
Hypotheses GreedyDecode(const Function& model, const Tensor& prompts,
                        const DecodeOptions& options) {
  return Greedy({.model = &model, .prompts = prompts}, options);
}

Hypotheses Sample(int64_t sources, const DecoderCell& cell, const DecodeOptions& options,
                  const SampleOptions& sampling) {
  return Draw({sources, &cell}, options, sampling);
}
Hypotheses Sample(const Function& model, const Tensor& prompts, const DecodeOptions& options,
                  const SampleOptions& sampling) {
  return Draw({.model = &model, .prompts = prompts}, options, sampling);
}

}  // namespace lode
