// Weights that a file holds as int8, beside their scales.
#pragma once

#include <optional>
#include <string>

#include "lode/framework/tensor.h"

namespace lode::internal {

// What has a scale of its own: each item of axis 0, or each column or each row of the matrices that
// the last two axes make.
enum class Channels : uint8_t { kRows, kColumns, kInnerRows };

// Whether `weight` is float32, and large enough on both sides for int8 to be used.
bool SuitsInt8(const Tensor& weight, Channels channels);
// The values that such a weight has in int8.
Tensor RoundedToInt8(const Tensor& weight, Channels channels);

struct Quantized {
  std::string numbers;  // A byte for each element.
  Tensor scales;        // They broadcast to the weight's shape.
};

// None unless that form gives every bit of `weight` back.
std::optional<Quantized> AsQuantized(const Tensor& weight);

// Multiplies `numbers`, which nothing else can see yet, by `scales`. Throws `FileError`, in the
// tensor's `name`, if they do not fit.
void ApplyScales(const std::string& name, const Tensor& numbers, const Tensor& scales);

}  // namespace lode::internal
