// Spelling to pronunciation on CMUdict, with an encoder, an attending decoder and beam search.
#include <algorithm>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/transduce_model.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, dictionary, "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict",
          "A word and its phones on each line. Debian's pocketsphinx-en-us has the default.");
ABSL_FLAG(int64_t, beam, 4, "The width of the beam.");

namespace lode {
namespace {

using Sequences = std::vector<std::vector<int64_t>>;

constexpr int64_t kBoundary = 0;  // The token that starts and ends a pronunciation.

// What the decoder is given for some pronunciations, and what it should answer.
std::pair<Tensor, Tensor> Shifted(Sequences before) {
  Sequences after = before;
  for (std::vector<int64_t>& ids : before) ids.insert(ids.begin(), kBoundary);
  for (std::vector<int64_t>& ids : after) ids.push_back(kBoundary);
  return {Ragged<int64_t>(before), Ragged<int64_t>(after)};
}

// The percentage of `entries` that get none of their pronunciations. With `show`, prints a few.
double WordErrorRate(const Transducer& model, const std::vector<DictionaryEntry>& entries,
                     const Vocabulary& letters, const Vocabulary& phones, bool show) {
  Sequences words;
  for (const DictionaryEntry& entry : entries) words.push_back(letters.Ids(Characters(entry.word)));
  double wrong = 0;
  for (const auto& batch : MakeBatches(LengthsOf(words), {.batch_size = 128, .shuffle = false})) {
    const Tensor best =
        BeamSearch(std::ssize(batch), model.Read(Ragged<int64_t>(Pick(words, batch))),
                   {.start = kBoundary, .end = kBoundary, .max_length = 40},
                   {.width = absl::GetFlag(FLAGS_beam)})
            .tokens;
    const absl::Span<const int64_t> starts = best.lod().Offsets(1);
    for (size_t i = 0; i < batch.size(); ++i) {
      const auto spoken =
          phones.Tokens(best.data<int64_t>().subspan(starts[i], starts[i + 1] - starts[i]));
      const DictionaryEntry& entry = entries[batch[i]];
      const bool right = std::ranges::count(entry.pronunciations, spoken) > 0;
      wrong += right ? 0 : 1;
      if (!show || batch[i] % 600 != 300) continue;
      std::cout << absl::StrFormat("%-16s %s%s\n", entry.word, absl::StrJoin(spoken, " "),
                                   right ? "" : "  (wrong)");
    }
  }
  return 100 * wrong / static_cast<double>(entries.size());
}

void Run() {
  const std::vector<DictionaryEntry> dictionary =
      OrExit(ReadPronunciations(absl::GetFlag(FLAGS_dictionary)));
  // Every 20th word is for the test, and one in 80 is for development.
  std::vector<DictionaryEntry> test;
  std::vector<DictionaryEntry> dev;
  Vocabulary letters({.unknown = "<unk>"});
  Vocabulary phones({.reserved = {"<boundary>"}});
  Sequences words;
  Sequences targets;
  for (size_t i = 0; i < dictionary.size(); ++i) {
    if (i % 20 == 0 || i % 80 == 10) {
      (i % 20 == 0 ? test : dev).push_back(dictionary[i]);
      continue;
    }
    for (const std::vector<std::string>& variant : dictionary[i].pronunciations) {
      words.push_back(letters.AddAll(Characters(dictionary[i].word)));
      targets.push_back(phones.AddAll(variant));
    }
  }
  if (dev.empty()) throw Error("the dictionary has too few words");

  const Parameters parameters({.seed = absl::GetFlag(FLAGS_seed)});
  const Transducer model(parameters, letters.size(), phones.size());
  const auto forced = [&](const Tensor& spellings, const Tensor& before, const Tensor& after) {
    return Mean(CrossEntropy(model(spellings, before), after));
  };
  const Tensor ids = Ragged<int64_t>({{0}});
  const Function loss = Compile(parameters, forced, ids, ids, ids);

  Adam adam(parameters, {.learning_rate = 6e-3, .beta2 = 0.99});
  Trainer trainer(adam, LengthsOf(targets),
                  WithFlags({.epochs = 3,
                             .batch_size = 128,
                             .clip_norm = 1,
                             .schedule = schedule::OneCycle({.rise = 0.1}),
                             .function = Compile(parameters, model, ids, ids),
                             .data = {Ragged<int64_t>(words), Ragged<int64_t>(targets)}}));
  trainer.Validate("word error rate", Better::kLower,
                   [&] { return WordErrorRate(model, dev, letters, phones, false); });
  OrExit(trainer.Run([&](const Batch& batch) {
    const auto [before, after] = Shifted(Pick(targets, batch.indices));
    return loss(Ragged<int64_t>(Pick(words, batch.indices)), before, after);
  }));

  const double rate = WordErrorRate(model, test, letters, phones, true);
  std::cout << absl::StrFormat("word error rate: %.2f\n", rate);
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Learns to pronounce words with an encoder and a decoder.",
                          lode::Run);
}
