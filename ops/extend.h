// Adding positions at both ends of an axis, or of each sequence. These take any dtype, and a
// negative number of positions cuts so many off.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode {

// What is added.
enum class PadMode : uint8_t {
  kConstant,  // One value.
  kReflect,   // The positions next to the end, mirrored: 1 2 3 becomes 3 2 | 1 2 3 | 2 1.
  kEdge,      // The position at the end, repeated. PyTorch calls it "replicate".
};

// Where `Pad` adds, and what.
struct PadAxisOptions {
  int axis = 1;
  PadMode mode = PadMode::kConstant;
  double value = 0;  // Of `kConstant`.
};

// PyTorch's `pad` along one axis, which cannot be axis 0 if `x` has a LoD. Throws if there are too
// few positions to reflect.
Tensor Pad(const Tensor& x, int64_t before, int64_t after, const PadAxisOptions& options = {});

// What `SequenceExtend` adds.
struct ExtendOptions {
  PadMode mode = PadMode::kConstant;
  double value = 0;  // Of `kConstant`.
};

// The same with the rows of each innermost sequence. One that is too short is reflected again and
// again, as in NumPy. An empty one has no row to copy, so it stays empty unless the mode is
// constant.
Tensor SequenceExtend(const Tensor& x, int64_t before, int64_t after,
                      const ExtendOptions& options = {});

}  // namespace lode
