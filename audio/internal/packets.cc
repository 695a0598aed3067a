#include "lode/audio/internal/packets.h"

#include <string>
#include <string_view>
#include <utility>

#include "lode/audio/internal/length.h"

namespace lode::internal {
namespace {

// Those that hold their own audio. The rest of FFmpeg's include playlists, which name other files
// and URLs, and formats with no header, which plain samples can be mistaken for.
constexpr const char* kAudioFormats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,eac3,epaf,flac,flv,iff,ircam,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,pvf,sds,shn,sox,tta,voc,w64,wav,wv,wve";
// FFmpeg gives a score of 1 for a few bytes that could start a frame of MPEG.
constexpr int kLeastProbeScore = 2;
// Some programs add an ID3 tag or padding after a WAV file's end.
constexpr int64_t kLongestStrayTag = 4096;

}  // namespace

AudioPackets::AudioPackets(Input& input, std::function<bool()> stop)
    : input_(input), source_(input, std::move(stop)) {
  Open(Probe());
  ChooseStream();
  MendByteOrder();
  DoubtLength();
}

bool AudioPackets::Is(const char* format) const {
  return format_->iformat == av_find_input_format(format);
}

const AVInputFormat* AudioPackets::Probe() {
  const AVInputFormat* kind = nullptr;
  const int score = av_probe_input_buffer2(source_.io(), &kind, "", format_.get(), 0, 0);
  source_.Rethrow();
  if (source_.stopped() && kind == nullptr)
    throw FileError{absl::StatusCode::kCancelled, "interrupted"};
  if (source_.head().empty()) Refuse("the file is empty");
  if (score < kLeastProbeScore || av_match_list(kind->name, kAudioFormats, ',') <= 0) {
    Refuse("cannot read it as audio: it has no header of a known format. Bare samples need one, ",
           "as from: ffmpeg -f s16le -ar RATE -ac CHANNELS -i IN OUT.wav");
  }
  return kind;
}

void AudioPackets::Open(const AVInputFormat* kind) {
  source_.BeginHeader(*kind);
  AVDictionary* options = nullptr;
  av_dict_set(&options, "protocol_whitelist", "none", 0);
  // By default a live pipe's frames would be held back for seconds.
  av_dict_set(&options, "max_probe_packets", "1", 0);
  if (input_.size() < 0) av_dict_set(&options, "max_size", "1024", 0);
  AVFormatContext* format = format_.release();
  const int code = avformat_open_input(&format, "", kind, &options);
  format_.reset(format);
  source_.EndHeader();
  av_dict_free(&options);
  source_.Rethrow();
  if (code < 0) Refuse("cannot read it as audio: its header is damaged or cut short");
}

void AudioPackets::ChooseStream() {
  if ((format_->ctx_flags & AVFMTCTX_NOHEADER) != 0) {
    avformat_find_stream_info(format_.get(), nullptr);
    source_.Rethrow();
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
  if (source_.head().starts_with("RIFX") && name.ends_with("le")) {
    const auto* big =
        avcodec_descriptor_get_by_name((name.substr(0, name.size() - 2) + "be").c_str());
    codec.codec_id = big != nullptr ? big->id : AV_CODEC_ID_NONE;
  }
}

void AudioPackets::DoubtLength() {
  const bool none = Is("wav") && stream_->duration <= 0 &&
                    av_get_exact_bits_per_sample(stream_->codecpar->codec_id) > 0;
  has_length_ = !none && !IsMadeUp(StatedSize(source_.head()), input_.size());
  if (has_length_ || !Is("wav")) return;
  av_opt_set_int(format_->priv_data, "ignore_length", 1, 0);
  // A length of 0 is meant if a tag follows it.
  const AVIOContext& io = *source_.io();
  const std::string_view next(reinterpret_cast<const char*>(io.buf_ptr), io.buf_end - io.buf_ptr);
  for (const char* tag : {"LIST", "id3 ", "ID3 ", "JUNK"}) {
    if (next.starts_with(tag)) error_ = AVERROR_EOF;
  }
}

int AudioPackets::Read() {
  AVCodecParameters& codec = *stream_->codecpar;
  // Opus is decoded at this rate, whatever went into it, and WebM counts its padding in it.
  if (codec.codec_id == AV_CODEC_ID_OPUS) codec.sample_rate = 48'000;
  av_packet_unref(packet_.get());
  int code = av_read_frame(format_.get(), packet_.get());
  // AIFF has no option to ignore its length.
  if (code == AVERROR_EOF && !has_length_ && Is("aiff") && codec.block_align < 1 << 20) {
    code = av_get_packet(source_.io(), packet_.get(), 256 * codec.block_align);
    if (code == 0) code = AVERROR_EOF;
  }
  source_.Rethrow();
  return code;
}

const AVPacket* AudioPackets::Next() {
  do {
    if (error_ >= 0) error_ = Read();
    if (error_ < 0) return nullptr;
  } while (packet_->stream_index != stream_->index);
  if (first_place_ < 0) {
    first_place_ = packet_->pos;
    first_time_ = packet_->pts;
  }
  // FFmpeg 5 misplaces the end of a short clip of Vorbis, which has only one page.
  most_frames_ = INT64_MAX;
  if (source_.ogg() && stream_->codecpar->codec_id == AV_CODEC_ID_VORBIS &&
      packet_->pos == first_place_) {
    most_frames_ = source_.ogg()->lone_page_frames().value_or(INT64_MAX);
    if (most_frames_ < INT64_MAX) av_packet_free_side_data(packet_.get());
  }
  return packet_.get();
}

void AudioPackets::CheckEnd(int64_t frames, int rate) const {
  if (source_.stopped()) return;
  const auto warn = [&](const auto&... sign) {
    input_.Warn(0, "it is cut short or damaged: it has ", frames, " frames, and ", sign...);
  };
  const int64_t promised = has_length_ ? PromisedFrames(*format_, *stream_, first_time_, rate) : 0;
  if (frames < promised) return warn("its header promises at least ", promised);
  if (error_ != AVERROR_EOF && promised == 0) return warn("then: ", AvMessage(error_));
  if (const auto& ogg = source_.ogg(); ogg && (ogg->damaged() || !ogg->ended())) {
    return warn(ogg->damaged() ? "a page fails its checksum" : "its last page is missing");
  }
  // As when files were joined, or a recorder died after it had last brought the header up to date.
  const int64_t stated = StatedSize(source_.head());
  if (promised > 0 && stated > 0 && source_.size() - stated > kLongestStrayTag) {
    warn(source_.size() - stated, " bytes after the end that its header gives");
  }
}

}  // namespace lode::internal
