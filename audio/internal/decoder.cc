#include "lode/audio/internal/decoder.h"

#include <algorithm>
#include <type_traits>
#include <utility>

namespace lode::internal {
namespace {

template <class Sample>
void Interleave(const AVFrame& frame, std::vector<float>& block) {
  const int64_t channels = frame.ch_layout.nb_channels;
  const bool planar = av_sample_fmt_is_planar(static_cast<AVSampleFormat>(frame.format)) != 0;
  constexpr float kFullScale =
      std::is_integral_v<Sample> ? static_cast<float>(uint64_t{1} << (8 * sizeof(Sample) - 1)) : 1;
  constexpr float kZero = std::is_unsigned_v<Sample> ? kFullScale : 0;
  block.resize(frame.nb_samples * channels);
  for (int64_t c = 0; c < channels; ++c) {
    const auto* own = reinterpret_cast<const Sample*>(frame.extended_data[planar ? c : 0]);
    for (int64_t i = 0; i < frame.nb_samples; ++i) {
      const auto value = static_cast<float>(own[planar ? i : i * channels + c]);
      block[i * channels + c] = (value - kZero) / kFullScale;
    }
  }
}

}  // namespace

AudioDecoder::AudioDecoder(const std::string& path, std::function<bool()> stop)
    : input_(Location::File(path)), packets_(input_, std::move(stop)) {
  const AVPacket* first = packets_.Next();
  OpenCodec(/*with_header=*/true);
  rate_ = codec_->sample_rate;
  channels_ = codec_->ch_layout.nb_channels;
  Send(first);
  Advance();
  first_rate_ = rate_;
}

void AudioDecoder::OpenCodec(bool with_header) {
  const AVStream& stream = packets_.stream();
  const AVCodec* kind = avcodec_find_decoder(stream.codecpar->codec_id);
  if (kind == nullptr) {
    Refuse("FFmpeg has no decoder for its encoding, ", avcodec_get_name(stream.codecpar->codec_id));
  }
  codec_ = QuietCodec(kind);
  int code = with_header ? avcodec_parameters_to_context(codec_.get(), stream.codecpar) : 0;
  codec_->pkt_timebase = stream.time_base;
  // Otherwise a frame that fails its checksum is decoded all the same.
  if (kind->id == AV_CODEC_ID_FLAC) codec_->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
  if (code >= 0) code = avcodec_open2(codec_.get(), kind, nullptr);
  if (code < 0) Refuse("cannot read it as audio: ", AvMessage(code));
}

void AudioDecoder::Send(const AVPacket* packet) {
  if (packet != nullptr && packet->size == 0) return;  // The codec would take it for the end.
  drained_ = packet == nullptr;
  const int code = avcodec_send_packet(codec_.get(), packet);
  if (code >= 0) return;
  // Where FLAC files were joined, the first one's header no longer holds. A frame has its own.
  if (codec_->codec_id == AV_CODEC_ID_FLAC) {
    AvPointer<AVCodecContext> usual = std::move(codec_);
    OpenCodec(/*with_header=*/false);
    if (avcodec_send_packet(codec_.get(), packet) >= 0) return;
    codec_ = std::move(usual);
  }
  fault_ = code;
  ++faults_;
}

void AudioDecoder::Advance() {
  if (!block_.empty()) position_ += std::ssize(block_) / channels_;
  block_.clear();
  while (block_.empty()) {
    const int code = avcodec_receive_frame(codec_.get(), frame_.get());
    if (code >= 0) {
      TakeFrame();
      continue;
    }
    if (code != AVERROR(EAGAIN) && code != AVERROR_EOF) {
      fault_ = code;
      ++faults_;
    }
    if (drained_) return End();
    Send(packets_.Next());
  }
}

void AudioDecoder::WarnOfFaults() {
  if (std::exchange(warned_, true)) return;
  input_.Warn(0, "some bytes after frame ", position_,
              " are left out: they are damaged, or two files were joined there");
}

void AudioDecoder::TakeFrame() {
  if (std::exchange(faults_, 0) > 0) WarnOfFaults();
  rate_ = codec_->sample_rate;  // The frame's own lags by one where MP3 changes it.
  channels_ = frame_->ch_layout.nb_channels;
  if (rate_ <= 0 || channels_ <= 0) Refuse("it has ", channels_, " channels at ", rate_, " Hz");
  frame_->nb_samples = static_cast<int>(
      std::clamp<int64_t>(packets_.most_frames() - position_, 0, frame_->nb_samples));
  switch (av_get_packed_sample_fmt(static_cast<AVSampleFormat>(frame_->format))) {
    case AV_SAMPLE_FMT_U8:
      return Interleave<uint8_t>(*frame_, block_);
    case AV_SAMPLE_FMT_S16:
      return Interleave<int16_t>(*frame_, block_);
    case AV_SAMPLE_FMT_S32:
      return Interleave<int32_t>(*frame_, block_);
    case AV_SAMPLE_FMT_S64:
      return Interleave<int64_t>(*frame_, block_);
    case AV_SAMPLE_FMT_FLT:
      Interleave<float>(*frame_, block_);
      break;
    default:
      Interleave<double>(*frame_, block_);
  }
  RequireFiniteSamples(block_, channels_, position_);
}

void AudioDecoder::End() {
  if (position_ == 0 && faults_ > 0) Refuse("cannot read it as audio: ", AvMessage(fault_));
  if (rate_ <= 0 || channels_ <= 0) Refuse("cannot read it as audio: it has no frames");
  if (faults_ > 1) WarnOfFaults();  // One is a tag, or a cut that shows in the length.
  packets_.CheckEnd(position_, position_ > 0 ? first_rate_ : rate_);
}

}  // namespace lode::internal
