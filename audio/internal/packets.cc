#include "lode/audio/internal/packets.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

namespace lode::internal {
namespace {

// Those that hold their own audio. The rest of FFmpeg's include playlists, which name other files
// and URLs, and formats with no header, which plain samples can be mistaken for.
constexpr const char* kAudioFormats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,eac3,epaf,flac,flv,iff,ircam,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,pvf,sds,shn,sox,tta,voc,w64,wav,wv,wve";
// FFmpeg gives a score of 1 for a few bytes that could start a frame of MPEG.
constexpr int kLeastProbeScore = 2;
// A lossy stream's length may count the frames that its encoder added at each end.
constexpr int64_t kLossyPadding = 4096;
// Some programs add an ID3 tag or padding after a WAV file's end.
constexpr int64_t kLongestStrayTag = 4096;
constexpr size_t kLongestOggPage = 65'307;

// Whether the last page in `tail` is whole, and marked as the last of its stream (RFC 3533).
bool EndsOggStream(std::string_view tail) {
  constexpr size_t kFlags = 5;
  constexpr size_t kSegments = 26;
  const size_t start = tail.rfind(std::string_view("OggS\0", 5));
  if (start == std::string_view::npos) return true;  // A long tag follows it.
  const absl::Span page(reinterpret_cast<const uint8_t*>(&tail[start]), tail.size() - start);
  if (page.size() <= kSegments) return false;
  const auto sizes = page.subspan(kSegments + 1, page[kSegments]);
  const size_t size = std::accumulate(sizes.begin(), sizes.end(), kSegments + 1 + page[kSegments]);
  return (page[kFlags] & 4) != 0 && page.size() >= size;
}

}  // namespace

AudioPackets::AudioPackets(Input& input, std::function<bool()> stop)
    : AvBytes(/*writes=*/false, /*seekable=*/input.size() >= 0),
      input_(input),
      stop_(std::move(stop)),
      size_(std::max<int64_t>(input.size(), 0)),
      format_(QuietFormat(*this)) {
  const AVInputFormat* kind = Probe();
  // These may have their index after their samples.
  if (input.size() < 0 && av_match_list(kind->name, "iff,mov", ',') > 0) HoldPipe();
  Open(kind);
  ChooseStream();
  MendByteOrder();
  DoubtLength();
}

size_t AudioPackets::Transfer(char* bytes, size_t count) {
  if (held_at_ >= 0) {
    count = tail_.copy(bytes, count, held_at_);
    held_at_ += static_cast<int64_t>(count);
    return count;
  }
  // After a WAV header FFmpeg grows its buffer, to look for S/PDIF in 64 KiB of samples. A live
  // pipe would take seconds to give those.
  if (in_wav_header_ && io()->buffer_size > 1 << 16 && input_.size() < 0) return 0;
  while (stop_ && !stopped_) {
    stopped_ = stop_();
    if (!stopped_ && input_.Ready(/*milliseconds=*/20)) break;
  }
  if (stopped_) return 0;
  count = input_.ReadSome(bytes, count);
  if (input_.size() < 0) size_ += static_cast<int64_t>(count);
  const bool opened = !head_.empty();
  if (opened && tail_.size() > 4 * kLongestOggPage) tail_.erase(0, tail_.size() - kLongestOggPage);
  tail_.append(bytes, count);
  return count;
}

void AudioPackets::Seek(int64_t position) {
  // A header may point anywhere, and the system refuses to go far beyond the end.
  position = std::min(position, size_);
  if (held_at_ >= 0) {
    held_at_ = position;
  } else {
    input_.Seek(position);
  }
}

int64_t AudioPackets::Size() const {
  // FFmpeg passes on the length in a WAV header only if the file is large enough for it.
  if (in_wav_header_) return INT64_MAX;
  return io()->seekable != 0 ? size_ : 0;
}

bool AudioPackets::Is(const char* format) const {
  return format_->iformat == av_find_input_format(format);
}

const AVInputFormat* AudioPackets::Probe() {
  const AVInputFormat* kind = nullptr;
  const int score = av_probe_input_buffer2(io(), &kind, "", format_.get(), 0, 0);
  Rethrow();
  if (stopped_ && kind == nullptr) throw FileError{absl::StatusCode::kCancelled, "interrupted"};
  if (tail_.empty()) Refuse("the file is empty");
  if (score < kLeastProbeScore || av_match_list(kind->name, kAudioFormats, ',') <= 0) {
    Refuse("cannot read it as audio: it has no header of a known format. Bare samples need one, ",
           "as from: ffmpeg -f s16le -ar RATE -ac CHANNELS -i IN OUT.wav");
  }
  return kind;
}

void AudioPackets::HoldPipe() {
  const int64_t position = size_;
  std::string buffer(1 << 16, '\0');
  while (Transfer(buffer.data(), buffer.size()) > 0) continue;
  held_at_ = position;
  io()->seekable = AVIO_SEEKABLE_NORMAL;
}

void AudioPackets::Open(const AVInputFormat* kind) {
  head_ = tail_.substr(0, 8);
  AVDictionary* options = nullptr;
  av_dict_set(&options, "protocol_whitelist", "none", 0);
  // By default a live pipe's frames would be held back for seconds.
  av_dict_set(&options, "max_probe_packets", "1", 0);
  if (input_.size() < 0) av_dict_set(&options, "max_size", "1024", 0);
  in_wav_header_ = kind == av_find_input_format("wav");
  AVFormatContext* format = format_.release();
  const int code = avformat_open_input(&format, "", kind, &options);
  format_.reset(format);
  in_wav_header_ = false;
  av_dict_free(&options);
  Rethrow();
  if (code < 0) Refuse("cannot read it as audio: its header is damaged or cut short");
}

void AudioPackets::ChooseStream() {
  if ((format_->ctx_flags & AVFMTCTX_NOHEADER) != 0) {
    avformat_find_stream_info(format_.get(), nullptr);
    Rethrow();
  }
  const absl::Span<AVStream* const> streams(format_->streams, format_->nb_streams);
  const auto is_default = [](const AVStream* of) {
    return of->disposition & AV_DISPOSITION_DEFAULT;
  };
  for (AVStream* stream : streams) {
    if (stream->codecpar->codec_type != AVMEDIA_TYPE_AUDIO) continue;
    if (stream_ == nullptr || is_default(stream) > is_default(stream_)) stream_ = stream;
  }
  if (stream_ == nullptr) Refuse("it holds no audio");
  for (AVStream* stream : streams) {
    if (stream != stream_) stream->discard = AVDISCARD_ALL;
  }
}

// FFmpeg 5 takes the samples of big-endian WAV for little-endian ones.
void AudioPackets::MendByteOrder() {
  AVCodecParameters& codec = *stream_->codecpar;
  const std::string name = avcodec_get_name(codec.codec_id);
  if (head_.starts_with("RIFX") && name.ends_with("le")) {
    const auto* big =
        avcodec_descriptor_get_by_name((name.substr(0, name.size() - 2) + "be").c_str());
    codec.codec_id = big != nullptr ? big->id : AV_CODEC_ID_NONE;
  }
}

// A program that writes to a pipe cannot know the length, and gives none, or nearly 2 or 4 GiB. One
// that writes more than 4 GiB to a file may let the length wrap around.
void AudioPackets::DoubtLength() {
  const AVCodecParameters& codec = *stream_->codecpar;
  const int frame_bytes =
      av_get_exact_bits_per_sample(codec.codec_id) / 8 * codec.ch_layout.nb_channels;
  if (frame_bytes == 0) return;
  const double bytes = static_cast<double>(std::max<int64_t>(stream_->duration, 0)) * frame_bytes;
  const auto nearly = [&](double limit) { return bytes > 0.99 * limit && bytes <= limit; };
  const double beyond = static_cast<double>(input_.size()) - bytes;
  const bool fits = beyond >= 0 && beyond < 0x1p20;
  has_length_ = bytes > 0 && beyond < 0x1p32 && (fits || !(nearly(0x1p31) || nearly(0x1p32)));
  if (!has_length_ && Is("wav")) av_opt_set_int(format_->priv_data, "ignore_length", 1, 0);
}

const AVPacket* AudioPackets::Next() {
  while (error_ >= 0) {
    // Opus is decoded at this rate, whatever went into it, and WebM's padding must be counted in
    // it.
    if (stream_->codecpar->codec_id == AV_CODEC_ID_OPUS) stream_->codecpar->sample_rate = 48'000;
    av_packet_unref(packet_.get());
    error_ = av_read_frame(format_.get(), packet_.get());
    Rethrow();
    if (error_ >= 0 && packet_->stream_index == stream_->index) return packet_.get();
  }
  return nullptr;
}

// At least so many, or 0 if the file does not say.
int64_t AudioPackets::PromisedFrames(int rate) const {
  if (!has_length_ || format_->duration_estimation_method == AVFMT_DURATION_FROM_BITRATE) return 0;
  int64_t frames = 0;
  int64_t padding = kLossyPadding;
  if (stream_->duration > 0) {
    frames = av_rescale_q(stream_->duration, stream_->time_base, {1, rate});
    const AVCodecDescriptor* codec = avcodec_descriptor_get(stream_->codecpar->codec_id);
    const bool lossless = codec != nullptr && (codec->props & AV_CODEC_PROP_LOSSLESS) != 0;
    if (lossless && av_cmp_q(stream_->time_base, {1, rate}) == 0) padding = 0;
  } else if (format_->nb_streams == 1 && format_->duration > 0) {
    frames = av_rescale(format_->duration, rate, AV_TIME_BASE);
  }
  return std::max(frames, padding) - padding;
}

void AudioPackets::CheckEnd(int64_t frames, int rate) const {
  if (stopped_) return;
  const auto warn = [&](const auto&... sign) {
    input_.Warn(0, "it is cut short or damaged: it has ", frames, " frames, and ", sign...);
  };
  const int64_t promised = PromisedFrames(rate);
  if (frames < promised) return warn("its header promises at least ", promised);
  if (error_ != AVERROR_EOF && promised == 0) return warn("then: ", AvMessage(error_));
  if (Is("ogg") && !EndsOggStream(tail_)) return warn("its last page is missing");
  // As when files were joined, or a recorder died after it had last brought the header up to date.
  if (promised > 0 && head_.starts_with("RIFF")) {
    const int64_t beyond = size_ - 8 - AV_RL32(&head_[4]);
    if (beyond > kLongestStrayTag) warn(beyond, " bytes after the end that its header gives");
  }
}

}  // namespace lode::internal
