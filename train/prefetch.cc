#include "lode/train/prefetch.h"

#include <tbb/task_arena.h>

#include <atomic>
#include <future>
#include <thread>

#include "lode/autograd/tape.h"
#include "lode/framework/sanitizers.h"
#include "lode/framework/threads.h"

namespace lode::internal {

// Whichever thread comes first takes the job. Its owner thus never waits inside TBB, where it would
// pick up the host's tasks, nor for a worker that the host keeps busy.
struct Background::Job {
  explicit Job(std::function<void()> job)
      : work([job = std::move(job)] {
          const PauseTape pause;
          const ThreadLimit limit(1);
          job();
        }) {}

  void RunUnlessTaken() {
    if (!taken.test_and_set()) work();
  }

  std::packaged_task<void()> work;
  std::future<void> done = work.get_future();
  std::atomic_flag taken;
};

Background::~Background() {
  if (job_ && job_->taken.test_and_set()) job_->done.wait();
}

void Background::Start(std::function<void()> job) {
  job_ = std::make_shared<Job>(std::move(job));
  if (ThreadCount() == 1) return;
  const auto offer = [job = job_] { job->RunUnlessTaken(); };
  if constexpr (kThreadSanitizer || kAddressSanitizer) {
    // Inside TBB they see neither its synchronisation, nor a job that is still queued at exit.
    std::thread(offer).detach();
  } else {
    tbb::this_task_arena::enqueue(offer);
  }
}

void Background::Wait() {
  const std::shared_ptr<Job> job = std::move(job_);
  Require(job != nullptr, "Prefetch", "there was no memory to start on this item");
  job->RunUnlessTaken();
  job->done.get();
}

}  // namespace lode::internal
