// Blocks cut from large regions of huge pages.
//
// A freed block merges with its free neighbours, so every training step reuses the same compact
// range of addresses whatever its batch's size. That range stays in L3 and in the TLB.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace lode::internal {

// The caller does the locking.
class Heap {
 public:
  static constexpr size_t kAlignment = 64;

  // Null if the system has no more memory.
  void* Take(size_t bytes);
  void Give(void* memory);

  // The size of the regions in which nothing is taken.
  int64_t idle_bytes() const { return idle_bytes_; }
  // Gives idle regions back to the system until at most `bytes` are left.
  void Shrink(int64_t bytes);
  // Gives back the pages of the gaps in the other regions.
  void ReleaseGaps();

 private:
  struct Block;

  // Threads keep to regions of their own, which may still be in their caches.
  static constexpr int kHomes = 8;
  struct Home {
    std::array<Block*, 64> gaps = {};  // By the logarithm of their size.
    uint64_t occupied = 0;             // A bit for each list that is not empty.
  };

  Block* FindGap(size_t bytes, int home);
  Block* FindRegion(size_t bytes, int home);
  void Insert(Block* block);
  void Remove(Block* block);

  std::array<Home, kHomes> homes_ = {};
  Block* idle_ = nullptr;
  int64_t idle_bytes_ = 0;
};

}  // namespace lode::internal
