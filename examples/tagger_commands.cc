#include "examples/tagger_commands.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "examples/tagger_model.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, train, "", "train: the tagged sentences to learn from.");
ABSL_FLAG(std::string, dev, "",
          "train: tagged sentences for choosing the epoch and stopping early.");
ABSL_FLAG(std::string, vectors, "", "train: pretrained word vectors, as GloVe or word2vec text.");
ABSL_FLAG(int64_t, hidden, 128, "train: LSTM units in each direction; the other sizes follow.");
ABSL_FLAG(int64_t, layers, 2, "train: LSTM layers over the sentence.");
ABSL_FLAG(double, dropout, 0.4, "train: the rate of dropout.");
ABSL_FLAG(double, learning_rate, 4e-3, "train: Adam's rate at its peak.");
ABSL_FLAG(int64_t, batch_tokens, 0, "train: words in a batch; 0 chooses by the size of --train.");
ABSL_FLAG(std::string, input, "-", "eval, tag: the file to read; - is standard input.");
ABSL_FLAG(std::string, gold, "", "score: the file with the right tags.");
ABSL_FLAG(std::string, predicted, "", "score: the same sentences with the tags to be scored.");
ABSL_FLAG(std::string, format, "detect", "The kind of file: detect, conllu, columns or plain.");
ABSL_FLAG(int, word_column, 0, "The words' column, from 1; 0 is FORM in CoNLL-U, or the first.");
ABSL_FLAG(int, tag_column, 0, "The tags' column, from 1; 0 is UPOS in CoNLL-U, or the last.");

namespace lode::tagger {
namespace {

using absl::GetFlag;
using absl::StrCat;
using Sentences = std::vector<TaggedSentence>;

// The cost of a CRF grows with the square of this.
constexpr int64_t kMostTags = 2000;

constexpr const char* kUsage = R"(Tags words with parts of speech, entities or any other labels.
  tagger train --train=F [--dev=F] --model=M [--vectors=F] [--resume]
  tagger eval --model=M --input=F
  tagger tag --model=M [--input=F]
  tagger score --gold=F --predicted=F)";

TaggedFile Read(const std::string& path, TaggedFileOptions options = {}) {
  const std::map<std::string, TaggedFormat> formats = {{"detect", TaggedFormat::kDetect},
                                                       {"conllu", TaggedFormat::kConllu},
                                                       {"columns", TaggedFormat::kColumns},
                                                       {"plain", TaggedFormat::kPlain}};
  const auto format = formats.find(GetFlag(FLAGS_format));
  if (format == formats.end()) throw Error("--format must be detect, conllu, columns or plain");
  options.format = format->second;
  options.word_column = GetFlag(FLAGS_word_column);
  options.tag_column = GetFlag(FLAGS_tag_column);
  return OrExit(TaggedFile::Read(path, options));
}

TagScore Score(const std::vector<std::vector<std::string>>& predicted, const Sentences& gold) {
  TagScore score;
  for (size_t i = 0; i < gold.size(); ++i) score.Add(predicted[i], gold[i].tags);
  return score;
}

void Print(const TagScore& score) {
  std::cout << absl::StrFormat("accuracy: %.2f\n", score.accuracy());
  if (!score.has_spans()) return;
  std::cout << absl::StrFormat("precision: %.2f\nrecall: %.2f\nf1: %.2f\n", score.precision(),
                               score.recall(), score.f1());
}

// Each rank tags its share of the sentences.
TagScore SharedScore(const Model& model, const Sentences& all, Replicas& replicas) {
  std::vector<int64_t> indices(all.size());
  std::iota(indices.begin(), indices.end(), 0);
  const Sentences own = Pick(all, replicas.Share(indices, LengthsOf(all)));
  TagScore score = Score(model.Tag(own), own);
  for (int64_t* count : {&score.words, &score.right_words, &score.gold_spans,
                         &score.predicted_spans, &score.right_spans}) {
    *count = std::llround(replicas.Sum({static_cast<double>(*count)})[0]);
  }
  return score;
}

// The scheme whose rules the sentences keep. In BIO, the odd span that starts with "I-" is mended.
// Where most do, the file is in IOB1, which has no such rule.
std::string SettleScheme(const std::string& path, Sentences& sentences) {
  Vocabulary tags;
  for (const TaggedSentence& sentence : sentences) tags.AddAll(sentence.tags);
  if (tags.size() > kMostTags) {
    throw Error(StrCat(path, ": there are ", tags.size(), " different tags, and the most is ",
                       kMostTags, "; choose the right column with --tag_column"));
  }
  const std::optional<SpanScheme> scheme = SpanSchemeOf(tags.tokens());
  if (!scheme) return "none";
  const bool bio = scheme == SpanScheme::kBio;
  const TagRules rules = bio ? TagRules::Bio(tags.tokens()) : TagRules::Bioes(tags.tokens());
  std::vector<std::pair<TaggedSentence*, int64_t>> faults;
  size_t starts = 0;
  for (TaggedSentence& sentence : sentences) {
    int64_t from = TagRules::kEdge;
    for (int64_t at = 0; at <= sentence.size(); ++at) {
      const int64_t to = at < sentence.size() ? tags.Id(sentence.tags[at]) : TagRules::kEdge;
      if (to != TagRules::kEdge && sentence.tags[at][0] == 'B') ++starts;
      if (!rules.Allows(std::exchange(from, to), to)) {
        faults.emplace_back(&sentence, std::min(at, sentence.size() - 1));
      }
    }
  }
  if (faults.empty()) return bio ? "bio" : "bioes";
  const bool mend = bio && faults.size() < starts;
  LogWarning(
      StrCat(path, ":", faults[0].first->lines[faults[0].second], ": this tag, of ", faults.size(),
             " in all, breaks the rules of ", bio ? "BIO" : "BIOES",
             mend ? "; each is read as the start of a span" : ", so any tag may follow any"));
  if (!mend) return "none";
  for (const auto& [sentence, at] : faults) sentence->tags[at][0] = 'B';
  return "bio";
}

// The vectors of the training words and of the file's first words, which are its commonest, scaled
// to suit the model's other inputs.
Tensor ReadVectors(const std::string& path, Settings& settings) {
  int64_t seen = 0;
  WordVectors file =
      OrExit(ReadWordVectors(path, {.keep = [&](std::string_view word) {
                               return seen++ < 100'000 || settings.words.Find(Lowercase(word));
                             }}));
  settings.pretrained = std::move(file.words);
  settings.pretrained_width = file.vectors.dim(1);
  const double size = std::sqrt(Mean(file.vectors * file.vectors).Item<float>());
  return size > 0 ? file.vectors * (0.3 / size) : file.vectors;
}

// Small files get small batches and many epochs, so that every size gets enough updates.
TrainOptions Recipe(int64_t words) {
  int64_t batch = GetFlag(FLAGS_batch_tokens);
  if (batch == 0) batch = std::clamp<int64_t>(words / 300, 200, 500);
  const int64_t epochs = std::max(std::clamp<int64_t>(2'500'000 / words, 4, 40),
                                  std::min<int64_t>(600 * batch / words, 100));
  return WithFlags({.epochs = epochs,
                    .max_tokens = batch,
                    .clip_norm = 1,
                    .schedule = schedule::OneCycle({.rise = 0.1, .end = 0.01})});
}

void Train(Replicas& replicas) {
  const std::string path = Required(FLAGS_train);
  for (const auto* input : {&FLAGS_train, &FLAGS_dev, &FLAGS_vectors}) {
    std::error_code absent;
    if (std::filesystem::equivalent(Required(FLAGS_model), GetFlag(*input), absent)) {
      throw Error("--model would replace the file of --train, --dev or --vectors");
    }
  }
  Sentences train = Read(path).sentences();
  const std::string dev_path = GetFlag(FLAGS_dev);
  const Sentences dev = dev_path.empty() ? Sentences() : Read(dev_path).sentences();

  const int64_t hidden = GetFlag(FLAGS_hidden);
  const int64_t layers = GetFlag(FLAGS_layers);
  if (hidden < 4 || hidden > 4096) throw Error("--hidden must be between 4 and 4096");
  if (layers < 1 || layers > 16) throw Error("--layers must be between 1 and 16");
  Settings settings = {.word_width = hidden,
                       .character_width = hidden / 4,
                       .character_hidden = hidden / 2,
                       .hidden = hidden,
                       .layers = layers};
  settings.scheme = SettleScheme(path, train);
  std::vector<std::vector<int64_t>> tags;
  int64_t words = 0;
  for (const TaggedSentence& sentence : train) {
    tags.push_back(settings.tags.AddAll(sentence.tags));
    words += sentence.size();
    for (const std::string& word : sentence.words) {
      settings.words.Add(Lowercase(word));
      settings.characters.AddAll(Characters(word));
    }
  }
  const std::string vectors_path = GetFlag(FLAGS_vectors);
  const Tensor vectors = vectors_path.empty() ? Tensor() : ReadVectors(vectors_path, settings);
  const Model model(settings, GetFlag(FLAGS_seed), GetFlag(FLAGS_dropout), vectors);
  std::vector<Example> examples;
  for (const TaggedSentence& sentence : train) examples.push_back(model.Encode(sentence));

  TrainOptions options = Recipe(words);
  options.metadata = settings.ToMetadata();
  options.metadata["dropout"] = StrCat(GetFlag(FLAGS_dropout));
  options.replicas = &replicas;
  if (!dev.empty()) options.patience = std::max<int64_t>(options.epochs / 3, 5);
  if (replicas.rank() == 0) {
    LogInfo(StrCat(train.size(), " sentences, ", words, " words, ", settings.tags.size(), " tags"));
  }

  Adam adam(model.parameters(), {.learning_rate = GetFlag(FLAGS_learning_rate)});
  Trainer trainer(adam, LengthsOf(train), options);
  if (!dev.empty()) {
    TagScore own;
    for (const TaggedSentence& sentence : dev) own.Add(sentence.tags, sentence.tags);
    const bool spans = own.has_spans();
    trainer.Validate(spans ? "dev f1" : "dev accuracy", Better::kHigher, [&, spans] {
      const TagScore score = SharedScore(model, dev, replicas);
      return spans ? score.f1() : score.accuracy();
    });
  }
  OrExit(trainer.Run(
      [&](const Batch& batch) {
        return std::pair(model.Collate(Pick(examples, batch.indices), batch.random),
                         Ragged<int64_t>(Pick(tags, batch.indices)));
      },
      [&](const auto& ready) { return model.Loss(ready.first, ready.second); }));
}

void Evaluate() {
  const Model model = OrExit(Model::Load(Required(FLAGS_model)));
  const TaggedFile file =
      Read(Required(FLAGS_input), {.known_tags = model.settings().tags.tokens()});
  Print(Score(model.Tag(file.sentences()), file.sentences()));
}

void Tag() {
  const Model model = OrExit(Model::Load(Required(FLAGS_model)));
  const TaggedFile file = Read(
      Required(FLAGS_input), {.require_tags = false, .known_tags = model.settings().tags.tokens()});
  std::cout << file.WithTags(model.Tag(file.sentences()));
}

void ScoreFiles() {
  const std::string gold_path = Required(FLAGS_gold);
  const std::string path = Required(FLAGS_predicted);
  const Sentences gold = Read(gold_path).sentences();
  const Sentences predicted = Read(path).sentences();
  TagScore score;
  for (size_t i = 0; i < std::min(gold.size(), predicted.size()); ++i) {
    const TaggedSentence& own = predicted[i];
    if (own.words != gold[i].words) {
      throw Error(StrCat(path, ":", own.lines[0], ": the words are not those of the sentence at ",
                         gold_path, ":", gold[i].lines[0]));
    }
    score.Add(own.tags, gold[i].tags);
  }
  if (gold.size() != predicted.size()) {
    throw Error(StrCat(path, " has ", predicted.size(), " sentences, but ", gold_path, " has ",
                       gold.size()));
  }
  Print(score);
}

}  // namespace

int Main(int argc, char** argv, Replicas& replicas) {
  return RunProgram(argc, argv, kUsage, [&](const std::vector<std::string>& arguments) {
    const std::map<std::string, void (*)()> others = {
        {"eval", Evaluate}, {"tag", Tag}, {"score", ScoreFiles}};
    const std::string command = arguments.size() == 1 ? arguments[0] : "";
    if (command == "train") return Train(replicas);
    if (!others.contains(command)) throw Error(StrCat("give one command.\n", kUsage));
    if (replicas.rank() == 0) others.at(command)();
  });
}

}  // namespace lode::tagger
