// Rotary position embedding.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode {

// The form of a `Rotary`.
struct RotaryOptions {
  // The columns are cut into this many equal parts, each of an even width.
  int64_t heads = 1;
  // Pair i of a head of width d turns by `base` to the power -2i/d, in radians, with each row.
  double base = 1e4;
  // Whether a pair is two neighbouring columns, as in Meta's Llama and GPT-J. Otherwise it is a
  // column of a head's first half and the same one of its second, as in Hugging Face's Llama.
  bool interleaved = false;
};

// Turns each pair of columns of `x` [N, heads * d] by an angle that grows with the row's position
// in its innermost sequence. Scores of such queries and keys depend only on how far apart they are.
Tensor Rotary(const Tensor& x, const RotaryOptions& options = {});

}  // namespace lode
