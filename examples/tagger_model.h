// A sequence tagger: a BiLSTM over each word's characters, word vectors, a BiLSTM over the
// sentence, and a CRF.
#pragma once

#include <string>
#include <vector>

#include "examples/tagger_settings.h"
#include "lode/lode.h"

namespace lode::tagger {

class Model {
 public:
  // Untrained. `vectors` has a row for each of the settings' pretrained words, if there are any.
  Model(Settings settings, uint64_t seed, double dropout = 0, const Tensor& vectors = {});
  static absl::StatusOr<Model> Load(const std::string& path);

  const Settings& settings() const { return settings_; }
  const Parameters& parameters() const { return parameters_; }

  // From the three `Inputs` to the best tag of each word, and the scores that the CRF is given.
  Function Compiled() const;

  // From the three `Inputs` and the right tags to the sum of the sentences' losses.
  Function CompiledLoss() const;

  // The best tags for each sentence.
  std::vector<std::vector<std::string>> Tag(const std::vector<TaggedSentence>& sentences) const;

 private:
  Tensor Emissions(const Inputs& inputs) const;
  CrfOptions Crf() const { return {transitions_, start_, end_, rules_}; }

  Settings settings_;
  double dropout_;
  TagRules rules_;
  Parameters parameters_;
  Embedding words_;
  Embedding characters_;
  Lstm spelling_;
  Lstm context_;
  Linear out_;
  Parameter transitions_;
  Parameter start_;
  Parameter end_;
  Parameter pretrained_;  // Frozen; row 0 is for words that have no vector.
};

}  // namespace lode::tagger
