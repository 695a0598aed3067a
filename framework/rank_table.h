// The order in which a recurrence batches its sequences.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/framework/lod.h"

namespace lode {

// The sequences of one LoD level, longest first, so that those alive at any time step are a prefix.
class LoDRankTable {
 public:
  // A sequence: its place in the caller's order, and the number of its direct children.
  struct Item {
    int64_t index = 0;
    int64_t length = 0;
    bool operator==(const Item&) const = default;
  };

  // No sequences.
  LoDRankTable() = default;
  // Ranks the sequences of `level`. Throws if `lod` has no such level.
  LoDRankTable(const LoD& lod, int level) { Reset(lod, level); }

  // The same, in place. If it throws, the table is unchanged.
  void Reset(const LoD& lod, int level);

  // Longest first; ties keep their order.
  const std::vector<Item>& items() const { return items_; }
  // The levels above the ranked one.
  const LoD& coarse_lod() const { return coarse_lod_; }
  // The ranked level.
  int level() const { return coarse_lod_.levels(); }
  // The levels above the ranked one, and that one.
  const LoD& lod() const { return lod_; }
  // The longest length: the number of time steps.
  int64_t max_length() const { return items_.empty() ? 0 : items_[0].length; }
  // The number of sequences longer than `step`.
  int64_t Alive(int64_t step) const;

 private:
  std::vector<Item> items_;
  LoD coarse_lod_;
  LoD lod_ = internal::EmptyLoD(1);
};

}  // namespace lode
