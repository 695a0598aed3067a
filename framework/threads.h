// Parallel loops, on oneTBB. No result depends on the number of threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"

namespace lode {

// Makes each call into Lode use exactly this many threads, even beyond the core count. 0 restores
// the default: as many as the caller's TBB arena has.
void SetThreadCount(int count);

// The number of threads that a loop started here and now would use. In a child of `fork` it is 1,
// if the parent had used more.
int ThreadCount();

// While it lives, calls from this thread use at most `count` threads. A server that has a thread
// for each request wants 1.
class ThreadLimit {
 public:
  explicit ThreadLimit(int count);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int saved_;
};

namespace internal {

// The least work, in cycles, that repays handing it to another thread.
inline constexpr int64_t kTaskCycles = 40'000;

void RunParallel(int64_t count, double cycles, absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace internal

// Calls `body(begin, end)` on ranges that cover [0, count), in parallel if that pays. `cycles` is a
// rough cost of one item. The ranges vary, so each result must have one writer and not depend on
// them. If ranges throw, the exception of the first is rethrown. It is for kernels: to run ops side
// by side, use `Fork`.
template <class Body>
void ParallelFor(int64_t count, int64_t cycles, const Body& body) {
  const double total = static_cast<double>(count) * static_cast<double>(cycles);
  if (count > 1 && total >= 2 * internal::kTaskCycles) {
    internal::RunParallel(count, total, body);
  } else if (count > 0) {
    body(int64_t{0}, count);
  }
}

// The same, calling `body(i)` for each item.
template <class Body>
void ParallelForEach(int64_t count, int64_t cycles, const Body& body) {
  ParallelFor(count, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

namespace internal {

// Adds up `part(begin, end)` over fixed chunks of [0, count), in order, on one thread too.
template <class Part>
double ParallelSum(int64_t count, int64_t cycles, const Part& part) {
  constexpr int64_t kChunk = 4096;
  if (count <= kChunk) return part(int64_t{0}, count);
  std::vector<double> sums((count + kChunk - 1) / kChunk);
  ParallelForEach(std::ssize(sums), kChunk * cycles, [&](int64_t i) {
    sums[i] = part(i * kChunk, std::min(count, (i + 1) * kChunk));
  });
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

}  // namespace internal
}  // namespace lode
