// Whether the length in a file's header is meant, and whether the file lives up to it.
#pragma once

#include <cstdint>
#include <string_view>

#include "lode/audio/internal/ffmpeg.h"

namespace lode::internal {

// The size that a WAV or AIFF file gives for itself in its first 8 bytes; -1 for another format.
int64_t StatedSize(std::string_view head);

// A program that writes to a pipe cannot know the size, and gives one of about 2 or 4 GiB. One that
// writes more than 4 GiB to a file may let it wrap around. `actual` is -1 for a pipe.
bool IsMadeUp(int64_t stated, int64_t actual);

// The least number of frames at this rate that `stream` should have, if it starts at the time
// `start`; or 0.
int64_t PromisedFrames(const AVFormatContext& format, const AVStream& stream, int64_t start,
                       int rate);

}  // namespace lode::internal
