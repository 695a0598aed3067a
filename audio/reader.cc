// `AudioReader` and `ReadAudio`: a decoder's blocks, mixed, resampled and cut to size.
#include <soxr.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "lode/audio/audio.h"
#include "lode/audio/internal/being_read.h"
#include "lode/audio/internal/decoder.h"

namespace lode {
namespace {

using internal::Refuse;

// The frames that the resampler is fed at a time. Fixed, so that its result does not depend on the
// format's blocks; short, since a live pipe must fill it.
constexpr int64_t kResamplerBlock = 256;
// Beyond this ratio a header is more likely wrong than meant.
constexpr int64_t kMaxRatio = 100;

// From one rate to another, which may be the same.
class Resampler {
 public:
  Resampler(int64_t from, int64_t to, int64_t channels)
      : from_(from), to_(to), channels_(channels) {
    if (from == to) return;
    if (to > from * kMaxRatio || from > std::max<int64_t>(to, 0) * kMaxRatio) {
      Refuse("its sample rate, ", from, " Hz, is too far from ", to, " Hz to resample");
    }
    soxr_error_t error = nullptr;
    soxr_.reset(soxr_create(static_cast<double>(from), static_cast<double>(to), channels, &error,
                            nullptr, nullptr, nullptr));
    if (error != nullptr) Refuse("cannot resample it: ", error);
  }

  int64_t from() const { return from_; }

  // Both append to `made` the frames that they complete.
  void Push(absl::Span<const float> samples, std::vector<float>& made) {
    std::vector<float>& next = soxr_ ? waiting_ : made;
    next.insert(next.end(), samples.begin(), samples.end());
    const int64_t size = kResamplerBlock * channels_;
    int64_t used = 0;
    for (; std::ssize(waiting_) - used >= size; used += size) {
      Process(&waiting_[used], kResamplerBlock, made);
    }
    waiting_.erase(waiting_.begin(), waiting_.begin() + used);
  }
  void Finish(std::vector<float>& made) {
    if (!waiting_.empty()) Process(waiting_.data(), waiting_.size() / channels_, made);
    while (soxr_ && Process(nullptr, 0, made) > 0) continue;
  }

 private:
  // With no input it drains. Returns the number of frames made.
  size_t Process(const float* samples, size_t frames, std::vector<float>& made) {
    const size_t room = kResamplerBlock * (to_ / from_ + 1);
    const size_t before = made.size();
    made.resize(before + room * channels_);
    size_t count = 0;
    const soxr_error_t error =
        soxr_process(soxr_.get(), samples, frames, nullptr, &made[before], room, &count);
    if (error != nullptr) Refuse("cannot resample it: ", error);
    made.resize(before + count * channels_);
    return count;
  }

  int64_t from_;
  int64_t to_;
  int64_t channels_;
  std::unique_ptr<soxr, void (*)(soxr_t)> soxr_ = {nullptr, soxr_delete};
  std::vector<float> waiting_;
};

// Averages channels into one, and notices if they cancel.
class MonoMixer {
 public:
  absl::Span<const float> Mix(absl::Span<const float> samples, int64_t channels) {
    if (channels == 1) return samples;
    mixed_.clear();
    for (const float* frame = samples.begin(); frame != samples.end(); frame += channels) {
      const double sum = std::accumulate(frame + 1, frame + channels, double{*frame});
      mixed_.push_back(static_cast<float>(sum / static_cast<double>(channels)));
      together_ += sum * sum;
      apart_ += std::inner_product(frame, frame + channels, frame, 0.0);
    }
    return mixed_;
  }

  // The energies of unrelated channels add up, and those of like ones come to more.
  bool Cancels() const { return together_ < 0.25 * apart_; }

 private:
  std::vector<float> mixed_;
  double together_ = 0;
  double apart_ = 0;
};

}  // namespace

struct AudioReader::State {
  State(const std::string& path, const ReadAudioOptions& options)
      : mark(path),
        decoder(path, options.stop),
        mono(options.mono),
        sample_rate(options.sample_rate == 0 ? decoder.rate() : options.sample_rate),
        channels(mono ? 1 : decoder.channels()),
        resampler(decoder.rate(), sample_rate, channels) {}

  // Adds the next block to `ready`, and says whether there may be more.
  bool TakeBlock() {
    if (std::exchange(started, true)) decoder.Advance();
    const bool ended = decoder.block().empty();
    // A pipe may never end.
    if ((ended || decoder.position() > 60 * int64_t{decoder.rate()}) && mixer.Cancels() &&
        !std::exchange(warned, true)) {
      decoder.input().Warn(0, "its channels are of opposite sign, and their average is nearly ",
                           "silent; read it with mono = false, and take one of them");
    }
    if (ended || decoder.rate() != resampler.from()) resampler.Finish(ready);
    if (ended) return false;
    if (decoder.rate() != resampler.from()) resampler = {decoder.rate(), sample_rate, channels};
    if (!mono && decoder.channels() != channels) {
      Refuse("it changes from ", channels, " channels to ", decoder.channels(), " after frame ",
             decoder.position(), ", so it can be read only as mono");
    }
    resampler.Push(mono ? mixer.Mix(decoder.block(), decoder.channels()) : decoder.block(), ready);
    return true;
  }

  const internal::BeingRead mark;
  internal::AudioDecoder decoder;
  const bool mono;
  const int64_t sample_rate;
  const int64_t channels;
  MonoMixer mixer;
  Resampler resampler;
  bool started = false;
  bool more = true;
  bool warned = false;
  absl::Status status;  // A failure lasts.
  std::vector<float> ready;
  int64_t given = 0;  // How many of `ready` earlier calls of `Read` gave.
};

AudioReader::AudioReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
AudioReader::AudioReader(AudioReader&& other) noexcept = default;
AudioReader& AudioReader::operator=(AudioReader&& other) noexcept = default;
AudioReader::~AudioReader() = default;

int64_t AudioReader::sample_rate() const { return state_->sample_rate; }
int64_t AudioReader::channels() const { return state_->channels; }
bool AudioReader::live() const { return state_->decoder.input().size() < 0; }

absl::StatusOr<AudioReader> AudioReader::Open(const std::string& path,
                                              const ReadAudioOptions& options) {
  std::unique_ptr<State> state;
  const absl::Status status = internal::Guard(
      internal::Location::File(path).name, [&] { state = std::make_unique<State>(path, options); });
  if (!status.ok()) return status;
  return AudioReader(std::move(state));
}

absl::StatusOr<absl::Span<const float>> AudioReader::Read(int64_t frames) {
  internal::Require(frames > 0, "AudioReader::Read", "cannot read ", frames, " frames");
  State& s = *state_;
  if (!s.status.ok()) return s.status;
  const auto held = [&] { return (std::ssize(s.ready) - s.given) / s.channels; };
  s.status = internal::Guard(s.decoder.input().name(), [&] {
    while (s.more && held() < frames) {
      s.ready.erase(s.ready.begin(), s.ready.begin() + std::exchange(s.given, 0));
      s.more = s.TakeBlock();
    }
  });
  if (!s.status.ok()) return s.status;
  const auto block =
      absl::MakeConstSpan(s.ready).subspan(s.given, std::min(frames, held()) * s.channels);
  s.given += std::ssize(block);
  return block;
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
    return absl::ResourceExhaustedError(
        internal::Text(internal::Location::File(path).name, ": it has more than ",
                       options.max_samples, " samples, which is too long to hold at once"));
  }
  const Tensor all =
      Tensor::From<float>(*samples, options.mono ? Shape{frames} : Shape{frames, channels});
  return Audio{all.WithLoD(LoD::FromLengths({{frames}})), opened->sample_rate()};
}

}  // namespace lode
