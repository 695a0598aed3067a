// The inverse of a spectrum is two ops, so that a stream transforms each frame only once.
#include <algorithm>
#include <limits>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/sequence/grid.h"
#include "lode/ops/signal/fourier_plan.h"
#include "lode/ops/signal/frames.h"
#include "lode/ops/simd/binary.h"

namespace lode {
namespace {

using internal::ScratchMatrix;
using internal::simd::Binary;
using internal::simd::Zip;

// From rows of terms to rows of samples.
struct InverseFourierOp {
  static constexpr OpTraits kTraits = {
      .name = "InverseFourier", .reads_inputs = {}, .reads_outputs = {}, .linear = true};
  int64_t size = 1;
  internal::FourierPlans plans = {};

  void Fields(FieldVisitor& visit) { visit("size", size); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    internal::FourierPlans::Check(rule, size);
    const Shape& z = rule.shape(0);
    const Shape row = {size / 2 + 1, 2};
    internal::Require(z.rank() == 3 && rule.Same(z.Without(0), row), "InverseSpectrum",
                      "the spectrum is ", z, ", but frames of ", size, " samples have rows of ",
                      row);
    rule.Output({z[0], size}, rule.Rowwise({0}));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const internal::FourierPlan<T>& plan = plans.For<T>(size);
    internal::ForFramesAbreast(k.out().rows, size, [&](int64_t first, int64_t last) {
      const ScratchMatrix<T> terms(last - first, k.in(0).cols);
      Zip<T>(Binary::kMultiply, k.in(0).Rows(first, last), {plan.inverse.data(), 0}, terms.view,
             false);
      plan.fourier.Transposed(terms.view, k.out().Rows(first, last));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const internal::FourierPlan<T>& plan = plans.For<T>(size);
    const GradientView<T> dz = k.din(0);
    if (!dz) return;
    internal::ForFramesAbreast(dz.rows, size, [&](int64_t first, int64_t last) {
      const ScratchMatrix<T> terms(last - first, dz.cols);
      plan.fourier.Transform(k.dout().Rows(first, last), terms.view);
      Zip<T>(Binary::kMultiply, terms.view, {plan.inverse.data(), 0}, dz.Rows(first, last),
             dz.add());
    });
  }
};

// Operands: the frames; the taper that they are multiplied by; and its squares, whose overlapping
// sum is the envelope that the result is divided by.
struct OverlapAddOp {
  static constexpr OpTraits kTraits = {.name = "OverlapAdd"};
  internal::Framing framing;

  void Fields(FieldVisitor& visit) { framing.Fields(visit); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    framing.Check(rule);
    const Shape& frames = rule.shape(0);
    rule.Require(frames.rank() == 2 && rule.Same(frames[1], framing.size), "the frames are ",
                 frames, ", but the size is ", framing.size);
    rule.Require(framing.hop <= framing.size, "the hop ", framing.hop,
                 " leaves gaps between frames of ", framing.size);
    const LoD lod = internal::InferReach(rule, InTime({}));
    rule.Output({lod.rows()}, lod);
  }

  template <class T>
  internal::Frames<T> FramesOf(const Kernel<T>& k) const {
    return {framing, {framing.sweep(), k.out_lod().Offsets(-1), k.lod(0).Offsets(-1)}};
  }

  // Sets the samples [begin, end) of `to` to those of `from` over the envelope.
  template <class T>
  static void Normalise(const Kernel<T>& k, const internal::Frames<T>& frames, const T* from, T* to,
                        int64_t begin, int64_t end) {
    constexpr auto kLeast = static_cast<T>(1e-11);  // As in PyTorch, which throws below it.
    const ScratchMatrix<T> envelope(1, end - begin);
    envelope.view.Fill(0);
    for (auto [f, last] = frames.Spanning(begin, end); f < last; ++f)
      frames.Add(f, k.in(2).data, nullptr, begin, end, envelope.data());
    std::transform(envelope.data(), envelope.data() + (end - begin), envelope.data(),
                   [](T sum) { return sum < kLeast ? std::numeric_limits<T>::infinity() : sum; });
    Zip<T>(Binary::kDivide, {from + begin, 0}, envelope.view,
           {to + begin, 1, end - begin, end - begin}, false);
  }

  template <class T>
  static void Overlap(const Kernel<T>& k, const internal::Frames<T>& frames) {
    frames.ForPieces(k.out().rows, [&, y = k.out()](int64_t begin, int64_t end) {
      y.Rows(begin, end).Fill(0);
      for (auto [f, last] = frames.Spanning(begin, end); f < last; ++f)
        frames.Add(f, k.in(0)[f], k.in(1).data, begin, end, y[begin]);
      Normalise(k, frames, y.data, y.data, begin, end);
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Overlap(k, FramesOf(k));
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const internal::Frames<T> frames = FramesOf(k);
    const int64_t count = k.dout().rows;
    const Scratch<T> slopes(count);  // Of the sums, before they are divided.
    frames.ForPieces(count, [&](int64_t begin, int64_t end) {
      Normalise(k, frames, k.dout().data, slopes.data(), begin, end);
    });
    if (const GradientView<T> dx = k.din(0)) {
      internal::ForFramesAbreast(dx.rows, framing.size, [&](int64_t first, int64_t last) {
        const ScratchMatrix<T> cut(last - first, framing.size);
        frames.Cut(slopes.data(), k.in(1).data, first, cut.view);
        internal::simd::Copy<T>(cut.view, dx.Rows(first, last), dx.add());
      });
    }
    const auto by_frames = [&](int64_t first, const View<T>& cut) {
      Zip<T>(Binary::kMultiply, cut, k.in(0).Rows(first, first + cut.rows), cut, false);
    };
    if (k.din(1)) frames.Correlate(slopes.data(), k.in(0).rows, by_frames, k.din(1));
    if (!k.din(2)) return;
    for (int64_t i = 0; i < count; ++i) slopes[i] *= -k.out().data[i];
    frames.Correlate(slopes.data(), k.in(0).rows, [](int64_t, const View<T>&) {}, k.din(2));
  }

  Tensor Tangent(const Tangents& t) const {
    const Tensor& squares = t.in(2);
    Tensor sum;
    if (t.changes(0)) sum = t.Again({t.din(0), t.in(1), squares});
    if (t.changes(1)) sum = internal::Plus(sum, t.Again({t.in(0), t.din(1), squares}));
    if (!t.changes(2)) return sum;
    // Frames of ones make the numerator an envelope too.
    const Tensor ones = internal::ZerosLike(t.in(0)) + 1;
    return internal::Plus(sum, -t.out() * t.Again({ones, t.din(2), squares}));
  }

  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    // A padded signal comes back as whole hops, even if the size is not.
    const int64_t more = framing.pad ? framing.size % framing.hop : 0;
    return internal::TransposedReachOf(framing.size, framing.windows(), more);
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    const auto sliding = internal::SlidingWindows::Transposed(
        framing.size, framing.windows(), first, k.call().in(0), k.call().out(0));
    Overlap<T>(k, {framing, sliding.windows()});
  }
};

}  // namespace

Tensor InverseSpectrum(const Tensor& spectrum, const SpectrumOptions& options) {
  const Tensor taper = internal::TaperOf(options, spectrum.dtype(), "InverseSpectrum");
  const Tensor frames = Apply(InverseFourierOp{options.size}, {spectrum});
  return Apply(OverlapAddOp{{options.size, options.hop, options.pad}},
               {frames, taper, taper * taper});
}

}  // namespace lode
