#include "lode/framework/random.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "lode/framework/error.h"
#include "lode/framework/tracer.h"

namespace lode {
namespace {

thread_local std::optional<RandomState> thread_random;  // Empty until the thread draws, or sets it.

RandomState& CurrentRandom() {
  static std::atomic<uint64_t> threads = 0;
  if (!thread_random) {
    const bool is_main = syscall(SYS_gettid) == getpid();
    thread_random = RandomState{.seed = is_main ? 0 : Random(0).Split("thread").Bits(threads++)};
  }
  return *thread_random;
}

}  // namespace

Random Random::Split(std::string_view name) const {
  Random random = Split(name.size());
  for (const unsigned char byte : name) random = random.Split(byte);
  return random;
}

int64_t Random::Below(uint64_t i, int64_t bound) const {
  internal::Require(bound > 0, "Random::Below", "the bound ", bound, " is not positive");
  return static_cast<int64_t>((static_cast<__uint128_t>(Bits(i)) * bound) >> 64);
}

double Random::Normal(uint64_t i) const {
  const Random pair = Split(i);  // Box and Muller's transform.
  return std::sqrt(-2 * std::log(1 - pair.Uniform(0))) *
         std::cos(2 * std::numbers::pi * pair.Uniform(1));
}

std::vector<int64_t> Random::Permutation(int64_t count) const {
  internal::Require(count >= 0, "Random::Permutation", "the count ", count, " is negative");
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[Below(i, i + 1)]);
  return order;
}

RandomState GetRandomState() { return CurrentRandom(); }

void SetRandomState(RandomState state) { thread_random = state; }

Random NextRandom() {
  internal::Require(internal::Tracer::Current(internal::Tracer::kModel) == nullptr, "NextRandom",
                    "the numbers would be the same in every call of the compiled function; draw "
                    "them outside it, and pass them as an input");
  internal::Require(internal::Tracer::Current(internal::Tracer::kStep) == nullptr, "NextRandom",
                    "a step function is called only once, so the numbers would be the same at "
                    "every step; draw them for all rows outside it, and pass them in with "
                    "step.Input");
  RandomState& state = CurrentRandom();
  return Random(state.seed).Split(state.calls++);
}

internal::RandomScope::RandomScope() : saved_(thread_random) {}

internal::RandomScope::~RandomScope() { thread_random = saved_; }

}  // namespace lode
