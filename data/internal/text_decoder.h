// The one place where a file's bytes become text.
#pragma once

#include <zlib.h>

#include <memory>
#include <string>

#include "lode/data/internal/input.h"

namespace lode::internal {

// Unpacks gzip and turns UTF-16 into UTF-8; other bytes pass as they are. It hands on what has
// arrived, where `gzread` would wait on a pipe for a full buffer. Its members throw `FileError`.
class TextDecoder {
 public:
  explicit TextDecoder(Input& input);

  // Adds some bytes to `text`, or none; false at the end. Broken UTF-16 becomes broken UTF-8.
  bool Append(std::string& text);
  // Whether `Append` has something to work on, or gets it within this time.
  bool Ready(int milliseconds) const;

  bool is_utf16() const { return utf16_ != nullptr; }

 private:
  // Adds to `unpacked_`; false at the end.
  bool Unpack();
  bool Inflate();

  Input& input_;
  std::string packed_;
  std::string unpacked_;
  z_stream stream_ = {};
  std::unique_ptr<z_stream, int (*)(z_stream*)> gzip_{nullptr, inflateEnd};
  std::unique_ptr<void, int (*)(void*)> utf16_{nullptr, nullptr};
  bool member_ended_ = false;
  bool started_ = false;
};

}  // namespace lode::internal
