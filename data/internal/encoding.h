// How tensor files store elements.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/types/span.h"
#include "lode/data/internal/input.h"
#include "lode/framework/tensor.h"

namespace lode::internal {

// One type of element in a file, little-endian.
struct Encoding {
  std::string_view safetensors;  // Its name in each format.
  std::string_view numpy;
  int64_t size;  // In bytes.
  DType dtype;   // What it is read as.
  // Converts `count` elements at the start of `data` in place; null if the bytes are right already.
  void (*widen)(char* data, int64_t count);
};

// All that can be read.
absl::Span<const Encoding> Encodings();

// The one that a dtype is written in.
const Encoding& EncodingOf(DType dtype);

// Int8 as float32, for numbers that have scales.
const Encoding& ScaledInt8();

// Reads a tensor. `inspect` first gets its bytes as they are in the file, and may change them.
Tensor ReadElements(Input& input, const Shape& shape, const Encoding& encoding,
                    absl::FunctionRef<void(absl::Span<char>)> inspect);

// Whether an element of a tensor that was so read is too large for its dtype.
bool Overflowed(const Tensor& tensor, const Encoding& encoding);

// A tensor's elements as they are written.
std::string_view BytesOf(const Tensor& tensor);

}  // namespace lode::internal
