#include "examples/tagger_commands.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/tagger_model.h"
#include "examples/tagger_spans.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, train, "", "train: the tagged sentences to learn from.");
ABSL_FLAG(std::string, dev, "",
          "train: tagged sentences for choosing the epoch and stopping early.");
ABSL_FLAG(std::string, vectors, "",
          "train: pretrained word vectors, from GloVe, word2vec or fastText.");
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
ABSL_FLAG(bool, empty_words, false, "Read a line that has a tag and no word as an empty word.");
ABSL_FLAG(int64_t, max_words, 250, "train, eval, tag: longer sentences are cut; 0 is no limit.");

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

// `options`, with what the flags say.
TaggedFileOptions WithLayout(TaggedFileOptions options) {
  const std::map<std::string, TaggedFormat> formats = {{"detect", TaggedFormat::kDetect},
                                                       {"conllu", TaggedFormat::kConllu},
                                                       {"columns", TaggedFormat::kColumns},
                                                       {"plain", TaggedFormat::kPlain}};
  const auto format = formats.find(GetFlag(FLAGS_format));
  if (format == formats.end()) throw Error("--format must be detect, conllu, columns or plain");
  options.format = format->second;
  options.word_column = GetFlag(FLAGS_word_column);
  options.tag_column = GetFlag(FLAGS_tag_column);
  options.empty_words = GetFlag(FLAGS_empty_words);
  return options;
}

TaggedFile Read(const std::string& path,
                const TaggedFileOptions& options = {.max_words = GetFlag(FLAGS_max_words)}) {
  return OrExit(TaggedFile::Read(path, WithLayout(options)));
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

// Too many tags usually mean that their column is another.
void CheckTagCount(const std::string& path, const Sentences& sentences) {
  Vocabulary words;
  Vocabulary tags;
  for (const TaggedSentence& sentence : sentences) {
    words.AddAll(sentence.words);
    tags.AddAll(sentence.tags);
  }
  const std::string count = StrCat(path, ": there are ", tags.size(), " different tags");
  const char* advice = "choose the right columns with --word_column and --tag_column";
  if (tags.size() > kMostTags)
    throw Error(StrCat(count, ", and the most is ", kMostTags, "; ", advice));
  if (tags.size() > words.size()) {
    LogWarning(StrCat(count, " for only ", words.size(), " words. If they are swapped, ", advice));
  }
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

// Tells one file's sentences from another's.
std::string Digest(const Sentences& sentences) {
  Random digest(0);
  for (const TaggedSentence& sentence : sentences) {
    digest =
        digest.Split(absl::StrJoin(sentence.words, "\n")).Split(absl::StrJoin(sentence.tags, "\n"));
  }
  return StrCat(digest.Bits(0));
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
  CheckTagCount(path, train);
  if (replicas.rank() == 0) ReportOddTags(path, train);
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
  for (const TaggedSentence& sentence : train) examples.push_back(settings.Encode(sentence));

  TrainOptions options = Recipe(words);
  options.metadata = settings.ToMetadata();
  options.metadata["dropout"] = StrCat(GetFlag(FLAGS_dropout));
  options.function = model.Compiled();
  options.replicas = &replicas;
  options.settings = {{"--train", Digest(train)}, {"--dev", Digest(dev)}};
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
  const Function loss = model.CompiledLoss();
  OrExit(trainer.Run(
      [&](const Batch& batch) {
        return std::pair(settings.Collate(Pick(examples, batch.indices), batch.random),
                         Ragged<int64_t>(Pick(tags, batch.indices)));
      },
      [&](const auto& ready) {
        const auto& [x, gold] = ready;
        return loss(x.words, x.pretrained, x.characters, gold) / static_cast<double>(gold.size());
      }));
}

Model LoadModel() {
  Model model = OrExit(Model::Load(Required(FLAGS_model)));
  SetPrecisionByFlag(model.parameters());
  return model;
}

void Evaluate() {
  const Model model = LoadModel();
  const std::string path = Required(FLAGS_input);
  const TaggedFile file = Read(
      path, {.known_tags = model.settings().tags.tokens(), .max_words = GetFlag(FLAGS_max_words)});
  ReportOddTags(path, file.sentences());
  Print(Score(model.Tag(file.sentences()), file.sentences()));
}

void Tag() {
  const Model model = LoadModel();
  const std::string path = Required(FLAGS_input);
  std::error_code absent;
  if (std::filesystem::is_regular_file("/dev/stdout", absent) &&
      std::filesystem::equivalent(path == "-" ? "/dev/stdin" : path, "/dev/stdout", absent)) {
    throw Error("the output goes to the file that is being read");
  }
  const TaggedFileOptions options = WithLayout({.require_tags = false,
                                                .known_tags = model.settings().tags.tokens(),
                                                .max_words = GetFlag(FLAGS_max_words)});
  OrExit(TaggedFile::ReadInParts(path, options, [&](const TaggedFile& part) {
    std::cout << part.WithTags(model.Tag(part.sentences())) << std::flush;
    if (!std::cout) throw Error("cannot write to standard output");
  }));
}

void ScoreFiles() {
  const std::string gold_path = Required(FLAGS_gold);
  const std::string path = Required(FLAGS_predicted);
  const Sentences gold = Read(gold_path, {.max_words = 0}).sentences();
  const Sentences predicted = Read(path, {.max_words = 0}).sentences();
  ReportOddTags(gold_path, gold);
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
