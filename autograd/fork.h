// Independent parts of a model, side by side.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "lode/framework/tensor.h"

namespace lode {

// How `Fork` decides whether threads pay.
struct ForkOptions {
  // A rough count of the processor cycles that one branch takes. Small ones stay on the caller.
  int64_t cycles = int64_t{1} << 30;
};

// Runs the branches at the same time, and their gradients too, and returns what each returned. The
// two directions of a recurrent layer are such branches. They may read any tensor of the caller's,
// but only the ones that they return carry gradients out. The bits do not depend on whether they
// really overlap.
std::vector<std::vector<Tensor>> Fork(
    absl::Span<const std::function<std::vector<Tensor>()>> branches,
    const ForkOptions& options = {});

namespace internal {

// `Fork` for branches that draw no random numbers.
std::vector<std::vector<Tensor>> SideBySide(int64_t count, int64_t cycles,
                                            absl::FunctionRef<std::vector<Tensor>(int64_t)> branch);

}  // namespace internal
}  // namespace lode
