// Scoring predictions. Every figure is a percentage, and is 0 if there is nothing to count.
#pragma once

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "lode/framework/tensor.h"

namespace lode {

// How many elements of two int64 tensors of one shape agree.
double Accuracy(const Tensor& predicted, const Tensor& gold);

// Counts of right tags and of right spans, sentence by sentence. Spans are read from IOB, BIO or
// BIOES tags as the CoNLL scorer reads them: an "I-X" that continues nothing starts a span, and a
// span is right if its type and both its ends are.
struct TagScore {
  int64_t words = 0;
  int64_t right_words = 0;
  int64_t span_words = 0;  // Those whose gold tag is "O" or names part of a span.
  int64_t gold_spans = 0;
  int64_t predicted_spans = 0;
  int64_t right_spans = 0;

  // Counts one sentence. Throws unless the two are equally long.
  void Add(absl::Span<const std::string> predicted, absl::Span<const std::string> gold);

  // Over words.
  double accuracy() const;
  // Whether the tags are span tags, so that the three below mean something.
  bool has_spans() const { return 2 * span_words > words && gold_spans + predicted_spans > 0; }
  // Over spans.
  double precision() const;
  double recall() const;
  double f1() const;
};

}  // namespace lode
