// A safetensors file with all that Lode keeps in it.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "lode/data/internal/input.h"
#include "lode/data/safetensors.h"

namespace lode::internal {

struct TensorFile {
  TensorMap tensors;
  std::string graph = {};  // That of a `Function`, or empty.
};

// As `SaveTensors` and `LoadTensors`; the second throws `FileError`.
absl::Status SaveTensorFile(const std::string& path, const TensorFile& file);
TensorFile ReadTensorFile(Input& input);

}  // namespace lode::internal
