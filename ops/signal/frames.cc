#include "lode/ops/signal/frames.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/signal/fourier_plan.h"

namespace lode::internal {
namespace {

using simd::Binary;
using simd::kFramesAbreast;

void RequireFrames(std::string_view who, int64_t size, int64_t hop, bool pad) {
  Require(size > 0 && size <= kLargestFrame && hop > 0 && hop <= INT32_MAX, who,
          "needs a size from 1 to ", kLargestFrame, " and a positive hop, but the size is ", size,
          " and the hop ", hop);
  Require(!pad || hop <= size, who, "pad adds size - hop zeros, but the size is ", size,
          " and the hop ", hop);
}

// A window of `length` in the middle of `size` zeros. Rounded from doubles, so that float32 does
// not depend on the C library.
Tensor CentredHann(int64_t size, int64_t length, DType dtype) {
  return WithFloat(dtype, [&]<class T>() {
    return Tensor::Generate<T>({size}, [&](absl::Span<T> taper) {
      std::ranges::fill(taper, T{0});
      for (int64_t i = 0; i < length; ++i) {
        const double phase = static_cast<double>(i) / static_cast<double>(length);
        taper[(size - length) / 2 + i] =
            length == 1 ? 1 : static_cast<T>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * phase));
      }
    });
  });
}

template <class T>
View<T> AsRow(T* first, int64_t count) {
  return {first, 1, count, count};
}

// Writes `values` times the taper from `place` on, or adds that.
template <class T>
void Tapered(const T* values, const T* taper, int64_t place, const View<T>& to, bool add) {
  if (taper == nullptr) return simd::Copy<T>({values, 0}, to, add);
  simd::Zip<T>(Binary::kMultiply, {values, 0}, {taper + place, 0}, to, add);
}

}  // namespace

Tensor TaperOf(const SpectrumOptions& options, DType dtype, std::string_view who) {
  const auto& [size, hop, window, taper, pad] = options;
  RequireFrames(who, size, hop, pad);
  Require(IsFloat(dtype), who, "cannot take ", dtype);
  Require(window >= 0 && window <= size, who, "the window ", window,
          " does not fit a frame of the size ", size);
  Require(window == 0 || !taper.defined(), who, "give a window or a taper, not both");
  return taper.defined() ? taper : CentredHann(size, window > 0 ? window : size, dtype);
}

void Framing::Fields(FieldVisitor& visit) {
  visit("size", size);
  visit("hop", hop);
  visit("pad", pad);
}

void Framing::Check(Rule& rule) const {
  RequireFrames(rule.name(), size, hop, pad);
  rule.Require(rule.lod(0).levels() > 0,
               "its operand must have a LoD, to say where recordings end");
  for (int i = 1; i < rule.size(); ++i) {
    rule.Require(rule.Same(rule.shape(i), Shape{size}), "the taper is ", rule.shape(i),
                 ", but the size is ", size);
  }
  rule.SameDType(Operands::All());
}

template <class T>
template <class Body>
void Frames<T>::WithPart(int64_t frame, int64_t begin, int64_t end, const Body& body) const {
  const auto [first, low, high] = windows_.PlaceOf(frame);
  const int64_t from = std::max({first, low, begin});
  const int64_t count = std::min({first + size_, high, end}) - from;
  count > 0 ? body(from - first, from, count) : body(0, begin, 0);
}

template <class T>
void Frames<T>::Cut(const T* samples, const T* taper, int64_t first, const View<T>& frames) const {
  for (int64_t f = 0; f < frames.rows; ++f) {
    WithPart(first + f, 0, INT64_MAX, [&](int64_t place, int64_t sample, int64_t count) {
      if (count < size_) std::fill_n(frames[f], size_, T{0});
      Tapered(samples + sample, taper, place, AsRow(frames[f] + place, count), /*add=*/false);
    });
  }
}

// A spectrum's gradient transforms the frames that overlap two pieces for both. They are an eighth
// at most, and with them a piece has whole vectors of frames.
template <class T>
void Frames<T>::ForPieces(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) const {
  const int64_t hop = windows_.sweep().stride;
  const int64_t shared = CeilingOf(size_ - 1, hop);
  const int64_t frames = kFramesAbreast * std::max<int64_t>(CeilingOf(shared, 2), 4);
  const int64_t piece = (frames - shared) * hop;
  ParallelForEach(CeilingOf(count, piece), 4 * size_ * frames,
                  [&](int64_t i) { body(i * piece, std::min((i + 1) * piece, count)); });
}

template <class T>
void Frames<T>::Add(int64_t frame, const T* values, const T* taper, int64_t begin, int64_t end,
                    T* to) const {
  WithPart(frame, begin, end, [&](int64_t place, int64_t sample, int64_t count) {
    Tapered(values + place, taper, place, AsRow(to + (sample - begin), count), /*add=*/true);
  });
}

template <class T>
void Frames<T>::Correlate(const T* samples, int64_t count,
                          absl::FunctionRef<void(int64_t, const View<T>&)> weigh,
                          const GradientView<T>& sums) const {
  const auto part = [&](int64_t begin, int64_t end, View<T> to, bool add) {
    const ScratchMatrix<T> own(end - begin, size_);
    Cut(samples, nullptr, begin, own.view);
    weigh(begin, own.view);
    simd::SumRows<T>(own.view, to.data, add);
  };
  LongSum(0, count, kFramesAbreast, AsRow(sums.data, size_), sums.add(), part);
}

template class Frames<float>;
template class Frames<double>;

}  // namespace lode::internal

namespace lode {

Tensor HannWindow(int64_t size, DType dtype) {
  return internal::TaperOf({.size = size}, dtype, "HannWindow");
}

}  // namespace lode
