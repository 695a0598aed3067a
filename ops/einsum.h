// Products and sums, spelled with a letter for each axis.
#pragma once

#include <string_view>

#include "lode/framework/tensor.h"

namespace lode {

// Einstein's notation, as in NumPy, for floats: `Einsum("bhk,bhkv->bhv", q, s)` multiplies along
// the letters that the operands share, and sums over those that the result lacks. An axis of size 1
// broadcasts, "..." stands for the axes that have no letter, and with no "->" the result has the
// letters that occur once, in alphabetical order.
//
// An axis 0 that has sequences must stay axis 0, and then the LoD stays. Outside a step it may also
// be summed over, which drops the LoD.
Tensor Einsum(std::string_view equation, const Tensor& a, const Tensor& b);
Tensor Einsum(std::string_view equation, const Tensor& a);
// Three operands are two products, of which the one that leaves the fewest axes comes first.
Tensor Einsum(std::string_view equation, const Tensor& a, const Tensor& b, const Tensor& c);

}  // namespace lode
