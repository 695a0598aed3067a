// Counter-based random numbers: a draw is a pure function of a key and a position, so it does not
// depend on threads, batching or the order of evaluation.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace lode {

// An immutable, endless list of random numbers. The same on every platform.
class Random {
 public:
  explicit constexpr Random(uint64_t seed) : key_(Mix(seed)) {}

  // An independent list, named by a number or by text.
  constexpr Random Split(uint64_t name) const { return Random(Bits(name)); }
  Random Split(std::string_view name) const;

  // 64 random bits at position `i`.
  constexpr uint64_t Bits(uint64_t i) const { return Mix(key_ ^ Mix(i)); }
  // Uniform in [0, 1).
  constexpr double Uniform(uint64_t i) const {
    return static_cast<double>(Bits(i) >> 11) * 0x1p-53;
  }
  // Uniform in [0, bound); `bound` must be positive.
  int64_t Below(uint64_t i, int64_t bound) const;
  // Normal, with mean 0 and variance 1.
  double Normal(uint64_t i) const;
  // The numbers 0 to `count` - 1 in random order.
  std::vector<int64_t> Permutation(int64_t count) const;

  // SplitMix64 (Steele, Lea and Flood 2014), whose draw i from a seed is `Mix(seed + i * kStep)`.
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;
  static constexpr uint64_t Mix(uint64_t x) {
    x += kStep;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

 private:
  uint64_t key_;
};

// Where a thread's random ops, such as dropout, stand. The main thread starts at {0, 0}, and each
// other thread at a seed of its own, which follows from the order in which they first draw.
struct RandomState {
  uint64_t seed = 0;
  uint64_t calls = 0;
  bool operator==(const RandomState&) const = default;
};

// This thread's state; save it to repeat or resume a run.
RandomState GetRandomState();
// Sets this thread's state: `SetRandomState({.seed = 1})`.
void SetRandomState(RandomState state);
// The numbers for one more random op on this thread.
Random NextRandom();

namespace internal {

// When it ends, this thread's `RandomState` is as it was before.
class RandomScope {
 public:
  RandomScope();
  ~RandomScope();
  RandomScope(const RandomScope&) = delete;
  RandomScope& operator=(const RandomScope&) = delete;

 private:
  std::optional<RandomState> saved_;
};

}  // namespace internal
}  // namespace lode
