// Generation from a model as it was trained, against calling it again for each token.
#include <map>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Tokens = std::vector<int64_t>;
constexpr int64_t kVocabulary = 3;

class Generate : public ::testing::Test {
 protected:
  // The log-probability of `tokens` after `prompt`.
  double Score(Tokens prompt, const Tokens& tokens) const {
    const size_t first = prompt.size() - 1;
    prompt.insert(prompt.end(), tokens.begin(), tokens.end());
    const std::vector<double> all = Values(LogSoftmax(model_(Ragged<int64_t>({prompt}))));
    double sum = 0;
    for (size_t i = 0; i < tokens.size(); ++i) sum += all[(first + i) * kVocabulary + tokens[i]];
    return sum;
  }

  static Tokens TokensOf(const Hypotheses& found, int64_t hypothesis) {
    const absl::Span<const int64_t> offsets = found.tokens.lod().Offsets(1);
    const int64_t* all = found.tokens.data<int64_t>().data();
    return {all + offsets[hypothesis], all + offsets[hypothesis + 1]};
  }

  const Parameters p_;
  const Embedding embed_{p_ / "embed", kVocabulary, 8};
  const Convolution conv_{p_ / "conv", 8, 8, 3, {.causal = true}};
  const GatedDeltaNet delta_{p_ / "delta", 8, 1, 16};
  const TransformerEncoderLayer near_{
      p_ / "near", 8, 2, {.feedforward = 8, .causal = true, .window = 3}};
  const TransformerEncoderLayer all_{p_ / "all", 8, 2, {.feedforward = 8, .causal = true}};
  const Linear out_{p_ / "out", 8, kVocabulary};
  const std::vector<Tokens> prompts_ = {{2, 0, 1, 1, 2, 0, 2}, {1}, {0, 2}};
  const Tensor batch_ = Ragged<int64_t>({prompts_[0], {}, prompts_[2]});
  const Function model_ = Compile(
      p_,
      [&](const Tensor& ids) {
        const Tensor x = conv_(embed_(ids));
        return 3 * out_(all_(near_(x + delta_(x).output)));
      },
      batch_);
};

TEST_F(Generate, GreedilyAsTheWholeModelWould) {
  const Hypotheses found = GreedyDecode(model_, batch_, {.start = 1, .max_length = 8});
  for (int64_t s = 0; s < 3; ++s) {
    Tokens text = prompts_[s];
    for (int i = 0; i < 8; ++i)
      text.push_back(Argmax(model_(Ragged<int64_t>({text}))).data<int64_t>().back());
    EXPECT_EQ(TokensOf(found, s), Tokens(text.end() - 8, text.end()));
    EXPECT_DOUBLE_EQ(Values(found.scores)[s], Score(prompts_[s], TokensOf(found, s)));
  }
}

TEST_F(Generate, AWideBeamFindsTheBestOfAll) {
  const Hypotheses found =
      BeamSearch(model_, batch_, {.start = 1, .max_length = 3}, {.width = 27, .n_best = 4});
  for (int64_t s = 0; s < 3; ++s) {
    std::map<double, Tokens, std::greater<>> all;
    for (int64_t i = 0; i < 27; ++i) {
      const Tokens tokens = {i / 9, i / 3 % 3, i % 3};
      all[Score(prompts_[s], tokens)] = tokens;
    }
    auto best = all.begin();
    for (int64_t i = 0; i < 4; ++i, ++best) EXPECT_EQ(TokensOf(found, 4 * s + i), best->second);
  }
}

TEST_F(Generate, TellsEachTokenAndStopsWhenAsked) {
  std::vector<Tokens> told(3);
  DecodeOptions options = {.start = 1, .max_length = 12, .on_token = [&](int64_t s, int64_t token) {
                             told[s].push_back(token);
                             return s != 1 || told[s].size() < 2;
                           }};
  const Hypotheses drawn = Sample(model_, batch_, options, {.temperature = 2});
  EXPECT_EQ(drawn.tokens.lod().Lengths(1), (Tokens{12, 2, 12}));
  for (int64_t s = 0; s < 3; ++s) {
    EXPECT_EQ(told[s], TokensOf(drawn, s));
    EXPECT_DOUBLE_EQ(Values(drawn.scores)[s], Score(prompts_[s], told[s]));
  }
  for (const std::optional<int64_t> end : {std::optional<int64_t>(), {0}, {2}}) {
    told.assign(3, {});
    options.end = end;
    const Hypotheses best = BeamSearch(model_, batch_, options, {.width = 3, .length_penalty = 1});
    for (const int64_t s : {0, 2}) EXPECT_EQ(told[s], TokensOf(best, s));
  }
}

TEST_F(Generate, RefusesWhatIsNoLanguageModel) {
  const Convolution ahead(p_ / "ahead", 8, kVocabulary, 3);
  const auto peeks = [&](const Tensor& ids) { return ahead(embed_(ids)); };
  EXPECT_ERROR(Sample(Compile(p_, peeks, batch_), batch_, {}), "Sample", "looks ahead", "causal");
  EXPECT_ERROR(Sample(Compile(p_, std::negate(), batch_), batch_, {}), "logits", "gives int64");
  EXPECT_ERROR(GreedyDecode(model_, batch_, {.end = 3}), "end token 3");
  EXPECT_ERROR(GreedyDecode(model_, batch_.WithLoD({}), {}), "1 LoD level");
  const Tensor none = Ragged<int64_t>(std::vector<Tokens>());
  EXPECT_EQ(GreedyDecode(model_, none, {}).scores.size(), 0);
}

}  // namespace
}  // namespace lode::testing
