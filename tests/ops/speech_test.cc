// Spectra, transducers, alignment, and the decoders that take frames as they come.
#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>
#include <map>
#include <numbers>
#include <string>
#include <vector>

#include "lode/autograd/tangent.h"
#include "lode/lode.h"
#include "tests/data/files.h"
#include "tests/ops/cases.h"
#include "tests/ops/literals.h"

namespace lode::testing {
namespace {

using internal::Op;
using Labels = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
constexpr DType kFloat64 = DType::kFloat64;

Tensor Fixture(const std::string& name) {
  static const TensorMap file = LoadTensors("tests/ops/testdata/speech.safetensors").value();
  return file.at(name);
}

Tensor Whole(const Tensor& x) { return Cut(x, {x.dim(0)}); }

TEST(Spectrum, MatchesTorchaudio) {
  const std::map<std::string, std::function<Tensor(const Tensor&)>> cases = {
      {"power400", [](const Tensor& x) { return PowerSpectrum(x) / 1000; }},
      {"power512", [](const Tensor& x) { return PowerSpectrum(x, {512, 160, 399}) / 1000; }},
      {"power441", [](const Tensor& x) { return PowerSpectrum(x, {441}) / 1000; }},
      {"power202", [](const Tensor& x) { return PowerSpectrum(x, {202}) / 1000; }},
      {"mel", [](const Tensor& x) { return LogMel(x); }},
      {"slaney", [](const Tensor& x) { return LogMel(x, {22'050, 23, {511}, 300, 9000, true}); }}};
  for (const auto& [name, function] : cases) {
    for (const DType dtype : {DType::kFloat32, kFloat64}) {
      SCOPED_TRACE(name);
      Tape tape;
      const Tensor x = tape.Watch(Whole(Cast(Fixture("samples"), dtype)));
      const Tensor y = function(x);
      EXPECT_TRUE(Near(y, Whole(Fixture(name)), 1e-4));
      EXPECT_TRUE(Near(tape.Backward(Sum(Sin(y)))[x], Whole(Fixture(name + ".gradient")), 1e-3));
    }
  }
}

TEST(Spectrum, MatchesItsDefinitionAtEverySmallSize) {
  for (int64_t size = 2; size <= 36; ++size) {
    const Tensor x = Whole(RandomTensor({size}, size, kFloat64));
    std::vector<double> expected(size / 2 + 1);
    for (int64_t k = 0; k <= size / 2; ++k) {
      std::complex<double> sum;
      for (int64_t n = 0; n < size; ++n) {
        const double turn =
            2 * std::numbers::pi * static_cast<double>(n) / static_cast<double>(size);
        sum += x.data<double>()[n] * (1 - std::cos(turn)) / 2 *
               std::polar(1.0, -turn * static_cast<double>(k));
      }
      expected[k] = std::norm(sum);
    }
    EXPECT_TRUE(Holds(PowerSpectrum(x, {size}), expected, 1e-12)) << size;
    const auto power = [&](const Tensors& v) { return PowerSpectrum(v[0], {size}); };
    EXPECT_TRUE(CheckGradient(power, {x})) << size;
  }
}

TEST(Spectrum, HasTheFramesThatFitAndNamesWhatIsWrong) {
  const Tensor x =
      Tensor::Zeros({1918}).WithLoD(LoD::FromLengths({{2, 3}, {399, 400, 0, 559, 560}}));
  EXPECT_EQ(PowerSpectrum(x).lod(), LoD::FromLengths({{2, 3}, {0, 1, 0, 1, 2}}));
  EXPECT_TRUE(Holds(LogMel(x, {.bands = 2}), std::vector<double>(8, std::log(1e-6))));
  EXPECT_ERROR(PowerSpectrum(x.WithLoD({})), "Spectrum", "LoD");
  EXPECT_ERROR(PowerSpectrum(Whole(Tensor::Zeros({9, 2}))), "one channel", "[9, 2]");
  EXPECT_ERROR(PowerSpectrum(x, {.hop = 0}), "the hop 0");
  EXPECT_ERROR(PowerSpectrum(x, {.size = INT64_MIN}), "Spectrum", "65536");
  EXPECT_ERROR(PowerSpectrum(x, {.window = 401}), "the window 401");
  EXPECT_ERROR(LogMel(x, {.sample_rate = 8000, .high = 7000}), "LogMel", "7000", "8000");
}

TEST(SpecAugment, MasksWholeFramesAndBandsOnlyInTraining) {
  const Tensor ones = Cut(Tensor::Full({103, 9}, 1), {100, 0, 3});
  EXPECT_TRUE(SameBits(SpecAugment(ones), ones));
  const Tape tape;
  SetRandomState({});
  std::map<double, int> frames;
  std::map<double, int> bands;
  for (int i = 0; i < 60; ++i) {
    const Tensor y = SpecAugment(ones, {1, 3, 0.3, 1, 2});
    const Tensor first = Slice(y, 0, 100, 0);
    EXPECT_TRUE(SameBits(first, Unsqueeze(Max(first, 1), 1) * Max(first, 0)));
    EXPECT_TRUE(Holds(Max(Slice(y, 100, 103, 0), 1), {1, 1, 1})) << "a frame is over its share";
    ++frames[100 - Values(Sum(Max(first, 1)))[0]];
    ++bands[9 - Values(Sum(Max(first, 0)))[0]];
  }
  EXPECT_EQ(frames.size(), 4);
  EXPECT_EQ(frames.rbegin()->first, 3);
  EXPECT_EQ(bands.size(), 3);
  EXPECT_EQ(bands.rbegin()->first, 2);
  EXPECT_ERROR(SpecAugment(ones, {.max_frames = -1}), "SpecAugment", "-1 frames");
}

TEST(SequenceOuterAdd, AddsEachPairUnderTwoLevels) {
  const Tensor sums = SequenceOuterAdd(Ragged<float>({{10, 20}, {}, {30}, {40}}),
                                       Ragged<float>({{1, 2, 3}, {4}, {}, {5}}));
  EXPECT_TRUE(Near(sums, Ragged<float, float>({{{11, 12, 13}, {21, 22, 23}}, {}, {{}}, {{45}}})));
  EXPECT_ERROR(SequenceOuterAdd(Ragged<float>({{1}}), Ragged<float>({{1}, {2}})), "pair up");
  EXPECT_ERROR(SequenceOuterAdd(Whole(Tensor::Zeros({1, 2})), Whole(Tensor::Zeros({1, 3}))),
               "SequenceOuterAdd", "[1, 2]", "[1, 3]");
}

TEST(TransducerLoss, MatchesPyTorchsAutograd) {
  Tape tape;
  const Tensor a = tape.Watch(Cut(Fixture("a"), {30, 2, 7}));
  const Tensor b = tape.Watch(Cut(Fixture("b"), {12, 6, 2}));
  const Tensor losses = TransducerLoss(4 * Tanh(SequenceOuterAdd(a, b)),
                                       Cut(Fixture("targets"), {11, 5, 1}), {.blank = 2});
  EXPECT_TRUE(Near(losses, Fixture("losses")));
  const Gradients gradients = tape.Backward(losses, Tensor::From<float>({1, -2, 3}));
  EXPECT_TRUE(Near(gradients[a].WithLoD({}), Fixture("da"), 1e-4));
  EXPECT_TRUE(Near(gradients[b].WithLoD({}), Fixture("db"), 1e-4));
}

// The probability of all the alignments from frame `t` and label `u` on, one by one.
double Alignments(const Tensor& probabilities, const Labels& target, int64_t t, int64_t u) {
  const int64_t width = std::ssize(target) + 1;
  if (t * width == probabilities.dim(0)) return u + 1 == width ? 1 : 0;
  const double* row = &probabilities.data<double>()[(t * width + u) * probabilities.dim(1)];
  const double by_blank = row[0] * Alignments(probabilities, target, t + 1, u);
  if (u + 1 == width) return by_blank;
  return by_blank + row[target[u]] * Alignments(probabilities, target, t, u + 1);
}

Tensor Lattice(int64_t frames, int64_t labels, int64_t classes, DType dtype = kFloat64) {
  return RandomTensor({frames * (labels + 1), classes}, 9 * frames + labels, dtype)
      .WithLoD(LoD::FromLengths({{frames}, Labels(frames, labels + 1)}));
}

TEST(TransducerLoss, MatchesBruteForceAloneAndInABatch) {
  Tensors lattices;
  Tensors alone;
  std::vector<Labels> targets;
  for (const Labels& target : {Labels{}, {2}, {1, 1}, {3, 1, 2, 2}}) {
    for (int64_t frames = target.empty() ? 0 : 1; frames <= 4; ++frames) {
      lattices.push_back(3 * Lattice(frames, std::ssize(target), 4));
      targets.push_back(target);
      alone.push_back(TransducerLoss(lattices.back(), Ragged<int64_t>({target})));
      const double expected = -std::log(Alignments(Softmax(lattices.back()), target, 0, 0));
      EXPECT_TRUE(Holds(alone.back(), {expected}, 1e-12)) << frames;
    }
  }
  const auto loss = [&](const Tensors& v) {
    return TransducerLoss(v[0], Ragged<int64_t>(targets));
  };
  EXPECT_TRUE(SameBits(loss({Concat(lattices, 0)}), Concat(alone, 0)));
  EXPECT_TRUE(CheckGradient(loss, {Concat(lattices, 0)}));
  const Tensor none = Tensor::Zeros({0, 4}).WithLoD(LoD::FromLengths({{}, {}}));
  EXPECT_EQ(TransducerLoss(none, Ragged<int64_t>(std::vector<Labels>())).size(), 0);
}

TEST(TransducerLoss, SurvivesLongLatticesAndHugeScores) {
  const Tensor lattice = Lattice(10'000, 2, 3, DType::kFloat32);
  const Tensor targets = Ragged<int64_t>({{1, 2}, {2, 2}});
  const auto loss = [&](const Tensors& v) { return TransducerLoss(v[0], targets); };
  // Every alignment has 10,002 moves of a third each, and ends with a blank.
  const Tensor logits = Concat({0 * lattice, 1000 * lattice}, 0);
  const Tensors results = ValueAndGradients(loss, {logits});
  EXPECT_NEAR(Values(results[0])[0], 10'002 * std::log(3) - std::log(10'001 * 5000.0), 0.01);
  EXPECT_TRUE(std::isfinite(Values(Sum(results[0]) + Sum(Abs(results[1])))[0]));
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return ValueAndGradients(loss, {logits}); }));
}

TEST(TransducerLoss, NamesWhatDoesNotFit) {
  const Tensor logits = Lattice(2, 1, 3);
  EXPECT_ERROR(TransducerLoss(logits, Ragged<int64_t>({{1, 2}})), "has 2 rows", "need 3");
  EXPECT_ERROR(TransducerLoss(logits, Ragged<int64_t>({{0}})), "TransducerLoss", "is the blank");
  EXPECT_ERROR(TransducerLoss(logits, Ragged<int64_t>({{3}})), "label 3", "out of range");
  EXPECT_ERROR(TransducerLoss(logits, Ragged<int64_t>({{1}}), {3}), "the blank 3");
  EXPECT_ERROR(TransducerLoss(Whole(logits), Ragged<int64_t>({{1}})), "two LoD levels");
  EXPECT_ERROR(TransducerLoss(Lattice(0, 1, 3), Ragged<int64_t>({{1}})), "no frames");
}

TEST(CtcAlign, MatchesTheLimitOfPyTorchsCtcLoss) {
  EXPECT_TRUE(Near(CtcAlign(Whole(Fixture("logits")), Whole(Fixture("labels"))),
                   Whole(Fixture("spans")), 0));
}

TEST(CtcAlign, GivesTheFramesOfWords) {
  const Tensor said = Ragged<int64_t>({{0, 1, 1, 2, 0, 0, 2, 0}, {}, {0, 0}});
  const Tensor logits = Cast(OneHot(said, 3), kFloat64);
  const Tensor words = Ragged<int64_t, int64_t>({{{1, 2}, {}, {2}}, {}, {}});
  EXPECT_TRUE(Holds(CtcAlign(logits, words), {1, 4, 4, 4, 6, 7}, 0));
  EXPECT_EQ(CtcAlign(logits, words).lod(), LoD::FromLengths({{3, 0, 0}}));
  EXPECT_ERROR(CtcAlign(logits, Ragged<int64_t>({{}, {}, {1, 1}})), "sequence 2", "no alignment");
}

TEST(SpeechOps, KeepTheirAttributesInAFile) {
  const auto model = [](const Tensor& samples, const Tensor& targets, const Tensor& predictions) {
    const Tensor x = SpecAugment(LogMel(samples, {8000, 3, {16, 5, 12}}), {1, 4, 0.5, 3, 1});
    return Tensors{x, CtcAlign(x, targets, 2),
                   TransducerLoss(SequenceOuterAdd(x, predictions), targets, {2})};
  };
  const Tensors small = {Whole(RandomTensor({40}, 1)), Ragged<int64_t>({{1}}),
                         Whole(RandomTensor({2, 3}, 2))};
  ASSERT_OK(Compile(Parameters(), model, small[0], small[1], small[2]).Save(TempPath("speech")));
  const Function loaded = LoadFunction(TempPath("speech")).value();
  const Tensors inputs = {Cut(RandomTensor({200}, 3), {120, 3, 77}),
                          Ragged<int64_t>({{0, 1}, {}, {1}}),
                          Cut(RandomTensor({6, 3}, 4), {3, 1, 2})};
  for (const bool training : {false, true}) {
    const Tape tape({.training = training});
    SetRandomState({});
    const Tensors expected = model(inputs[0], inputs[1], inputs[2]);
    SetRandomState({});
    const Tensors actual = loaded.Call(inputs);
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
  }
}

TEST(SpeechOps, HaveTangentsThatMatchDifferences) {
  const auto expect = [](const Op& op, const Tensors& at) {
    internal::Tensors tangents;
    Tensors ahead = at;
    Tensors behind = at;
    for (size_t i = 0; i < at.size(); ++i) {
      tangents.push_back(Sin(3 * at[i]));
      ahead[i] = at[i] + 1e-6 * tangents[i];
      behind[i] = at[i] - 1e-6 * tangents[i];
    }
    internal::RunWithTangents(op, at, tangents);
    const Tensor change = internal::Run(op, ahead)[0] - internal::Run(op, behind)[0];
    EXPECT_TRUE(Near(tangents[0], change / 2e-6, 1e-6)) << op.name();
    const auto apply = [&](const Tensors& v) { return internal::Run(op, v)[0]; };
    EXPECT_TRUE(CheckGradient(apply, at)) << op.name();
  };
  const Tensor x = Cut(RandomTensor({19}, 1, kFloat64), {11, 0, 8});
  expect(Op::Load("Spectrum", {{"size", int64_t{7}}, {"hop", int64_t{2}}}),
         {x, RandomTensor({7}, 4, kFloat64)});
  expect(Op::Load("SequenceOuterAdd", {}), {x, Cos(x)});
  const Tensor rows = Cut(RandomTensor({5, 3}, 2, kFloat64), {2, 3});
  const Tensor row = RandomTensor({3}, 3, kFloat64);
  expect(Op::Load("BatchNormalization", {{"epsilon", 0.1}}), {rows, row, Cos(row), row, row});
}

// Pushes `frames` in pieces of 0, 1, 2, ... rows, and checks that what has settled stays.
template <class Decoder>
Decoder Decoded(Decoder decoder, const Tensor& frames) {
  Decoder at_once = decoder;
  at_once.Push(frames.data<float>());
  at_once.Finish();
  const Labels last = at_once.Best().labels;
  absl::Span<const float> rest = frames.data<float>();
  for (int64_t rows = 0; !rest.empty(); ++rows) {
    const absl::Span<const float> piece = rest.subspan(0, rows * frames.dim(1));
    decoder.Push(piece);
    rest.remove_prefix(piece.size());
    EXPECT_EQ(decoder.settled(), absl::MakeSpan(last).subspan(0, decoder.settled().size()));
  }
  decoder.Finish();
  EXPECT_EQ(decoder.settled(), absl::MakeSpan(last));
  EXPECT_EQ(decoder.Best().score, at_once.Best().score);
  EXPECT_EQ(decoder.Best().frames, at_once.Best().frames);
  return decoder;
}

TEST(CtcDecoder, AgreesWithTheOfflineSearches) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const Tensor logits = Whole(2 * RandomTensor({40, 4}, seed));
    EXPECT_EQ(Decoded(CtcDecoder(4, {.blank = 1, .width = 1}), logits).Best().labels,
              CtcGreedyDecode(logits, 1).ToVector<int64_t>());
    const Hypotheses expected = CtcBeamSearch(logits, {.blank = 1, .width = 5, .n_best = 5});
    Labels labels;
    std::vector<double> scores;
    for (const Transcript& guess : Decoded(CtcDecoder(4, {1, 5}), logits).All()) {
      labels.insert(labels.end(), guess.labels.begin(), guess.labels.end());
      scores.insert(scores.end(), guess.score);
    }
    EXPECT_EQ(labels, expected.tokens.ToVector<int64_t>());
    EXPECT_TRUE(Holds(expected.scores, scores));
  }
}

// Two rivals for the first label stay apart for ever, while thousands of labels follow them.
TEST(CtcDecoder, KeepsLongRivalsWhole) {
  std::vector<float> values = {-99, 1, 0, -99, -99};
  Labels labels = {1};
  Labels frames = {0};
  for (int64_t t = 1; t < 3000; ++t) {
    labels.push_back(3 + t % 2);
    frames.push_back(t);
    for (int64_t c = 0; c < 5; ++c) values.push_back(c == labels.back() ? 99 : 0);
  }
  Labels rival = labels;
  rival[0] = 2;
  const Tensor logits = Whole(Tensor::From<float>(values, {3000, 5}));
  const Hypotheses best = CtcBeamSearch(logits, {.width = 4, .n_best = 2});
  EXPECT_TRUE(SameBits(best.tokens.WithLoD({}), Ragged<int64_t>({labels, rival}).WithLoD({})));
  EXPECT_TRUE(Holds(best.scores, {-std::log1p(std::exp(-1.0)), -std::log1p(std::exp(1.0))}));

  const std::vector<Transcript> all = Decoded(CtcDecoder(5, {.max_delay = 9000}), logits).All();
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(all[0].labels, labels);
  EXPECT_EQ(all[1].labels, rival);
  EXPECT_EQ(all[1].frames, frames);
  const CtcDecoder prompt = Decoded(CtcDecoder(5, {.max_delay = 9}), logits);
  ASSERT_EQ(prompt.All().size(), 1);
  EXPECT_EQ(prompt.Best().labels, labels);
  EXPECT_EQ(prompt.Best().frames, frames);
}

TEST(CtcDecoder, GivesPartialResultsAndSettlesThemInTime) {
  CtcDecoder decoder(3, {.max_delay = 4});
  decoder.Push({9, 0, 0, -9, 0, 0.1F});
  EXPECT_EQ(decoder.Best().labels, Labels{2});
  EXPECT_EQ(decoder.Best().frames, Labels{1});
  for (int frame = 0; frame < 4; ++frame) {
    EXPECT_TRUE(decoder.settled().empty());
    decoder.Push({99, 0, 0});
  }
  EXPECT_EQ(decoder.settled(), absl::Span<const int64_t>({2}));
  EXPECT_ERROR(decoder.Push({1, 2}), "CtcDecoder", "whole frames of 3");
  EXPECT_ERROR(decoder.Push({1, kNan, 2}), "frame 6", "finite");
  decoder.Finish();
  EXPECT_ERROR(decoder.Push({}), "finished");
  EXPECT_ERROR(CtcDecoder(3, {.width = 0}), "width 0");
}

// Allows only "1 2 1" and "2 2", and gives the second a point.
double WordList(absl::Span<const int64_t> labels, int64_t next) {
  Labels longer(labels.begin(), labels.end());
  longer.push_back(next);
  if (longer == Labels{2, 2, 0}) return 1;
  for (const Labels& word : {Labels{1, 2, 1, 0}, {2, 2, 0}}) {
    if (absl::MakeSpan(word).subspan(0, longer.size()) == absl::MakeSpan(longer)) return 0;
  }
  return -kInf;
}

// The decoder found both words of the list, with the scores that `loss` says they have.
void ExpectWordList(const FrameDecoder& decoder, const std::function<Tensor(const Labels&)>& loss) {
  ASSERT_EQ(decoder.All().size(), 2);
  EXPECT_GE(decoder.All()[0].score, decoder.All()[1].score);
  for (const Transcript& guess : decoder.All()) {
    EXPECT_TRUE(Holds(loss(guess.labels), {WordList(guess.labels, 0) - guess.score}));
  }
}

TEST(CtcDecoder, KeepsToAWordList) {
  const Tensor logits = Whole(RandomTensor({9, 3}, 1));
  ExpectWordList(Decoded(CtcDecoder(3, {.scorer = WordList}), logits),
                 [&](const Labels& labels) { return CtcLoss(logits, Ragged<int64_t>({labels})); });
}

// Its prediction depends on all the labels so far.
struct Toy {
  Tensor Predictions(Labels labels) const {
    labels.insert(labels.begin(), 0);
    return gru(embed(Ragged<int64_t>({labels}))).output;
  }
  Tensor Loss(const Labels& labels) const {
    return TransducerLoss(transducer.join(SequenceOuterAdd(frames, Predictions(labels))),
                          Ragged<int64_t>({labels}));
  }

  Parameters p;
  Embedding embed{p / "embed", 3, 3};
  Gru gru{p / "gru", 3, 3};
  Tensor frames;
  TransducerNetworks transducer = {[this](const Tensor& label, Tensors& state) {
                                     const RecurrentResult result = gru(embed(label), {state});
                                     state = result.state.h;
                                     return result.output;
                                   },
                                   [](const Tensor& sums) { return 2 * Sin(2 * sums); }};
};

TEST(TransducerDecoder, IsGreedyAtWidthOne) {
  const Toy toy = {.frames = Whole(RandomTensor({20, 3}, 1))};
  Transcript expected;
  for (int64_t t = 0; t < 20; ++t) {
    for (int round = 0; round < 2; ++round) {
      const Tensor last = SequencePool(toy.Predictions(expected.labels), Pool::kLast);
      const auto best =
          Argmax(toy.transducer.join(last + Slice(toy.frames, t, t + 1, 0))).Item<int64_t>();
      if (best == 0) break;
      expected.labels.push_back(best);
      expected.frames.push_back(t);
    }
  }
  const TransducerDecoder fresh(toy.transducer, {.width = 1, .labels_a_frame = 2});
  const Transcript actual = Decoded(fresh, toy.frames).Best();
  EXPECT_GT(expected.labels.size(), 5);
  EXPECT_EQ(actual.labels, expected.labels);
  EXPECT_EQ(actual.frames, expected.frames);
}

TEST(TransducerDecoder, SumsAlignmentsAndKeepsToAWordList) {
  const Toy toy = {.frames = Whole(RandomTensor({4, 3}, 2))};
  TransducerDecoder fresh(toy.transducer, {.width = 16, .scorer = WordList});
  ExpectWordList(Decoded(fresh, toy.frames),
                 [&](const Labels& labels) { return toy.Loss(labels); });
  EXPECT_ERROR(fresh.Push({1, 2}), "TransducerDecoder", "whole frames of 3");
}

TEST(TransducerDecoder, FindsTheLikeliestLabels) {
  const Toy toy = {.frames = Whole(RandomTensor({3, 3}, 3))};
  std::vector<Labels> all = {{}};
  for (size_t i = 0; all[i].size() < 4; ++i) {
    for (const int64_t label : {1, 2}) all.emplace_back(Labels(all[i])).push_back(label);
  }
  const Labels best =
      std::ranges::min(all, {}, [&](auto& one) { return Values(toy.Loss(one))[0]; });
  const Transcript found =
      Decoded(TransducerDecoder(toy.transducer, {.width = 32}), toy.frames).Best();
  EXPECT_FALSE(best.empty());
  EXPECT_EQ(found.labels, best);
  EXPECT_TRUE(Holds(toy.Loss(best), {-found.score}, 0.02));
}

TEST(LogMel, WarnsOnceOfEmptyBands) {
  const Tensor samples = Tensor::Zeros({400}).WithLoD(LoD::FromLengths({{400}}));
  EXPECT_LOGS(LogMel(samples));
  EXPECT_LOGS(LogMel(samples, {.bands = 129}), "LogMel", "of the 129 bands", "empty");
  EXPECT_LOGS(LogMel(samples, {.bands = 129}));
}

}  // namespace
}  // namespace lode::testing
