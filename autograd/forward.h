// Forward mode: a function's results, with how fast they change.
#pragma once

#include "lode/autograd/wrapping_tracer.h"

namespace lode::internal {

// Calls `code` on `inputs`, and returns its results. `tangents` has that of each input, undefined
// where it is zero, and gets those of the results. All is done with ops on the tensors that were
// given, so a tape or a tracer around the call sees both.
Tensors PushForward(TensorCode code, absl::Span<const Tensor> inputs, Tensors& tangents);

}  // namespace lode::internal
