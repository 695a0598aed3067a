// Products of many pairs of matrices.
#pragma once

#include "lode/framework/tensor.h"

namespace lode::internal {

// `MatMul` for a `b` of more than two axes.
Tensor BatchMatMul(const Tensor& a, const Tensor& b);

class Op;

// If `op` is such a product whose `b` is a weight, the number of its matrices; otherwise 0.
int64_t WeightedHeads(const Op& op);

}  // namespace lode::internal
