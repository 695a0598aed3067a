// A host in plain C: streams raw float32 frames from standard input through a saved model, and
// writes its rows to standard output.
//
//   cc c_host.c $(pkg-config --cflags --libs lode_c) -o host
//   ./host model.safetensors <frames.f32 >rows.f32
#include <stdio.h>
#include <stdlib.h>

#include "lode/c.h"

enum { kBlock = 64 };

static void Require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void Write(const lode_stream* stream, const float* rows, int64_t count) {
  Require(count >= 0, lode_last_error());
  const size_t size = (size_t)(count * lode_stream_row_size(stream));
  Require(size == 0 || fwrite(rows, sizeof(float), size, stdout) == size, "cannot write");
}

int main(int argc, char** argv) {
  Require(argc == 2, "usage: c_host MODEL <FRAMES >ROWS");
  lode_model* model = lode_model_load(argv[1]);
  Require(model != NULL, lode_last_error());
  lode_stream* stream = lode_stream_create(model, kBlock);
  Require(stream != NULL, lode_last_error());
  lode_model_free(model);

  const size_t frame_bytes = (size_t)lode_stream_frame_size(stream) * sizeof(float);
  float* frames = malloc(kBlock * frame_bytes);
  Require(frames != NULL, "out of memory");
  const float* rows = NULL;
  int64_t count = 0;
  while (!feof(stdin)) {
    const size_t bytes = fread(frames, 1, kBlock * frame_bytes, stdin);
    Require(!ferror(stdin), "cannot read");
    Require(bytes % frame_bytes == 0, "the input ends inside a frame");
    count = lode_stream_push(stream, frames, (int64_t)(bytes / frame_bytes), &rows);
    Write(stream, rows, count);
  }
  count = lode_stream_finish(stream, &rows);
  Write(stream, rows, count);
  Require(fflush(stdout) == 0, "cannot write");

  free(frames);
  lode_stream_free(stream);
  return 0;
}
