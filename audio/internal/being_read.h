// Which files this process is reading as audio.
#pragma once

#include <string>

namespace lode::internal {

// While it lives, its file counts as being read.
class BeingRead {
 public:
  explicit BeingRead(const std::string& path);
  ~BeingRead();
  BeingRead(const BeingRead&) = delete;
  BeingRead& operator=(const BeingRead&) = delete;

  static bool Is(const std::string& path);

 private:
  std::string file_;
};

}  // namespace lode::internal
