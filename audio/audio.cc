#include "lode/audio/audio.h"

#include <fcntl.h>
#include <sndfile.h>
#include <soxr.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "lode/data/internal/input.h"
#include "lode/framework/log.h"

namespace lode {
namespace {

using internal::Refuse;
using internal::Text;

// The frames that the resampler is fed at a time. Fixed, so that its result does not depend on the
// caller's blocks; short, since a live pipe must fill it.
constexpr int64_t kResamplerBlock = 256;
// Beyond this ratio a header is more likely wrong than meant.
constexpr int64_t kMaxRatio = 100;

using SoundFile = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

// Takes over `descriptor`. Throws a `FileError` that opens with `failure`.
SoundFile OpenSoundFile(int descriptor, int mode, SF_INFO& info, const char* failure) {
  static std::mutex mutex;  // libsndfile keeps the cause in a global.
  const std::lock_guard lock(mutex);
  SoundFile file(sf_open_fd(descriptor, mode, &info, SF_TRUE), sf_close);
  if (file == nullptr) Refuse(failure, ": ", sf_strerror(nullptr));
  return file;
}

// Throws a `FileError` for a NaN or an infinity. `first` is the number of the first frame.
void RequireFiniteSamples(absl::Span<const float> samples, int64_t channels, int64_t first) {
  const auto bad = std::ranges::find_if(samples, [](float x) { return !std::isfinite(x); });
  if (bad != samples.end()) {
    Refuse("frame ", first + (bad - samples.begin()) / channels, " holds ", *bad);
  }
}

int OpenDescriptor(const std::string& path) {
  const int number = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                 : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) internal::FailSystem("open it");
  struct stat status = {};
  fstat(number, &status);
  const bool folder = S_ISDIR(status.st_mode);
  if (!folder && (!S_ISREG(status.st_mode) || status.st_size > 0)) return number;
  close(number);
  Refuse(folder ? "it is a folder" : "the file is empty");
}

// libsndfile shortens a WAV or AIFF chunk that overruns its file, and says so only in its log.
bool ChunkOverruns(SNDFILE* file) {
  std::array<char, 4096> log = {};
  sf_command(file, SFC_GET_LOG_INFO, log.data(), log.size() - 1);
  for (const absl::string_view line : absl::StrSplit(log.data(), '\n')) {
    const bool samples = absl::StartsWith(line, "data :") || absl::StrContains(line, "SSND :");
    if (samples && absl::StrContains(line, "should be")) return true;
  }
  return false;
}

// The 32-bit sizes of WAV and AIFF, less room for the header.
constexpr int64_t kMaxChunkBytes = UINT32_MAX - (1 << 16);

int ContainerOf(const std::string& path) {
  const auto ends = [&](const char* ending) { return absl::EndsWithIgnoreCase(path, ending); };
  if (path == "-" || ends(".au")) return SF_FORMAT_AU;
  if (ends(".flac")) return SF_FORMAT_FLAC;
  if (ends(".aiff") || ends(".aif")) return SF_FORMAT_AIFF;
  if (ends(".mp3") || ends(".ogg") || ends(".opus") || ends(".m4a")) {
    Refuse("only WAV, FLAC, AIFF and AU can be written");
  }
  return SF_FORMAT_WAV;
}

int EncodingOf(int container, int bits) {
  switch (bits) {
    case 0:
      return container == SF_FORMAT_FLAC ? SF_FORMAT_PCM_24 : SF_FORMAT_FLOAT;
    case 8:
      return container == SF_FORMAT_WAV ? SF_FORMAT_PCM_U8 : SF_FORMAT_PCM_S8;
    case 16:
      return SF_FORMAT_PCM_16;
    case 24:
      return SF_FORMAT_PCM_24;
    case 32:
      return SF_FORMAT_PCM_32;
    default:
      Refuse("a sample cannot have ", bits, " bits");
  }
}

}  // namespace

struct AudioReader::State {
  // Appends up to `frames` of the file's frames, at its own rate, and says whether it has more.
  bool Decode(int64_t frames, std::vector<float>& to) {
    frames = std::min<int64_t>(frames, (1 << 16) / info.channels);
    raw.resize(frames * info.channels);
    const int64_t got = sf_readf_float(file.get(), raw.data(), frames);
    raw.resize(got * info.channels);
    RequireFiniteSamples(raw, info.channels, position);
    position += got;
    const int64_t merged = info.channels / channels;
    for (auto at = raw.begin(); at != raw.end(); at += merged) {
      to.push_back(static_cast<float>(std::accumulate(at + 1, at + merged, double{*at}) /
                                      static_cast<double>(merged)));
    }
    const int error = sf_error(file.get());
    if (got == frames && error == SF_ERR_NO_ERROR) return true;
    if (error != SF_ERR_NO_ERROR) {
      Refuse("it is damaged or cut short after frame ", position, ": ", sf_strerror(file.get()));
    }
    // What is written to a pipe has a header that cannot know its length.
    const bool promised = info.frames != SF_COUNT_MAX && position < info.frames;
    if (info.seekable != 0 && (promised || ChunkOverruns(file.get()))) {
      LogWarning(Text(name, ": it is cut short; its header promises more than the ", position,
                      " frames that it has"));
    }
    return false;
  }

  // Appends some frames at the new rate, perhaps none, and says whether there are more.
  bool Resample(std::vector<float>& to) {
    unsampled.clear();
    if (decoding) decoding = Decode(kResamplerBlock, unsampled);
    if (unsampled.empty() && decoding) return true;
    const size_t room = kResamplerBlock * (sample_rate / info.samplerate + 1);
    const size_t before = to.size();
    to.resize(before + room * channels);
    size_t made = 0;
    // With no input it drains.
    const soxr_error_t error =
        soxr_process(resampler.get(), unsampled.empty() ? nullptr : unsampled.data(),
                     unsampled.size() / channels, nullptr, &to[before], room, &made);
    if (error != nullptr) Refuse("cannot resample it: ", error);
    to.resize(before + made * channels);
    return !unsampled.empty() || made > 0;
  }

  std::string name;
  SF_INFO info = {};
  SoundFile file = {nullptr, sf_close};
  std::unique_ptr<soxr, void (*)(soxr_t)> resampler = {nullptr, soxr_delete};
  int64_t sample_rate = 0;
  int64_t channels = 0;
  int64_t position = 0;  // In the file's frames.
  bool decoding = true;
  bool more = true;
  absl::Status status;  // A failure lasts.
  std::vector<float> raw;
  std::vector<float> unsampled;
  std::vector<float> ready;
  int64_t given = 0;  // How many of `ready` the last `Read` gave.
};

AudioReader::AudioReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
AudioReader::AudioReader(AudioReader&& other) noexcept = default;
AudioReader& AudioReader::operator=(AudioReader&& other) noexcept = default;
AudioReader::~AudioReader() = default;

int64_t AudioReader::sample_rate() const { return state_->sample_rate; }
int64_t AudioReader::channels() const { return state_->channels; }

absl::StatusOr<AudioReader> AudioReader::Open(const std::string& path,
                                              const ReadAudioOptions& options) {
  auto state = std::make_unique<State>();
  State& s = *state;
  s.name = internal::Location::File(path).name;
  const absl::Status status = internal::Guard(s.name, [&] {
    s.file = OpenSoundFile(OpenDescriptor(path), SFM_READ, s.info, "cannot read it as audio");
    const int64_t own = s.info.samplerate;
    s.sample_rate = options.sample_rate == 0 ? own : options.sample_rate;
    s.channels = options.mono ? 1 : s.info.channels;
    if (s.sample_rate == own) return;
    if (s.sample_rate > own * kMaxRatio || own > std::max<int64_t>(s.sample_rate, 0) * kMaxRatio) {
      Refuse("its sample rate, ", own, " Hz, is too far from ", s.sample_rate, " Hz to resample");
    }
    soxr_error_t error = nullptr;
    s.resampler.reset(soxr_create(static_cast<double>(own), static_cast<double>(s.sample_rate),
                                  s.channels, &error, nullptr, nullptr, nullptr));
    if (error != nullptr) Refuse("cannot resample it: ", error);
  });
  if (!status.ok()) return status;
  return AudioReader(std::move(state));
}

absl::StatusOr<absl::Span<const float>> AudioReader::Read(int64_t frames) {
  internal::Require(frames > 0, "AudioReader::Read", "cannot read ", frames, " frames");
  State& s = *state_;
  if (!s.status.ok()) return s.status;
  s.ready.erase(s.ready.begin(), s.ready.begin() + s.given);
  const auto held = [&] { return std::ssize(s.ready) / s.channels; };
  s.status = internal::Guard(s.name, [&] {
    while (s.more && held() < frames) {
      s.more = s.resampler ? s.Resample(s.ready) : s.Decode(frames - held(), s.ready);
    }
  });
  if (!s.status.ok()) return s.status;
  s.given = std::min(frames, held()) * s.channels;
  return absl::MakeConstSpan(s.ready).first(s.given);
}

absl::StatusOr<Audio> ReadAudio(const std::string& path, const ReadAudioOptions& options) {
  absl::StatusOr<AudioReader> opened = AudioReader::Open(path, options);
  if (!opened.ok()) return opened.status();
  const int64_t channels = opened->channels();
  const int64_t most = std::clamp<int64_t>(options.max_samples / channels, 0, INT64_MAX - 1);
  const absl::StatusOr<absl::Span<const float>> samples = opened->Read(most + 1);
  if (!samples.ok()) return samples.status();
  const int64_t frames = std::ssize(*samples) / channels;
  if (frames > most) {
    return absl::ResourceExhaustedError(Text(internal::Location::File(path).name,
                                             ": it has more than ", options.max_samples,
                                             " samples, which is too long to hold at once"));
  }
  const Tensor all =
      Tensor::From<float>(*samples, options.mono ? Shape{frames} : Shape{frames, channels});
  return Audio{all.WithLoD(LoD::FromLengths({{frames}})), opened->sample_rate()};
}

struct AudioWriter::State {
  std::string name;
  int64_t channels = 0;
  int64_t position = 0;
  int64_t most = INT64_MAX;  // Frames.
  SoundFile file = {nullptr, sf_close};
};

AudioWriter::AudioWriter(std::unique_ptr<State> state) : state_(std::move(state)) {}
AudioWriter::AudioWriter(AudioWriter&& other) noexcept = default;
AudioWriter& AudioWriter::operator=(AudioWriter&& other) noexcept = default;
AudioWriter::~AudioWriter() = default;

absl::StatusOr<AudioWriter> AudioWriter::Open(const std::string& path, int64_t sample_rate,
                                              int64_t channels, const WriteAudioOptions& options) {
  auto state = std::make_unique<State>(State{path == "-" ? "<stdout>" : path, channels});
  const absl::Status status = internal::Guard(state->name, [&] {
    const int container = ContainerOf(path);
    SF_INFO info = {.samplerate = static_cast<int>(sample_rate),
                    .channels = static_cast<int>(channels),
                    .format = container | EncodingOf(container, options.bits)};
    if (sample_rate <= 0 || sample_rate > INT_MAX || info.channels != channels ||
        sf_format_check(&info) == 0) {
      Refuse("the format cannot hold ", channels, " channels at ", sample_rate, " Hz",
             options.bits > 0 ? Text(" in ", options.bits, " bits") : "");
    }
    if (container == SF_FORMAT_WAV || container == SF_FORMAT_AIFF) {
      state->most = kMaxChunkBytes / channels / (options.bits == 0 ? 4 : options.bits / 8);
    }
    const int number = path == "-"
                           ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                           : open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (number < 0) internal::FailSystem("write it");
    state->file = OpenSoundFile(number, SFM_WRITE, info, "cannot write it");
    // That chunk holds the time, so equal samples would give different files.
    sf_command(state->file.get(), SFC_SET_ADD_PEAK_CHUNK, nullptr, SF_FALSE);
    sf_command(state->file.get(), SFC_SET_CLIPPING, nullptr, SF_TRUE);
    // FLAC would otherwise have no header until its first frame.
    if (container == SF_FORMAT_FLAC)
      sf_command(state->file.get(), SFC_UPDATE_HEADER_NOW, nullptr, 0);
  });
  if (!status.ok()) return status;
  return AudioWriter(std::move(state));
}

absl::Status AudioWriter::Write(absl::Span<const float> samples) {
  State& s = *state_;
  return internal::Guard(s.name, [&] {
    if (s.file == nullptr) Refuse("it is closed");
    const int64_t frames = std::ssize(samples) / s.channels;
    if (frames * s.channels != std::ssize(samples)) {
      Refuse(samples.size(), " samples are not whole frames of ", s.channels, " channels");
    }
    if (frames > s.most - s.position) Refuse("the format holds at most 4 GiB; use FLAC or AU");
    RequireFiniteSamples(samples, s.channels, s.position);
    if (sf_writef_float(s.file.get(), samples.data(), frames) != frames) {
      Refuse("cannot write it: ", sf_strerror(s.file.get()));
    }
    s.position += frames;
  });
}

absl::Status AudioWriter::Close() {
  return internal::Guard(state_->name, [&] {
    const int error = state_->file == nullptr ? 0 : sf_close(state_->file.release());
    if (error != 0) Refuse("cannot write it: ", sf_error_number(error));
  });
}

absl::Status WriteAudio(const std::string& path, const Audio& audio,
                        const WriteAudioOptions& options) {
  const Tensor& x = audio.samples;
  // Before the old file is lost.
  absl::Status status = internal::Guard(path, [&] {
    if (!x.defined() || x.dtype() != DType::kFloat32 || x.rank() < 1 || x.rank() > 2) {
      Refuse("the samples must be float32 [frames] or [frames, channels]");
    }
    RequireFiniteSamples(x.data<float>(), x.shape().cols(), 0);
  });
  if (!status.ok()) return status;
  absl::StatusOr<AudioWriter> writer =
      AudioWriter::Open(path, audio.sample_rate, x.shape().cols(), options);
  if (!writer.ok()) return writer.status();
  status = writer->Write(x.data<float>());
  status.Update(writer->Close());
  return status;
}

}  // namespace lode
