// Loads the C library as an audio host loads a plug-in, and watches it: plugin_host LIBRARY MODEL.
// Prints what running a batch, and a new thread's first pushes, did. The model takes 8 floats.
// With a third argument it loads and unloads the library instead.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lode/c.h"

enum { kFrames = 2048, kWidth = 8 };

static void* library;
static void* runtime;  // C++'s, which is not among the program's own libraries.
static const float kSilence[kFrames * kWidth];
static _Thread_local int allocations;
static _Thread_local int locks;
static _Atomic int threads;

#define FIND(name) ((__typeof__(&name))dlsym(library, #name))

// These take the place of the C library's in the whole process, the loader's own calls included.
#define COUNT_ALLOCATIONS(name, original, parameters, arguments) \
  void* original parameters;                                     \
  void* name parameters {                                        \
    ++allocations;                                               \
    return original arguments;                                   \
  }
COUNT_ALLOCATIONS(malloc, __libc_malloc, (size_t a), (a))
COUNT_ALLOCATIONS(calloc, __libc_calloc, (size_t a, size_t b), (a, b))
COUNT_ALLOCATIONS(realloc, __libc_realloc, (void* a, size_t b), (a, b))
COUNT_ALLOCATIONS(aligned_alloc, __libc_memalign, (size_t a, size_t b), (a, b))

// The last is the first use of a static variable. Lode's pool of memory has a mutex.
#define COUNT_LOCKS(name, Type)                       \
  int name(Type* lock) {                              \
    ++locks;                                          \
    static void* real;                                \
    if (real == NULL) real = dlsym(RTLD_NEXT, #name); \
    if (real == NULL) real = dlsym(runtime, #name);   \
    return ((int (*)(Type*))real)(lock);              \
  }
COUNT_LOCKS(pthread_mutex_lock, pthread_mutex_t)
COUNT_LOCKS(pthread_mutex_trylock, pthread_mutex_t)
COUNT_LOCKS(pthread_rwlock_rdlock, pthread_rwlock_t)
COUNT_LOCKS(pthread_rwlock_wrlock, pthread_rwlock_t)
COUNT_LOCKS(__cxa_guard_acquire, int64_t)

static void Require(int condition) {
  if (condition) return;
  fprintf(stderr, "%s\n", library != NULL ? FIND(lode_last_error)() : dlerror());
  exit(1);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* options, void* (*run)(void*),
                   void* argument) {
  ++threads;
  return ((__typeof__(&pthread_create))dlsym(RTLD_NEXT, "pthread_create"))(thread, options, run,
                                                                           argument);
}

static void Run(const lode_model* model) {
  const int64_t shape[] = {kFrames, kWidth};
  const lode_tensor x = {kSilence, LODE_FLOAT32, 2, shape, 1, 1, shape};
  lode_result* result = FIND(lode_model_run)(model, &x, 1);
  Require(result != NULL);
  FIND(lode_result_free)(result);
}

static struct {
  lode_stream* stream;
  lode_stream* twin;
  __typeof__(&lode_stream_push) push;
  __typeof__(&lode_stream_finish) finish;
  __typeof__(&lode_stream_copy) copy;
  __typeof__(&lode_stream_reset) reset;
} audio;

static void* Play(void* unused) {
  const float* rows = NULL;
  int64_t count = audio.push(audio.stream, kSilence, 1, &rows);
  count += audio.push(audio.stream, kSilence, 256, &rows);
  Require(audio.copy(audio.twin, audio.stream) == 0 && audio.reset(audio.stream) == 0);
  count += audio.push(audio.twin, kSilence, 7, &rows);
  count += audio.finish(audio.twin, &rows);
  printf("streaming: %d rows, %d allocations, %d locks\n", (int)count, allocations, locks);
  return unused;
}

static long MappedKibibytes(void) {
  char pages[32] = "";
  FILE* file = fopen("/proc/self/statm", "r");
  if (file == NULL || fgets(pages, sizeof pages, file) == NULL || fclose(file) != 0) exit(2);
  return strtol(pages, NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

// Loads the library, runs a batch and unloads it, again and again.
static void Cycle(const char* path, const char* file, int count) {
  long early = 0;
  for (int i = 0; i < 20; ++i) {
    library = dlopen(path, RTLD_NOW);
    Require(library != NULL);
    lode_model* model = FIND(lode_model_load)(file);
    Require(model != NULL && FIND(lode_model_set_threads)(model, count) == 0);
    Run(model);
    FIND(lode_model_free)(model);
    dlclose(library);
    if (i == 4) early = MappedKibibytes();
  }
  // A region of the pool is 32 MiB, and a thread may still take one, and an arena of malloc's.
  printf("on %d: %s, %s\n", count, MappedKibibytes() - early < 128 * 1024L ? "flat" : "leaks",
         dlopen(path, RTLD_NOW | RTLD_NOLOAD) == NULL ? "unloaded" : "stays");
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) return 2;
  runtime = dlopen("libstdc++.so.6", RTLD_NOW);
  if (argc == 4) {
    Cycle(argv[1], argv[2], 1);
    Cycle(argv[1], argv[2], 2);
    return 0;
  }
  library = dlopen(argv[1], RTLD_NOW);
  Require(library != NULL);
  // The host takes every thread key that is left.
  pthread_key_t keys[PTHREAD_KEYS_MAX];
  int taken = 0;
  while (pthread_key_create(&keys[taken], NULL) == 0) ++taken;
  lode_model* model = FIND(lode_model_load)(argv[2]);
  Require(model != NULL);
  audio.stream = FIND(lode_stream_create)(model, 256);
  audio.twin = FIND(lode_stream_create)(model, 256);
  Require(audio.stream != NULL && audio.twin != NULL);
  audio.push = FIND(lode_stream_push);
  audio.finish = FIND(lode_stream_finish);
  audio.copy = FIND(lode_stream_copy);
  audio.reset = FIND(lode_stream_reset);
  pthread_t thread;
  Require(pthread_create(&thread, NULL, Play, NULL) == 0 && pthread_join(thread, NULL) == 0);

  // That the counts can be other than 0.
  allocations = locks = 0;
  Run(model);
  printf("a batch: %s, %s\n", allocations > 0 ? "allocations" : "none",
         locks > 0 ? "locks" : "none");
  printf("threads besides the host's: %d\n", threads - 1);
  while (taken > 0) pthread_key_delete(keys[--taken]);  // oneTBB's workers need some.
  Require(FIND(lode_model_set_threads)(model, 2) == 0);
  Run(model);
  printf("when asked: %d\n", threads - 1);
  FIND(lode_stream_free)(audio.stream);
  FIND(lode_stream_free)(audio.twin);
  FIND(lode_model_free)(model);
  return 0;
}
