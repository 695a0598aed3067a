// From a file's packets to floats.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lode/audio/internal/packets.h"

namespace lode::internal {

// A file's frames, in the blocks that its format has. It warns of what is damaged or missing. Its
// members throw `FileError`.
class AudioDecoder {
 public:
  // Reads the first block, which alone shows the rate and the channels of some formats.
  AudioDecoder(const std::string& path, std::function<bool()> stop);

  // Moves to the next block. At the end it is empty.
  void Advance();

  // Interleaved. Where files were joined, the rate and the channels may change between blocks.
  const std::vector<float>& block() const { return block_; }
  int rate() const { return rate_; }
  int channels() const { return channels_; }
  // The frames before the block.
  int64_t position() const { return position_; }
  const Input& input() const { return input_; }

 private:
  void OpenCodec(bool with_header);
  void Send(const AVPacket* packet);
  void TakeFrame();
  void WarnOfFaults();
  void End();

  Input input_;
  AudioPackets packets_;
  AvPointer<AVCodecContext> codec_;
  AvPointer<AVFrame> frame_ = AvOwned(av_frame_alloc());
  std::vector<float> block_;
  int rate_ = 0;
  int first_rate_ = 0;  // The header's length is that of the first part.
  int channels_ = 0;
  int64_t position_ = 0;
  bool drained_ = false;  // The codec has been told of the end.
  int64_t faults_ = 0;    // The packets that it has refused since the last frame.
  int fault_ = 0;         // Why it refused the last.
  bool warned_ = false;
};

}  // namespace lode::internal
