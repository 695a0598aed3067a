// A sequence tagger: a BiLSTM over each word's characters, word vectors, a BiLSTM over the
// sentence, and a CRF.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lode/lode.h"

namespace lode::tagger {

// What a model file holds besides its weights.
struct Settings {
  Vocabulary words{{.unknown = "<unk>"}};  // In lower case.
  Vocabulary characters{{.unknown = "<unk>"}};
  Vocabulary tags;
  Vocabulary pretrained;        // The words that have a pretrained vector.
  std::string scheme = "none";  // Or "bio" or "bioes", whose rules the CRF then keeps.
  int64_t word_width = 0;
  int64_t character_width = 0;
  int64_t character_hidden = 0;
  int64_t pretrained_width = 0;
  int64_t hidden = 0;
  int64_t layers = 0;

  Metadata ToMetadata() const;
  // The transitions that the scheme forbids.
  TagRules Rules() const;
};

// A sentence as ids.
struct Example {
  std::vector<int64_t> words;
  std::vector<int64_t> pretrained;
  std::vector<std::vector<int64_t>> characters;
};

// A batch of them. `characters` is sentence > word > character.
struct Inputs {
  Tensor words;
  Tensor pretrained;
  Tensor characters;
};

class Model {
 public:
  // Untrained. `vectors` has a row for each of the settings' pretrained words, if there are any.
  Model(Settings settings, uint64_t seed, double dropout = 0, const Tensor& vectors = {});
  static absl::StatusOr<Model> Load(const std::string& path);

  const Settings& settings() const { return settings_; }
  const Parameters& parameters() const { return parameters_; }

  Example Encode(const TaggedSentence& sentence) const;
  // With `noise`, rare words and characters are sometimes hidden, so that unseen ones are learnt.
  Inputs Collate(const std::vector<Example>& batch, const std::optional<Random>& noise = {}) const;

  // The mean loss of a word.
  Tensor Loss(const Inputs& inputs, const Tensor& tags) const;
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
