#include "lode/ops/spectrum.h"

#include <algorithm>

#include "lode/autograd/apply.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/reduce.h"
#include "lode/ops/sequence/filter.h"
#include "lode/ops/signal/fourier_plan.h"
#include "lode/ops/signal/frames.h"

namespace lode {
namespace {

using internal::ScratchMatrix;
using internal::simd::kFramesAbreast;

// Operands: the samples and the taper.
struct SpectrumOp {
  static constexpr OpTraits kTraits = {.name = "Spectrum", .reads_outputs = {}};
  internal::Framing framing;
  internal::FourierPlans plans = {};

  void Fields(FieldVisitor& visit) { framing.Fields(visit); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const Shape& x = rule.shape(0);
    rule.Require(x.rank() == 1 || (x.rank() == 2 && rule.Same(x[1], 1)),
                 "the samples must be one channel, [N], not ", x);
    framing.Check(rule);
    internal::FourierPlans::Check(rule, framing.size);
    const LoD lod = internal::InferReach(rule, InTime({}));
    rule.Output({lod.rows(), framing.size / 2 + 1, 2}, lod);
  }

  template <class T>
  internal::Frames<T> FramesOf(const Kernel<T>& k) const {
    return {framing, {framing.sweep(), k.lod(0).Offsets(-1), k.out_lod().Offsets(-1)}};
  }

  template <class T>
  void Analyse(const Kernel<T>& k, const internal::Frames<T>& frames) const {
    const auto& fourier = plans.For<T>(framing.size).fourier;
    internal::ForFramesAbreast(k.out().rows, framing.size, [&](int64_t first, int64_t last) {
      const ScratchMatrix<T> cut(last - first, framing.size);
      frames.Cut(k.in(0).data, k.in(1).data, first, cut.view);
      fourier.Transform(cut.view, k.out().Rows(first, last));
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Analyse(k, FramesOf(k));
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const internal::Frames<T> frames = FramesOf(k);
    const auto& fourier = plans.For<T>(framing.size).fourier;
    if (const GradientView<T> dx = k.din(0)) {
      frames.ForPieces(dx.rows, [&](int64_t begin, int64_t end) {
        if (!dx.add()) dx.Rows(begin, end).Fill(0);
        for (auto [first, last] = frames.Spanning(begin, end); first < last;
             first += kFramesAbreast) {
          const ScratchMatrix<T> back(std::min(kFramesAbreast, last - first), framing.size);
          fourier.Transposed(k.dout().Rows(first, first + back.view.rows), back.view);
          for (int64_t f = 0; f < back.view.rows; ++f)
            frames.Add(first + f, back.view[f], k.in(1).data, begin, end, dx[begin]);
        }
      });
    }
    const auto weigh = [&](int64_t first, const View<T>& cut) {
      const ScratchMatrix<T> back(cut.rows, cut.cols);
      fourier.Transposed(k.dout().Rows(first, first + cut.rows), back.view);
      internal::simd::Zip<T>(internal::simd::Binary::kMultiply, cut, back.view, cut, false);
    };
    if (k.din(1)) frames.Correlate(k.in(0).data, k.dout().rows, weigh, k.din(1));
  }

  Tensor Tangent(const Tangents& t) const { return internal::FilterTangent(t); }

  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    return internal::ReachOf(framing.size, framing.windows());
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    const internal::SlidingWindows sliding(framing.size, framing.windows(), 0, k.call().in(0),
                                           k.call().out(0));
    Analyse<T>(k, {framing, sliding.windows()});
  }
};

Tensor RealProduct(const Tensor& a, const Tensor& b) { return Sum(a * b, 2); }

// The call under Hann's window, as files and the states of streams name it. A file may hold it with
// two operands, for the real part of their cross spectrum.
struct PowerSpectrumOp {
  static constexpr OpTraits kTraits = {.name = "PowerSpectrum"};
  SpectrumOptions options;

  void Fields(FieldVisitor& visit) {
    visit("size", options.size);
    visit("hop", options.hop);
    visit("window", options.window);
    visit.Later("pad", options.pad, false);
  }

  Tensor Compose(absl::Span<const Tensor> signals) const {
    internal::Require(signals.size() == 1 || signals.size() == 2, kTraits.name, "cannot take ",
                      signals.size(), " operands");
    const Tensor first = Spectrum(signals[0], options);
    return RealProduct(first, signals.size() == 1 ? first : Spectrum(signals[1], options));
  }
};

}  // namespace

Tensor Spectrum(const Tensor& samples, const SpectrumOptions& options) {
  return Apply(SpectrumOp{{options.size, options.hop, options.pad}},
               {samples, internal::TaperOf(options, samples.dtype(), "Spectrum")});
}

Tensor PowerSpectrum(const Tensor& samples, const SpectrumOptions& options) {
  const PowerSpectrumOp op = {options};
  return options.taper.defined() ? op.Compose({samples}) : Apply(op, {samples});
}

}  // namespace lode
