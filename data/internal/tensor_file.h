// A safetensors file with all that Lode keeps in it.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "lode/data/internal/input.h"
#include "lode/data/safetensors.h"

namespace lode::internal {

inline constexpr std::string_view kConstantPrefix = "lode.constant.";
// An int8 tensor's scales have its name after this.
inline constexpr std::string_view kScalePrefix = "lode.scale.";

struct TensorFile {
  TensorMap tensors;
  std::string graph = {};  // That of a `Function`, or empty.
  // The constants of that graph, whose names start with `kConstantPrefix`.
  std::map<std::string, Tensor> constants = {};
  // Those of `tensors` that the file holds as int8, or is to if that loses nothing.
  std::set<std::string> quantized = {};
  // The dtypes, by name, of the tensors that a reader had no dtype for.
  std::map<std::string, std::string> left_out = {};
};

// As `SaveTensors` and `LoadTensors`; the second throws `FileError`.
absl::Status SaveTensorFile(const std::string& path, const TensorFile& file);
TensorFile ReadTensorFile(Input& input);
// Its tensors, with a warning for each that is left out.
TensorMap ReadTensors(Input& input);
// As `SerializeTensors`, but it throws `FileError`.
std::string EncodeTensors(const TensorMap& tensors);

// The bytes that a tensor or a parameter takes besides its values.
inline constexpr int64_t kBytesForTensor = 640;

// The limit for checking a graph is this, and so many times the bytes of its file.
inline constexpr int64_t kCheckingBytes = int64_t{64} << 20;
inline constexpr int64_t kCheckingFactor = 16;

// What checking the graph of `file` may take: the limit for a file of its size, less what its
// tensors and metadata have taken.
int64_t AllowanceFor(const TensorFile& file);

}  // namespace lode::internal
