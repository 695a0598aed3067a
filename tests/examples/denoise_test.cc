// The denoiser, through its command line, on made-up speech: syllables of a few harmonics.
#include <cmath>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "lode/audio/audio.h"
#include "lode/lode.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

constexpr int64_t kVoiceRate = 4000;
const std::string kDenoise = "examples/denoise --threads=1 ";
const std::string kLearn = kDenoise + "--speech=$T/speech --model=$T/model ";
const std::string kPlay = kDenoise + "play --model=$T/model ";

Tensor Voice(int64_t length, uint64_t seed) {
  std::vector<float> samples(length);
  for (int64_t i = 0; i < length; ++i) {
    const double time = 2 * std::numbers::pi * static_cast<double>(i) / kVoiceRate;
    const double pitch = 150 + 150 * Random(seed).Uniform(i / 1000);
    const double wave = std::sin(pitch * time) + std::sin(2 * pitch * time) / 2;
    samples[i] = static_cast<float>(wave * std::abs(std::sin(2 * time)) / 10);
  }
  return Tensor::From<float>(samples);
}

Tensor Hiss(int64_t length, uint64_t seed) { return RandomTensor({length}, seed) / 20; }

void WriteSound(const std::string& name, const Tensor& samples, int64_t rate = kVoiceRate) {
  ASSERT_OK(WriteAudio(TempPath(name), {samples, rate}));
}

Tensor ReadSound(const std::string& name) { return ReadAudio(TempPath(name))->samples.WithLoD({}); }

// The figures before and after, from the line that training prints.
std::pair<double, double> Ratios(const std::string& line) {
  const std::vector<std::string> words = absl::StrSplit(line, ' ');
  return {std::stod(words.at(words.size() - 6)), std::stod(words.at(words.size() - 3))};
}

class Denoise : public ::testing::Test {
 protected:
  Denoise() {
    Output("rm -rf $T/elsewhere $T/speech $T/noise $T/model*; mkdir -p $T/speech/more $T/noise");
    WriteSound("speech/a.wav", Voice(60'000, 1));
    WriteSound("speech/more/b.flac", Voice(40'000, 2) / 30);
    WriteSound("noise/hiss.wav", Hiss(50'000, 3), 2 * kVoiceRate);
  }
};

TEST_F(Denoise, LearnsFromFoldersAndStreamsFilesAndPipesInStep) {
  const auto [before, after] = Ratios(Output(kLearn + "--noise=$T/noise --epochs=2"));
  EXPECT_EQ(before, 0);
  EXPECT_GT(after, 6);

  // It is not a whole number of hops long.
  const Tensor clean = Voice(10'001, 4);
  const Tensor noisy = clean + Hiss(10'001, 5);
  WriteSound("noisy.wav", noisy);
  Output(kPlay + "--input=$T/noisy.wav --output=$T/played.wav");
  const Tensor played = ReadSound("played.wav");
  const auto error = [&](const Tensor& x) { return Sum(Pow(x - clean, 2)).Item<float>(); };
  EXPECT_LT(4 * error(played), error(noisy));

  const Tensor longer = Pad(noisy, 0, 100, {.axis = 0}).WithLoD(LoD::FromLengths({{10'101}}));
  const Tensor whole = LoadFunction(TempPath("model")).value()(longer).WithLoD({});
  EXPECT_TRUE(SameBits(played, Slice(whole, 0, 10'001, 0)));
  for (const std::string block : {"1", "1000"}) {
    Output("cat $T/noisy.wav | " + kPlay + "--input=- --output=- --block=" + block + " >$T/piped");
    EXPECT_TRUE(SameBits(ReadSound("piped"), played));
  }

  WriteSound("brief.wav", Hiss(3, 6));
  Output(kPlay + "--input=$T/brief.wav --output=$T/brief.wav");
  EXPECT_EQ(ReadSound("brief.wav").size(), 3);
}

TEST_F(Denoise, MakesNoiseAndLeavesOutWhatIsNotSpeech) {
  FileWith("Recorded in a kitchen.", "speech/README.txt");
  WriteSound("speech/silence.wav", Tensor::Zeros({9000}));
  WriteSound("speech/0.wav", Voice(4000, 5), 2 * kVoiceRate);
  Output(
      "cd $T/speech; mkdir .trash; cp a.wav .trash; mv more ../elsewhere; ln -s ../elsewhere; "
      "ln -s . loop; ln -s a.wav again.wav; ln -s absent broken");
  const Outcome outcome = Process(kLearn + "--epochs=1").Wait();
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_NE(outcome.err.find("3 of 5 files have sound, 25 s of it, read at 4000 Hz"),
            std::string::npos)
      << outcome.err;
  EXPECT_NE(outcome.err.find("README.txt"), std::string::npos);
  EXPECT_GT(Ratios(outcome.out).second, 3);
}

TEST_F(Denoise, SaysWhatIsWrong) {
  EXPECT_TRUE(Fails(kLearn + "--noise=$T/absent", {"absent", "not a folder"}));
  EXPECT_TRUE(Fails("mkdir -p $T/empty; " + kLearn + "--noise=$T/empty", {"empty", "a second"}));
  EXPECT_TRUE(Fails(kLearn + "--sample_rate=50", {"50 Hz", "--sample_rate"}));
  EXPECT_TRUE(Fails(kLearn + "--input=$T/speech/a.wav", {"play"}));
  EXPECT_TRUE(Fails(kPlay + "--input=$T/speech/a.wav --output=$T/out.wav", {"model"}));
  ASSERT_OK(WriteAudio(TempPath("noise/hiss.wav"),
                       {Pad(Hiss(9000, 1), 0, 9000, {.axis = 0}), kVoiceRate}));
  EXPECT_TRUE(Fails(kLearn + "--noise=$T/noise", {"noise", "silent"}));
}

}  // namespace
}  // namespace lode::testing
