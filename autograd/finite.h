// Finds the first op that makes a NaN or an infinity.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "lode/framework/kernel.h"
#include "lode/framework/rule.h"

namespace lode::internal {

// The step of a recurrence that ops are running in.
struct Place {
  // Names, in the caller's terms, the time step and the sequence that a top-level item belongs to;
  // for item -1, the time step alone. Null where ops only move rows about and are not checked.
  std::function<std::string(int64_t item)> describe;
};

// What is needed to report on one op.
struct Whereabouts {
  std::shared_ptr<const Place> place;  // Null outside a recurrence.
  Operands lined_up;
};

// These throw if the call's outputs, or the gradients that it gave, are not finite. Minus infinity
// that an operand already held is a score of "impossible", and passes.
void CheckForward(const Call& call, int results, const Whereabouts& where);
void CheckBackward(const Call& call, const Whereabouts& where);

}  // namespace lode::internal
