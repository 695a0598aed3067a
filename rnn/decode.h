// Generating sequences with a trained cell or model. The decoders record nothing on a tape. Their
// tokens leave out the start, the prompt and the end; their scores are float64, and count the end.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "lode/graph/function.h"
#include "lode/ops/paths.h"
#include "lode/rnn/step.h"

namespace lode {

// One step of a decoder: from the int64 vector of previous tokens to the next token's logits,
// [live, vocabulary]. To train it, call it on `step.Input(previous_tokens)` under `DynamicRnn`.
// When decoding, its statics and initial memories have one row or sequence for each source.
using DecoderCell = std::function<Tensor(Step& step, const Tensor& previous)>;

// Where hypotheses start and stop.
struct DecodeOptions {
  // The token that the first step is given, unless there is a prompt.
  int64_t start = 0;
  // The token that ends a hypothesis, if there is one.
  std::optional<int64_t> end = {};
  // A hypothesis that reaches this many tokens stops there, without an end token.
  int64_t max_length = 100;
  Executor executor = Executor::kPlanned;
  // Is told each token of each source's best hypothesis, in order, as soon as no other can take its
  // place. If it returns false, that source stops.
  std::function<bool(int64_t source, int64_t token)> on_token = {};
  // A model's inputs after the tokens, each with a sequence, or a row, for each source. What
  // follows from them alone is computed once, and a source's hypotheses share it.
  std::vector<Tensor> statics = {};
};

// How wide a search is, and how it ranks.
struct BeamOptions {
  // The unfinished hypotheses kept for each source.
  int64_t width = 5;
  // The most finished ones returned for each source.
  int64_t n_best = 1;
  // A score is the log-probability divided by length^length_penalty; the end token counts.
  double length_penalty = 0;
};

// Beam search for each of `sources` sources. Ties go to the earlier hypothesis, then the lower
// token.
Hypotheses BeamSearch(int64_t sources, const DecoderCell& cell, const DecodeOptions& options,
                      const BeamOptions& beam = {});

// Takes the likeliest token at each step.
Hypotheses GreedyDecode(int64_t sources, const DecoderCell& cell, const DecodeOptions& options);

// The distribution that tokens are drawn from.
struct SampleOptions {
  // Divides the logits: below 1 is more cautious.
  double temperature = 1;
  // Draws only among this many likeliest tokens; 0 is all.
  int64_t top_k = 0;
  // Draws only among the fewest likeliest tokens whose probability, after the two above, comes to
  // this (Holtzman et al. 2020).
  double top_p = 1;
};

// Draws one hypothesis for each source, from this thread's `RandomState`. The scores are under the
// model itself, whatever the temperature.
Hypotheses Sample(int64_t sources, const DecoderCell& cell, const DecodeOptions& options,
                  const SampleOptions& sampling = {});

// The same three for a causal model as it was trained: from int64 tokens, with one LoD level, to a
// row of logits for each. Each sequence of `prompts` is a source, which the model reads in one
// pass. After that a token costs one frame of a `Stream`. Further inputs are `options.statics`.
Hypotheses BeamSearch(const Function& model, const Tensor& prompts, const DecodeOptions& options,
                      const BeamOptions& beam = {});
Hypotheses GreedyDecode(const Function& model, const Tensor& prompts, const DecodeOptions& options);
Hypotheses Sample(const Function& model, const Tensor& prompts, const DecodeOptions& options,
                  const SampleOptions& sampling = {});

}  // namespace lode
