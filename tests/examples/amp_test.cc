// The amplifier, through its command line. tiny.nam is made up: two stacks, of which one is gated.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <fstream>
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
  for (int i = 0; i < length; ++i)
    samples[i] = static_cast<float>(std::sin(std::pow(i, 2) / 50) / 2);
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

TEST(Amp, SavesAFunctionWithTheSameBitsAndTheSampleRate) {
  Output(kAmp + "compile --output=$T/function --nam=" + kTinyAmp);
  const Function function = LoadFunction(TempPath("function")).value();
  const Tensor y = function(Unsqueeze(Dry(100), 1).WithLoD(LoD::FromLengths({{100}})));
  EXPECT_TRUE(SameBits(Squeeze(y, 1), Played("--nam=" + kTinyAmp)));
  EXPECT_EQ(function.metadata().at("sample_rate"), "8000");
}

TEST(Amp, SavesAFunctionThatDoesNotClickOnSilence) {
  for (const std::string& nam : {kTinyAmp, std::string("tests/examples/testdata/click.nam")}) {
    Output(kAmp + "compile --output=$T/function --nam=" + nam);
    Stream stream(LoadFunction(TempPath("function")).value());
    stream.Push<float>(std::vector<float>(50));
    const auto [least, most] = std::ranges::minmax(stream.output<float>());
    EXPECT_NEAR(least, most, 1e-6) << nam;
  }
}

TEST(Amp, PlaysAFileOverItself) {
  Dry(30'000);
  const Tensor wet = Played("--nam=" + kTinyAmp);
  Output(kAmp + "play --input=$T/dry.wav --output=$T/dry.wav --nam=" + kTinyAmp);
  EXPECT_TRUE(SameBits(ReadAudio(TempPath("dry.wav"))->samples, wet));
}

TEST(Amp, KeepsWhatAPipeGaveBeforeCtrlC) {
  Dry(100'000);
  const Tensor wet = Played("--nam=" + kTinyAmp);
  Output("mkfifo $T/live");
  const Process amp("exec " + kAmp + "play --input=- --output=$T/live.wav --nam=" + kTinyAmp +
                    " <$T/live");
  // This returns once all but a pipeful has been read, and the pipe stays open.
  std::ofstream pipe(TempPath("live"));
  pipe << Bytes(TempPath("dry.wav")).substr(0, 300'000) << std::flush;
  kill(amp.id(), SIGINT);
  EXPECT_EQ(amp.Wait().code, 130);
  Tensor kept;
  EXPECT_LOGS(kept = ReadAudio(TempPath("live.wav")).value().samples);
  EXPECT_GT(kept.size(), 50'000);
  EXPECT_TRUE(SameBits(kept, Slice(wet, 0, kept.size(), 0)));
}

TEST(Amp, TakesTheRateOfAContainer) {
  const auto compile = [](const std::string& model) {
    FileWith(R"({"version": "0.7.0", "architecture": "SlimmableContainer", "sample_rate": 44100,
                 "config": {"submodels": [{"model": )" +
                 model + "}]}}",
             "both.nam");
    return kAmp + "compile --nam=$T/both.nam --output=$T/function";
  };
  Output(compile(absl::StrReplaceAll(Bytes(kTinyAmp), {{"sample_rate", "unused"}})));
  EXPECT_EQ(LoadFunction(TempPath("function"))->metadata().at("sample_rate"), "44100");
  EXPECT_TRUE(Fails(compile(Bytes(kTinyAmp)), {"44100", "8000"}));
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
  for (const char* version : {"\"0.4.", "\"0.8.", "\"1.5."}) {
    EXPECT_TRUE(Fails(with("\"0.5.", version), {"odd.nam", "the version is"}));
  }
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
