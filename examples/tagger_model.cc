#include "examples/tagger_model.h"

#include <utility>

#include "absl/strings/str_replace.h"

namespace lode::tagger {
namespace {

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
  Settings settings = Settings::FromMetadata(file.metadata);
  int64_t weights = 0;
  for (const auto& [name, tensor] : file) weights += tensor.size();
  if (LeastWeights(settings) > weights) throw Error("its settings do not fit its tensors");
  return settings;
}

TensorMap TensorsOf(const Function& function) {
  TensorMap tensors = function.parameters().ToTensors();
  tensors.metadata = function.metadata();
  return tensors;
}

}  // namespace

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
  // It is read once, since it may be a pipe.
  const absl::StatusOr<std::string> bytes = ReadFile(path);
  if (!bytes.ok()) return bytes.status();
  // A function's file has the precisions too, but plain weights will do.
  const absl::StatusOr<Function> function = ParseFunction(*bytes);
  const absl::StatusOr<TensorMap> file =
      function.ok() ? TensorsOf(*function) : ParseTensors(*bytes);
  if (!file.ok()) {
    return absl::Status(file.status().code(),
                        absl::StrReplaceAll(file.status().message(), {{"<memory>", path}}));
  }
  try {
    Model model(ParseSettings(*file), 0);
    const absl::Status loaded = model.parameters_.Load(*file);
    if (!loaded.ok()) throw Error(std::string(loaded.message()));
    if (!function.ok()) return model;
    for (const Parameter& own : model.parameters_.All())
      own.SetPrecision(function->parameters().Get(own.name()).precision());
    return model;
  } catch (const Error& error) {
    return absl::InvalidArgumentError(path + ": " + error.what());
  }
}

Function Model::Compiled() const {
  const auto tag = [&](const Tensor& words, const Tensor& pretrained, const Tensor& characters) {
    const Tensor emissions = Emissions({words, pretrained, characters});
    return std::vector{CrfDecode(emissions, Crf()), emissions};
  };
  const Inputs none = settings_.Collate({});
  return Compile(parameters_, tag, none.words, none.pretrained, none.characters);
}

Function Model::CompiledLoss() const {
  const auto loss = [&](const Tensor& words, const Tensor& pretrained, const Tensor& characters,
                        const Tensor& tags) {
    return Sum(CrfLoss(Emissions({words, pretrained, characters}), tags, Crf()));
  };
  const Inputs none = settings_.Collate({});
  return Compile(parameters_, loss, none.words, none.pretrained, none.characters, none.words);
}

Tensor Model::Emissions(const Inputs& inputs) const {
  std::vector<Tensor> features = {words_(inputs.words),
                                  spelling_(characters_(inputs.characters)).final};
  if (pretrained_.defined()) features.push_back(Lookup(pretrained_, inputs.pretrained));
  return out_(Dropout(context_(Dropout(Concat(features), dropout_)).output, dropout_));
}

std::vector<std::vector<std::string>> Model::Tag(
    const std::vector<TaggedSentence>& sentences) const {
  std::vector<std::vector<std::string>> tags;
  for (const auto& batch :
       MakeBatches(LengthsOf(sentences), {.max_tokens = 1000, .shuffle = false})) {
    std::vector<Example> examples;
    examples.reserve(batch.size());
    for (const int64_t i : batch) examples.push_back(settings_.Encode(sentences[i]));
    const Tensor best = CrfDecode(Emissions(settings_.Collate(examples)), Crf());
    absl::Span<const int64_t> ids = best.data<int64_t>();
    for (const int64_t i : batch) {
      tags.push_back(settings_.tags.Tokens(ids.first(sentences[i].size())));
      ids.remove_prefix(sentences[i].size());
    }
  }
  return tags;
}

}  // namespace lode::tagger
