#include "examples/tagger_model.h"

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

int64_t ContextInputs(const Settings& s) {
  return s.word_width + 2 * s.character_hidden + s.pretrained_width;
}

// Fewer weights than a model with these settings has, but not many times fewer.
int64_t LeastWeights(const Settings& s) {
  return s.words.size() * s.word_width + s.pretrained.size() * s.pretrained_width +
         (s.characters.size() + s.character_hidden) * s.character_width +
         s.character_hidden * s.character_hidden + s.tags.size() * (s.tags.size() + s.hidden) +
         s.hidden * (ContextInputs(s) + s.layers * s.hidden);
}

Settings ParseSettings(const TensorMap& file) {
  Metadata metadata = file.metadata;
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
  int64_t weights = 0;
  for (const auto& [name, tensor] : file) weights += tensor.size();
  if (LeastWeights(settings) > weights) throw Error("its settings do not fit its tensors");
  return settings;
}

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

Model::Model(Settings settings, uint64_t seed, double dropout, const Tensor& vectors)
    : settings_(std::move(settings)),
      dropout_(dropout),
      rules_(settings_.Rules()),
      parameters_({.seed = seed}),
      words_(parameters_ / "words", settings_.words.size(), settings_.word_width, {.stddev = 0.1}),
      characters_(parameters_ / "characters", settings_.characters.size(),
                  settings_.character_width),
      spelling_(parameters_ / "spelling", settings_.character_width, settings_.character_hidden,
                {.bidirectional = true}),
      context_(parameters_ / "context", ContextInputs(settings_), settings_.hidden,
               {.layers = static_cast<int>(settings_.layers),
                .bidirectional = true,
                .dropout = dropout}),
      out_(parameters_ / "out", 2 * settings_.hidden, settings_.tags.size()),
      transitions_(parameters_.Add("crf.transitions",
                                   {settings_.tags.size(), settings_.tags.size()}, init::Zeros())),
      start_(parameters_.Add("crf.start", {settings_.tags.size()}, init::Zeros())),
      end_(parameters_.Add("crf.end", {settings_.tags.size()}, init::Zeros())) {
  const int64_t width = settings_.pretrained_width;
  if (width == 0) return;
  pretrained_ =
      parameters_.Add("pretrained.weight", {settings_.pretrained.size() + 1, width}, init::Zeros());
  if (vectors.defined()) pretrained_.Assign(Concat({Tensor::Zeros({1, width}), vectors}, 0));
  pretrained_.SetFrozen(true);
}

absl::StatusOr<Model> Model::Load(const std::string& path) {
  const absl::StatusOr<TensorMap> file = LoadTensors(path);
  if (!file.ok()) return file.status();
  try {
    Model model(ParseSettings(*file), 0);
    const absl::Status loaded = model.parameters_.Load(*file);
    if (!loaded.ok()) throw Error(std::string(loaded.message()));
    return model;
  } catch (const Error& error) {
    return absl::InvalidArgumentError(path + ": " + error.what());
  }
}

Example Model::Encode(const TaggedSentence& sentence) const {
  Example example;
  for (const std::string& word : sentence.words) {
    const std::string lower = Lowercase(word);
    const Vocabulary& known = settings_.pretrained;
    example.words.push_back(settings_.words.Id(lower));
    example.pretrained.push_back(known.Find(word).value_or(known.Find(lower).value_or(-1)) + 1);
    example.characters.push_back(settings_.characters.Ids(Characters(Spelling(word))));
  }
  return example;
}

Inputs Model::Collate(const std::vector<Example>& batch, const std::optional<Random>& noise) const {
  std::vector<std::vector<int64_t>> words;
  std::vector<std::vector<int64_t>> pretrained;
  std::vector<std::vector<std::vector<int64_t>>> characters;
  uint64_t draws = 0;
  for (const Example& example : batch) {
    words.push_back(example.words);
    pretrained.push_back(example.pretrained);
    characters.push_back(example.characters);
    if (!noise) continue;
    HideRare(words.back(), settings_.words, noise->Split(draws++));
    for (std::vector<int64_t>& word : characters.back()) {
      HideRare(word, settings_.characters, noise->Split(draws++));
    }
  }
  return {Ragged<int64_t>(words), Ragged<int64_t>(pretrained), Ragged<int64_t>(characters)};
}

Tensor Model::Emissions(const Inputs& inputs) const {
  std::vector<Tensor> features = {words_(inputs.words),
                                  spelling_(characters_(inputs.characters)).final};
  if (pretrained_.defined()) features.push_back(Lookup(pretrained_, inputs.pretrained));
  return out_(Dropout(context_(Dropout(Concat(features), dropout_)).output, dropout_));
}

Tensor Model::Loss(const Inputs& inputs, const Tensor& tags) const {
  return Sum(CrfLoss(Emissions(inputs), tags, Crf())) / static_cast<double>(tags.size());
}

std::vector<std::vector<std::string>> Model::Tag(
    const std::vector<TaggedSentence>& sentences) const {
  std::vector<std::vector<std::string>> tags;
  for (const auto& batch :
       MakeBatches(LengthsOf(sentences), {.max_tokens = 1000, .shuffle = false})) {
    std::vector<Example> examples;
    examples.reserve(batch.size());
    for (const int64_t i : batch) examples.push_back(Encode(sentences[i]));
    const Tensor best = CrfDecode(Emissions(Collate(examples)), Crf());
    absl::Span<const int64_t> ids = best.data<int64_t>();
    for (const int64_t i : batch) {
      tags.push_back(settings_.tags.Tokens(ids.first(sentences[i].size())));
      ids.remove_prefix(sentences[i].size());
    }
  }
  return tags;
}

}  // namespace lode::tagger
