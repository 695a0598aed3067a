// Which vector kernel an elementwise op comes down to, for whoever would call that directly.
#pragma once

#include <optional>

#include "lode/framework/op.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/unary.h"

namespace lode::internal {

struct UnaryForm {
  simd::Unary function;
  double parameter = 0;
};

std::optional<UnaryForm> AsUnary(const Op& op);
std::optional<simd::Binary> AsBinary(const Op& op);

}  // namespace lode::internal
