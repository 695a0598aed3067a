// Tensors that lie in several safetensors files, as Hugging Face saves a large model.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "lode/data/safetensors.h"

namespace lode::internal {

// Reads an index, such as model.safetensors.index.json, and the shards that it names.
absl::StatusOr<TensorMap> LoadShards(const std::string& index);

}  // namespace lode::internal
