#include <unistd.h>

#include <array>
#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include "lode/framework/sanitizers.h"
#include "tests/audio/recordings.h"

namespace lode::testing {
namespace {

std::string Fixture(const std::string& name) {
  return ReadFile("tests/audio/testdata/" + name).value();
}

std::string Little(uint64_t number, size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

// The format chunk of WAV for integers at 8 kHz.
std::string FormatChunk(uint64_t channels = 1, uint64_t bytes = 2) {
  return "fmt " + Little(16, 4) + Little(1, 2) + Little(channels, 2) + Little(8000, 4) +
         Little(8000 * channels * bytes, 4) + Little(channels * bytes, 2) + Little(8 * bytes, 2);
}

// A header that promises `size` bytes of samples.
std::string WavHeader(uint64_t size, const std::string& format = FormatChunk()) {
  return "RIFF" + Little(size + 36, 4) + "WAVE" + format + "data" + Little(size, 4);
}

std::string Rf64Header(uint64_t size) {
  return "RF64" + Little(-1, 4) + "WAVEds64" + Little(28, 4) + Little(size + 72, 8) +
         Little(size, 8) + Little(size / 2, 8) + Little(0, 4) + FormatChunk() + "data" +
         Little(-1, 4);
}

// 4,000 samples of 16 bits.
std::string BareSamples() {
  const std::string wav = ReadFile(Written("bare.wav", Tone(40'000), 16)).value();
  return wav.substr(wav.size() - 8000);
}

absl::StatusOr<Audio> ReadFromPipe(const std::string& bytes) {
  std::array<int, 2> ends = {};
  EXPECT_EQ(pipe(ends.data()), 0);
  const std::jthread speaker([&] {
    EXPECT_EQ(write(ends[1], bytes.data(), bytes.size()), std::ssize(bytes));
    close(ends[1]);
  });
  const std::string path = internal::Text("/dev/fd/", ends[0]);
  absl::StatusOr<Audio> audio = ReadAudio(path);
  ReadFile(path).IgnoreError();  // Whatever is left.
  close(ends[0]);
  return audio;
}

// A file and a pipe of these bytes give the same `frames`, and log `warning` or nothing at all.
void ExpectFrames(const std::string& bytes, int64_t frames, const std::string& warning = "") {
  std::vector<Tensor> samples;
  for (const bool pipe : {false, true}) {
    ::testing::internal::CaptureStderr();
    const absl::StatusOr<Audio> audio = pipe ? ReadFromPipe(bytes) : ReadAudio(FileWith(bytes));
    const std::string log = ::testing::internal::GetCapturedStderr();
    ASSERT_OK(audio.status()) << "pipe: " << pipe;
    EXPECT_EQ(audio->samples.size(), frames) << "pipe: " << pipe;
    EXPECT_TRUE(warning.empty() ? log.empty() : log.find(warning) != std::string::npos)
        << "pipe: " << pipe << ", " << log;
    samples.push_back(audio->samples);
  }
  EXPECT_TRUE(SameBits(samples[0], samples[1]));
}

int64_t FramesIn(const std::string& bytes) { return ReadAudio(FileWith(bytes))->samples.size(); }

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

TEST(Audio, ReadsABigEndianWavFile) {
  using std::string_literals::operator""s;
  const std::string path = FileWith(
      "RIFX\0\0\0\x28WAVEfmt \0\0\0\x10\0\1\0\1\0\0\x1f\x40\0\0\x3e\x80\0\2\0\x10"
      "data\0\0\0\4\x40\0\x80\0"s);
  EXPECT_TRUE(Holds(ReadAudio(path)->samples, {0.5, -1}, 0));
}

TEST(Audio, ReadsAWavFileWhateverItsHeaderSaysOfItsLength) {
  const std::string samples = BareSamples();
  // Not known, and what FFmpeg, SoX, arecord and GStreamer say in a pipe.
  for (const uint64_t size : {8000U, 0U, 0xFFFFFFFFU, 0x7FFFF000U, 0x80000000U, 0x7FFF0000U}) {
    SCOPED_TRACE(size);
    ExpectFrames(WavHeader(size) + samples, 4000);
  }
  ExpectFrames(WavHeader(0) + "LIST" + Little(4, 4) + "INFO", 0);
  ExpectFrames(Rf64Header(8000) + samples, 4000);
  ExpectFrames(Rf64Header(0) + samples, 4000);
  ExpectFrames(WavHeader(8000) + samples + "LIST" + Little(4, 4) + "INFO", 4000);
  ExpectFrames(WavHeader(2000) + samples, 1000, "6000 bytes after the end");
  ExpectFrames(WavHeader(8002) + samples, 4000, "cut short");
  ExpectFrames(Rf64Header(uint64_t{1} << 33) + samples, 4000, "cut short");
}

TEST(Audio, ReadsAPipeBeyondTheLengthThatItsHeaderMadeUp) {
  if (internal::kAddressSanitizer || internal::kThreadSanitizer) GTEST_SKIP() << "It is too slow.";
  // Doubles, so that the gigabytes are few samples.
  std::string format = FormatChunk(128, 8);
  format[8] = 3;
  const auto frames_after = [](const std::string& header, int mebibytes) {
    const std::string path = NewPipe();
    const std::jthread speaker([&] {
      const std::string mebibyte(1 << 20, '\0');
      std::ofstream pipe(path);
      pipe << header;
      for (int i = 0; i < mebibytes; ++i) pipe << mebibyte;
    });
    return ReadAudio(path)->samples.size();
  };
  EXPECT_EQ(frames_after(WavHeader(0x7FFFF000, format), 4097), 4097 * 1024);
  // The sizes that SoX gives, big-endian.
  std::string aiff = ReadFile(Written("a.aiff", {Tensor::Zeros({0, 128}), 8000})).value();
  aiff.replace(4, 4, Little(0x5000007F, 4));
  aiff.replace(aiff.find("SSND") + 4, 4, Little(0x0800007F, 4));
  EXPECT_EQ(frames_after(aiff, 2049), 2049 * 2048);
}

TEST(Audio, ReadsCompressedFormatsWhole) {
  ExpectFrames(Fixture("vbr_no_length.mp3"), 89'856);
  ExpectFrames(Fixture("whole_mp3.mp3"), 5184);
  ExpectFrames(Fixture("caf_pipe.caf"), 4000);
  ExpectFrames(Fixture("flac_id3v1.flac"), 4000);
  for (const char* name : {"tone.m4a", "tone.ogg", "tone.webm"}) {
    SCOPED_TRACE(name);
    ExpectFrames(Fixture(name), FramesIn(Fixture(name)));
    // A quarter of a second at an eighth of full scale, and what the encoder added.
    const Tensor samples = ReadAudio(FileWith(Fixture(name)), {.sample_rate = 16'000})->samples;
    EXPECT_NEAR(samples.size(), 4000, 200);
    EXPECT_NEAR(std::ranges::max(samples.data<float>()), 0.125, 0.03);
  }
  // The container and the codec disagree on the delay, and releases of FFmpeg on which to follow.
  const int64_t webm = FramesIn(Fixture("tone.webm"));
  EXPECT_TRUE(webm == 12'000 || webm == 12'208) << webm;
  ExpectFrames(Fixture("tone.ogg"), 4000);
  // A chunk that is too long to pass over in a buffer, as SoX and macOS write.
  std::string caf = Fixture("caf_pipe.caf");
  caf.insert(caf.find("data"), "free" + Little(0x10000000000, 8) + std::string(1 << 16, '\0'));
  ExpectFrames(caf, 4000);
  // The index, far beyond the samples.
  std::string m4a = Fixture("tone.m4a");
  m4a.insert(m4a.find("moov") - 4, Little(0x1000, 4) + "free" + std::string((1 << 20) - 8, '\0'));
  ExpectFrames(m4a, FramesIn(Fixture("tone.m4a")));
  // A tag of 2 MiB, as with a picture of the cover.
  const std::string mp3 = Fixture("whole_mp3.mp3");
  using std::string_literals::operator""s;
  ExpectFrames("ID3\4\0\0\1\0\0\0"s + std::string(1 << 21, '\0') + mp3, 5184);
}

TEST(Audio, ReadsAllThePartsOfJoinedFiles) {
  EXPECT_GE(FramesIn(Fixture("joined.mp3")), 8000);
  EXPECT_GE(FramesIn(Fixture("chained.ogg")), 8000);
  ExpectFrames(Fixture("chained.ogg"), FramesIn(Fixture("chained.ogg")));
  const auto flac = [](int64_t rate, int bits) {
    return ReadFile(Written("part.flac", {RandomTensor({rate * 4}, 1), rate}, bits)).value();
  };
  EXPECT_EQ(FramesIn(flac(8000, 16) + flac(8000, 16)), 64'000);
  // FFmpeg loses its way for a few frames between two that are unlike.
  EXPECT_LOGS(EXPECT_GT(FramesIn(flac(8000, 16) + flac(48'000, 24)), 60'000), "joined");
  // The second part has another rate: 89,856 frames at 44.1 kHz are 32,601 at 16 kHz.
  EXPECT_NEAR(FramesIn(Fixture("whole_mp3.mp3") + Fixture("vbr_no_length.mp3")), 5184 + 32'601,
              500);
}

TEST(Audio, WarnsOfWhatIsMissing) {
  const std::string ogg = Fixture("cut_short.ogg");
  const std::string pages = ogg.substr(0, ogg.rfind("OggS"));
  for (const std::string& cut : {ogg, pages}) ExpectFrames(cut, FramesIn(pages), "cut short");
  std::string chain = Fixture("chained.ogg") + Fixture("tone.ogg");
  chain[Fixture("chained.ogg").size() - 9] ^= 1;
  ExpectFrames(chain, FramesIn(chain), "checksum");
  for (const char* name : {"a.wav", "a.flac", "a.aiff", "a.au"}) {
    SCOPED_TRACE(name);
    std::string bytes = ReadFile(Written(name, {RandomTensor({30'000}, 1), 8000}, 16)).value();
    const std::string cut = bytes.substr(0, bytes.size() * 3 / 4);
    ExpectFrames(cut, FramesIn(cut), "cut short");
    EXPECT_NEAR(FramesIn(cut), 22'500, 1500);
    if (name == std::string("a.aiff")) {
      EXPECT_LOGS(FramesIn(bytes + bytes), "after the end");
    }
    if (name != std::string("a.flac")) continue;
    bytes[bytes.size() / 2] ^= 1;
    ExpectFrames(bytes, FramesIn(bytes), "damaged");
  }
}

TEST(Audio, WarnsOfChannelsThatCancel) {
  const auto stereo = [](float right) {
    std::vector<float> samples;
    for (const float left : Tone(8000).samples.ToVector<float>()) {
      samples.insert(samples.end(), {left, right * left});
    }
    return Written("stereo.wav", {Tensor::From<float>(samples, {800, 2}), 8000});
  };
  for (const float right : {-1.0F, -0.7F}) {
    EXPECT_LOGS(ReadAudio(stereo(right)).IgnoreError(), "stereo.wav", "opposite", "mono = false");
  }
  EXPECT_LOGS(ReadAudio(stereo(-1), {.mono = false}).IgnoreError());
  for (const float right : {0.0F, 1.0F}) EXPECT_LOGS(ReadAudio(stereo(right)).IgnoreError());
}

TEST(Audio, TakesNoPathForAUrlAndFollowsNoPlaylist) {
  const std::string other = Written("other.wav", Tone(8000));
  for (const char* scheme : {"file:", "concat:", "cache:"}) {
    EXPECT_REFUSED(ReadAudio(scheme + other), "No such file");
  }
  EXPECT_EQ(ReadAudio(Written("pipe:0 %d?.wav", Tone(8000)))->samples.size(), 800);
  EXPECT_REFUSED(ReadAudio(FileWith("ffconcat version 1.0\nfile other.wav\n")), "no header");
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

TEST(Audio, GivesAPipesFramesBeforeItEndsAndStopsWhenAsked) {
  const std::string path = NewPipe();
  std::promise<void> heard;
  const std::jthread speaker([&] {
    std::ofstream pipe(path);
    pipe << WavHeader(0) << BareSamples().substr(0, 3072 + 20) << std::flush;
    heard.get_future().wait();
  });
  bool stop = false;
  AudioReader reader = AudioReader::Open(path, {.stop = [&] { return stop; }}).value();
  EXPECT_TRUE(reader.live());
  EXPECT_EQ(reader.Read(1536)->size(), 1536);
  stop = true;
  EXPECT_LOGS(EXPECT_EQ(reader.Read(10'000)->size(), 10));
  heard.set_value();
}

TEST(Audio, APipeThatWaitsForItsHeaderHoldsUpNoOtherFile) {
  const std::string path = NewPipe();
  std::atomic<bool> waiting = false;
  std::future<absl::StatusOr<Audio>> slow = std::async(std::launch::async, [&] {
    return ReadAudio(path, {.stop = [&] { return !(waiting = true); }});
  });
  {
    std::ofstream pipe(path);
    while (!waiting) std::this_thread::yield();
    EXPECT_EQ(ReadAudio(Written("quick.wav", Tone(8000)))->samples.size(), 800);
    pipe << WavHeader(8000) << BareSamples();
  }
  EXPECT_EQ(slow.get()->samples.size(), 4000);
}

TEST(Audio, SaysWhatIsWrongWithAFile) {
  const std::string path = Written("a.wav", Tone(8000), 16);
  const std::string bytes = ReadFile(path).value();
  EXPECT_LOGS(EXPECT_EQ(FramesIn(bytes.substr(0, bytes.size() - 1500)), 50), "input", "cut short",
              "50 frames");
  // Samples of -1 look like the start of a frame of MPEG.
  for (const std::string& bare :
       {BareSamples(), "\xff\xff\1" + Little(0, 5) + BareSamples(), std::string(8000, '\0')}) {
    EXPECT_REFUSED(ReadAudio(FileWith(bare, "bare.mp3")), "bare.mp3", "no header");
  }
  EXPECT_REFUSED(ReadAudio(FileWith(bytes.substr(0, 30))), "input", "cannot read it as audio");
  EXPECT_REFUSED(ReadAudio(FileWith("")), "input", "empty");
  EXPECT_REFUSED(ReadAudio(FileWith("these are not samples")), "input", "cannot read it as audio");
  EXPECT_REFUSED(ReadAudio(TempPath("none.wav")), "none.wav", "No such file");
  EXPECT_REFUSED(ReadAudio(TempPath(".")), "directory");
  EXPECT_REFUSED(ReadAudio(path, {.max_samples = 799}), "a.wav", "more than 799");
  EXPECT_TRUE(ReadAudio(path, {.max_samples = 800}).ok());
  EXPECT_REFUSED(ReadAudio(path, {.sample_rate = 16}), "8000 Hz", "16 Hz");
  EXPECT_REFUSED(ReadAudio(path, {.sample_rate = -1}), "8000 Hz", "-1 Hz");

  std::string floats = ReadFile(Written("a.wav", Tone(8000))).value();
  floats.replace(floats.size() - 4, 4, "\xff\xff\xff\x7f");
  EXPECT_REFUSED(ReadAudio(FileWith(floats)), "frame 799", "nan");
}

}  // namespace
}  // namespace lode::testing
