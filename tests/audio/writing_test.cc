#include <sys/resource.h>

#include <filesystem>
#include <thread>

#include "tests/audio/recordings.h"

namespace lode::testing {
namespace {

const std::vector<std::string> kWritable = {"a.wav", "a.FLAC", "a.aiff", "a.au"};

int64_t FramesAt(const std::string& path) { return ReadAudio(path).value().samples.size(); }

TEST(WriteAudio, KeepsEachFormatsPrecision) {
  const Audio tone = Tone(8000, 2);
  for (const std::string& name : kWritable) {
    for (const int bits : {0, 8, 16, 24, 32}) {
      if (name == "a.FLAC" && bits == 32) continue;
      Audio read;
      EXPECT_LOGS(read = ReadAudio(Written(name, tone, bits), {.mono = false}).value());
      EXPECT_TRUE(Near(read.samples.WithLoD({}), tone.samples,
                       bits == 8 || bits == 16 ? std::exp2(-bits) : 1e-7))
          << name << bits;
    }
  }
  const Audio loud = {Tensor::From<float>({3, -3}), 8000};
  EXPECT_TRUE(Holds(ReadAudio(Written("a.wav", loud, 16))->samples, {32767.0 / 32768, -1}, 0));
  EXPECT_TRUE(Holds(ReadAudio(Written("a.wav", loud, 32))->samples, {1, -1}, 0));
  EXPECT_TRUE(Holds(ReadAudio(Written("a.wav", loud))->samples, {3, -3}, 0));
}

TEST(WriteAudio, RoundsToTheNearestInteger) {
  for (const std::string& name : kWritable) {
    for (const int bits : {8, 16, 24}) {
      const float step = std::exp2f(static_cast<float>(1 - bits));
      const Audio audio = {
          Tensor::From<float>({0.4F * step, 0.6F * step, -0.4F * step, -0.6F * step}), 8000};
      EXPECT_TRUE(Holds(ReadAudio(Written(name, audio, bits))->samples, {0, step, 0, -step}, 0))
          << name << bits;
    }
  }
}

TEST(WriteAudio, KeepsTheNumberOfFramesAndChannels) {
  for (const std::string& name : kWritable) {
    for (const int bits : {0, 8, 24}) {
      for (const Shape& shape : {Shape{0, 1}, {1, 1}, {3, 1}, {3, 3}, {4609, 1}, {17, 8}}) {
        if (name == "a.au" && shape[0] == 0) continue;  // FFmpeg 9 takes that for no AU file.
        SCOPED_TRACE(internal::Text(name, " in ", bits, " bits, ", shape));
        const Tensor samples = Tensor::Full(shape, 0.25);
        Audio read;
        EXPECT_LOGS(read =
                        ReadAudio(Written(name, {samples, 8000}, bits), {.mono = false}).value());
        EXPECT_TRUE(SameBits(read.samples, samples));
      }
    }
  }
}

TEST(WriteAudio, SaysWhatCannotBeWritten) {
  const std::string path = Written("a.wav", Tone(8000));
  EXPECT_REFUSED(WriteAudio(path, {Tensor::From<float>({0, NAN}), 8000}), "frame 1");
  EXPECT_REFUSED(WriteAudio(path, {Tensor::Zeros({2}), 0}), "0 Hz");
  EXPECT_REFUSED(WriteAudio(path, Tone(8000), {.bits = 12}), "12 bits");
  EXPECT_REFUSED(AudioWriter::Open(path, 8000, 2)->Write({1, 2, 3}), "3 samples", "2 channels");
  EXPECT_EQ(FramesAt(path), 800);
  EXPECT_REFUSED(WriteAudio(TempPath("a.flac"), Tone(8000), {.bits = 32}), "32 bits");
  EXPECT_REFUSED(WriteAudio(TempPath("a.flac"), Tone(8000, 9)), "9 channels");
  EXPECT_REFUSED(WriteAudio(TempPath("a.mp3"), Tone(8000)), "WAV, FLAC");
  for (const std::string name : {"full.wav", "full.flac", "full.au"}) {
    std::filesystem::create_symlink("/dev/full", TempPath(name));
    EXPECT_REFUSED(WriteAudio(TempPath(name), Tone(8000)), name, "No space");
  }
}

TEST(WriteAudio, AFailureAtAnyByteLeavesTheOldFileAndNoDraft) {
  std::filesystem::create_directory(TempPath("tight"));
  const Audio noise = {RandomTensor({20'000}, 1), 8000};
  for (const std::string& name : kWritable) {
    const auto size = std::filesystem::file_size(Written("roomy" + name, noise));
    const std::string path = Written("tight/" + name, Tone(8000));
    for (const rlim_t room : {rlim_t{10}, size / 2, size - 1}) {
      rlimit usual = {};
      getrlimit(RLIMIT_FSIZE, &usual);
      const rlimit limit = {room, usual.rlim_max};
      setrlimit(RLIMIT_FSIZE, &limit);
      const absl::Status status = WriteAudio(path, noise);
      setrlimit(RLIMIT_FSIZE, &usual);
      EXPECT_REFUSED(status, name, "too large");
      EXPECT_EQ(FramesAt(path), 800);
    }
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(TempPath("tight")), {}), 4);
}

TEST(AudioWriter, MayReplaceTheFileThatIsBeingRead) {
  const Tensor samples = RandomTensor({50'000}, 1);
  const std::string path = Written("same.wav", {samples, 8000});
  AudioReader in = AudioReader::Open(path).value();
  // One that is dropped half way, as by an early return, does not.
  EXPECT_LOGS(AudioWriter::Open(path, 8000)->Write({0.5}).IgnoreError(), "stays as it was");
  ASSERT_EQ(FramesAt(path), 50'000);
  AudioWriter out = AudioWriter::Open(path, 8000).value();
  for (auto block = *in.Read(64); !block.empty(); block = *in.Read(64)) ASSERT_OK(out.Write(block));
  ASSERT_OK(out.Close());
  EXPECT_TRUE(SameBits(ReadAudio(path)->samples, samples));
}

TEST(AudioWriter, ReplacesTheOldFileOnlyIfAllWentWell) {
  const std::string path = Written("old.wav", Tone(8000));
  const auto begin = [&] {
    AudioWriter writer = AudioWriter::Open(path, 8000).value();
    EXPECT_EQ(writer.Write({0.5, 0.25}), absl::OkStatus());
    return writer;
  };
  begin().Discard();
  EXPECT_THROW((begin(), throw Error("passing")), Error);
  AudioWriter spoilt = begin();
  EXPECT_REFUSED(spoilt.Write({NAN}), "frame 2");
  EXPECT_REFUSED(spoilt.Close(), "frame 2");
  EXPECT_EQ(FramesAt(path), 800);

  // Two at once do not wait for each other, and the last to end wins.
  {
    const AudioWriter first = begin();
    ASSERT_OK(WriteAudio(path, Tone(16'000)));
    EXPECT_EQ(FramesAt(path), 1600);
  }
  EXPECT_TRUE(Holds(ReadAudio(path)->samples, {0.5, 0.25}, 0));
}

TEST(AudioWriter, WritesToAPipe) {
  for (const std::string name : {"pipe.wav", "pipe.flac", "pipe.au"}) {
    const std::string path = NewPipe(name);
    const std::jthread speaker([&] { EXPECT_EQ(WriteAudio(path, Tone(8000)), absl::OkStatus()); });
    EXPECT_LOGS(EXPECT_EQ(FramesAt(path), 800)) << name;
  }
}

}  // namespace
}  // namespace lode::testing
