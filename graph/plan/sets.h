// Values, joined into sets.
#pragma once

#include <numeric>
#include <vector>

namespace lode::internal {

class Sets {
 public:
  explicit Sets(int count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  // The value that stands for the set of this one.
  int Of(int value) {
    while (parents_[value] != value) value = parents_[value] = parents_[parents_[value]];
    return value;
  }
  void Join(int a, int b) { parents_[Of(a)] = Of(b); }

 private:
  std::vector<int> parents_;
};

}  // namespace lode::internal
