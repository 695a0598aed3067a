// The amplifier, through its command line. tiny.nam is made up: two stacks, of which one is gated.
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "lode/audio/audio.h"
#include "lode/lode.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

const std::string kTinyAmp = "tests/examples/testdata/tiny.nam";
const std::string kAmp = "examples/amp --threads=1 ";

// Writes a rising tone to dry.wav.
Tensor Dry(int64_t length) {
  std::vector<float> samples(length);
  for (int i = 0; i < length; ++i) samples[i] = static_cast<float>(std::sin(i * i / 50.0) / 2);
  Tensor dry = Tensor::From<float>(samples);
  EXPECT_EQ(WriteAudio(TempPath("dry.wav"), {dry, 8000}), absl::OkStatus());
  return dry;
}

Tensor Played(const std::string& flags) {
  Output(kAmp + "play --input=$T/dry.wav --output=$T/played.wav " + flags);
  return ReadAudio(TempPath("played.wav")).value().samples.WithLoD({});
}

TEST(Amp, PlaysAsNeuralAmpModelerCoreDoesInBlocksOfAnySize) {
  Dry(100);
  const Tensor wet = Played("--nam=" + kTinyAmp);
  // What NeuralAmpModelerCore gives for every eleventh sample.
  EXPECT_TRUE(Holds(Slice(Reshape(Concat({wet, Tensor::Zeros({10})}, 0), {10, 11}), 0, 1),
                    {2.479690, 2.377246, 2.395541, 1.408892, 3.414649, 2.405179, 2.245558, 1.915279,
                     2.010310, 2.288964}));
  for (const std::string block : {"1", "7"})
    EXPECT_TRUE(SameBits(Played("--nam=" + kTinyAmp + " --block=" + block), wet));
}

TEST(Amp, SavesAFunctionWithTheSameBits) {
  // Playing starts with as much silence as the model remembers.
  const Tensor x = Unsqueeze(Concat({Tensor::Zeros({10}), Dry(100)}, 0), 1);
  Output(kAmp + "compile --output=$T/function --nam=" + kTinyAmp);
  const Tensor y = LoadFunction(TempPath("function")).value()(x.WithLoD(LoD::FromLengths({{110}})));
  EXPECT_TRUE(SameBits(Squeeze(Slice(y, 10, 110, 0), 1), Played("--nam=" + kTinyAmp)));
}

TEST(Amp, LearnsFromAPairOfRecordings) {
  const Tensor target = Tanh(3 * Dry(400));
  ASSERT_OK(WriteAudio(TempPath("wet.wav"), {target, 8000}));
  const std::string train =
      kAmp + "train --input=$T/dry.wav --target=$T/wet.wav --output=$T/new.nam ";
  const auto error = [&](const std::string& nam) {
    return (Sum(Pow(Played("--nam=" + nam) - target, 2)) / Sum(Pow(target, 2))).Item<float>();
  };
  Output(train + "--epochs=600 --nam=" + kTinyAmp);
  EXPECT_GT(error(kTinyAmp), 1);
  EXPECT_LT(error("$T/new.nam"), 0.1);
  Output(train + "--epochs=12");
  EXPECT_LT(error("$T/new.nam"), 0.9);

  Dry(399);
  EXPECT_TRUE(Fails(train, {"399 samples", "400"}));
}

TEST(Amp, RefusesWhatItCannotPlay) {
  Dry(10);
  const auto with = [](const std::string& from, const std::string& to) {
    FileWith(absl::StrReplaceAll(Bytes(kTinyAmp), {{from, to}}), "odd.nam");
    return kAmp + "play --nam=$T/odd.nam --input=$T/dry.wav --output=$T/played.wav";
  };
  EXPECT_TRUE(Fails(with("WaveNet", "LSTM"), {"odd.nam", "LSTM"}));
  EXPECT_TRUE(Fails(with("ReLU", "Hardtanh"), {"Hardtanh"}));
  EXPECT_TRUE(Fails(with("\"head\": null", "\"head\": {\"channels\": 2}"), {"\"head\""}));
  EXPECT_TRUE(Fails(with("true", "false"), {"193 weights"}));
  EXPECT_TRUE(Fails(with("[4]", "[-4]"), {"a dilation is -4"}));
  EXPECT_TRUE(Fails(with("[4]", "[1048576]"), {"looks back"}));
  EXPECT_TRUE(Fails(with("]}", ""), {"odd.nam", "parse error"}));
  EXPECT_TRUE(Fails(with("", "") + " --block=0", {"block"}));
}

}  // namespace
}  // namespace lode::testing
