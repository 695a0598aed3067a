#include "lode/train/prefetch.h"

#include <tbb/task_group.h>

#include <exception>
#include <thread>

#include "lode/autograd/tape.h"
#include "lode/framework/sanitizers.h"
#include "lode/framework/threads.h"

namespace lode::internal {

struct Background::State {
  std::function<void()> job;
  std::exception_ptr failure;
  tbb::task_group group;
  std::thread plain;  // ThreadSanitizer cannot see the synchronisation inside TBB.

  void Run() {
    try {
      const PauseTape pause;
      const ThreadLimit limit(1);
      std::exchange(job, nullptr)();
    } catch (...) {
      failure = std::current_exception();
    }
  }

  void Join() {
    const PauseTape pause;  // A waiting thread may pick up the host's tasks.
    if (plain.joinable()) plain.join();
    group.wait();
  }
};

Background::Background() : state_(std::make_unique<State>()) {}

Background::~Background() { state_->Join(); }

void Background::Start(std::function<void()> job) {
  state_->job = std::move(job);
  if (ThreadCount() == 1) return;
  if constexpr (kThreadSanitizer) {
    state_->plain = std::thread([this] { state_->Run(); });
  } else {
    state_->group.run([this] { state_->Run(); });
  }
}

void Background::Wait() {
  state_->Join();
  if (state_->job) state_->Run();
  if (state_->failure) std::rethrow_exception(std::exchange(state_->failure, nullptr));
}

}  // namespace lode::internal
