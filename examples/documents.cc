// Classifies documents > sentences > words, with one recurrence inside the step of another.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/documents_model.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, data, "",
          "A folder with a folder for each class, and in those a file for each document, with a "
          "sentence on each line. By name, the last tenth of a class is for the test, and the "
          "tenth before it for development.");

namespace lode {
namespace {

using Document = std::vector<std::vector<int64_t>>;

struct Corpus {
  std::vector<Document> documents;
  std::vector<int64_t> labels;
};

struct Splits {
  Corpus train;
  Corpus dev;
  Corpus test;
  Vocabulary words{{.unknown = "<unk>"}};
  int64_t classes = 0;
};

// The folders, or else the files, in `folder`, by name and without hidden ones.
std::vector<std::string> List(const std::string& folder, bool folders) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && entry.is_directory() == folders) paths.push_back(entry.path());
  }
  if (error) throw Error(folder + ": " + error.message());
  std::ranges::sort(paths);
  return paths;
}

Splits Read(const std::string& folder) {
  Splits splits;
  std::vector<std::vector<std::vector<std::vector<std::string>>>> texts;
  for (const std::string& of_class : List(folder, true)) {
    const std::vector<std::string> paths = List(of_class, false);
    if (paths.size() < 10) throw Error(of_class + ": a class needs at least 10 documents");
    texts.emplace_back();
    for (size_t i = 0; i < paths.size(); ++i) {
      texts.back().push_back(OrExit(ReadSentences(paths[i])));
      if (10 * i >= 8 * paths.size()) continue;
      for (const std::vector<std::string>& sentence : texts.back().back())
        splits.words.AddAll(sentence);
    }
  }
  if (texts.size() < 2)
    throw Error(folder + ": there must be a folder for each class, and at least two");
  splits.words = splits.words.Pruned({.min_count = 4});
  for (const auto& of_class : texts) {
    for (size_t i = 0; i < of_class.size(); ++i) {
      const size_t tenth = 10 * i / of_class.size();
      Corpus& corpus = tenth < 8 ? splits.train : tenth == 8 ? splits.dev : splits.test;
      corpus.labels.push_back(splits.classes);
      corpus.documents.emplace_back();
      for (const auto& sentence : of_class[i])
        corpus.documents.back().push_back(splits.words.Ids(sentence));
    }
    ++splits.classes;
  }
  return splits;
}

// Each document with about a third of its sentences, so that none can be learnt by heart.
std::vector<Document> Excerpts(std::vector<Document> documents, Random random) {
  uint64_t draw = 0;
  for (Document& document : documents)
    std::erase_if(document, [&](const auto&) { return random.Below(draw++, 3) > 0; });
  return documents;
}

void Run() {
  const Splits data = Read(Required(FLAGS_data));
  const Parameters parameters({.seed = absl::GetFlag(FLAGS_seed)});
  const DocumentClassifier model(parameters, data.words.size(), data.classes);
  const auto accuracy = [&](const Corpus& corpus) {
    return Accuracy(Argmax(model(Ragged<int64_t>(corpus.documents))),
                    Tensor::From<int64_t>(corpus.labels));
  };

  const Tensor documents = Ragged<int64_t>(data.train.documents);
  const Tensor labels = Tensor::From<int64_t>(data.train.labels);
  const Function loss = Compile(
      parameters, [&](const Tensor& x, const Tensor& y) { return Mean(CrossEntropy(model(x), y)); },
      documents, labels);

  std::vector<int64_t> lengths;
  lengths.reserve(data.train.documents.size());
  for (const Document& document : data.train.documents)
    lengths.push_back(Ragged<int64_t>(document).size() / 3);
  Adam adam(parameters, {.learning_rate = 4e-3});
  Trainer trainer(adam, lengths,
                  WithFlags({.epochs = 12,
                             .batch_size = 16,
                             .loss_per_example = true,
                             .clip_norm = 1,
                             .schedule = schedule::OneCycle(),
                             .function = Compile(parameters, model, documents),
                             .data = {documents, labels, Ragged<int64_t>(data.dev.documents)}}));
  trainer.Validate("accuracy", Better::kHigher, [&] { return accuracy(data.dev); });
  OrExit(trainer.Run([&](const Batch& batch) {
    const auto excerpts = Excerpts(Pick(data.train.documents, batch.indices), batch.random);
    return loss(Ragged<int64_t>(excerpts),
                Tensor::From<int64_t>(Pick(data.train.labels, batch.indices)));
  }));
  std::cout << absl::StrFormat("accuracy: %.2f\n", accuracy(data.test));
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Learns to classify documents.", lode::Run);
}
