// CTC and the CRF, against sums over every path.
#include <algorithm>
#include <cmath>
#include <map>

#include "lode/lode.h"
#include "tests/ops/literals.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using IdList = std::vector<int64_t>;
using Ranking = std::vector<std::pair<double, IdList>>;
constexpr DType kF64 = DType::kFloat64;
constexpr double kNever = -INFINITY;

double LogAdd(double a, double b) {
  return std::min(a, b) == kNever ? std::max(a, b)
                                  : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

std::vector<IdList> AllPaths(int64_t length, int64_t classes) {
  if (length == 0) return {{}};
  std::vector<IdList> paths;
  for (const IdList& path : AllPaths(length - 1, classes)) {
    for (int64_t c = 0; c < classes; ++c) {
      paths.push_back(path);
      paths.back().push_back(c);
    }
  }
  return paths;
}

Tensor OnesLike(const Tensor& like) { return Tensor::Full(like.shape(), 1, like.dtype()); }

Tensor GradientOf(const Tensor& x, const std::function<Tensor(const Tensor&)>& f) {
  Tape tape;
  const Tensor watched = tape.Watch(x);
  const Tensor y = f(watched);
  return tape.Backward(y, OnesLike(y))[watched];
}

// The labellings with their log probabilities, best first.
Ranking Ranked(const std::map<IdList, double>& scores) {
  double total = kNever;
  for (const auto& [labels, score] : scores) total = LogAdd(total, score);
  Ranking ranking;
  for (const auto& [labels, score] : scores) ranking.emplace_back(score - total, labels);
  std::ranges::sort(ranking, std::greater());
  return ranking;
}

void ExpectRanking(const Hypotheses& found, const Ranking& expected) {
  std::vector<IdList> labels;
  std::vector<double> scores;
  for (const auto& [score, path] : expected) {
    labels.push_back(path);
    scores.push_back(score);
  }
  EXPECT_TRUE(Near(found.tokens, Ragged<int64_t>(std::vector<std::vector<IdList>>{labels}), 0));
  EXPECT_TRUE(Holds(found.scores, scores, 1e-9));
}

Ranking CtcRanking(const Tensor& logits, int64_t blank) {
  std::map<IdList, double> scores;
  for (IdList path : AllPaths(logits.dim(0), logits.dim(1))) {
    double score = 0;
    for (size_t t = 0; t < path.size(); ++t)
      score += logits.data<double>()[t * logits.dim(1) + path[t]];
    path.erase(std::unique(path.begin(), path.end()), path.end());
    std::erase(path, blank);
    double& sum = scores.try_emplace(path, kNever).first->second;
    sum = LogAdd(sum, score);
  }
  return Ranked(scores);
}

TEST(Ctc, MatchesEveryAlignment) {
  for (const double scale : {1, 40, 1000}) {
    for (int64_t frames = 0; frames <= 5; ++frames) {
      const int64_t blank = frames % 3;
      const Tensor logits = Cut(RandomTensor({frames, 3}, frames, kF64) * scale, {frames});
      const Ranking ranking = CtcRanking(logits, blank);
      for (const auto& [score, labels] : ranking) {
        EXPECT_TRUE(
            Holds(CtcLoss(logits, Ragged<int64_t>({labels}), {.blank = blank}), {-score}, 1e-9));
      }
      ExpectRanking(CtcBeamSearch(logits, {.blank = blank, .width = 99, .n_best = 99}), ranking);
    }
  }
}

TEST(Ctc, TwoEqualClasses) {
  const Tensor logits = Cut(Tensor::Zeros({7, 2}), {2, 2, 0, 3});
  EXPECT_TRUE(Holds(CtcLoss(logits, Ragged<int64_t>({{1}, {}, {}, {1, 1}})),
                    {0.287682, 1.386294, 0, 2.079442}));
}

TEST(Ctc, MatchesPyTorch) {
  const TensorMap file = LoadTensors("tests/ops/testdata/ctc.safetensors").value();
  const Tensor logits = Cut(file.at("logits"), file.at("frames").ToVector<int64_t>());
  const Tensor targets = Cut(file.at("targets"), file.at("labels").ToVector<int64_t>());
  const auto loss = [&](const Tensor& x) { return CtcLoss(x, targets, {.blank = 4}); };
  EXPECT_TRUE(Near(loss(logits), file.at("losses"), 1e-10));
  EXPECT_TRUE(Holds(GradientOf(logits, loss), Values(file.at("gradient")), 1e-10));
}

TEST(Ctc, Gradient) {
  for (const double scale : {1, 1000}) {
    int64_t skipped = 0;
    const GradientCheck check =
        CheckGradient([&](const auto& x) { return CtcLoss(x[0], x[1], {.skipped = &skipped}); },
                      {Cut(RandomTensor({12, 3}, 1, kF64) * scale, {6, 0, 2, 1, 3}),
                       Ragged<int64_t>({{1, 1, 2}, {}, {2, 2}, {1}, {}})},
                      {.step = 1e-4});
    EXPECT_TRUE(check) << check.message;
    EXPECT_EQ(skipped, 1);
  }
}

TEST(Ctc, TenThousandFrames) {
  // With equal classes, 60 labels that alternate have C(frames + 60, 120) alignments.
  IdList target(60);
  for (size_t i = 0; i < target.size(); ++i) target[i] = 1 + static_cast<int64_t>(i % 2);
  const auto loss = [&](const Tensor& x) { return CtcLoss(x, Ragged<int64_t>({target})); };
  const Tensor logits = Cut(Tensor::Full({10'000, 3}, -1000), {10'000});
  const double alignments = std::lgamma(10'061) - std::lgamma(121) - std::lgamma(10'061 - 120);
  EXPECT_TRUE(Holds(loss(logits), {10'000 * std::log(3) - alignments}, 1e-6));
  const std::vector<double> gradient = Values(GradientOf(logits, loss));
  EXPECT_NEAR(gradient[0], 1.0 / 3 - (10'060.0 - 120) / 10'060, 1e-6);
  EXPECT_NEAR(gradient[2], 1.0 / 3, 1e-6);
}

TEST(Ctc, AMaskedClassIsTheSameHoweverLowItsScore) {
  const Tensor logits = Cut(RandomTensor({300, 3}, 1) * 30, {300});
  IdList target(100);
  for (size_t i = 0; i < target.size(); ++i) target[i] = 1 + static_cast<int64_t>(i / 2 % 2);
  const auto loss = [&](const Tensor& x) { return CtcLoss(x, Ragged<int64_t>({target})); };
  const Tensor exact = Cast(logits, kF64);
  for (const double mask : {-1e4, -3e38, kNever}) {
    const Tensor wider = Concat({logits, Tensor::Full({300, 1}, mask)}, 1);
    EXPECT_TRUE(Holds(loss(wider), Values(loss(exact)), 1e-6));
    EXPECT_TRUE(
        Holds(Slice(GradientOf(wider, loss), 0, 3, 1), Values(GradientOf(exact, loss)), 1e-6));
  }
}

TEST(Ctc, ImpossibleCertainAndNaN) {
  const auto loss = [](const Tensor& x) {
    return CtcLoss(Cut(x, {3}), Ragged<int64_t>({IdList{1}}));
  };
  const auto logits = [](float first, float later) {
    return Tensor::From<float>({0, first, 0, later, 0, later}, {3, 2});
  };
  EXPECT_EQ(Values(loss(logits(-INFINITY, -INFINITY)))[0], INFINITY);
  EXPECT_EQ(Values(loss(logits(1000, -1000)))[0], 0);
  EXPECT_TRUE(std::isnan(Values(loss(logits(NAN, 0)))[0]));
  // The first frame must take a class of score -1e30, and the others still count.
  const Tensor forced = Tensor::From<float>({-INFINITY, -1e30, 0, 0, 0, -INFINITY}, {2, 3});
  EXPECT_TRUE(
      Holds(GradientOf(Cut(forced, {2}),
                       [](const Tensor& x) { return CtcLoss(x, Ragged<int64_t>({IdList{1}})); }),
            {0, -1, 1, 0, 0, 0}));
}

TEST(Ctc, Misuse) {
  const Tensor logits = Cut(Tensor::Zeros({5, 2}), {3, 2});
  const Tensor doubled = Ragged<int64_t>({{1}, {1, 1}});
  EXPECT_ERROR(CtcLoss(logits, doubled), "CtcLoss", "sequence 1 has 2 frames", "needs 3");
  int64_t skipped = 0;
  EXPECT_EQ(Values(CtcLoss(logits, doubled, {.skipped = &skipped}))[1], 0);
  EXPECT_ERROR(CtcLoss(logits, Ragged<int64_t>({{1}, {0}})), "sequence 1", "blank");
  EXPECT_ERROR(CtcLoss(logits, Ragged<int64_t>({{2}, {1}})), "label 2", "out of range");
  EXPECT_ERROR(CtcLoss(logits, Ragged<int64_t>({IdList{1}})), "do not pair up");
  EXPECT_ERROR(CtcLoss(logits, doubled, {.blank = 2}), "blank 2");
  EXPECT_ERROR(CtcLoss(logits.WithLoD({}), doubled), "logits", "LoD");
  EXPECT_ERROR(CtcBeamSearch(logits, {.width = 2, .n_best = 3}), "n_best 3");
  EXPECT_ERROR(CtcBeamSearch(logits * NAN), "frame 0 of sequence 0");
}

TEST(Ctc, GreedyDecodingKeepsOuterLevels) {
  const Tensor logits = Tensor::From<float>({0, 1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 1}, {6, 2})
                            .WithLoD(LoD::FromLengths({{1, 2}, {4, 0, 2}}));
  const Tensor decoded = CtcGreedyDecode(logits);
  EXPECT_EQ(decoded.lod(), LoD::FromLengths({{1, 2}, {2, 0, 1}}));
  EXPECT_EQ(CtcLoss(logits, decoded).lod(), LoD::FromLengths({{1, 2}}));
  EXPECT_EQ(CtcBeamSearch(logits).tokens.lod().levels(), 3);
}

TEST(EditDistance, CountsEachKindOfEdit) {
  EXPECT_TRUE(
      Holds(EditDistances(Ragged<int64_t>({{1, 2, 3, 3, 4, 5}, {}, {1, 2}, {1, 2}, {7}}),
                          Ragged<int64_t>({{6, 2, 3, 3, 2, 5, 7}, {1, 2}, {}, {2, 1}, {7}})),
            {3, 2, 2, 2, 0}, 0));
}

Ranking CrfRanking(const Tensor& emissions, const CrfOptions& crf) {
  const int64_t tags = emissions.dim(1);
  std::map<IdList, double> scores;
  for (const IdList& path : AllPaths(emissions.dim(0), tags)) {
    double score = crf.start.data<double>()[path[0]] + crf.end.data<double>()[path.back()];
    bool allowed = crf.rules.Allows(path.back(), TagRules::kEdge);
    for (size_t t = 0; t < path.size(); ++t) {
      allowed &= crf.rules.Allows(t == 0 ? TagRules::kEdge : path[t - 1], path[t]);
      score += emissions.data<double>()[t * tags + path[t]];
      if (t > 0) score += crf.transitions.data<double>()[path[t - 1] * tags + path[t]];
    }
    if (allowed) scores[path] = score;
  }
  return Ranked(scores);
}

CrfOptions RandomCrf(int64_t tags, double scale, const TagRules& rules, DType dtype = kF64) {
  return {RandomTensor({tags, tags}, 7, dtype) * scale, RandomTensor({tags}, 8, dtype) * scale,
          RandomTensor({tags}, 9, dtype) * scale, rules};
}

const std::vector<std::string> kBioes = {"O", "B-x", "I-x", "E-x"};

TEST(Crf, MatchesEveryPath) {
  for (const TagRules& rules : {TagRules(), TagRules::Bioes(kBioes)}) {
    for (const auto& [scale, weight_scale] : {std::pair(1, 1), {30, 20}, {1000, 1}, {1, 1000}}) {
      const CrfOptions crf = RandomCrf(4, weight_scale, rules);
      for (int64_t rows = 1; rows <= 4; ++rows) {
        const Tensor emissions = Cut(RandomTensor({rows, 4}, rows, kF64) * scale, {rows});
        const Ranking ranking = CrfRanking(emissions, crf);
        std::vector<double> marginals(rows * 4);
        for (const auto& [score, path] : ranking) {
          EXPECT_TRUE(Holds(CrfLoss(emissions, Ragged<int64_t>({path}), crf), {-score}, 1e-9));
          for (int64_t t = 0; t < rows; ++t) marginals[t * 4 + path[t]] += std::exp(score);
        }
        EXPECT_TRUE(Holds(CrfMarginals(emissions, crf), marginals, 1e-9));
        EXPECT_EQ(CrfDecode(emissions, crf).ToVector<int64_t>(), ranking[0].second);
        ExpectRanking(CrfNBest(emissions, 999, crf), ranking);
      }
    }
  }
}

TEST(Crf, ZeroWeights) {
  const Tensor emissions = Cut(Tensor::Zeros({10'003, 5}), {3, 0, 10'000});
  const Tensor tags = Tensor::Zeros({10'003}, DType::kInt64);
  EXPECT_TRUE(Holds(CrfLoss(emissions, tags), {3 * std::log(5), 0, 10'000 * std::log(5)}, 1e-6));
  EXPECT_TRUE(Holds(CrfDecode(emissions), Values(tags), 0));
  EXPECT_EQ(CrfNBest(emissions, 2).scores.lod(), LoD::FromLengths({{2, 1, 2}}));
}

TEST(Crf, APathThatFallsFarBehindCanStillWin) {
  // Neither tag can turn into the other. Tag 1 loses 1 a row at first, and then gains 2.
  TagRules rules(2);
  rules.Forbid(0, 1);
  rules.Forbid(1, 0);
  std::vector<float> scores(20'000);
  for (int t = 0; t < 10'000; ++t) scores[2 * t + 1] = t < 5000 ? -1 : 2;
  const Tensor emissions = Cut(Tensor::From<float>(scores, {10'000, 2}), {10'000});
  const auto loss = [&](const Tensor& x) {
    return CrfLoss(x, Tensor::Zeros({10'000}, DType::kInt64), {.rules = rules});
  };
  EXPECT_TRUE(Holds(loss(emissions), {5000}));
  EXPECT_TRUE(Holds(Slice(GradientOf(emissions, loss), 0, 1, 0), {-1, 1}));
}

TEST(Crf, Gradient) {
  for (const TagRules& rules : {TagRules(), TagRules::Bioes(kBioes)}) {
    for (const double scale : {1, 1000}) {
      const CrfOptions crf = RandomCrf(4, scale, rules);
      const GradientCheck check = CheckGradient(
          [&](const auto& x) { return CrfLoss(x[0], x[1], {x[2], x[3], x[4], rules}); },
          {Cut(RandomTensor({7, 4}, 1, kF64) * scale, {4, 0, 1, 2}),
           Ragged<int64_t>({{0, 1, 2, 3}, {}, {0}, {1, 3}}), crf.transitions, crf.start, crf.end},
          {.step = 1e-4});
      EXPECT_TRUE(check) << check.message;
    }
  }
}

TEST(Crf, AVeryLowTransitionIsAsGoodAsAForbiddenOne) {
  const Tensor emissions = Cut(RandomTensor({30, 19}, 1, kF64), {20, 10});
  const Tensor tags = Tensor::Zeros({30}, DType::kInt64);
  const auto results = [&](double low) {
    std::vector<double> weights = Values(RandomTensor({19, 19}, 2));
    for (size_t i = 1; i < weights.size(); i += 3) weights[i] = low;
    const Tensor transitions = Tensor::From<double>(weights, {19, 19});
    const auto loss = [&](const Tensor& t) { return CrfLoss(emissions, tags, {t}); };
    if (low == -1e4) {
      EXPECT_TRUE(CheckGradient([&](const auto& x) { return loss(x[0]); }, {transitions}));
    }
    return Concat({loss(transitions), Reshape(GradientOf(transitions, loss), {-1})}, 0);
  };
  for (const double low : {-1e4, -1e30, -1e308})
    EXPECT_TRUE(SameBits(results(low), results(kNever)));
  EXPECT_TRUE(std::isnan(Values(results(NAN))[0]));
}

TEST(Crf, ManyTagsTakeAFewTablesOfMemory) {
  constexpr int64_t kTags = 1200;
  const Tensor emissions = Cut(Tensor::Zeros({16, kTags}), IdList(16, 1));
  const Tensor transitions = Tensor::Zeros({kTags, kTags});
  TrimMemoryPool();
  const int64_t before = GetMemoryUse().in_use;
  const Tensor gradient = GradientOf(emissions, [&](const Tensor& x) {
    return CrfLoss(x, Tensor::Zeros({16}, DType::kInt64), {transitions});
  });
  EXPECT_LT(GetMemoryUse().peak - before, 36 * kTags * kTags);
  EXPECT_TRUE(Holds(Slice(Slice(gradient, 15, 16, 0), 0, 2, 1), {1.0 / kTags - 1, 1.0 / kTags}));
}

TEST(Crf, Misuse) {
  const Tensor emissions = Cut(Tensor::Zeros({3, 4}), {1, 2});
  const CrfOptions crf = {.rules = TagRules::Bioes(kBioes)};
  const auto loss = [&](const IdList& tags) {
    return CrfLoss(emissions, Tensor::From<int64_t>(tags), crf);
  };
  EXPECT_ERROR(loss({0, 0, 3}), "CrfLoss", "position 1 of sequence 1", "forbidden after tag 0");
  EXPECT_ERROR(loss({2, 0, 0}), "position 0 of sequence 0", "at the start");
  EXPECT_ERROR(loss({0, 1, 2}), "position 1 of sequence 1", "at the end");
  EXPECT_ERROR(loss({0, 4, 0}), "tag 4", "out of range");
  EXPECT_ERROR(loss({0, 0}), "row counts differ");
  EXPECT_ERROR(CrfLoss(emissions, Ragged<int64_t>({{0, 0}, {0}})), "LoDs differ");
  EXPECT_ERROR(CrfDecode(emissions, {.start = Tensor::Zeros({3})}), "start", "[4]", "[3]");
  EXPECT_ERROR(CrfDecode(emissions, {.rules = TagRules(3)}), "3 tags");
  EXPECT_ERROR(CrfDecode(emissions * NAN), "sequence 0", "NaN");
  EXPECT_ERROR(CrfMarginals(emissions, {.end = Tensor::Full({4}, kNever)}), "every path");
  EXPECT_ERROR(TagRules::Bio(kBioes), "E-x", "BIO");
}

TEST(TagRules, SpansKeepTheirType) {
  const TagRules bio = TagRules::Bio({"O", "B-a", "I-a", "B-b", "I-b"});
  std::vector<IdList> forbidden;
  for (const IdList& pair : AllPaths(2, 6)) {
    if (!bio.Allows(pair[0] - 1, pair[1] - 1)) forbidden.push_back({pair[0] - 1, pair[1] - 1});
  }
  EXPECT_EQ(forbidden, (std::vector<IdList>{
                           {-1, 2}, {-1, 4}, {0, 2}, {0, 4}, {1, 4}, {2, 4}, {3, 2}, {4, 2}}));
  EXPECT_EQ(SpanSchemeOf({"O", "B-a"}), SpanScheme::kBio);
  EXPECT_EQ(SpanSchemeOf(kBioes), SpanScheme::kBioes);
  EXPECT_EQ(SpanSchemeOf({"I", "NOUN"}), std::nullopt);
  const TagRules bilou = TagRules::Bioes({"B-a", "L-a", "U-a", "L-b"});
  EXPECT_TRUE(bilou.Allows(0, 1) && bilou.Allows(1, 2) && bilou.Allows(2, TagRules::kEdge));
  EXPECT_FALSE(bilou.Allows(0, 2) || bilou.Allows(0, 3) || bilou.Allows(2, 1));
}

TEST(Structured, NoSequencesAtAll) {
  const Tensor scores = Cut(Tensor::Zeros({0, 3}), {});
  const Tensor labels = CrfDecode(scores);
  EXPECT_EQ(GradientOf(scores,
                       [&](const Tensor& x) {
                         return CrfLoss(x, labels) + CtcLoss(x, CtcGreedyDecode(scores));
                       })
                .shape(),
            scores.shape());
  EXPECT_EQ(CtcBeamSearch(scores).scores.size() + CrfNBest(scores, 2).scores.size(), 0);
}

TEST(Structured, SameBitsOnAnyThreadCount) {
  const LoD lod = RandomLoD(1, 100, 40, 1);
  const Tensor scores = RandomTensor({lod.rows(), 17}, 2).WithLoD(lod);
  const CrfOptions crf = RandomCrf(17, 1, {}, DType::kFloat32);
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
    const auto loss = [&](const Tensor& x, const Tensor& transitions) {
      return CrfLoss(x, CrfDecode(scores), {transitions}) + CtcLoss(x, CtcGreedyDecode(scores));
    };
    return std::vector<Tensor>{
        loss(scores, crf.transitions), CrfDecode(scores, crf),
        GradientOf(scores, [&](const Tensor& x) { return loss(x, crf.transitions); }),
        GradientOf(crf.transitions, [&](const Tensor& t) { return loss(scores, t); })};
  }));
}

}  // namespace
}  // namespace lode::testing
