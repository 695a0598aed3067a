#include "lode/audio/internal/ffmpeg.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>

#include "lode/data/internal/input.h"

namespace lode::internal {
namespace {

constexpr int kAvBufferBytes = 1 << 15;
// Added to the level of a context's messages, it puts them all beyond the most talkative one.
constexpr int kAvSilence = AV_LOG_TRACE;

}  // namespace

template <class Call>
int64_t AvBytes::Caught(void* self, const Call& call) noexcept {
  auto& bytes = *static_cast<AvBytes*>(self);
  try {
    if (!bytes.failure_) return call(bytes);
  } catch (...) {
    bytes.failure_ = std::current_exception();
  }
  return AVERROR(EIO);
}

AvBytes::AvBytes(bool writes, bool seekable) {
  // What is to be written is const from FFmpeg 7 on.
  const auto transfer = [](void* self, auto* data, int count) {
    const int64_t done = Caught(self, [&](AvBytes& bytes) {
      return bytes.Transfer(const_cast<char*>(reinterpret_cast<const char*>(data)), count);
    });
    return done == 0 ? AVERROR_EOF : static_cast<int>(done);
  };
  const auto seek = [](void* self, int64_t position, int whence) {
    return Caught(self, [&](AvBytes& bytes) -> int64_t {
      if (whence == AVSEEK_SIZE) return bytes.Size();
      if (whence != SEEK_SET || position < 0 || bytes.io()->seekable == 0) return AVERROR(ESPIPE);
      bytes.Seek(position);
      return position;
    });
  };
  auto* buffer = static_cast<uint8_t*>(av_malloc(kAvBufferBytes));
  if (buffer == nullptr) throw std::bad_alloc();
  io_ = AvOwned(writes
                    ? avio_alloc_context(buffer, kAvBufferBytes, 1, this, nullptr, transfer, seek)
                    : avio_alloc_context(buffer, kAvBufferBytes, 0, this, transfer, nullptr, seek));
  io_->seekable = seekable ? AVIO_SEEKABLE_NORMAL : 0;
}

void AvBytes::Rethrow() const {
  if (failure_) std::rethrow_exception(failure_);
}

AvPointer<AVFormatContext> QuietFormat(const AvBytes& bytes) {
  // A class names the field that has its objects' offset to the log level. This class has none, so
  // it borrows one that only the interleaving of several streams reads.
  static const AVClass quiet = [] {
    AVClass copy = *avformat_get_class();
    copy.log_level_offset_offset = offsetof(AVFormatContext, audio_preload);
    return copy;
  }();
  AvPointer<AVFormatContext> format = AvOwned(avformat_alloc_context());
  format->av_class = &quiet;
  format->audio_preload = kAvSilence;
  format->pb = bytes.io();
  format->flags |= AVFMT_FLAG_CUSTOM_IO;
  return format;
}

AvPointer<AVCodecContext> QuietCodec(const AVCodec* codec) {
  AvPointer<AVCodecContext> context = AvOwned(avcodec_alloc_context3(codec));
  context->log_level_offset = kAvSilence;
  return context;
}

std::string AvMessage(int code) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text = {};
  av_strerror(code, text.data(), text.size());
  return text.data();
}

void RequireFiniteSamples(absl::Span<const float> samples, int64_t channels, int64_t first) {
  const auto bad = std::ranges::find_if(samples, [](float x) { return !std::isfinite(x); });
  if (bad != samples.end()) {
    Refuse("frame ", first + (bad - samples.begin()) / channels, " holds ", *bad);
  }
}

}  // namespace lode::internal
