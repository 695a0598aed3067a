#include "lode/data/internal/tensor_file.h"

#include <algorithm>

namespace lode::internal {

int64_t AllowanceFor(const TensorFile& file) {
  constexpr int64_t kLeastInHeader = 48;  // For a tensor.
  constexpr int64_t kBytesForLevel = 32;
  constexpr int64_t kBytesForKey = 128;
  int64_t allowance = kCheckingBytes + (kCheckingFactor - 1) * std::ssize(file.graph);
  const auto add = [&](const auto& entry) {
    const auto& [name, tensor] = entry;
    const int64_t element = file.quantized.contains(name) ? 1 : SizeOf(tensor.dtype());
    const int64_t bytes = tensor.size() * element + std::ssize(name);
    allowance += kCheckingFactor * (bytes + kLeastInHeader);
    allowance -= kBytesForTensor + kBytesForLevel * tensor.lod().levels();
  };
  std::ranges::for_each(file.tensors, add);
  std::ranges::for_each(file.constants, add);
  allowance -= kBytesForKey * std::ssize(file.tensors.metadata);
  return std::max<int64_t>(allowance, 0);
}

}  // namespace lode::internal
