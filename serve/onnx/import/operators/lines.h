// Attention's masks and biases. Each is a *line*, with an entry for each distance from a query to a
// key. The line goes to `kFarthestKey` each way, and has one more entry at each end for all that
// lies beyond.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/ops/attention.h"
#include "lode/serve/onnx/import/item.h"

namespace lode::internal::onnx_import {

inline constexpr int64_t kFarthestKey = 4096;
inline constexpr int64_t kMiddle = kFarthestKey + 1;
inline constexpr int64_t kEntries = 2 * kMiddle + 1;
// Such an addition to a score leaves nothing of it after the softmax.
inline constexpr double kHidden = -1e4;

// The key's position less the query's.
Tensor Distances();
Tensor LineOf(const Tensor& scalar);
// The line of a constant matrix whose entries depend on the distance alone.
std::optional<Tensor> LineIn(const Value& matrix);

// The entries [first, last] of a line, in which the query's own key is entry `own`.
struct Band {
  int64_t first;
  int64_t last;
  int64_t own;
};

// The keys that a query sees. Throws unless `Attention` has such a mask.
Band BandOf(const Square& scores);
// Gives a bias of `weights` [heads, entries] to `Attention`, as slopes or as a table.
void AddBias(const Bias& bias, const Tensor& weights, const Band& band, AttentionOptions& options);

}  // namespace lode::internal::onnx_import
