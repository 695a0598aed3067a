#include "lode/audio/audio.h"

#include <sys/stat.h>

#include <cmath>
#include <fstream>
#include <future>
#include <numbers>
#include <thread>

#include "tests/data/files.h"

namespace lode::testing {
namespace {

// A tenth of a second of 440 Hz; channel c has the amplitude 0.8 / (c + 1).
Audio Tone(int64_t rate, int64_t channels = 1) {
  std::vector<float> samples(rate / 10 * channels);
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    const int64_t frame = i / channels;
    const double time = static_cast<double>(frame) / static_cast<double>(rate);
    samples[i] = static_cast<float>(0.8 / static_cast<double>(1 + i % channels) *
                                    std::sin(2 * std::numbers::pi * 440 * time));
  }
  return {Tensor::From<float>(samples, {rate / 10, channels}), rate};
}

std::string Written(const std::string& name, const Audio& audio, int bits = 0) {
  EXPECT_EQ(WriteAudio(TempPath(name), audio, {bits}), absl::OkStatus());
  return TempPath(name);
}

TEST(Audio, ReadsAWavFileThatIsSpelledOutByteByByte) {
  using std::string_literals::operator""s;
  const std::string path = FileWith(
      "RIFF\x2c\0\0\0WAVEfmt \x10\0\0\0\1\0\2\0\x40\x1f\0\0\0\x7d\0\0\4\0\x10\0"
      "data\x08\0\0\0\0\x40\0\x20\0\x80\0\0"s);
  const Audio mono = ReadAudio(path).value();
  EXPECT_EQ(mono.sample_rate, 8000);
  EXPECT_EQ(mono.samples.lod(), LoD::FromLengths({{2}}));
  EXPECT_TRUE(Holds(mono.samples, {0.375, -0.5}, 0));
  EXPECT_TRUE(Holds(ReadAudio(path, {.mono = false})->samples, {0.5, 0.25, -1, 0}, 0));
}

TEST(Audio, KeepsEachFormatsPrecision) {
  const Audio tone = Tone(8000, 2);
  for (const std::string name : {"a.wav", "a.FLAC", "a.aiff", "a.au"}) {
    for (const int bits : {0, 8, 16, 24, 32}) {
      if (name == "a.FLAC" && bits == 32) continue;
      Audio read;
      EXPECT_LOGS(read = ReadAudio(Written(name, tone, bits), {.mono = false}).value());
      EXPECT_TRUE(Near(read.samples.WithLoD({}), tone.samples,
                       bits == 8 || bits == 16 ? std::exp2(1 - bits) : 2e-7))
          << name << bits;
    }
  }
  const Audio loud = {Tensor::From<float>({3, -3}), 8000};
  EXPECT_TRUE(Holds(ReadAudio(Written("a.wav", loud, 16))->samples, {1, -1}, 1e-4));
  EXPECT_TRUE(Holds(ReadAudio(Written("a.wav", loud))->samples, {3, -3}, 0));
  for (const char* name : {"a.wav", "a.flac"}) {
    EXPECT_EQ(ReadAudio(Written(name, {Tensor::Zeros({0}), 8000})).value().samples.size(), 0);
  }
}

TEST(Audio, ResamplesAlikeInBlocksOfAnySize) {
  const std::vector<float> expected = Tone(16000, 2).samples.ToVector<float>();
  for (const int64_t rate : {8000, 16000, 44100}) {
    const std::string path = Written("a.wav", Tone(rate, 2));
    const ReadAudioOptions options = {.sample_rate = 16000, .mono = false};
    const std::vector<float> whole = ReadAudio(path, options)->samples.ToVector<float>();
    ASSERT_EQ(whole.size(), expected.size());
    for (size_t i = 600; i + 600 < whole.size(); ++i) ASSERT_NEAR(whole[i], expected[i], 1e-3);
    AudioReader reader = AudioReader::Open(path, options).value();
    std::vector<float> joined;
    for (int64_t frames = 1; joined.size() < whole.size(); frames = 2 * frames + 1) {
      const absl::Span<const float> block = reader.Read(frames).value();
      ASSERT_EQ(block.size(), std::min<size_t>(2 * frames, whole.size() - joined.size()));
      joined.insert(joined.end(), block.begin(), block.end());
    }
    EXPECT_EQ(joined, whole);
    EXPECT_TRUE(reader.Read(5)->empty());
  }
}

TEST(Audio, GivesAPipesFramesBeforeItEnds) {
  const std::string bytes = ReadFile(Written("a.wav", Tone(8000), 16)).value();
  const std::string path = TempPath("pipe");
  static_cast<void>(std::remove(path.c_str()));
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  std::promise<void> heard;
  const std::jthread speaker([&] {
    std::ofstream pipe(path);
    pipe << bytes.substr(0, 44 + 200) << std::flush;
    heard.get_future().wait();
    pipe << bytes.substr(44 + 200);
  });
  AudioReader reader = AudioReader::Open(path).value();
  EXPECT_EQ(reader.Read(100)->size(), 100);
  heard.set_value();
  EXPECT_EQ(reader.Read(10'000)->size(), 700);
}

TEST(Audio, SaysWhatIsWrongWithAFile) {
  const std::string path = Written("a.wav", Tone(8000), 16);
  const std::string bytes = ReadFile(path).value();
  EXPECT_LOGS(EXPECT_EQ(ReadAudio(FileWith(bytes.substr(0, 144)))->samples.size(), 50), "input",
              "cut short", "50 frames");
  EXPECT_REFUSED(ReadAudio(FileWith(bytes.substr(0, 30))), "input", "cannot read it as audio");
  EXPECT_REFUSED(ReadAudio(FileWith("")), "input", "empty");
  EXPECT_REFUSED(ReadAudio(FileWith("these are not samples")), "input", "cannot read it as audio");
  EXPECT_REFUSED(ReadAudio(TempPath("none.wav")), "none.wav", "No such file");
  EXPECT_REFUSED(ReadAudio(TempPath(".")), "folder");
  EXPECT_REFUSED(ReadAudio(path, {.max_samples = 799}), "a.wav", "more than 799");
  EXPECT_TRUE(ReadAudio(path, {.max_samples = 800}).ok());
  EXPECT_REFUSED(ReadAudio(path, {.sample_rate = 16}), "8000 Hz", "16 Hz");
  EXPECT_REFUSED(ReadAudio(path, {.sample_rate = -1}), "8000 Hz", "-1 Hz");

  const std::string flac = ReadFile(Written("a.flac", Tone(96000))).value();
  const std::string half = FileWith(flac.substr(0, flac.size() * 3 / 4));
  EXPECT_LOGS(std::cerr << ReadAudio(half).status(), "input", "cut short");
  std::string floats = ReadFile(Written("a.wav", Tone(8000))).value();
  floats.replace(floats.size() - 4, 4, "\xff\xff\xff\x7f");
  EXPECT_REFUSED(ReadAudio(FileWith(floats)), "frame 799", "nan");
}

TEST(Audio, SaysWhatCannotBeWritten) {
  const std::string path = Written("a.wav", Tone(8000));
  EXPECT_REFUSED(WriteAudio(path, {Tensor::From<float>({0, NAN}), 8000}), "frame 1");
  EXPECT_REFUSED(WriteAudio(path, {Tensor::Zeros({2}), 0}), "0 Hz");
  EXPECT_REFUSED(WriteAudio(path, Tone(8000), {.bits = 12}), "12 bits");
  EXPECT_EQ(ReadAudio(path)->samples.size(), 800);
  EXPECT_REFUSED(WriteAudio(TempPath("a.flac"), Tone(8000), {.bits = 32}), "32 bits");
  EXPECT_REFUSED(WriteAudio(TempPath("a.mp3"), Tone(8000)), "WAV, FLAC");
  EXPECT_REFUSED(WriteAudio("/dev/full", Tone(8000)), "/dev/full", "cannot write");
  EXPECT_REFUSED(AudioWriter::Open(path, 8000, 2)->Write({1, 2, 3}), "3 samples", "2 channels");
}

}  // namespace
}  // namespace lode::testing
