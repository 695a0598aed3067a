// A safetensors file with all that Lode keeps in it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "lode/data/internal/input.h"
#include "lode/data/safetensors.h"

namespace lode::internal {

inline constexpr std::string_view kConstantPrefix = "lode.constant.";

struct TensorFile {
  TensorMap tensors;
  std::string graph = {};  // That of a `Function`, or empty.
                           // The constants of that graph, whose names start with `kConstantPrefix`.
  std::map<std::string, Tensor> constants = {};
};

// As `SaveTensors` and `LoadTensors`; the second throws `FileError`.
absl::Status SaveTensorFile(const std::string& path, const TensorFile& file);
TensorFile ReadTensorFile(Input& input);

// The bytes that a tensor or a parameter takes besides its values.
inline constexpr int64_t kBytesForTensor = 640;

// What checking the graph of `file` may take: the limit for a file of its size, less what its
// tensors and metadata have taken.
int64_t AllowanceFor(const TensorFile& file);

}  // namespace lode::internal
