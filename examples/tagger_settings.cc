#include "examples/tagger_settings.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"

namespace lode::tagger {
namespace {

constexpr const char* kVersionKey = "tagger_version";
constexpr const char* kVersion = "1";

constexpr std::array<std::pair<const char*, Vocabulary Settings::*>, 4> kVocabularies = {{
    {"words", &Settings::words},
    {"characters", &Settings::characters},
    {"tags", &Settings::tags},
    {"pretrained", &Settings::pretrained},
}};
constexpr std::array<std::pair<const char*, int64_t Settings::*>, 6> kSizes = {{
    {"word_width", &Settings::word_width},
    {"character_width", &Settings::character_width},
    {"character_hidden", &Settings::character_hidden},
    {"pretrained_width", &Settings::pretrained_width},
    {"hidden", &Settings::hidden},
    {"layers", &Settings::layers},
}};

// The start of a word, so that a blob or a text with no spaces costs no more than a long word.
std::string_view Spelling(std::string_view word) {
  size_t size = std::min<size_t>(word.size(), 1000);
  while (size < word.size() && (word[size] & 0xC0) == 0x80) --size;
  return word.substr(0, size);
}

// Turns an id that was seen `count` times into the unknown one, with a chance of 1 / (1 + 2 count).
void HideRare(std::vector<int64_t>& ids, const Vocabulary& vocabulary, const Random& random) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (random.Below(i, 1 + 2 * vocabulary.Count(ids[i])) == 0) ids[i] = 0;
  }
}

}  // namespace

Settings Settings::FromMetadata(Metadata metadata) {
  if (!metadata.contains(kVersionKey)) throw Error("it is not a tagger's model");
  if (metadata[kVersionKey] != kVersion) {
    throw Error("it has tagger version " + metadata[kVersionKey].substr(0, 20) +
                ", but this release reads version " + kVersion);
  }
  Settings settings = {.scheme = metadata["scheme"]};
  for (const auto& [name, field] : kVocabularies) {
    absl::StatusOr<Vocabulary> vocabulary = Vocabulary::Parse(metadata[name]);
    if (!vocabulary.ok()) throw Error(name + (": " + std::string(vocabulary.status().message())));
    settings.*field = *std::move(vocabulary);
  }
  for (const auto& [name, field] : kSizes) {
    int64_t& size = settings.*field;
    if (!absl::SimpleAtoi(metadata[name], &size) || size < 0 || size > 100'000) {
      throw Error(std::string("its setting ") + name + " is not a size");
    }
  }
  return settings;
}

Metadata Settings::ToMetadata() const {
  Metadata metadata = {{kVersionKey, kVersion}, {"scheme", scheme}};
  for (const auto& [name, field] : kVocabularies) metadata[name] = (this->*field).Serialize();
  for (const auto& [name, field] : kSizes) metadata[name] = std::to_string(this->*field);
  return metadata;
}

TagRules Settings::Rules() const {
  if (scheme == "bio") return TagRules::Bio(tags.tokens());
  if (scheme == "bioes") return TagRules::Bioes(tags.tokens());
  if (scheme != "none") throw Error("the tag scheme is unknown");
  return {};
}

Example Settings::Encode(const TaggedSentence& sentence) const {
  Example example;
  for (const std::string& word : sentence.words) {
    const std::string lower = Lowercase(word);
    example.words.push_back(words.Id(lower));
    example.pretrained.push_back(
        pretrained.Find(word).value_or(pretrained.Find(lower).value_or(-1)) + 1);
    example.characters.push_back(characters.Ids(Characters(Spelling(word))));
  }
  return example;
}

Inputs Settings::Collate(const std::vector<Example>& batch,
                         const std::optional<Random>& noise) const {
  std::vector<std::vector<int64_t>> word_ids;
  std::vector<std::vector<int64_t>> pretrained_ids;
  std::vector<std::vector<std::vector<int64_t>>> spellings;
  uint64_t draws = 0;
  for (const Example& example : batch) {
    word_ids.push_back(example.words);
    pretrained_ids.push_back(example.pretrained);
    spellings.push_back(example.characters);
    if (!noise) continue;
    HideRare(word_ids.back(), words, noise->Split(draws++));
    for (std::vector<int64_t>& word : spellings.back()) {
      HideRare(word, characters, noise->Split(draws++));
    }
  }
  return {Ragged<int64_t>(word_ids), Ragged<int64_t>(pretrained_ids), Ragged<int64_t>(spellings)};
}

}  // namespace lode::tagger
