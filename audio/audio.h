// Audio files, whole or block by block. This is a target of its own, //audio, and lode.h leaves it
// out. Samples are float32, with full scale at 1; a frame is one sample of each channel.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lode/framework/tensor.h"

namespace lode {

// A recording.
struct Audio {
  Tensor samples;  // [frames], or [frames, channels]. `ReadAudio` makes it one sequence.
  int64_t sample_rate = 0;
};

// What a file is read as.
struct ReadAudioOptions {
  // A file of another rate is resampled to this one. 0 is the file's own.
  int64_t sample_rate = 0;
  // Whether the channels are averaged into one.
  bool mono = true;
  // Of `ReadAudio` only, which refuses a file that has more: 1 GiB, or 4.6 hours at 16 kHz.
  int64_t max_samples = int64_t{1} << 28;
  // If it is given, it is asked now and then, while a pipe waits too. Once it returns true, the
  // recording ends there: `[&] { return interrupt.requested(); }`.
  std::function<bool()> stop = {};
};

// Reads WAV, FLAC, MP3, Ogg, M4A, WebM and more, with FFmpeg, in memory that does not grow with the
// file. The path "-" is standard input, which may be a live pipe; M4A or CAF from a pipe is held
// whole. A file that is cut short or damaged gives what it has, with a warning; a NaN or an
// infinity is an error.
class AudioReader {
 public:
  static absl::StatusOr<AudioReader> Open(const std::string& path,
                                          const ReadAudioOptions& options = {});
  AudioReader(AudioReader&& other) noexcept;
  AudioReader& operator=(AudioReader&& other) noexcept;
  ~AudioReader();

  // Those of what `Read` gives.
  int64_t sample_rate() const;
  int64_t channels() const;
  // Whether it reads a pipe, whose frames cannot be had again.
  bool live() const;

  // Waits for the next `frames` frames. It gives fewer only at the end, and then none. They are
  // valid until the next call.
  absl::StatusOr<absl::Span<const float>> Read(int64_t frames);

 private:
  struct State;
  explicit AudioReader(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// All that an `AudioReader` gives: [frames] if it is mono, and otherwise [frames, channels].
absl::StatusOr<Audio> ReadAudio(const std::string& path, const ReadAudioOptions& options = {});

// How samples are stored.
struct WriteAudioOptions {
  // 8, 16, 24 or 32 for integers, which are rounded, and clip at full scale. 0 is float32, or 24
  // bits in FLAC.
  int bits = 0;
};

// Writes the format that the path's ending names: ".flac", ".aiff", ".au", or else WAV. The path
// "-" is standard output, and gets AU, whose header needs no length. As with `WriteFile`, an old
// file is replaced all at once, by `Close`. Until then it is whole, and may be the one that is
// being read.
class AudioWriter {
 public:
  static absl::StatusOr<AudioWriter> Open(const std::string& path, int64_t sample_rate,
                                          int64_t channels = 1,
                                          const WriteAudioOptions& options = {});
  AudioWriter(AudioWriter&& other) noexcept;
  AudioWriter& operator=(AudioWriter&& other) noexcept;
  ~AudioWriter();

  // Appends whole frames. A NaN or an infinity is an error. After any error the old file stays, and
  // every call gives that error.
  absl::Status Write(absl::Span<const float> samples);
  // Completes the file. The destructor does too, unless an exception is passing or an `AudioReader`
  // has the old file open, but it can only log a failure.
  absl::Status Close();
  // Drops what was written, and leaves the old file.
  void Discard();

 private:
  struct State;
  explicit AudioWriter(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// The same for a whole recording.
absl::Status WriteAudio(const std::string& path, const Audio& audio,
                        const WriteAudioOptions& options = {});

}  // namespace lode
