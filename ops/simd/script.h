// A list of small kernels on one float32 row, run in one call.
//
// A kernel takes tens of nanoseconds to be reached through its op, which for a small cell is most
// of the time. Here it takes one jump, and the processor overlaps neighbours. The bits are the
// same.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/unary.h"

namespace lode::internal::simd {

struct Line {
  enum Code : uint8_t {
    kOther,    // The caller runs it.
    kCopy,     // out = a
    kZip,      // out = binary(a, b)
    kMap,      // out = unary(a)
    kProduct,  // out = b + a panels, where b may be null
  };

  // How an elementwise line gets an operand.
  enum Way : uint8_t {
    kLoad,
    kSplat,  // It is one element, repeated.
    kHeld,   // It is the result of the line before, which is elementwise too.
  };

  Code code = kOther;
  Binary binary = {};
  Unary unary = {};
  Way way_a = kLoad;
  Way way_b = kLoad;
  int64_t cols = 0;  // Not 0.
  // Where to find each row's address, which may change from run to run.
  void* const* a = nullptr;
  void* const* b = nullptr;
  void* const* out = nullptr;
  double parameter = 0;           // Of `unary`.
  const float* panels = nullptr;  // As in pack.h.
  int64_t depth = 0;
};

// `other` is given the number of the line.
void RunScript(absl::Span<const Line> lines, absl::FunctionRef<void(int64_t)> other);

}  // namespace lode::internal::simd
