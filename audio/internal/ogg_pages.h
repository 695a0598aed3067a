// What FFmpeg does not tell of an Ogg file: whether its pages (RFC 3533) are all there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lode::internal {

class OggPages {
 public:
  // The file's bytes, in order.
  void Take(std::string_view bytes);

  // Whether bytes that are no sound page lay between two that are.
  bool damaged() const { return damaged_; }
  // Whether each stream that began has had its last page.
  bool ended() const { return open_streams_ <= 0; }
  // The length of the first stream, if a single page holds all its audio.
  std::optional<int64_t> lone_page_frames() const { return lone_page_frames_; }

 private:
  void TakePage(std::string_view page);

  std::string waiting_;
  bool skipped_ = false;
  bool damaged_ = false;
  int64_t open_streams_ = 0;
  bool has_audio_ = false;
  std::optional<int64_t> lone_page_frames_;
};

}  // namespace lode::internal
