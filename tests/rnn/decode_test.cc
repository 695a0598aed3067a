#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "lode/lode.h"
#include "lode/ops/index/take.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::Holds;
using testing::Near;
using testing::RandomTensor;

constexpr int64_t kTokens = 3;
constexpr int64_t kEnd = 2;
constexpr int64_t kStart = 3;

// A decoder with a memory, a static row and attention.
class Decoding : public ::testing::TestWithParam<Executor> {
 protected:
  DecoderCell CellFor(const Tensor& source) const {
    return [this, source](Step& step, const Tensor& previous) {
      const StepMemory h = step.Memory(SequencePool(source, Pool::kMean));
      const Tensor keys = Tanh(step.StaticSequence(source));
      const Tensor context = SequencePool(
          SequenceSoftmax(keys * SequenceExpandAs(h.previous(), keys)) * keys, Pool::kSum);
      const Tensor next = gru_(embed_(previous) + context, h.previous());
      h.Update(next);
      return 4 * out_(next + step.Static(SequencePool(source, Pool::kLast)));
    };
  }

  // With teacher forcing.
  double LogProbability(int64_t source, std::vector<int64_t> tokens) const {
    const Tensor targets = Ragged<int64_t>({tokens});
    tokens.insert(tokens.begin(), kStart);
    tokens.pop_back();
    const Tensor previous = Ragged<int64_t>({tokens});
    const DecoderCell cell = CellFor(internal::SliceItems(source_, source, source + 1));
    const RnnResult run = DynamicRnn(
        previous.lod(), [&](Step& step) { step.Output(cell(step, step.Input(previous))); });
    return -Sum(CrossEntropy(run.outputs[0], targets)).Item<double>();
  }

  DecodeOptions Options(int64_t max_length) const { return {kStart, kEnd, max_length, GetParam()}; }

  const Parameters parameters_{{.seed = 3, .dtype = DType::kFloat64}};
  const Embedding embed_{parameters_ / "embed", kTokens + 1, 4};
  const GruCell gru_{parameters_ / "gru", 4, 4};
  const Linear out_{parameters_ / "out", 4, kTokens};
  const Tensor source_ =
      RandomTensor({6, 4}, 1, DType::kFloat64).WithLoD(LoD::FromLengths({{1, 3, 0, 2}}));
};

INSTANTIATE_TEST_SUITE_P(Both, Decoding,
                         ::testing::Values(Executor::kPlanned, Executor::kStepwise));

TEST_P(Decoding, AWideBeamFindsWhatExhaustiveSearchDoes) {
  constexpr int64_t kLongest = 4;
  for (const double penalty : {0.0, 0.8}) {
    std::vector<std::vector<std::vector<int64_t>>> tokens(4);
    std::vector<std::vector<double>> scores(4);
    for (int64_t source = 0; source < 4; ++source) {
      std::vector<std::pair<double, std::vector<int64_t>>> all;
      for (int64_t length = 0; length <= kLongest; ++length) {
        for (int64_t bits = 0; bits < 1 << length; ++bits) {
          std::vector<int64_t> own(length);
          for (int64_t i = 0; i < length; ++i) own[i] = bits >> i & 1;
          std::vector<int64_t> scored = own;
          if (length < kLongest) scored.push_back(kEnd);
          all.emplace_back(LogProbability(source, scored) / std::pow(scored.size(), penalty), own);
        }
      }
      std::ranges::sort(all, std::greater());
      for (int i = 0; i < 5; ++i) {
        scores[source].push_back(all[i].first);
        tokens[source].push_back(all[i].second);
      }
    }
    const Hypotheses found = BeamSearch(4, CellFor(source_), Options(kLongest),
                                        {.width = 32, .n_best = 5, .length_penalty = penalty});
    EXPECT_TRUE(Near(found.tokens, Ragged<int64_t>(tokens)));
    EXPECT_TRUE(Near(found.scores, Ragged<double>(scores), 1e-12));
  }
}

TEST_P(Decoding, GreedyIsABeamOfOneAndSamplingFromTheTopOne) {
  const Hypotheses greedy = GreedyDecode(4, CellFor(source_), Options(6));
  EXPECT_GT(greedy.tokens.size(), 0);
  EXPECT_TRUE(
      Near(BeamSearch(4, CellFor(source_), Options(6), {.width = 1}).tokens, greedy.tokens));
  EXPECT_TRUE(Near(Sample(4, CellFor(source_), Options(6), {.top_k = 1}).scores, greedy.scores));
}

TEST(Sample, FollowsTheTemperedDistribution) {
  constexpr int64_t kDraws = 4000;
  const Tensor logits = Tensor::From<float>({0, std::log(2.0F), std::log(4.0F)}, {1, 3});
  const DecoderCell cell = [&](Step&, const Tensor& previous) {
    return Lookup(logits, previous * 0);
  };
  const auto shares = [&](const SampleOptions& options) {
    const std::vector<int64_t> drawn =
        Sample(kDraws / 2, cell, {.max_length = 2}, options).tokens.ToVector<int64_t>();
    std::vector<double> counts(3);
    for (const int64_t token : drawn) counts[token] += 1.0 / kDraws;
    return Tensor::From<double>(counts);
  };
  EXPECT_TRUE(Holds(shares({}), {1.0 / 7, 2.0 / 7, 4.0 / 7}, 0.02));
  EXPECT_TRUE(Holds(shares({.temperature = 0.5}), {1.0 / 21, 4.0 / 21, 16.0 / 21}, 0.02));
  EXPECT_TRUE(Holds(shares({.top_k = 2}), {0, 1.0 / 3, 2.0 / 3}, 0.02));
  EXPECT_TRUE(Holds(shares({.top_p = 0.6}), {0, 1.0 / 3, 2.0 / 3}, 0.02));
  EXPECT_TRUE(Holds(shares({.top_p = 0.5}), {0, 0, 1}, 1e-9));
  EXPECT_TRUE(Holds(shares({.temperature = 0.5, .top_p = 0.6}), {0, 0, 1}, 1e-9));
  EXPECT_TRUE(Holds(shares({.top_k = 2, .top_p = 0.6}), {0, 0, 1}, 1e-9));
  EXPECT_ERROR(shares({.top_p = 0}), "Sample", "top_p");
  SetRandomState({.seed = 1});
  const Tensor first = shares({});
  SetRandomState({.seed = 1});
  EXPECT_TRUE(testing::SameBits(shares({}), first));
}

TEST(Sample, TopPKeepsWhatASortWould) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    // Near ties, true ties and impossible tokens.
    std::vector<double> scores = testing::Values(RandomTensor({40}, seed));
    for (double& score : scores) {
      score = score < -1      ? -INFINITY
              : seed % 2 == 0 ? std::round(score)
                              : score / (1 + seed * seed);
    }
    const double top_p = 0.013 + 0.041 * static_cast<double>(seed);
    std::vector<int64_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return scores[i]; });
    const Tensor logits = Tensor::From<double>(scores, {1, 40});
    const std::vector<double> probabilities = testing::Values(Softmax(logits));
    std::set<int64_t> expected;
    for (double sum = 0; sum < top_p;) {
      sum += probabilities[*expected.insert(order[expected.size()]).first];
    }
    const DecoderCell cell = [&](Step&, const Tensor& previous) {
      return Lookup(logits, previous);
    };
    const std::vector<int64_t> drawn =
        Sample(2000, cell, {.max_length = 1}, {.top_p = top_p}).tokens.ToVector<int64_t>();
    EXPECT_EQ(std::set(drawn.begin(), drawn.end()), expected) << seed;
  }
}

// The first token is 0 or 1, and each repeats, until after `kApart` tokens the likelier one has
// nothing but unlikely ways on. Both of the beam's places then go to the other's children.
TEST(BeamSearch, TellsTokensWhenLongRivalsAreDecided) {
  constexpr int64_t kApart = 3000;
  constexpr float kNever = -INFINITY;
  const Tensor repeat =
      Tensor::From<float>({0, kNever, kNever, kNever, kNever, kNever, kNever, 0, kNever, kNever,
                           kNever, kNever, 0.1F, 0, kNever, kNever, kNever, kNever},
                          {3, 6});
  const Tensor part = Tensor::From<float>(
      {0, 0, 0, 0, 0, 0, kNever, 0.1F, 0, kNever, kNever, kNever, 0, 0, 0, 0, 0, 0}, {3, 6});
  const DecoderCell cell = [&](Step& step, const Tensor& previous) {
    const StepMemory count = step.Memory(1);
    count.Update(count.previous() + 1);
    return Where(Equal(count.previous(), kApart), Lookup(part, previous), Lookup(repeat, previous));
  };
  std::vector<int64_t> told;
  const auto hear = [&](int64_t, int64_t token) {
    told.push_back(token);
    return true;
  };
  const Hypotheses best =
      BeamSearch(1, cell, {.start = 2, .max_length = kApart + 1, .on_token = hear}, {.width = 2});
  EXPECT_EQ(told, std::vector<int64_t>(kApart + 1, 1));
  EXPECT_EQ(told, best.tokens.ToVector<int64_t>());

  // A listener that stops at the first token shows when it came.
  const auto stop = [](int64_t, int64_t) { return false; };
  const Hypotheses cut =
      BeamSearch(1, cell, {.start = 2, .max_length = 2 * kApart, .on_token = stop}, {.width = 2});
  EXPECT_EQ(cut.tokens.size(), kApart + 1);
}

TEST_P(Decoding, AtTheEdges) {
  const Hypotheses none = BeamSearch(0, CellFor(internal::SliceItems(source_, 0, 0)), Options(5));
  EXPECT_EQ(none.tokens.lod(), LoD::FromLengths({{}, {}}));
  EXPECT_EQ(BeamSearch(4, CellFor(source_), Options(0)).tokens.lod(),
            LoD::FromLengths({{1, 1, 1, 1}, {0, 0, 0, 0}}));
  EXPECT_ERROR(BeamSearch(3, CellFor(source_), Options(5)), "has 4", "3 sequences");
  EXPECT_ERROR(BeamSearch(4, CellFor(source_), {.end = 9}), "BeamSearch", "end token 9");
  EXPECT_ERROR(BeamSearch(4, CellFor(source_), Options(5), {.width = 0}), "BeamSearch", "positive");
  EXPECT_ERROR(GreedyDecode(4, CellFor(source_ * std::nan("")), Options(5)), "GreedyDecode",
               "source 0", "NaN");
}

}  // namespace
}  // namespace lode
