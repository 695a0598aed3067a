#include "lode/audio/internal/ogg_pages.h"

#include <utility>

extern "C" {
#include <libavutil/crc.h>
#include <libavutil/intreadwrite.h>
}

namespace lode::internal {
namespace {

// Places in a page's header, which ends with a byte for each segment.
constexpr size_t kOggFlags = 5;
constexpr size_t kOggGranule = 6;
constexpr size_t kOggChecksum = 22;
constexpr size_t kOggSegments = 26;

// That of the page with which `bytes` start; beyond their own if it is not all there.
size_t OggPageSize(std::string_view bytes) {
  size_t size = kOggSegments + 1;
  if (bytes.size() < size) return size;
  const auto segments = static_cast<uint8_t>(bytes[kOggSegments]);
  for (const char segment : bytes.substr(size, segments)) size += static_cast<uint8_t>(segment);
  return size + segments;
}

bool HasOggChecksum(std::string page) {
  const uint32_t stated = AV_RB32(&page[kOggChecksum]);
  AV_WB32(&page[kOggChecksum], 0);
  return stated == av_crc(av_crc_get_table(AV_CRC_32_IEEE), 0,
                          reinterpret_cast<const uint8_t*>(page.data()), page.size());
}

}  // namespace

void OggPages::Take(std::string_view bytes) {
  waiting_ += bytes;
  std::string_view rest = waiting_;
  while (rest.size() > kOggSegments) {
    const size_t size = rest.starts_with("OggS") ? OggPageSize(rest) : 0;
    if (size > rest.size()) break;
    const bool sound = size > 0 && HasOggChecksum(std::string(rest.substr(0, size)));
    if (sound) TakePage(rest);
    skipped_ = !sound;
    rest.remove_prefix(sound ? size : 1);
  }
  waiting_.erase(0, waiting_.size() - rest.size());
}

void OggPages::TakePage(std::string_view page) {
  const bool first = (page[kOggFlags] & 2) != 0;
  const bool last = (page[kOggFlags] & 4) != 0;
  // A tag may stand between two files that were joined.
  if (skipped_ && open_streams_ > 0) damaged_ = true;
  open_streams_ += (first ? 1 : 0) - (last ? 1 : 0);
  const auto frames = static_cast<int64_t>(AV_RL64(&page[kOggGranule]));
  if (frames > 0 && !std::exchange(has_audio_, true) && last) lone_page_frames_ = frames;
}

}  // namespace lode::internal
