#include "lode/rnn/stream.h"

#include <algorithm>
#include <string>
#include <vector>

#include "lode/data/internal/tensor_file.h"
#include "lode/framework/threads.h"
#include "lode/serve/c/boundary.h"

namespace lode::internal {

// A stream whose dtypes are known only from its model, and which needs no `absl::Status`.
class UntypedStream {
 public:
  UntypedStream(const Function& model, const StreamOptions& options)
      : own_(model, options),
        signals_(model.inputs().begin(), model.inputs().end() - std::ssize(options.statics)),
        controls_(model.inputs().begin() + std::ssize(signals_), model.inputs().end()),
        outputs_(model.outputs()),
        pushed_(signals_.size()) {
    const auto is_empty = [](const TensorSpec& spec) { return spec.shape.cols() == 0; };
    Require(std::ranges::none_of(signals_, is_empty) && std::ranges::none_of(outputs_, is_empty),
            "model", "frames or rows that have no elements cannot be counted");
  }

  Stream& own() { return own_; }
  const Stream& own() const { return own_; }
  const std::vector<TensorSpec>& signals() const { return signals_; }
  const std::vector<TensorSpec>& outputs() const { return outputs_; }

  // `frames` has a pointer for each signal.
  void Push(const void* const* frames, int64_t count) {
    Require(count >= 0, "count", count, " is negative");
    for (size_t i = 0; i < signals_.size(); ++i) {
      if (count > 0) Given(frames[i], "frames");
      pushed_[i] = {frames[i], CheckedElements({count, signals_[i].shape.cols()}),
                    signals_[i].dtype};
    }
    own_.PushSignals(pushed_);
  }

  void PushOne(const void* frames, int64_t count) {
    Require(signals_.size() == 1, "model", "it takes ", signals_.size(),
            " inputs with each push; use lode_stream_push_all");
    Push(&frames, count);
  }

  // Points `rows`, unless that is null, at those that were just completed, and counts them.
  template <class Element>
  int64_t Completed(int64_t index, const Element** rows) const {
    const TensorSpec& spec = At(outputs_, index);
    const auto [data, size] = own_.Output(static_cast<int>(index), spec.dtype);
    if (rows != nullptr) *rows = static_cast<const Element*>(data);
    return static_cast<int64_t>(size) / spec.shape.cols();
  }

  void SetControl(int64_t index, const void* values, int64_t size) {
    const DType dtype = At(controls_, index).dtype;
    own_.SetControl(static_cast<int>(index), Stream::Values{Given(values, "values"), size, dtype});
  }

  void Restore(const Location& bytes) {
    Input input(bytes);
    own_.RestoreOrThrow(ReadTensorFile(input).tensors);
  }

  void RequireFloats(std::string_view who) const {
    Require(signals_[0].dtype == DType::kFloat32 && outputs_[0].dtype == DType::kFloat32, who,
            "the model takes ", signals_[0].dtype, " and gives ", outputs_[0].dtype, "; use ", who,
            "_any");
  }

 private:
  Stream own_;
  std::vector<TensorSpec> signals_;
  std::vector<TensorSpec> controls_;
  std::vector<TensorSpec> outputs_;
  std::vector<Stream::Values> pushed_;
};

}  // namespace lode::internal

using lode::internal::Given;
using lode::internal::Guarded;
using lode::internal::Require;

// NOLINTNEXTLINE(readability-identifier-naming)
struct lode_stream : lode::internal::UntypedStream {
  using UntypedStream::UntypedStream;
};

lode_stream* lode_stream_create(const lode_model* model, int64_t max_block) {
  return lode_stream_create_with_capacity(model, max_block, lode::StreamOptions().capacity);
}

lode_stream* lode_stream_create_with_capacity(const lode_model* model, int64_t max_block,
                                              int64_t capacity) {
  return lode_stream_create_with_controls(model, max_block, capacity, nullptr, 0);
}

lode_stream* lode_stream_create_with_controls(const lode_model* model, int64_t max_block,
                                              int64_t capacity, const lode_tensor* controls,
                                              int64_t count) {
  return Guarded([&] {
    const lode::ThreadLimit alone(1);
    const std::vector<lode::TensorSpec>& inputs = Given(model, "model")->function.inputs();
    Require(count < std::ssize(inputs), "count", "the model has ", inputs.size(),
            " inputs, of which the first is a signal, so it cannot take ", count, " controls");
    lode::StreamOptions options = {.max_block = max_block, .capacity = capacity};
    for (const lode_tensor& control : lode::internal::Array(controls, count, "controls")) {
      const size_t i = options.statics.size();
      options.statics.push_back(lode::internal::Copied(control, inputs[inputs.size() - count + i],
                                                       "control " + std::to_string(i)));
    }
    return new lode_stream(model->function, options);
  });
}

void lode_stream_free(lode_stream* stream) { delete stream; }

int64_t lode_stream_frame_size(const lode_stream* stream) {
  return Guarded([&] { return Given(stream, "stream")->signals()[0].shape.cols(); });
}

int64_t lode_stream_row_size(const lode_stream* stream) {
  return Guarded([&] { return Given(stream, "stream")->outputs()[0].shape.cols(); });
}

int64_t lode_stream_latency(const lode_stream* stream) {
  return Guarded([&] { return Given(stream, "stream")->own().latency(); });
}

int lode_stream_rate(const lode_stream* stream, int64_t output, lode_rate* rate) {
  return Guarded([&] {
    lode::internal::At(Given(stream, "stream")->outputs(), output);
    const lode::Stream& own = stream->own();
    const auto index = static_cast<int>(output);
    *Given(rate, "rate") = {own.rows_per_stride(index), own.stride(index), own.latency(index)};
    return 0;
  });
}

int64_t lode_stream_save_state(const lode_stream* stream, void* bytes, int64_t capacity) {
  return Guarded([&] {
    const lode::ThreadLimit alone(1);
    const std::string state = lode::internal::EncodeTensors(Given(stream, "stream")->own().state());
    if (std::ssize(state) <= capacity)
      std::ranges::copy(state, static_cast<char*>(Given(bytes, "bytes")));
    return std::ssize(state);
  });
}

int lode_stream_restore_state(lode_stream* stream, const void* bytes, int64_t size) {
  return Guarded([&] {
    const lode::ThreadLimit alone(1);
    Given(stream, "stream")->Restore(lode::internal::BytesAt(bytes, size));
    return 0;
  });
}

int64_t lode_stream_push(lode_stream* stream, const float* frames, int64_t count,
                         const float** rows) {
  return Guarded([&] {
    Given(stream, "stream")->RequireFloats("lode_stream_push");
    stream->PushOne(frames, count);
    return stream->Completed(0, rows);
  });
}

int64_t lode_stream_push_any(lode_stream* stream, const void* frames, int64_t count,
                             const void** rows) {
  return Guarded([&] {
    Given(stream, "stream")->PushOne(frames, count);
    return stream->Completed(0, rows);
  });
}

int lode_stream_push_all(lode_stream* stream, const void* const* signals, int64_t count) {
  return Guarded([&] {
    Given(stream, "stream")->Push(Given(signals, "signals"), count);
    return 0;
  });
}

int64_t lode_stream_finish(lode_stream* stream, const float** rows) {
  return Guarded([&] {
    Given(stream, "stream")->RequireFloats("lode_stream_finish");
    stream->own().Finish();
    return stream->Completed(0, rows);
  });
}

int64_t lode_stream_finish_any(lode_stream* stream, const void** rows) {
  return Guarded([&] {
    Given(stream, "stream")->own().Finish();
    return stream->Completed(0, rows);
  });
}

int64_t lode_stream_output(const lode_stream* stream, int64_t index, const void** rows) {
  return Guarded([&] { return Given(stream, "stream")->Completed(index, rows); });
}

int lode_stream_set_control(lode_stream* stream, int64_t index, const void* values, int64_t size) {
  return Guarded([&] {
    Given(stream, "stream")->SetControl(index, values, size);
    return 0;
  });
}

int lode_stream_reset(lode_stream* stream) {
  return Guarded([&] {
    Given(stream, "stream")->own().Reset();
    return 0;
  });
}

int lode_stream_copy(lode_stream* to, const lode_stream* from) {
  return Guarded([&] {
    Given(to, "to")->own().CopyStateFrom(Given(from, "from")->own());
    return 0;
  });
}
