// A causal model on frames as they arrive.
//
// However the frames are cut into pushes, the rows put together have the bits of the model's call
// on the whole sequence. docs/streams.md says what can stream.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "lode/graph/function.h"
#include "lode/rnn/step.h"

namespace lode {
namespace internal {
class Identity;
class Live;
class UntypedStream;
}  // namespace internal

// What a stream sets memory aside for, and what it knows from the start.
struct StreamOptions {
  // That of a step function's frames. A `Function` knows its own.
  DType dtype = DType::kFloat32;
  // The frames that a `Stream` takes at a time; it cuts a longer push into such blocks. By default
  // it is 256, or 1 for a step function. It is less if the model raises its rate over 32 times,
  // or if so many would not fit in memory.
  std::optional<int64_t> max_block = {};
  // The most rows of a sequence, if the model attends to all earlier ones. Otherwise it has no end.
  int64_t capacity = 4096;
  // The most memory that making it may take, since a small file can name a huge window. By default
  // that is 256 MiB and 16 times the weights for each stream, and grows with the two sizes above.
  std::optional<int64_t> max_bytes = {};
  // The model's last inputs, each with a sequence, or a row, for each stream, or else a scalar. Its
  // other inputs are *signals*, which come with each push. What follows from the statics alone,
  // such as the keys of a source, is computed when the stream is made. A stream keeps its own
  // through `Reset`, `Restore` and a copy of another's state.
  std::vector<Tensor> statics = {};
};

// One sequence in real time. It keeps the weights as they were when it was made. After that, only
// `state()`, errors and a push beyond `max_block` allocate, and nothing else takes a lock or uses
// another thread. One thread may use a stream at a time.
class Stream {
 public:
  // The signals of `model` have one LoD level. Throws, naming the op, if it cannot stream.
  explicit Stream(const Function& model, const StreamOptions& options = {});
  // `function` gets the frame as a step tensor with rows shaped `frame`: {12} for 12 features, or
  // {} for one id. A `Static` or an initial memory has one row. Its ops must be row-wise.
  Stream(const Shape& frame, const std::function<void(Step&, const Tensor& frame)>& function,
         const StreamOptions& options = {});

  ~Stream();
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;

  // Takes any number of whole frames, and as many of each further signal: a span or a vector. The
  // rows of a push beyond `max_block` need memory, which is kept for the next such push.
  //
  // If an op refuses a value, such as an id, the stream is as it was; or, if it had changed by
  // then, it refuses to go on until it is reset.
  template <Element T, class... More>
  void Push(absl::Span<const T> frames, const More&... more) {
    PushSignals(std::array{ValuesOf(frames), ValuesOf(absl::MakeConstSpan(more))...});
  }
  // Gives new values to `statics[index]`, which has no LoD: a gain, say. They count for all that is
  // computed from the next push on. Throws, and changes nothing, if an op refuses them.
  template <Element T>
  void SetControl(int index, absl::Span<const T> values) {
    SetControl(index, ValuesOf(values));
  }
  // Ends the sequence, which completes the rows that waited for later frames. The next push starts
  // a new one.
  void Finish();
  // Starts a new sequence, and drops those rows.
  void Reset();

  // The rows of one of the model's results that the last push, or `Finish`, completed. There may be
  // none. They are valid until the next.
  template <Element T>
  absl::Span<const T> output(int index = 0) const {
    const auto [data, size] = Output(index, kDTypeOf<T>);
    return {static_cast<const T*>(data), size};
  }
  // A result has `rows_per_stride()` rows for each `stride()` frames; the two have no common
  // factor. Its row j is complete by frame number `j * stride() / rows_per_stride() + latency()`,
  // counted from 0, and some row no sooner. So from samples to samples the latency is the delay.
  // The rows of a `SequenceTail` all wait for `Finish`: it has 0 for each stride, and no latency.
  int64_t latency(int index = 0) const;
  int64_t stride(int index = 0) const;
  int64_t rows_per_stride(int index = 0) const;

  // All that the stream remembers. It can be saved with `SaveTensors`.
  TensorMap state() const;
  // The same into the tensors of an earlier `state()`, with no allocation unless they are shared.
  void ReadState(TensorMap& state) const;
  // Goes on from the state of a stream of the same model: one with the same ops, and the same
  // weights or, in this process, the same parameters. If that fails, nothing has changed.
  absl::Status Restore(const TensorMap& state);
  // The same, straight from such a stream. Throws if it has another model or capacity.
  void CopyStateFrom(const Stream& other);

 private:
  friend class internal::UntypedStream;  // The C API's.
  struct Prepared;
  struct Values {
    const void* data;
    int64_t size;
    DType dtype;
  };
  template <Element T>
  static Values ValuesOf(absl::Span<const T> values) {
    return {values.data(), static_cast<int64_t>(values.size()), kDTypeOf<T>};
  }

  void PushSignals(absl::Span<const Values> signals);
  void SetControl(int index, const Values& values);
  std::pair<const void*, size_t> Output(int index, DType dtype) const;
  void RestoreOrThrow(const TensorMap& state);

  std::unique_ptr<Prepared> prepared_;
};

// Many live sequences of one model, whose new frames run as one ragged batch. Unlike a `Stream`, it
// allocates its results, and large ops may use threads.
class StreamSet {
 public:
  StreamSet(const Function& model, int64_t streams, const StreamOptions& options = {});
  ~StreamSet();
  StreamSet(StreamSet&&) noexcept;
  StreamSet& operator=(StreamSet&&) noexcept;

  int64_t size() const;

  // `frames` has a sequence of any length for each stream, empty where nothing arrived. So has the
  // result, with the rows that they completed.
  Tensor Push(const Tensor& frames) { return Push(absl::MakeConstSpan(&frames, 1)); }
  // The same for several signals, whose lengths agree.
  Tensor Push(absl::Span<const Tensor> signals);
  // Ends one stream's sequence, and starts a new one. The result is empty for all the others.
  Tensor Finish(int64_t stream);
  // Those return the model's first result. This has all of them.
  const std::vector<Tensor>& outputs() const { return outputs_; }

  // As a `Stream`'s. `values` has a row for each stream, or is a scalar.
  void SetControl(int index, const Tensor& values);

  void Reset(int64_t stream);
  // Gives stream `to` the state of stream `from`.
  void Copy(int64_t from, int64_t to);
  // As a `Stream`'s, with an item for each stream along axis 0 of each tensor.
  TensorMap state() const;
  absl::Status Restore(const TensorMap& state);

 private:
  std::unique_ptr<internal::Live> live_;
  std::unique_ptr<internal::Identity> identity_;
  std::vector<Tensor> outputs_;
};

// What `StreamSet::Push` would give from `state`, but with the current weights and on the tape, for
// training on long signals in windows. `state` moves on, and is a constant to the next window. It
// is empty at the start, and otherwise has the form of `StreamSet::state`. `statics` are as in
// `StreamOptions`, and take gradients.
std::vector<Tensor> Resume(const Function& model, const Tensor& x, TensorMap& state,
                           absl::Span<const Tensor> statics = {});
// The same for several signals.
std::vector<Tensor> Resume(const Function& model, absl::Span<const Tensor> signals,
                           TensorMap& state, absl::Span<const Tensor> statics = {});

}  // namespace lode
