// Learns to pronounce English words from CMUdict, with a BiLSTM over the letters and CTC.
#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/pronounce_model.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, dictionary, "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict",
          "A word and its phones on each line. Debian's pocketsphinx-en-us has the default.");
ABSL_FLAG(bool, tune, false,
          "Score a slice of the training words, and leave the test words alone.");
ABSL_FLAG(bool, quantize, false, "Quantise the trained model to int8 before it is scored.");

namespace lode {
namespace {

using Sequences = std::vector<std::vector<int64_t>>;

// CTC needs a frame for each phone, and one more between two that are the same. An abbreviation
// such as "www" has too few.
bool Fits(const std::vector<std::string>& phones, size_t letters) {
  size_t frames = phones.size();
  for (size_t i = 1; i < phones.size(); ++i) frames += phones[i] == phones[i - 1] ? 1 : 0;
  return frames <= Pronouncer::kFramesALetter * letters;
}

// The phones of each word.
std::vector<std::vector<std::string>> Pronounce(const Function& model, const Sequences& words,
                                                const Vocabulary& phones) {
  std::vector<std::vector<std::string>> spoken;
  for (const auto& batch : MakeBatches(LengthsOf(words), {.batch_size = 512, .shuffle = false})) {
    const Tensor best =
        CtcBeamSearch(model(Ragged<int64_t>(Pick(words, batch))), {.width = 4}).tokens;
    absl::Span<const int64_t> ids = best.data<int64_t>();
    for (const int64_t length : best.lod().Lengths(1)) {
      spoken.push_back(phones.Tokens(ids.first(length)));
      ids.remove_prefix(length);
    }
  }
  return spoken;
}

void Run() {
  const std::vector<DictionaryEntry> dictionary =
      OrExit(ReadPronunciations(absl::GetFlag(FLAGS_dictionary)));

  // Every 20th word is for the test, and is never trained on.
  const size_t scored = absl::GetFlag(FLAGS_tune) ? 10 : 0;
  Vocabulary letters({.unknown = "<unk>"});
  Vocabulary phones({.reserved = {"<blank>"}});
  Sequences words;
  Sequences targets;
  std::vector<DictionaryEntry> unseen;
  for (size_t i = 0; i < dictionary.size(); ++i) {
    if (i % 20 == scored) unseen.push_back(dictionary[i]);
    if (i % 20 == scored || i % 20 == 0) continue;
    const std::vector<std::string> spelling = Characters(dictionary[i].word);
    for (const std::vector<std::string>& variant : dictionary[i].pronunciations) {
      if (!Fits(variant, spelling.size())) continue;
      words.push_back(letters.AddAll(spelling));
      targets.push_back(phones.AddAll(variant));
    }
  }
  if (words.empty() || unseen.empty()) throw Error("the dictionary has too few words");

  const Parameters parameters({.seed = absl::GetFlag(FLAGS_seed)});
  const Tensor ids = Ragged<int64_t>({{1}});
  const Function model =
      Compile(parameters, Pronouncer(parameters, letters.size(), phones.size()), ids);
  const auto of_words = [&](const Tensor& spelt, const Tensor& spoken) {
    return Mean(CtcLoss(model(spelt), spoken));
  };
  const Function loss = Compile(parameters, of_words, ids, ids);
  Adam adam(parameters, {.learning_rate = 8e-3, .beta2 = 0.99});
  Trainer trainer(
      adam, LengthsOf(words),
      WithFlags({.epochs = 2,
                 .batch_size = 128,
                 .loss_per_example = true,
                 .clip_norm = 5,
                 .schedule = schedule::OneCycle({.rise = 0.15}),
                 .metadata = {{"letters", letters.Serialize()}, {"phones", phones.Serialize()}},
                 .function = model,
                 .data = {Ragged<int64_t>(words), Ragged<int64_t>(targets)}}));
  OrExit(trainer.Run([&](const Batch& batch) {
    return loss(Ragged<int64_t>(Pick(words, batch.indices)),
                Ragged<int64_t>(Pick(targets, batch.indices)));
  }));

  if (absl::GetFlag(FLAGS_quantize)) Quantize(model);
  Sequences spellings;
  for (const DictionaryEntry& entry : unseen)
    spellings.push_back(letters.Ids(Characters(entry.word)));
  const std::vector<std::vector<std::string>> spoken = Pronounce(model, spellings, phones);
  double wrong = 0;
  for (size_t i = 0; i < unseen.size(); ++i) {
    const auto& variants = unseen[i].pronunciations;
    const bool right = std::ranges::find(variants, spoken[i]) != variants.end();
    wrong += right ? 0 : 1;
    if (i % 500 != 250 % unseen.size()) continue;
    std::cout << absl::StrFormat(
        "%-16s %s%s\n", unseen[i].word, absl::StrJoin(spoken[i], " "),
        right ? "" : "  (dictionary: " + absl::StrJoin(variants[0], " ") + ")");
  }
  std::cout << absl::StrFormat("word error rate: %.2f\n",
                               100 * wrong / static_cast<double>(unseen.size()));
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(
      argc, argv, "Learns to pronounce words, and tries some that it has not seen.", lode::Run);
}
