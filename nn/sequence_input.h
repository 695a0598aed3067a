// What the layers over sequences ask of their input.
#pragma once

#include <cstdint>
#include <string_view>

#include "lode/framework/access.h"

namespace lode::internal {

// Throws in the name of `who` unless `x`, which users know as `name`, is [N, width].
inline void RequireRowsOf(int64_t width, const Tensor& x, std::string_view name,
                          std::string_view who) {
  Require(x.rank() <= 2, who, name, " is ", ShapeOf(x), ", but must be rows [N, ", width, "]; ",
          kAboutPadding);
  Require(x.rank() == 2 && x.dim(1) == width, who, "needs rows of ", width, " inputs, but ", name,
          " is ", ShapeOf(x));
}

// The same unless it has a LoD.
inline void RequireSequences(const Tensor& x, std::string_view name, std::string_view who) {
  Require(LoDOf(x).levels() > 0, who, "needs sequences, but ", name, " has no LoD; ",
          kAboutPadding);
}

}  // namespace lode::internal
