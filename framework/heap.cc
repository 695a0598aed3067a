#include "lode/framework/heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <new>
#include <utility>

namespace lode::internal {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// What is never touched is never resident, so a region can be generous.
constexpr size_t kLeastRegion = size_t{32} << 20;

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
int ListOf(size_t bytes) { return static_cast<int>(std::bit_width(bytes)) - 1; }

// The first address from `memory` on that is a multiple of `unit`.
std::byte* AlignUp(void* memory, size_t unit) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  return static_cast<std::byte*>(memory) + (RoundUp(address, unit) - address);
}

void* MapRegion(size_t bytes) {
  void* wide =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (wide == MAP_FAILED) return nullptr;
  std::byte* first = AlignUp(wide, kHugePage);
  const size_t skipped = first - static_cast<std::byte*>(wide);
  if (skipped > 0) munmap(wide, skipped);
  munmap(first + bytes, kHugePage - skipped);
  madvise(first, bytes, MADV_HUGEPAGE);
  return first;
}

}  // namespace

// The header that each block starts with.
struct alignas(Heap::kAlignment) Heap::Block {
  size_t bytes;  // With the header.
  int home;
  bool free = false;
  Block* below = nullptr;  // Its neighbours in the region.
  Block* above = nullptr;
  Block* previous = nullptr;  // Its neighbours in a list, while it is free.
  Block* next = nullptr;

  bool whole() const { return below == nullptr && above == nullptr; }

  // Keeps the first `kept` bytes, and returns a block of the rest.
  Block* Split(size_t kept) {
    auto* rest = new (reinterpret_cast<std::byte*>(this) + kept)
        Block{.bytes = bytes - kept, .home = home, .below = this, .above = above};
    if (above != nullptr) above->below = rest;
    bytes = kept;
    return above = rest;
  }

  void MergeWithAbove() {
    bytes += above->bytes;
    above = above->above;
    if (above != nullptr) above->below = this;
  }
};

void* Heap::Take(size_t bytes) {
  static std::atomic<unsigned> threads = 0;
  thread_local const int home = static_cast<int>(threads++ % kHomes);
  bytes = sizeof(Block) + RoundUp(bytes, kAlignment);
  Block* block = FindGap(bytes, home);
  if (block == nullptr) block = FindRegion(bytes, home);
  if (block == nullptr) return nullptr;
  if (block->bytes > bytes) Insert(block->Split(bytes));
  return block + 1;
}

void Heap::Give(void* memory) {
  Block* block = static_cast<Block*>(memory) - 1;
  if (block->above != nullptr && block->above->free) {
    Remove(block->above);
    block->MergeWithAbove();
  }
  if (block->below != nullptr && block->below->free) {
    block = block->below;
    Remove(block);
    block->MergeWithAbove();
  }
  Insert(block);
}

void Heap::Shrink(int64_t bytes) {
  while (idle_bytes_ > bytes) {
    Block* region = idle_;
    Remove(region);
    munmap(region, region->bytes);
  }
}

void Heap::ReleaseGaps() {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  for (const Home& home : homes_) {
    for (Block* gap : home.gaps) {
      for (; gap != nullptr && gap->bytes > page; gap = gap->next) {
        std::byte* first = AlignUp(gap + 1, page);
        const size_t bytes = reinterpret_cast<std::byte*>(gap) + gap->bytes - first;
        madvise(first, bytes / page * page, MADV_DONTNEED);
      }
    }
  }
}

Heap::Block* Heap::FindGap(size_t bytes, int home) {
  // In its own list a gap may be too small, so a few are tried. In a later list any will do.
  constexpr int kTries = 8;
  const Home& own = homes_[home];
  const int list = ListOf(bytes);
  Block* gap = own.gaps[list];
  for (int i = 1; gap != nullptr && gap->bytes < bytes; ++i) gap = i < kTries ? gap->next : nullptr;
  const uint64_t later = own.occupied >> list >> 1;
  if (gap == nullptr && later != 0) gap = own.gaps[list + 1 + std::countr_zero(later)];
  if (gap != nullptr) Remove(gap);
  return gap;
}

Heap::Block* Heap::FindRegion(size_t bytes, int home) {
  const auto cost = [home](const Block* of) { return std::pair(of->bytes, of->home != home); };
  Block* best = nullptr;
  for (Block* region = idle_; region != nullptr; region = region->next) {
    if (region->bytes >= bytes && (best == nullptr || cost(region) < cost(best))) best = region;
  }
  if (best != nullptr) {
    Remove(best);
    best->home = home;
    return best;
  }
  // The new region replaces those that were too small, and has room for a larger batch.
  Shrink(0);
  for (const size_t wanted : {std::max(bytes + bytes / 2, kLeastRegion), bytes}) {
    const size_t size = RoundUp(wanted, kHugePage);
    if (void* region = MapRegion(size)) return new (region) Block{.bytes = size, .home = home};
  }
  return nullptr;
}

void Heap::Insert(Block* block) {
  Home& home = homes_[block->home];
  Block*& first = block->whole() ? idle_ : home.gaps[ListOf(block->bytes)];
  block->free = true;
  block->previous = nullptr;
  block->next = std::exchange(first, block);
  if (block->next != nullptr) block->next->previous = block;
  if (block->whole()) {
    idle_bytes_ += static_cast<int64_t>(block->bytes);
  } else {
    home.occupied |= uint64_t{1} << ListOf(block->bytes);
  }
}

void Heap::Remove(Block* block) {
  Home& home = homes_[block->home];
  Block*& first = block->whole() ? idle_ : home.gaps[ListOf(block->bytes)];
  block->free = false;
  (block->previous != nullptr ? block->previous->next : first) = block->next;
  if (block->next != nullptr) block->next->previous = block->previous;
  if (block->whole()) {
    idle_bytes_ -= static_cast<int64_t>(block->bytes);
  } else if (first == nullptr) {
    home.occupied &= ~(uint64_t{1} << ListOf(block->bytes));
  }
}

}  // namespace lode::internal
