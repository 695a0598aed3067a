// A random choice among scored alternatives, in time linear in their number.
#pragma once

#include <cstdint>

#include "absl/types/span.h"

namespace lode::internal {

// The index that a `uniform` number in [0, 1) picks, when each is as likely as e^(score /
// `temperature`). Only the fewest best whose probability comes to `top_p` can be picked; of equals
// the first counts as better. Some score must be finite, and none NaN.
int64_t Choose(absl::Span<const double> scores, double temperature, double top_p, double uniform);

}  // namespace lode::internal
