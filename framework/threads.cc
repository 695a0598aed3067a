#include "lode/framework/threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "lode/framework/error.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/mutex.h"
#include "lode/framework/sanitizers.h"

namespace lode {
namespace {

constexpr int kMaxThreads = 1024;
// More ranges than threads, so that a slow or late thread holds nobody up for long: a few for each,
// or in a long loop one for about a millisecond.
constexpr double kFewRanges = 4;
constexpr double kLongRangeCycles = 3e6;

std::atomic<int> chosen_count = 0;

int& Limit() { return internal::ThreadState::Current().thread_limit; }

std::atomic<bool> tbb_started = false;
// In a child of `fork` TBB's workers are gone, and its locks may be taken for ever.
std::atomic<bool> tbb_lost = false;

[[gnu::constructor]] void LeaveTbbInChild() {
  pthread_atfork(nullptr, nullptr, [] { tbb_lost = tbb_started.load(); });
}

// Comes before any call of TBB, and says whether one may be made. TBB's workers outlive the loops
// that they ran, so from then on `dlclose` must leave the library that holds this code where it is.
bool StartTbb() {
  if (!tbb_started.load(std::memory_order_relaxed) && !tbb_started.exchange(true)) {
    Dl_info library = {};
    if (dladdr(&tbb_started, &library) != 0) {
      dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
  }
  return !tbb_lost.load(std::memory_order_relaxed);
}

int CoreCount() {
  static const int cores = tbb::info::default_concurrency();
  return cores;
}

// Calls `run(i)` for i in [0, count), each on a thread of its own if TBB has one free.
void RunTasks(int count, absl::FunctionRef<void(int)> run) {
  if constexpr (internal::kThreadSanitizer) {
    // The sanitizer cannot see the synchronisation inside a TBB that was built without it.
    std::vector<std::jthread> threads;
    for (int i = 1; i < count; ++i) threads.emplace_back(run, i);
    run(0);
    return;
  }
  // A thread's arena keeps the mode of its first use, and runs all the host's later tasks in it.
  const auto mode = internal::FloatMode::OfHost();
  // Isolated, so that a thread that waits here never picks up the host's tasks, whose ops would
  // land on this thread's tape.
  const auto spawn = [&] {
    tbb::this_task_arena::isolate([&] {
      tbb::task_group group;
      for (int i = 1; i < count; ++i) group.run([run, i] { run(i); });
      run(0);
      group.wait();
    });
  };
  const int chosen = chosen_count.load(std::memory_order_relaxed);
  if (chosen <= CoreCount() || tbb::this_task_arena::max_concurrency() >= chosen) {
    spawn();
    return;
  }
  thread_local std::optional<tbb::task_arena> wide;
  if (!wide || wide->max_concurrency() != chosen) wide.emplace(chosen);
  wide->execute(spawn);
}

}  // namespace

void SetThreadCount(int count) {
  internal::Require(count >= 0 && count <= kMaxThreads, "SetThreadCount", "the count ", count,
                    " is not between 1 and ", kMaxThreads, ", or 0 for the default");
  static internal::Mutex mutex;
  static std::unique_ptr<tbb::global_control> beyond_cores;
  if (tbb_lost || (count > 1 && !StartTbb())) return;
  const std::lock_guard lock(mutex);
  beyond_cores.reset();
  if (count > 1 && count > CoreCount()) {
    beyond_cores =
        std::make_unique<tbb::global_control>(tbb::global_control::max_allowed_parallelism, count);
  }
  chosen_count = count;
}

int ThreadCount() {
  const int limit = Limit();
  const int chosen = chosen_count.load(std::memory_order_relaxed);
  if (limit == 1 || chosen == 1 || !StartTbb()) return 1;
  const int count = chosen > 0 ? chosen : tbb::this_task_arena::max_concurrency();
  return limit > 0 ? std::min(limit, count) : count;
}

ThreadLimit::ThreadLimit(int count) : saved_(Limit()) {
  internal::Require(count > 0, "ThreadLimit", "the count ", count, " is not positive");
  Limit() = saved_ > 0 ? std::min(saved_, count) : count;
}

ThreadLimit::~ThreadLimit() { Limit() = saved_; }

void internal::RunParallel(int64_t count, double cycles,
                           absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int threads = ThreadCount();
  if (threads == 1) {
    body(0, count);
    return;
  }
  const double each = std::clamp(cycles / threads / kLongRangeCycles, kFewRanges, 4 * kFewRanges);
  const double most = std::min(cycles / kTaskCycles, threads * each);
  const auto worthwhile = static_cast<int64_t>(most);
  const int64_t ranges =
      std::min(count, worthwhile > threads ? worthwhile / threads * threads : worthwhile);
  const int tasks = static_cast<int>(std::min<int64_t>(ranges, threads));
  const auto start = [&](int64_t i) { return i * (count / ranges) + std::min(i, count % ranges); };

  std::vector<std::atomic<bool>> taken(ranges);
  std::mutex mutex;
  int64_t first_failed = ranges;
  std::exception_ptr failure;
  const ThreadState& caller = ThreadState::Current();
  const bool recording = caller.recording || caller.helps_recording;
  RunTasks(tasks, [&](int task) {
    const FloatMode mode;
    ThreadState& own = ThreadState::Current();
    const bool helped = std::exchange(own.helps_recording, recording);
    const int saved = std::exchange(own.thread_limit, (threads + task) / tasks);
    // A task starts on its own share, which is what it had in the loop before and so has in cache,
    // and then helps with the others'.
    for (int64_t turn = 0; turn < ranges; ++turn) {
      const int64_t i = (task * ranges / tasks + turn) % ranges;
      if (taken[i].exchange(true, std::memory_order_relaxed)) continue;
      try {
        body(start(i), start(i + 1));
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (i < first_failed) failure = std::current_exception();
        first_failed = std::min(first_failed, i);
      }
    }
    own.thread_limit = saved;
    own.helps_recording = helped;
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lode
