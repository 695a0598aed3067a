// The last resort for a user's op that does not declare its results when sizes are unknown. No op
// of the library needs it.
#pragma once

#include "lode/framework/op.h"

namespace lode::internal {

// Asks the op's rule about a few small stand-ins for the symbols among `operands`, or calls its
// `Expand` or `Compose` on them. A size is unknown unless all trials agree on it. Throws
// `NotKnown`, with the op's own message, if it refuses them all.
SymbolTypes TryOut(const Op& op, absl::Span<const Tensor> operands);

// One trial, on the empty batch that step tensors look like.
SymbolTypes TryOnEmptyBatch(const Op& op, absl::Span<const Tensor> operands);

// Trials prove nothing, so each call checks its `results` against the `sizes` that they gave.
void RequireAsTried(const Op& op, absl::Span<const Shape> sizes, absl::Span<const Tensor> results);

}  // namespace lode::internal
