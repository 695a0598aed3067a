// Loads a tagger, tags, fine-tunes it and saves it. The model's source is not in this program.
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/tagger_settings.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, from, "", "The model that `tagger train` wrote.");
ABSL_FLAG(std::string, train, "", "Sentences to learn from, with tags that the model knows.");
ABSL_FLAG(double, learning_rate, 1e-3, "Adam's rate.");

namespace lode::tagger {
namespace {

void Run() {
  const Function tagger = OrExit(LoadFunction(Required(FLAGS_from)));
  const Settings settings = Settings::FromMetadata(tagger.metadata());
  const TaggedFile file = OrExit(TaggedFile::Read(Required(FLAGS_train)));
  std::vector<Example> examples;
  std::vector<std::vector<int64_t>> gold;
  for (const TaggedSentence& sentence : file.sentences()) {
    examples.push_back(settings.Encode(sentence));
    gold.push_back(settings.tags.Ids(sentence.tags));
  }
  const std::vector<int64_t> lengths = LengthsOf(gold);

  // It gives the best tags, and the scores that the CRF found them from.
  const auto call = [&](const Inputs& x) {
    return tagger.Call({x.words, x.pretrained, x.characters});
  };
  const auto collate = [&](const std::vector<int64_t>& indices) {
    return settings.Collate(Pick(examples, indices));
  };
  const auto accuracy = [&] {
    std::vector<Tensor> tags;
    for (const auto& batch : MakeBatches(lengths, {.max_tokens = 1000, .shuffle = false}))
      tags.push_back(call(collate(batch))[0]);
    return Accuracy(Concat(tags, 0), Ragged<int64_t>(gold));
  };
  std::cout << absl::StrFormat("before, accuracy: %.2f\n", accuracy());

  const Parameters& p = tagger.parameters();
  const TagRules rules = settings.Rules();
  const auto of_sentences = [&](const std::vector<Tensor>& x) {
    const CrfOptions crf = {p.Get("crf.transitions"), p.Get("crf.start"), p.Get("crf.end"), rules};
    return Sum(CrfLoss(call({x[0], x[1], x[2]})[1], x[3], crf));
  };
  const Inputs none = collate({});
  const Function loss =
      Compile(p, of_sentences, {none.words, none.pretrained, none.characters, none.words});

  Adam adam(p, {.learning_rate = absl::GetFlag(FLAGS_learning_rate)});
  Required(FLAGS_model);
  Trainer trainer(adam, lengths,
                  WithFlags({.epochs = 3,
                             .max_tokens = 200,
                             .clip_norm = 1,
                             .function = tagger,
                             .data = {Ragged<int64_t>(gold)}}));
  OrExit(trainer.Run([&](const Batch& batch) {
    const Tensor tags = Ragged<int64_t>(Pick(gold, batch.indices));
    const Inputs x = collate(batch.indices);
    return loss(x.words, x.pretrained, x.characters, tags) / static_cast<double>(tags.size());
  }));
  std::cout << absl::StrFormat("after, accuracy: %.2f\n", accuracy());
}

}  // namespace
}  // namespace lode::tagger

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "tagger_tune --from=MODEL --train=FILE --model=NEW",
                          lode::tagger::Run);
}
