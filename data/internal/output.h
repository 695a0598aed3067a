// What every writer stands on: a file that replaces another all at once.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lode/data/internal/input.h"

namespace lode::internal {

// Bytes go to a draft beside the file, which `Commit` syncs and renames. Until then the old file is
// whole. A device, a pipe or an open descriptor is written to as it is. Members throw `FileError`.
class Output {
 public:
  explicit Output(const std::string& path);
  // Removes the draft, unless it was committed.
  ~Output();
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  // Throws what the constructor would, but waits for no pipe's reader.
  static void Check(const std::string& path);

  void Write(std::string_view bytes);
  // Only a draft can be written out of order.
  bool seekable() const { return !draft_.empty(); }
  void Seek(int64_t position);
  void Commit();

 private:
  std::string target_;
  std::string draft_;  // Empty for a stream, and once it is committed.
  Descriptor file_;
  uint64_t position_ = 0;
  bool has_access_ = false;  // Whether the draft has the old file's owner and permissions yet.
};

}  // namespace lode::internal
