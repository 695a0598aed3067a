// FFmpeg's objects, owned, on bytes that Lode supplies or takes. FFmpeg is never given a path,
// which it could take for a URL.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <string>

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
#include <libavutil/intreadwrite.h>
#include <libavutil/opt.h>
}

#include "absl/types/span.h"

namespace lode::internal {

struct AvFree {
  void operator()(AVIOContext* io) const {
    av_free(io->buffer);
    avio_context_free(&io);
  }
  void operator()(AVFormatContext* format) const {
    format->iformat != nullptr ? avformat_close_input(&format) : avformat_free_context(format);
  }
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
};

template <class T>
using AvPointer = std::unique_ptr<T, AvFree>;

template <class T>
AvPointer<T> AvOwned(T* allocated) {
  if (allocated == nullptr) throw std::bad_alloc();
  return AvPointer<T>(allocated);
}

// What FFmpeg reads or writes. An exception cannot pass through FFmpeg, so it waits for `Rethrow`.
class AvBytes {
 public:
  AvBytes(bool writes, bool seekable);
  virtual ~AvBytes() = default;
  AvBytes(const AvBytes&) = delete;
  AvBytes& operator=(const AvBytes&) = delete;

  AVIOContext* io() const { return io_.get(); }
  // Throws what the members below have thrown, if anything.
  void Rethrow() const;

 private:
  // Reads some bytes, and none only at the end; or writes them all.
  virtual size_t Transfer(char* bytes, size_t count) = 0;
  virtual void Seek(int64_t position) = 0;
  // 0 if it is not known.
  virtual int64_t Size() const { return 0; }

  template <class Call>
  static int64_t Caught(void* self, const Call& call) noexcept;

  AvPointer<AVIOContext> io_;
  std::exception_ptr failure_;
};

// Contexts that do not print to standard error. FFmpeg's log level is the host's, and stays as it
// is.
AvPointer<AVFormatContext> QuietFormat(const AvBytes& bytes);
AvPointer<AVCodecContext> QuietCodec(const AVCodec* codec);

// The text for one of FFmpeg's negative results.
std::string AvMessage(int code);

// Throws a `FileError` for a NaN or an infinity. `first` is the number of the first frame.
void RequireFiniteSamples(absl::Span<const float> samples, int64_t channels, int64_t first);

}  // namespace lode::internal
