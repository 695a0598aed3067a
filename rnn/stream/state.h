// A flow's state as named tensors, whose axis 0 is the streams.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lode/data/safetensors.h"
#include "lode/rnn/stream/flow.h"

namespace lode::internal {

// Whether the axes of `tensor` from `skipped` on, and its dtype, are those of a row of `type`.
bool HasRowsOf(const Tensor& tensor, int skipped, const TensorType& type);

struct StateNames {
  explicit StateNames(const Flow& flow);

  // Whether `state` is that of `flow` for so many streams. It allocates only to say why not.
  absl::Status Check(const TensorMap& state, const Flow& flow, int64_t streams) const;

  std::string frames = "frames";      // Int64: how many each stream has had.
  std::vector<std::string> pasts;     // [streams, rows, ...]: the last rows, the newest last.
  std::vector<std::string> memories;  // [streams, ...]
};

}  // namespace lode::internal
