// Named tensors in the safetensors format, which PyTorch reads and writes too.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "lode/framework/tensor.h"

namespace lode {

// UTF-8 text that travels with a file's tensors. Keys that start with "lode." are the format's own:
// they cannot be saved, and are not handed back.
using Metadata = std::map<std::string, std::string>;

// What a tensor file holds: a `std::map` of tensors by name, and its metadata.
struct TensorMap : std::map<std::string, Tensor> {
  using map::map;

  // The tensor of this name. Throws `Error`, naming it, if there is none.
  const Tensor& at(const std::string& name) const;
  Tensor& at(const std::string& name);

  Metadata metadata;
};

// Writes the tensors, their LoDs, the metadata, a format version and a checksum, as `WriteFile`
// does. The same contents always give the same bytes.
absl::Status SaveTensors(const std::string& path, const TensorMap& tensors);

// Reads any safetensors file. Narrower floats become float32, and other integers and booleans
// int64; a tensor that neither can hold is left out, with a warning. The file is not trusted: one
// that is damaged, inconsistent or of a newer format version is refused, and nothing is allocated
// on its header's word alone. Of a function's file it gives the weights, without the constants,
// and those that were quantised as float32.
//
// A path that ends in ".index.json" is Hugging Face's index of shards, which lie beside it.
absl::StatusOr<TensorMap> LoadTensors(const std::string& path);

// The bytes that `SaveTensors` would write.
absl::StatusOr<std::string> SerializeTensors(const TensorMap& tensors);

// `LoadTensors` for a file's bytes in memory. The result does not refer to them.
absl::StatusOr<TensorMap> ParseTensors(std::string_view bytes);

}  // namespace lode
