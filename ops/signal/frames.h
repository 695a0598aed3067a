// The frames of a signal: cutting them out, and adding them up again.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "lode/framework/kernel.h"
#include "lode/ops/sequence/windows.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/spectrum.h"

namespace lode::internal {

// The window that `options` name, for a signal of `dtype`. Throws in the name of `who` if they are
// not valid.
Tensor TaperOf(const SpectrumOptions& options, DType dtype, std::string_view who);

// The attributes of an op on frames, as in `SpectrumOptions`.
struct Framing {
  int64_t size = 1;
  int64_t hop = 1;
  bool pad = false;

  void Fields(FieldVisitor& visit);
  // Checks them, and the dtypes. The operands from 1 on are windows.
  void Check(Rule& rule) const;

  WindowOptions windows() const { return {.stride = hop, .padding = pad ? size - hop : 0}; }
  Sweep sweep() const { return Sweep::Of(size, windows()); }
};

// A linear map from samples to their frames, and its transpose. A `taper` may be null, for ones.
template <class T>
class Frames {
 public:
  Frames(const Framing& framing, const Windows& windows) : windows_(windows), size_(framing.size) {}

  // Writes the frames from number `first` on.
  void Cut(const T* samples, const T* taper, int64_t first, const View<T>& frames) const;

  // Calls `body(begin, end)`, in parallel, on pieces of `count` samples that stay in the cache.
  void ForPieces(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) const;
  // The first frame that overlaps such a piece, and the one after the last.
  auto Spanning(int64_t begin, int64_t end) const { return windows_.Spanning(begin, end); }
  // Adds frame number `frame` to the piece, whose first sample is `to`.
  void Add(int64_t frame, const T* values, const T* taper, int64_t begin, int64_t end, T* to) const;

  // The gradient of a taper: the sum of the first `count` frames of `samples`, after
  // `weigh(first, frames)` has multiplied them by what they meet.
  void Correlate(const T* samples, int64_t count,
                 absl::FunctionRef<void(int64_t, const View<T>&)> weigh,
                 const GradientView<T>& sums) const;

 private:
  // Calls `body(place in the frame, sample, count)` with the part of a frame that lies in its
  // sequence, and among the samples [begin, end).
  template <class Body>
  void WithPart(int64_t frame, int64_t begin, int64_t end, const Body& body) const;

  Windows windows_;
  int64_t size_;
};

}  // namespace lode::internal
