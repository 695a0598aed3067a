// One frame at a time, in real time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/types/span.h"
#include "lode/rnn/step.h"

namespace lode {

// What a stream's frames hold.
struct StreamOptions {
  DType dtype = DType::kFloat32;
};

// A step function prepared to run on one sequence whose frames arrive one by one. Its outputs have
// the bits that the planned `DynamicRnn` gives for the whole sequence. It keeps the weights as they
// were when it was made. One thread may use a stream at a time.
class Stream {
 public:
  // `function` gets the frame as a step tensor with rows shaped `frame`: {12} for 12 features, or
  // {} for one id. A `Static` or an initial memory has one row. Throws for an op that is not
  // row-wise, such as attention, since that would allocate.
  Stream(const Shape& frame, const std::function<void(Step&, const Tensor& frame)>& function,
         const StreamOptions& options = {});
  ~Stream();
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;

  // Takes the next frame, on this thread, with no allocation and no lock.
  template <Element T>
  void Push(absl::Span<const T> frame) {
    Push(frame.data(), frame.size(), kDTypeOf<T>);
  }

  // One of the function's outputs for the last frame; valid until the next.
  template <Element T>
  absl::Span<const T> output(int index = 0) const {
    return Output(index, kDTypeOf<T>).template data<T>();
  }

  // Starts a new sequence, from the initial memories. It does not allocate either.
  void Reset();

 private:
  struct Prepared;
  void Push(const void* frame, size_t size, DType dtype);
  const Tensor& Output(int index, DType dtype) const;

  std::unique_ptr<Prepared> prepared_;
};

}  // namespace lode
