// Lode from C: runs and streams a model that `Function::Save` wrote. Link with pkg-config's lode_c.
//
// A call that fails returns NULL or -1, and `lode_last_error` says why. No exception gets out, and
// no thread is started unless `lode_model_set_threads` asks. Any number of threads may use a model
// at once; a stream is for one at a time.
#ifndef LODE_C_H
#define LODE_C_H

// NOLINTBEGIN(modernize-*): this is C.
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lode_model lode_model;
typedef struct lode_result lode_result;
typedef struct lode_stream lode_stream;

enum { LODE_FLOAT32, LODE_FLOAT64, LODE_INT64 };

// Rows with no padding, and the lengths that cut them into sequences. It owns nothing.
typedef struct lode_tensor {
  const void* data;  // Row-major.
  int64_t dtype;
  int64_t rank;
  const int64_t* shape;
  int64_t levels;     // Of nesting; 0 if there are no sequences.
  int64_t sequences;  // At the outermost level.
  // Each level's lengths in turn, from the outermost. Two documents, of two sentences and of one,
  // with 3, 2 and 4 words, are {2, 1, 3, 2, 4}.
  const int64_t* lengths;
} lode_tensor;

// The message of this thread's last failure, valid until its next; "" if there was none.
const char* lode_last_error(void);
// The library's release, as "major.minor.patch".
const char* lode_version(void);

// The file is not trusted. A model may be freed before its results and streams; NULL is ignored.
lode_model* lode_model_load(const char* path);
// The same from such a file's bytes, which are not kept.
lode_model* lode_model_load_from_memory(const void* bytes, int64_t size);
void lode_model_free(lode_model* model);

// How many tensors the model takes and gives.
int64_t lode_model_inputs(const lode_model* model);
int64_t lode_model_outputs(const lode_model* model);
// The dtype, shape and levels of one of them, valid while the model lives. A size that varies from
// call to call is -1.
const lode_tensor* lode_model_input(const lode_model* model, int64_t index);
const lode_tensor* lode_model_output(const lode_model* model, int64_t index);
// Its name, which lives as long.
const char* lode_model_input_name(const lode_model* model, int64_t index);
const char* lode_model_output_name(const lode_model* model, int64_t index);

// The text that was saved with the model under `key`, such as a vocabulary; as long-lived.
const char* lode_model_metadata(const lode_model* model, const char* key);

// Lets each later `lode_model_run` use up to `count` threads, or one for each core if it is 0. The
// default is 1, the caller's. Results do not depend on it.
int lode_model_set_threads(lode_model* model, int count);

// Runs a whole batch. The inputs are not kept.
lode_result* lode_model_run(const lode_model* model, const lode_tensor* inputs, int64_t count);
// One of the outputs, valid while the result lives.
const lode_tensor* lode_result_output(const lode_result* result, int64_t index);

void lode_result_free(lode_result* result);

// A stream of one sequence through a causal model, which takes `max_block` frames at a time. If its
// attention has no window, `capacity` is the longest sequence; by default 4096.
lode_stream* lode_stream_create(const lode_model* model, int64_t max_block);
lode_stream* lode_stream_create_with_capacity(const lode_model* model, int64_t max_block,
                                              int64_t capacity);
// The same for a model whose last `count` inputs do not come with each push. Each of `controls` has
// one row or is a scalar, such as a gain; or has one sequence, which cannot change. They are not
// kept. The model's other inputs are its signals.
lode_stream* lode_stream_create_with_controls(const lode_model* model, int64_t max_block,
                                              int64_t capacity, const lode_tensor* controls,
                                              int64_t count);

void lode_stream_free(lode_stream* stream);

// The elements in a frame of the first input, and in a row of the first output.
int64_t lode_stream_frame_size(const lode_stream* stream);
int64_t lode_stream_row_size(const lode_stream* stream);
// The most frames that a row of the first output waits for.
int64_t lode_stream_latency(const lode_stream* stream);

// An output has `rows` rows for each `frames` frames, and a row waits for at most `latency` frames.
typedef struct lode_rate {
  int64_t rows;
  int64_t frames;
  int64_t latency;
} lode_rate;
int lode_stream_rate(const lode_stream* stream, int64_t output, lode_rate* rate);

// Returns the size of all that the stream remembers, and writes that to `bytes` if `capacity` is
// enough. It is a safetensors file, as C++ saves a `Stream::state`. The controls are not in it.
int64_t lode_stream_save_state(const lode_stream* stream, void* bytes, int64_t capacity);
// Goes on from such a state of the same model. If that fails, nothing has changed.
int lode_stream_restore_state(lode_stream* stream, const void* bytes, int64_t size);

// Unless they fail, the calls from here on neither allocate nor lock. Only a push beyond
// `max_block` does, if it gives more rows than any before it.

// Takes `count` frames, and returns how many rows of the first output they completed, which may be
// none. `*rows` then points at those, until the stream next changes. Both must be float32.
int64_t lode_stream_push(lode_stream* stream, const float* frames, int64_t count,
                         const float** rows);
// Ends the sequence, and gives the rows that waited for look-ahead. The next push starts another.
int64_t lode_stream_finish(lode_stream* stream, const float** rows);
// The same two with elements of the model's own dtypes, such as int64 ids.
int64_t lode_stream_push_any(lode_stream* stream, const void* frames, int64_t count,
                             const void** rows);
int64_t lode_stream_finish_any(lode_stream* stream, const void** rows);
// A push for a model of several signals: `signals[i]` has `count` frames of input i.
int lode_stream_push_all(lode_stream* stream, const void* const* signals, int64_t count);
// How many rows of an output the last push, or the end, completed. `*rows` then points at those.
int64_t lode_stream_output(const lode_stream* stream, int64_t index, const void** rows);
// Gives new values to `controls[index]`, from the next push on. `size` counts their elements.
int lode_stream_set_control(lode_stream* stream, int64_t index, const void* values, int64_t size);
// Starts a new sequence, and drops the rows that wait.
int lode_stream_reset(lode_stream* stream);
// Puts `to` where `from` stands. They must have been created alike.
int lode_stream_copy(lode_stream* to, const lode_stream* from);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif
