// A safetensors file with all that Lode keeps in it.
#pragma once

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

}  // namespace lode::internal
