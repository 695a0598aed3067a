// Randomness as an operand, so that a kept graph draws afresh at each call.
#pragma once

#include <cstdint>

#include "lode/framework/random.h"
#include "lode/framework/tensor.h"

namespace lode::internal {

// An int64 scalar for one more random op on this thread: `Random(key)` is what `NextRandom` would
// have given.
Tensor NextKey();

// While it lives, this thread draws as branch `branch` of the `Fork` that drew `key`.
class RandomBranch {
 public:
  RandomBranch(const Tensor& key, int64_t branch);
  ~RandomBranch();
  RandomBranch(const RandomBranch&) = delete;
  RandomBranch& operator=(const RandomBranch&) = delete;

 private:
  friend Tensor NextKey();

  const Tensor& key_;
  int64_t branch_;
  int64_t calls_ = 0;
  RandomScope scope_;
  RandomBranch* outer_;
};

}  // namespace lode::internal
