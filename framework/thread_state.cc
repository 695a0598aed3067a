#include "lode/framework/thread_state.h"

#include <pthread.h>

namespace lode::internal {
namespace {

// Unlike a `thread_local`, the value of a key lies in the thread's own descriptor.
struct Key {
  Key() { pthread_key_create(&key, nullptr); }
  ~Key() { pthread_key_delete(key); }  // A plug-in may be loaded again and again.
  pthread_key_t key = 0;
};

pthread_key_t Lent() {
  static const Key lent;
  return lent.key;
}

}  // namespace

ThreadState::Lend::Lend(ThreadState& state) : outer_(pthread_getspecific(Lent())) {
  pthread_setspecific(Lent(), &state);
}

ThreadState::Lend::~Lend() { pthread_setspecific(Lent(), outer_); }

ThreadState& ThreadState::Current() {
  if (void* lent = pthread_getspecific(Lent())) return *static_cast<ThreadState*>(lent);
  return ThreadsOwn<ThreadState>();
}

}  // namespace lode::internal
