// Making sure, before a run starts, that its files are its own and will fit. These throw
// `FileError`.
#pragma once

#include <cstdint>
#include <string>

#include "lode/data/internal/input.h"

namespace lode::internal {

// While it lives no other, in any process, can be made for the same file. The lock ends with its
// process, however that ends.
class PathLock {
 public:
  explicit PathLock(const std::string& path);
  ~PathLock();

 private:
  std::string path_;
  Descriptor file_;
};

// Holds, until it is closed, the room that the file at `path` would take beyond the `present` bytes
// that it has, if it had `bytes`.
Descriptor ReserveRoom(const std::string& path, int64_t bytes, int64_t present);

}  // namespace lode::internal
