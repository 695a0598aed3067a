// `AudioWriter` and `WriteAudio`.
#include <algorithm>
#include <climits>
#include <cmath>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "lode/audio/audio.h"
#include "lode/audio/internal/being_read.h"
#include "lode/audio/internal/ffmpeg.h"
#include "lode/data/internal/output.h"
#include "lode/framework/float_mode.h"

namespace lode {
namespace {

using internal::AvOwned;
using internal::AvPointer;
using internal::Refuse;

// The 32-bit sizes of AIFF, less room for the header. A WAV file that outgrows its own becomes
// RF64.
constexpr int64_t kMaxAiffBytes = UINT32_MAX - (1 << 16);
// The most frames in a packet, if the codec does not say.
constexpr int kPacketFrames = 4096;

// FFmpeg's name for it.
std::string ContainerOf(const std::string& path) {
  const auto ends = [&](const char* ending) { return absl::EndsWithIgnoreCase(path, ending); };
  if (path == "-" || ends(".au")) return "au";
  if (ends(".flac")) return "flac";
  if (ends(".aiff") || ends(".aif")) return "aiff";
  for (const char* other : {".aac", ".caf", ".m4a", ".mp3", ".mp4", ".ogg", ".opus", ".webm"}) {
    if (ends(other)) Refuse("only WAV, FLAC, AIFF and AU can be written");
  }
  return "wav";
}

// The same for the codec. 0 bits are floats.
std::string CodecOf(const std::string& container, int bits) {
  if (container == "flac") return container;
  if (bits == 8) return container == "wav" ? "pcm_u8" : "pcm_s8";
  return internal::Text("pcm_", bits == 0 ? 'f' : 's', bits == 0 ? 32 : bits,
                        container == "wav" ? "le" : "be");
}

// Rounds to `bits` and clips, in the high bits of a `Sample`.
template <class Sample>
void Quantize(absl::Span<const float> samples, int bits, uint8_t* bytes) {
  const internal::FloatMode mode;
  const double full = std::exp2(bits - 1);
  const double step = std::exp2(8 * static_cast<int>(sizeof(Sample)) - bits);
  const double zero = std::is_unsigned_v<Sample> ? full : 0;
  std::ranges::transform(samples, reinterpret_cast<Sample*>(bytes), [&](float x) {
    return static_cast<Sample>(std::clamp(std::rint(x * full), -full, full - 1) * step + zero);
  });
}

class AudioSink final : public internal::AvBytes {
 public:
  explicit AudioSink(internal::Output& output)
      : AvBytes(/*writes=*/true, output.seekable()), output_(output) {}

 private:
  size_t Transfer(char* bytes, size_t count) override {
    output_.Write({bytes, count});
    return count;
  }
  void Seek(int64_t position) override { output_.Seek(position); }

  internal::Output& output_;
};

// One file, from its header to its commit. Its members throw `FileError`.
class AudioEncoder {
 public:
  AudioEncoder(const std::string& path, int64_t rate, int64_t channels, int bits)
      : container_(ContainerOf(path)),
        bits_(bits == 0 && container_ == "flac" ? 24 : bits),
        channels_(channels),
        codec_(OpenCodec(rate)),
        output_(path == "-" ? "/dev/stdout" : path),
        sink_(output_),
        format_(internal::QuietFormat(sink_)) {
    if (container_ == "aiff" && !output_.seekable()) {
      Refuse("AIFF needs its length in its header, so it cannot go to a pipe; use WAV or AU");
    }
    format_->oformat = av_guess_format(container_.c_str(), nullptr, nullptr);
    format_->flags |= AVFMT_FLAG_BITEXACT;  // It would name FFmpeg's version.
    format_->flush_packets = output_.seekable() ? 0 : 1;
    AVStream* stream = avformat_new_stream(format_.get(), nullptr);
    if (stream == nullptr) throw std::bad_alloc();
    Check(avcodec_parameters_from_context(stream->codecpar, codec_.get()));
    AVDictionary* options = nullptr;
    if (output_.seekable()) av_dict_set(&options, "rf64", "auto", 0);
    const int code = avformat_write_header(format_.get(), &options);
    av_dict_free(&options);
    Check(code);
  }

  void Write(absl::Span<const float> samples) {
    if (samples.size() % channels_ != 0) {
      Refuse(samples.size(), " samples are not whole frames of ", channels_, " channels");
    }
    const int64_t before = encoded_ * channels_ + std::ssize(waiting_);
    if (container_ == "aiff" &&
        before + std::ssize(samples) > kMaxAiffBytes / (bits_ == 0 ? 4 : bits_ / 8)) {
      Refuse("AIFF holds at most 4 GiB; use WAV, FLAC or AU");
    }
    internal::RequireFiniteSamples(samples, channels_, before / channels_);
    const bool fixed = codec_->frame_size > 0;
    const size_t packet = (fixed ? codec_->frame_size : kPacketFrames) * channels_;
    while (!samples.empty()) {
      const absl::Span<const float> part = samples.subspan(0, packet - waiting_.size());
      waiting_.insert(waiting_.end(), part.begin(), part.end());
      samples.remove_prefix(part.size());
      if (!fixed || waiting_.size() == packet) EncodeWaiting();
    }
  }

  void Commit() {
    if (!waiting_.empty()) EncodeWaiting();
    Send(nullptr);
    if (encoded_ == 0 && container_ == "wav") {
      // With no packet at all, FFmpeg would write that there is one frame.
      const AvPointer<AVPacket> empty = AvOwned(av_packet_alloc());
      empty->pts = empty->dts = 0;
      Check(av_write_frame(format_.get(), empty.get()));
    }
    Check(av_write_trailer(format_.get()));
    avio_flush(sink_.io());
    sink_.Rethrow();
    output_.Commit();
  }

 private:
  AvPointer<AVCodecContext> OpenCodec(int64_t rate) const {
    if (bits_ < 0 || bits_ > 32 || bits_ % 8 != 0) Refuse("a sample cannot have ", bits_, " bits");
    const AVCodec* kind = avcodec_find_encoder_by_name(CodecOf(container_, bits_).c_str());
    const bool flac = container_ == "flac";
    AvPointer<AVCodecContext> codec = internal::QuietCodec(kind);
    codec->flags |= AV_CODEC_FLAG_BITEXACT;
    codec->sample_rate = static_cast<int>(rate);
    codec->time_base = {1, codec->sample_rate};
    codec->ch_layout = {AV_CHANNEL_ORDER_UNSPEC, static_cast<int>(channels_)};
    codec->bits_per_raw_sample = flac ? std::max(bits_, 16) : bits_;
    codec->sample_fmt = AV_SAMPLE_FMT_FLT;
    if (bits_ > 0) codec->sample_fmt = bits_ > 16 ? AV_SAMPLE_FMT_S32 : AV_SAMPLE_FMT_S16;
    if (bits_ == 8 && !flac) codec->sample_fmt = AV_SAMPLE_FMT_U8;
    if (rate <= 0 || rate > INT_MAX || channels_ <= 0 || channels_ > INT_MAX ||
        (flac && bits_ == 32) || avcodec_open2(codec.get(), kind, nullptr) < 0) {
      Refuse("the format cannot hold ", channels_, " channels at ", rate, " Hz",
             bits_ > 0 ? internal::Text(" in ", bits_, " bits") : "");
    }
    return codec;
  }

  void Check(int code) const {
    sink_.Rethrow();
    if (code < 0) Refuse("cannot write it: ", internal::AvMessage(code));
  }

  void EncodeWaiting() {
    const AvPointer<AVFrame> frame = AvOwned(av_frame_alloc());
    frame->format = codec_->sample_fmt;
    frame->nb_samples = static_cast<int>(std::ssize(waiting_) / channels_);
    frame->pts = encoded_;
    Check(av_channel_layout_copy(&frame->ch_layout, &codec_->ch_layout));
    Check(av_frame_get_buffer(frame.get(), 0));
    uint8_t* bytes = frame->data[0];
    if (frame->format == AV_SAMPLE_FMT_U8) Quantize<uint8_t>(waiting_, bits_, bytes);
    if (frame->format == AV_SAMPLE_FMT_S16) Quantize<int16_t>(waiting_, bits_, bytes);
    if (frame->format == AV_SAMPLE_FMT_S32) Quantize<int32_t>(waiting_, bits_, bytes);
    if (bits_ == 0) std::ranges::copy(waiting_, reinterpret_cast<float*>(bytes));
    encoded_ += frame->nb_samples;
    waiting_.clear();
    Send(frame.get());
  }

  // Null ends the stream.
  void Send(const AVFrame* frame) {
    Check(avcodec_send_frame(codec_.get(), frame));
    const AvPointer<AVPacket> packet = AvOwned(av_packet_alloc());
    int code = 0;
    while ((code = avcodec_receive_packet(codec_.get(), packet.get())) >= 0) {
      Check(av_write_frame(format_.get(), packet.get()));
    }
    if (code != AVERROR(EAGAIN) && code != AVERROR_EOF) Check(code);
  }

  const std::string container_;
  const int bits_;
  const int64_t channels_;
  AvPointer<AVCodecContext> codec_;
  internal::Output output_;
  AudioSink sink_;
  AvPointer<AVFormatContext> format_;
  std::vector<float> waiting_;  // For a packet to fill.
  int64_t encoded_ = 0;         // Frames.
};

}  // namespace

struct AudioWriter::State {
  ~State() {
    if (!encoder || std::uncaught_exceptions() > exceptions) return;
    // A program that returns early, on an error, must not put part of a recording in its place.
    if (in_place || internal::BeingRead::Is(name)) {
      LogWarning(name +
                 ": it stays as it was, since only Close replaces a file that is being read");
    } else if (!Run([&] { encoder->Commit(); }).ok()) {
      LogWarning(std::string(status.message()));
    }
  }

  // A failure lasts, and drops the draft.
  absl::Status Run(absl::FunctionRef<void()> action) {
    if (status.ok()) status = internal::Guard(name, action);
    if (!status.ok()) encoder.reset();
    return status;
  }

  std::string name;
  bool in_place = false;
  const int exceptions = std::uncaught_exceptions();
  std::optional<AudioEncoder> encoder;
  absl::Status status;
};

AudioWriter::AudioWriter(std::unique_ptr<State> state) : state_(std::move(state)) {}
AudioWriter::AudioWriter(AudioWriter&& other) noexcept = default;
AudioWriter& AudioWriter::operator=(AudioWriter&& other) noexcept = default;
AudioWriter::~AudioWriter() = default;

absl::StatusOr<AudioWriter> AudioWriter::Open(const std::string& path, int64_t sample_rate,
                                              int64_t channels, const WriteAudioOptions& options) {
  auto state = std::make_unique<State>();
  state->name = path == "-" ? "<stdout>" : path;
  state->in_place = internal::BeingRead::Is(path);
  const absl::Status status =
      state->Run([&] { state->encoder.emplace(path, sample_rate, channels, options.bits); });
  if (!status.ok()) return status;
  return AudioWriter(std::move(state));
}

absl::Status AudioWriter::Write(absl::Span<const float> samples) {
  return state_->Run([&] {
    if (!state_->encoder) Refuse("it is closed");
    state_->encoder->Write(samples);
  });
}

absl::Status AudioWriter::Close() {
  return state_->Run([&] {
    if (state_->encoder) state_->encoder->Commit();
    state_->encoder.reset();
  });
}

void AudioWriter::Discard() { state_->encoder.reset(); }

absl::Status WriteAudio(const std::string& path, const Audio& audio,
                        const WriteAudioOptions& options) {
  const Tensor& x = audio.samples;
  if (!x.defined() || x.dtype() != DType::kFloat32 || x.rank() < 1 || x.rank() > 2) {
    return absl::InvalidArgumentError(
        path + ": the samples must be float32 [frames] or [frames, channels]");
  }
  absl::StatusOr<AudioWriter> writer =
      AudioWriter::Open(path, audio.sample_rate, x.shape().cols(), options);
  if (!writer.ok()) return writer.status();
  absl::Status status = writer->Write(x.data<float>());
  status.Update(writer->Close());
  return status;
}

}  // namespace lode
