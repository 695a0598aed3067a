// Short spellings for the values in tests of ops.
#pragma once

#include <limits>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode::testing {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInf = std::numeric_limits<float>::infinity();

inline Tensor Ids(const std::vector<int64_t>& values) { return Tensor::From<int64_t>(values); }

}  // namespace lode::testing
