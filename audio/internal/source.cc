#include "lode/audio/internal/source.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace lode::internal {

AudioSource::AudioSource(Input& input, std::function<bool()> stop)
    : AvBytes(/*writes=*/false, /*seekable=*/input.size() >= 0),
      input_(input),
      stop_(std::move(stop)),
      size_(std::max<int64_t>(input.size(), 0)) {}

void AudioSource::BeginHeader(const AVInputFormat& format) {
  const auto is = [&](const char* names) { return av_match_list(format.name, names, ',') > 0; };
  in_wav_header_ = is("wav");
  if (is("ogg")) {
    io()->seekable = 0;  // So that the pages come in order.
    ogg_.emplace().Take(kept_);
  }
  // These may have their index after their samples, so a pipe of one is held whole.
  if (input_.size() < 0 && is("caf,iff,mov")) {
    const int64_t position = size_;
    std::string buffer(1 << 16, '\0');
    while (Transfer(buffer.data(), buffer.size()) > 0) continue;
    held_at_ = position;
    io()->seekable = AVIO_SEEKABLE_NORMAL;
  }
  keeping_ = false;
}

size_t AudioSource::Transfer(char* bytes, size_t count) {
  if (held_at_ >= 0) {
    count = kept_.copy(bytes, count, held_at_);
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
  const std::string_view read(bytes, input_.ReadSome(bytes, count));
  if (input_.size() < 0) size_ += std::ssize(read);
  if (keeping_) kept_ += read;
  if (ogg_) ogg_->Take(read);
  return read.size();
}

void AudioSource::Seek(int64_t position) {
  // A header may point anywhere, and the system refuses to go far beyond the end.
  position = std::min(position, size_);
  if (held_at_ >= 0) {
    held_at_ = position;
  } else {
    input_.Seek(position);
  }
}

int64_t AudioSource::Size() const {
  // FFmpeg passes on the length in a WAV header only if the file is large enough for it.
  if (in_wav_header_) return INT64_MAX;
  return io()->seekable != 0 ? size_ : 0;
}

}  // namespace lode::internal
