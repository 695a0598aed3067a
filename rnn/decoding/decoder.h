// Steps a traced cell over a changing set of hypotheses.
#pragma once

#include <string_view>
#include <vector>

#include "lode/autograd/recording.h"
#include "lode/framework/view.h"
#include "lode/rnn/decode.h"
#include "lode/rnn/plan/plan.h"
#include "lode/rnn/run/bind.h"

namespace lode::internal {

// It starts with one hypothesis for each source. Whatever depends on statics alone, such as the
// keys of an attention, is computed once and shared by a source's hypotheses.
class Decoder {
 public:
  Decoder(std::string_view name, int64_t sources, const DecoderCell& cell,
          const DecodeOptions& options);

  // Each live hypothesis's source.
  const std::vector<int64_t>& sources() const { return sources_; }

  // The log-probabilities of each live hypothesis's next token; valid until the next call.
  View<const double> Predict();
  // The new hypothesis i continues the old one `parents[i]` with `tokens[i]`.
  void Continue(const std::vector<int64_t>& parents, const std::vector<int64_t>& tokens);

 private:
  const RecordOn pause_{nullptr};
  std::string_view name_;
  Plan plan_;
  Frame by_source_;
  Frame frame_;
  std::vector<Tensor> memories_;
  std::vector<int64_t> sources_;
  Tensor log_probabilities_;
};

}  // namespace lode::internal
