#include "lode/rnn/stream.h"

#include "lode/framework/threads.h"
#include "lode/serve/c/boundary.h"

using lode::DType;
using lode::internal::Given;
using lode::internal::Guarded;
using lode::internal::Require;

// NOLINTNEXTLINE(readability-identifier-naming)
struct lode_stream {
  lode_stream(const lode::Function& model, int64_t max_block, int64_t capacity)
      : own(model, {.max_block = max_block, .capacity = capacity}),
        frame(model.inputs()[0]),
        row(model.outputs()[0]) {
    Require(model.inputs().size() == 1, "model", "it has ", model.inputs().size(),
            " inputs, but a stream in C takes one");
    Require(frame.shape.cols() > 0 && row.shape.cols() > 0, "model",
            "frames or rows that have no elements cannot be counted");
  }

  void Push(const void* frames, int64_t count) {
    Require(count >= 0, "count", count, " is negative");
    const int64_t size = lode::internal::CheckedElements({count, frame.shape.cols()});
    if (count > 0) Given(frames, "frames");
    lode::internal::WithElement(frame.dtype, [&]<class T>() {
      own.Push<T>({static_cast<const T*>(frames), static_cast<size_t>(size)});
    });
  }

  // Points `rows`, unless that is null, at those that were just completed, and counts them.
  template <class Element>
  int64_t Completed(const Element** rows) const {
    return lode::internal::WithElement(row.dtype, [&]<class T>() {
      const absl::Span<const T> all = own.output<T>();
      if (rows != nullptr) *rows = reinterpret_cast<const Element*>(all.data());
      return std::ssize(all) / row.shape.cols();
    });
  }

  void RequireFloats(std::string_view who) const {
    Require(frame.dtype == DType::kFloat32 && row.dtype == DType::kFloat32, who, "the model takes ",
            frame.dtype, " and gives ", row.dtype, "; use ", who, "_any");
  }

  lode::Stream own;
  lode::TensorSpec frame;
  lode::TensorSpec row;
};

lode_stream* lode_stream_create(const lode_model* model, int64_t max_block) {
  return lode_stream_create_with_capacity(model, max_block, lode::StreamOptions().capacity);
}

lode_stream* lode_stream_create_with_capacity(const lode_model* model, int64_t max_block,
                                              int64_t capacity) {
  return Guarded([&] {
    const lode::ThreadLimit alone(1);
    return new lode_stream(Given(model, "model")->function, max_block, capacity);
  });
}

void lode_stream_free(lode_stream* stream) { delete stream; }

int64_t lode_stream_frame_size(const lode_stream* stream) {
  return Guarded([&] { return Given(stream, "stream")->frame.shape.cols(); });
}

int64_t lode_stream_row_size(const lode_stream* stream) {
  return Guarded([&] { return Given(stream, "stream")->row.shape.cols(); });
}

int64_t lode_stream_latency(const lode_stream* stream) {
  return Guarded([&] { return Given(stream, "stream")->own.latency(); });
}

int64_t lode_stream_push(lode_stream* stream, const float* frames, int64_t count,
                         const float** rows) {
  return Guarded([&] {
    Given(stream, "stream")->RequireFloats("lode_stream_push");
    stream->Push(frames, count);
    return stream->Completed(rows);
  });
}

int64_t lode_stream_push_any(lode_stream* stream, const void* frames, int64_t count,
                             const void** rows) {
  return Guarded([&] {
    Given(stream, "stream")->Push(frames, count);
    return stream->Completed(rows);
  });
}

int64_t lode_stream_finish(lode_stream* stream, const float** rows) {
  return Guarded([&] {
    Given(stream, "stream")->RequireFloats("lode_stream_finish");
    stream->own.Finish();
    return stream->Completed(rows);
  });
}

int64_t lode_stream_finish_any(lode_stream* stream, const void** rows) {
  return Guarded([&] {
    Given(stream, "stream")->own.Finish();
    return stream->Completed(rows);
  });
}

int lode_stream_reset(lode_stream* stream) {
  return Guarded([&] {
    Given(stream, "stream")->own.Reset();
    return 0;
  });
}

int lode_stream_copy(lode_stream* to, const lode_stream* from) {
  return Guarded([&] {
    Given(to, "to")->own.CopyStateFrom(Given(from, "from")->own);
    return 0;
  });
}
