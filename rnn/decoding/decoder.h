// What a search asks of a model: the next token's distribution, for a changing set of hypotheses.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/types/span.h"
#include "lode/framework/view.h"
#include "lode/rnn/decode.h"

namespace lode::internal {

// It starts with one hypothesis for each source, and needs a paused tape while it lives.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // The log-probabilities of each live hypothesis's next token; valid until the next call.
  virtual View<const double> Predict() = 0;
  // The new hypothesis i is for `sources[i]`, and continues the old one `parents[i]` with
  // `tokens[i]`.
  virtual void Continue(absl::Span<const int64_t> sources, absl::Span<const int64_t> parents,
                        absl::Span<const int64_t> tokens) = 0;
};

// Whatever depends on statics alone, such as the keys of an attention, is computed once and shared
// by a source's hypotheses.
std::unique_ptr<Decoder> CellDecoder(std::string_view who, int64_t sources, const DecoderCell& cell,
                                     const DecodeOptions& options);

// Each hypothesis is a stream, and a source has at most `width`.
std::unique_ptr<Decoder> ModelDecoder(std::string_view who, const Function& model,
                                      const Tensor& prompts, const DecodeOptions& options,
                                      int64_t width);

inline void CheckEnd(std::string_view who, const DecodeOptions& options, int64_t vocabulary) {
  const int64_t end = options.end.value_or(0);
  Require(end >= 0 && end < vocabulary, who, "the end token ", end, " is out of range for ",
          vocabulary, " logits");
}

}  // namespace lode::internal
