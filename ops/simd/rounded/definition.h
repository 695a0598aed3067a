// What a product in bfloat16 or in int8 is, to the bit, in plain loops.
#pragma once

#include "lode/framework/precision.h"
#include "lode/framework/view.h"

namespace lode::internal::simd {

// A bfloat16 sum takes its terms in runs of this many, as AMX does.
inline constexpr int64_t kRun = 32;

// c += a b. The caller holds a `FloatMode`.
void AddAsDefined(Precision precision, const View<const float>& a, const View<const float>& b,
                  const View<float>& c);

}  // namespace lode::internal::simd
