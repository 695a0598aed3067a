// The encoded audio in a file or a pipe, and whether all of it is there.
#pragma once

#include <cstdint>
#include <functional>

#include "lode/audio/internal/source.h"

namespace lode::internal {

// The packets of a file's main stream of audio. Its members throw `FileError`.
class AudioPackets {
 public:
  AudioPackets(Input& input, std::function<bool()> stop);

  // Null at the end. It is valid until the next call.
  const AVPacket* Next();
  // Complete once `Next` has been called.
  const AVStream& stream() const { return *stream_; }
  // The most frames that the packets so far may give, where the codec would give more.
  int64_t most_frames() const { return most_frames_; }

  // At the end, after so many frames were decoded at this rate: warns if some are missing.
  void CheckEnd(int64_t frames, int rate) const;

 private:
  bool Is(const char* format) const;
  const AVInputFormat* Probe();
  void Open(const AVInputFormat* kind);
  void ChooseStream();
  void MendByteOrder();
  void DoubtLength();
  int Read();

  const Input& input_;
  AudioSource source_;
  AvPointer<AVFormatContext> format_ = QuietFormat(source_);
  AVStream* stream_ = nullptr;
  AvPointer<AVPacket> packet_ = AvOwned(av_packet_alloc());
  bool has_length_ = true;    // Whether the header's length, if it has one, is meant.
  int error_ = 0;             // The one that ended the packets.
  int64_t first_place_ = -1;  // Those of the first packet, in the file and in time.
  int64_t first_time_ = 0;
  int64_t most_frames_ = INT64_MAX;
};

}  // namespace lode::internal
