// A file or a pipe, as FFmpeg reads it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "lode/audio/internal/ffmpeg.h"
#include "lode/audio/internal/ogg_pages.h"
#include "lode/data/internal/input.h"

namespace lode::internal {

class AudioSource final : public AvBytes {
 public:
  // Once `stop`, if it is given, returns true, the input counts as ended.
  AudioSource(Input& input, std::function<bool()> stop);

  // To be called once FFmpeg has recognised the format, and once it has read the header.
  void BeginHeader(const AVInputFormat& format);
  void EndHeader() { in_wav_header_ = false; }

  bool stopped() const { return stopped_; }
  // The first bytes; none if it is empty.
  const std::string& head() const { return kept_; }
  // Of a pipe, what has come so far.
  int64_t size() const { return size_; }
  // Only if it is Ogg.
  const std::optional<OggPages>& ogg() const { return ogg_; }

 private:
  size_t Transfer(char* bytes, size_t count) override;
  void Seek(int64_t position) override;
  int64_t Size() const override;

  Input& input_;
  std::function<bool()> stop_;
  int64_t size_;
  bool stopped_ = false;
  bool in_wav_header_ = false;
  bool keeping_ = true;
  std::string kept_;      // What was read to find the format; or all of a pipe that is held.
  int64_t held_at_ = -1;  // The place in such a pipe.
  std::optional<OggPages> ogg_;
};

}  // namespace lode::internal
