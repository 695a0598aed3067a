// Five-class sentiment with a binary Tree-LSTM, on the Stanford Sentiment Treebank.
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/sentiment_model.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, data, "", "The folder with train.txt, dev.txt and test.txt.");

namespace lode {
namespace {

using Sequences = std::vector<std::vector<int64_t>>;

// For each tree: a parent and a label for each node, and a word for each leaf.
struct Trees {
  Sequences parents;
  Sequences labels;
  Sequences words;
};

// Only the training trees add to the vocabularies.
Trees Read(const std::string& name, Vocabulary& words, Vocabulary& labels) {
  const bool training = name == "train";
  Trees trees;
  for (const BracketedTree& tree : OrExit(ReadTrees(Required(FLAGS_data) + "/" + name + ".txt"))) {
    std::vector<std::string> leaves;
    for (const std::string& word : tree.words) {
      if (!word.empty()) leaves.push_back(Lowercase(word));
    }
    trees.parents.push_back(tree.parents);
    trees.labels.push_back(training ? labels.AddAll(tree.labels) : labels.Ids(tree.labels));
    trees.words.push_back(training ? words.AddAll(leaves) : words.Ids(leaves));
  }
  return trees;
}

// A tree's root is its first node.
double RootAccuracy(const SentimentModel& model, const Trees& trees) {
  const Tensor scores = model(Ragged<int64_t>(trees.parents), Ragged<int64_t>(trees.words));
  return Accuracy(SequencePool(Argmax(scores), Pool::kFirst),
                  SequencePool(Ragged<int64_t>(trees.labels), Pool::kFirst));
}

void Run() {
  Vocabulary words({.unknown = "<unk>"});
  Vocabulary labels;
  const Trees train = Read("train", words, labels);
  const Trees dev = Read("dev", words, labels);
  const Trees test = Read("test", words, labels);

  const Parameters parameters({.seed = absl::GetFlag(FLAGS_seed)});
  const SentimentModel model(parameters, words.size(), labels.size());
  const auto of_nodes = [&](const Tensor& parents, const Tensor& leaves, const Tensor& gold) {
    return Mean(CrossEntropy(model(parents, leaves), gold));
  };
  const Tensor root = Ragged<int64_t>({{-1}});  // With one word and label, the smallest tree.
  const Tensor id = Ragged<int64_t>({{0}});
  const Function loss = Compile(parameters, of_nodes, root, id, id);

  Adam adam(parameters, {.learning_rate = 2e-3});
  Trainer trainer(adam, LengthsOf(train.words),
                  WithFlags({.epochs = 8,
                             .batch_size = 32,
                             .clip_norm = 5,
                             .schedule = schedule::OneCycle({.rise = 0.1}),
                             .function = Compile(parameters, model, root, id),
                             .data = {Ragged<int64_t>(train.words), Ragged<int64_t>(train.labels),
                                      Ragged<int64_t>(dev.labels)}}));
  trainer.Validate("accuracy", Better::kHigher, [&] { return RootAccuracy(model, dev); });
  OrExit(trainer.Run([&](const Batch& batch) {
    const auto pick = [&](const Sequences& all) {
      return Ragged<int64_t>(Pick(all, batch.indices));
    };
    return loss(pick(train.parents), pick(train.words), pick(train.labels));
  }));
  std::cout << absl::StrFormat("accuracy: %.2f\n", RootAccuracy(model, test));
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Learns the sentiment of parsed sentences.", lode::Run);
}
