// How a tagger reads words and names tags: all that a program needs beside the saved function.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lode/lode.h"

namespace lode::tagger {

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

  // Throws unless it is what `ToMetadata` gives.
  static Settings FromMetadata(Metadata metadata);
  Metadata ToMetadata() const;
  // The transitions that the scheme forbids.
  TagRules Rules() const;

  Example Encode(const TaggedSentence& sentence) const;
  // With `noise`, rare words and characters are sometimes hidden, so that unseen ones are learnt.
  Inputs Collate(const std::vector<Example>& batch, const std::optional<Random>& noise = {}) const;
};

}  // namespace lode::tagger
