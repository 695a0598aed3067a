// Short spellings for the values in tests of ops.
#pragma once

#include <limits>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode::testing {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInf = std::numeric_limits<float>::infinity();

inline Tensor Ids(const std::vector<int64_t>& values) { return Tensor::From<int64_t>(values); }

// `rows` as sequences of these lengths.
inline Tensor Cut(const Tensor& rows, const std::vector<int64_t>& lengths) {
  return rows.WithLoD(LoD::FromLengths({lengths}));
}

}  // namespace lode::testing
