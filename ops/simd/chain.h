// Elementwise formulas, one after another, on a few vectors at a time.
//
// Each link hands its result to the next in registers, so a chain reads its operands once and
// stores only what is wanted afterwards. A link gives the same bits in any chain, or alone.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "lode/ops/simd/formula.h"

namespace lode::internal::simd {

// The results that a chain can put aside for its later links.
inline constexpr int kMostLocals = 16;

// Where a link finds an operand, or puts its result.
struct Port {
  enum Way : uint8_t {
    kHeld,   // In registers: the result of the link before, or for the link after.
    kLocal,  // Put aside, in the place that `stride` numbers.
    kRows,
    kSplat,  // Each row is one element, repeated.
  };
  Way way = kHeld;
  int64_t stride = 0;           // In elements; 0 repeats one row.
  void* const* data = nullptr;  // Where to find row 0, which may move from run to run.
};

struct Link {
  Formula formula;
  Port a;
  Port b;
  Port out;
  bool add = false;  // Whether the result is added to what `out` holds.
};

// Runs `links` on the rows [begin, end), of `cols` elements each. What one link writes and another
// touches must be the very same elements, or lie apart.
template <class T>
void RunChain(absl::Span<const Link> links, int64_t begin, int64_t end, int64_t cols);

}  // namespace lode::internal::simd
