// The encoded audio in a file or a pipe, and whether all of it is there.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "lode/audio/internal/ffmpeg.h"
#include "lode/data/internal/input.h"

namespace lode::internal {

// The packets of a file's main stream of audio. Its members throw `FileError`.
class AudioPackets final : private AvBytes {
 public:
  // Once `stop`, if it is given, returns true, the input counts as ended.
  AudioPackets(Input& input, std::function<bool()> stop);

  // Null at the end. It is valid until the next call.
  const AVPacket* Next();
  // Complete once `Next` has been called.
  const AVStream& stream() const { return *stream_; }

  // At the end, after so many frames were decoded at this rate: warns if some are missing.
  void CheckEnd(int64_t frames, int rate) const;

 private:
  size_t Transfer(char* bytes, size_t count) override;
  void Seek(int64_t position) override;
  int64_t Size() const override;

  bool Is(const char* format) const;
  const AVInputFormat* Probe();
  void HoldPipe();
  void Open(const AVInputFormat* kind);
  void ChooseStream();
  void MendByteOrder();
  void DoubtLength();
  int64_t PromisedFrames(int rate) const;

  Input& input_;
  std::function<bool()> stop_;
  bool stopped_ = false;
  bool in_wav_header_ = false;
  std::string head_;      // The first bytes.
  std::string tail_;      // The last that were read; or all of a pipe that is held.
  int64_t size_;          // Of a pipe, so far.
  int64_t held_at_ = -1;  // The place in such a pipe.
  AvPointer<AVFormatContext> format_;
  AVStream* stream_ = nullptr;
  AvPointer<AVPacket> packet_ = AvOwned(av_packet_alloc());
  bool has_length_ = true;  // Whether the header's length, if it has one, is meant.
  int error_ = 0;           // The one that ended the packets.
};

}  // namespace lode::internal
