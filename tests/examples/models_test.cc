// Each example's model compiles, saves and loads, and then has the bits of its own code.
#include <vector>

#include "examples/documents_model.h"
#include "examples/language_model.h"
#include "examples/peephole_cell.h"
#include "examples/pronounce_model.h"
#include "examples/sentiment_model.h"
#include "examples/signals_model.h"
#include "examples/speech_model.h"
#include "examples/tagger_model.h"
#include "examples/test_time_training.h"
#include "examples/transduce_model.h"
#include "tests/data/files.h"

namespace lode::testing {
namespace {

Function Reloaded(const Function& function) {
  EXPECT_EQ(function.Save(TempPath("model")), absl::OkStatus());
  return LoadFunction(TempPath("model")).value();
}

// The result outside training, then in it, with dropout, and then each parameter's gradient.
std::vector<Tensor> Behaviour(const Parameters& p, const std::function<Tensor()>& call) {
  std::vector<Tensor> all = {call()};
  SetRandomState({.seed = 5});
  Tape tape;
  all.push_back(call());
  const Gradients gradients = tape.Backward(Sum(Sin(all[1])));
  for (const Parameter& parameter : p.All()) {
    if (!parameter.frozen()) all.push_back(gradients[parameter]);
  }
  return all;
}

template <class... Inputs>
void Check(const Parameters& p, const auto& model, const Inputs&... inputs) {
  const Tensor first = Tensor::From<int64_t>({0});
  const Function loaded = Reloaded(Compile(p, model, SelectSequences(inputs, first, 0)...));
  const auto expected = Behaviour(p, [&] { return model(inputs...); });
  const auto actual = Behaviour(loaded.parameters(), [&] { return loaded(inputs...); });
  ASSERT_EQ(actual.size(), expected.size());
  EXPECT_EQ(actual[0].lod(), expected[0].lod());
  for (size_t i = 0; i < 2; ++i) EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
  for (size_t i = 2; i < actual.size(); ++i) EXPECT_TRUE(Near(actual[i], expected[i], 1e-4)) << i;
}

Tensor Ids() { return Ragged<int64_t>({{4, 1}, {}, {2, 0, 3, 3, 1}}); }
Tensor Frames() { return RandomTensor({7, 3}, 1).WithLoD(Ids().lod()); }

TEST(SavedExample, CustomCell) {
  const Parameters p;
  const Recurrent<PeepholeCell> layer(p, 3, 8, {.bidirectional = true});
  Check(p, [&](const Tensor& x) { return layer(x).output; }, Frames());
}

TEST(SavedExample, Documents) {
  const Parameters p;
  const LoD lod = LoD::FromLengths({{1, 0, 3}, {2, 4, 0, 1}});
  Check(p, DocumentClassifier(p, 5, 2), Ids().WithLoD(lod));
}

TEST(SavedExample, LanguageModels) {
  const std::vector<Parameters> p(4);
  Check(p[0], LanguageModel<LstmBody>(p[0], 5), Ids());
  Check(p[1], LanguageModel<ResidualBody<Mamba>>(p[1], 5), Ids());
  Check(p[2], LanguageModel<ResidualBody<GatedDeltaNet, 8, 16>>(p[2], 5), Ids());
  Check(p[3], LanguageModel<ResidualBody<TestTimeTraining, 8>>(p[3], 5), Ids());
}

TEST(SavedExample, Pronounce) {
  const Parameters p;
  Check(p, Pronouncer(p, 5, 4), Ids());
}

TEST(SavedExample, Sentiment) {
  const Parameters p;
  Check(p, SentimentModel(p, 5, 3), Ragged<int64_t>({{-1}, {-1, 0, 1, 1, 0}, {-1, 0, 0}}),
        Ragged<int64_t>({{2}, {4, 0, 1}, {3, 3}}));
}

TEST(SavedExample, Signals) {
  const Parameters p;
  Check(p, SeriesClassifier(p, Frames(), 4), Frames());
}

TEST(SavedExample, Speech) {
  const Parameters p;
  const speech::Encoder encoder(p);
  Check(
      p, [&](const Tensor& samples) { return encoder(speech::Features(samples)); },
      RandomTensor({4000}, 1).WithLoD(LoD::FromLengths({{1500, 0, 2500}})));
}

TEST(SavedExample, Transduce) {
  const Parameters p;
  Check(p, Transducer(p, 5, 4), Ids(), Ragged<int64_t>({{0}, {0, 2}, {0, 3, 1}}));
}

TEST(SavedExample, Tagger) {
  const std::vector<TaggedSentence> sentences = {{.words = {"Ann", "met", "Bo", "Li"}},
                                                 {.words = {"Li", "left"}}};
  tagger::Settings settings = {.scheme = "bio",
                               .word_width = 4,
                               .character_width = 3,
                               .character_hidden = 2,
                               .pretrained_width = 3,
                               .hidden = 5,
                               .layers = 2};
  settings.words.AddAll(std::vector<std::string>{"ann", "met", "li"});
  settings.characters.AddAll(Characters("AnmetLi"));
  settings.tags.AddAll(std::vector<std::string>{"I-PER", "B-PER", "O"});
  settings.pretrained.Add("left");
  const tagger::Model model(settings, 1, 0.3, RandomTensor({1, 3}, 2));
  const Function loaded = Reloaded(model.Compiled());
  const tagger::Inputs x =
      settings.Collate({settings.Encode(sentences[0]), settings.Encode(sentences[1])});
  const auto call = [&] { return loaded.Call({x.words, x.pretrained, x.characters}); };

  const Tensor best = call()[0];
  EXPECT_EQ(settings.tags.Tokens(best.data<int64_t>().first(4)), model.Tag(sentences)[0]);
  const auto loss = [&] { return Sum(CrfLoss(call()[1], best, {.rules = settings.Rules()})); };
  const Function whole = model.CompiledLoss();
  const auto expected = Behaviour(model.parameters(),
                                  [&] { return whole(x.words, x.pretrained, x.characters, best); });
  const auto actual = Behaviour(loaded.parameters(), loss);
  for (size_t i = 0; i < 2; ++i) EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
}

}  // namespace
}  // namespace lode::testing
