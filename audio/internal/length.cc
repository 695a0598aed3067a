#include "lode/audio/internal/length.h"

#include <algorithm>
#include <cmath>

namespace lode::internal {

int64_t StatedSize(std::string_view head) {
  if (head.size() < 8) return -1;
  if (head.starts_with("RIFF")) return int64_t{8} + AV_RL32(&head[4]);
  if (head.starts_with("RIFX") || head.starts_with("FORM")) return int64_t{8} + AV_RB32(&head[4]);
  return -1;
}

bool IsMadeUp(int64_t stated, int64_t actual) {
  if (stated < 0 || stated == actual) return false;
  const auto about = [&](double size) {
    return std::abs(static_cast<double>(stated) - size) < 0.01 * size;
  };
  return about(0x1p31) || about(0x1p32) || actual - stated >= int64_t{1} << 32;
}

int64_t PromisedFrames(const AVFormatContext& format, const AVStream& stream, int64_t start,
                       int rate) {
  if (format.duration_estimation_method == AVFMT_DURATION_FROM_BITRATE) return 0;
  const AVRational frame = {1, rate};
  // A length may count the frames that an encoder added at each end, or whole packets.
  int64_t slack = 4096;
  int64_t frames = 0;
  if (stream.duration > 0) {
    frames = av_rescale_q(stream.duration, stream.time_base, frame);
    const AVCodecID codec = stream.codecpar->codec_id;
    const bool counted = codec == AV_CODEC_ID_FLAC || av_get_exact_bits_per_sample(codec) >= 8;
    if (counted && av_cmp_q(stream.time_base, frame) == 0) slack = 0;
  } else if (format.nb_streams == 1 && format.duration > 0) {
    // That of WebM is the time at which it ends.
    frames =
        std::max<int64_t>(av_rescale(format.duration, rate, AV_TIME_BASE), 0) -
        std::max<int64_t>(av_rescale_q(std::max<int64_t>(start, 0), stream.time_base, frame), 0);
  }
  return std::max(frames, slack) - slack;
}

}  // namespace lode::internal
