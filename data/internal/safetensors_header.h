// The JSON at the start of a safetensors file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lode::internal {

inline constexpr uint64_t kMaxHeaderBytes = 64 << 20;
// Of tensors, and of metadata keys.
inline constexpr size_t kMaxHeaderEntries = 250'000;

struct TensorEntry {
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> offsets;  // Where its bytes begin and end, counted from the header's end.
};

struct TensorHeader {
  std::map<std::string, TensorEntry> tensors;
  std::map<std::string, std::string> metadata;
};

// Throws `FileError` at the first thing that has no place in a header, so that deep or long junk
// costs nothing. Numbers are not negative and each tensor has two offsets; the rest is unchecked.
TensorHeader ParseTensorHeader(std::string_view json);

// `text` as a JSON string. Throws `FileError` unless it is UTF-8.
std::string JsonString(const std::string& text);

}  // namespace lode::internal
