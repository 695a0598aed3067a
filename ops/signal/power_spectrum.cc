#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numbers>
#include <optional>
#include <tuple>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/allowance.h"
#include "lode/framework/threads.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/fourier.h"
#include "lode/ops/spectrum.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::ScratchMatrix;
using simd::kFramesAbreast;

constexpr int64_t kMaxSize = 1 << 16;

bool IsValid(const SpectrumOptions& o) {
  return o.size > 0 && o.size <= kMaxSize && o.hop > 0 && o.hop <= INT32_MAX && o.window >= 0 &&
         o.window <= o.size;
}

// The transform of frames under the window.
template <class T>
struct Analysis {
  explicit Analysis(const SpectrumOptions& options) : fourier(options.size), window(options.size) {
    const int64_t length = options.window > 0 ? options.window : options.size;
    for (int64_t i = 0; i < length; ++i) {
      const double phase = static_cast<double>(i) / static_cast<double>(length);
      window[(options.size - length) / 2 + i] =
          length == 1 ? 1 : static_cast<T>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * phase));
    }
  }

  // Row f of `terms` is for the frame that starts at row `first(f)` of `samples`.
  template <class First>
  void Transform(const View<const T>& samples, const First& first, const View<T>& terms) const {
    const ScratchMatrix<T> frames(terms.rows, fourier.size);
    for (int64_t f = 0; f < terms.rows; ++f) {
      simd::Copy<T>({samples[first(f)], samples.stride}, {frames.view[f], fourier.size, 1, 1});
    }
    simd::Zip<T>(simd::Binary::kMultiply, frames.view, {window.data(), 0}, frames.view, false);
    fourier.Transform(frames.view, terms);
  }

  simd::Fourier<T> fourier;
  std::vector<T> window;
};

// Made at its first use, so that what a file merely names costs nothing.
template <class T>
struct LazyAnalysis {
  const Analysis<T>& Get(const SpectrumOptions& options) {
    std::call_once(once, [&] { made.emplace(options); });
    return *made;
  }

  std::once_flag once;
  std::optional<Analysis<T>> made;
};

// Of two operands it gives the real part of the cross spectrum, which is what its tangent needs.
struct PowerSpectrumOp {
  static constexpr OpTraits kTraits = {.name = "PowerSpectrum", .reads_outputs = {}};
  using Analyses = std::tuple<LazyAnalysis<float>, LazyAnalysis<double>>;
  SpectrumOptions options;
  std::shared_ptr<Analyses> analyses = std::make_shared<Analyses>();

  void Fields(FieldVisitor& visit) {
    visit("size", options.size);
    visit("hop", options.hop);
    visit("window", options.window);
  }

  template <class T>
  const Analysis<T>& Analyser() const {
    return std::get<LazyAnalysis<T>>(*analyses).Get(options);
  }

  Reach Frames() const {
    return {.span = options.size, .stride = options.hop, .extra = 1 - options.size};
  }
  // A stream asks this as it is built, and must not allocate later.
  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    Analyser<float>();
    Analyser<double>();
    return Frames();
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 2);
    rule.PerSequence(Operands::All());
    rule.SameDType(Operands::All());
    rule.Require(IsValid(options), "needs a size from 1 to ", kMaxSize,
                 ", a positive hop and a window that fits, but the size is ", options.size,
                 ", the hop ", options.hop, " and the window ", options.window);
    constexpr int64_t kForPoint = 40;  // In the usual plans of both dtypes.
    if (rule.tracing()) internal::Spend(kForPoint * options.size, "a spectrum of ", options.size);
    const Shape& x = rule.shape(0);
    const LoD& lod = rule.lod(0);
    rule.Require(x.rank() == 1 || (x.rank() == 2 && rule.Same(x[1], 1)),
                 "the samples must be one channel, [N], not ", x);
    rule.Require(lod.levels() > 0, "the samples must have a LoD, to say where recordings end");
    const int last = rule.size() - 1;
    rule.Require(rule.Same(rule.shape(last), x) && rule.Same(rule.lod(last), lod),
                 "its operands differ in shape");
    std::vector<int64_t> frames = lod.Lengths(-1);
    for (int64_t& length : frames) length = Frames().Count(length);
    const LoD result = lod.Outer(-1).Nest(LoD::FromLengths({frames}));
    rule.Output({result.rows(), options.size / 2 + 1}, result);
  }

  int64_t Cycles() const { return 4 * options.size; }

  // The frames [begin, end). `first(f)` is the row of the operands where frame f starts.
  template <class T, class First>
  void Analyse(const Kernel<T>& k, int64_t begin, int64_t end, const First& first) const {
    const int64_t bins = k.out().cols;
    for (; begin < end; begin += kFramesAbreast) {
      const int64_t count = std::min(kFramesAbreast, end - begin);
      const ScratchMatrix<T> terms(k.size() * count, 2 * bins);
      for (int i = 0; i < k.size(); ++i) {
        Analyser<T>().Transform(
            k.in(i), [&](int64_t f) { return first(begin + f); },
            terms.view.Rows(i * count, (i + 1) * count));
      }
      for (int64_t f = 0; f < count; ++f) {
        const T* own = terms.view[f];
        const T* other = terms.view[(k.size() - 1) * count + f];
        T* to = k.out()[begin + f];
        for (int64_t b = 0; b < bins; ++b)
          to[b] = own[2 * b] * other[2 * b] + own[2 * b + 1] * other[2 * b + 1];
      }
    }
  }

  template <class T>
  int64_t FirstSample(const Kernel<T>& k, int64_t frame) const {
    const absl::Span<const int64_t> frames = k.out_lod().Offsets(-1);
    const int64_t s = internal::SequenceOf(frames, frame);
    return k.lod(0).Offsets(-1)[s] + (frame - frames[s]) * options.hop;
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ParallelFor(k.out().rows, Cycles(), [&](int64_t begin, int64_t end) {
      Analyse(k, begin, end, [&](int64_t f) { return FirstSample(k, f); });
    });
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    Analyse(k, 0, k.out().rows, [&](int64_t f) { return f * options.hop; });
  }

  // Adds the gradient that the frames [begin, end) give to operand `i`.
  template <class T>
  void GiveBack(const Kernel<T>& k, int i, int64_t begin, int64_t end) const {
    const Analysis<T>& analysis = Analyser<T>();
    const int64_t bins = k.dout().cols;
    const T factor = k.size() == 1 ? 2 : 1;
    const auto first = [&](int64_t f) { return FirstSample(k, begin + f); };
    const ScratchMatrix<T> terms(end - begin, 2 * bins);
    analysis.Transform(k.in(k.size() - 1 - i), first, terms.view);
    for (int64_t f = 0; f < end - begin; ++f) {
      T* own = terms.view[f];
      const T* dy = k.dout()[begin + f];
      for (int64_t b = 0; b < bins; ++b) {
        const T weight = factor * dy[b];
        own[2 * b] *= weight;
        own[2 * b + 1] *= weight;
      }
    }
    const ScratchMatrix<T> frames(end - begin, options.size);
    analysis.fourier.Transposed(terms.view, frames.view);
    simd::Zip<T>(simd::Binary::kMultiply, frames.view, {analysis.window.data(), 0}, frames.view,
                 false);
    for (int64_t f = 0; f < end - begin; ++f)
      simd::Copy<T>({frames.view[f], 1}, k.din(i).Rows(first(f), first(f) + options.size), true);
  }

  // Frames overlap, so a sequence is within one task.
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const absl::Span<const int64_t> frames = k.out_lod().Offsets(-1);
    const int64_t cycles = 2 * Cycles() * (1 + k.dout().rows / std::ssize(frames));
    for (int i = 0; i < k.size(); ++i) {
      if (!k.din(i)) continue;
      k.din(i).Zeroed();
      ParallelFor(std::ssize(frames) - 1, cycles, [&](int64_t begin, int64_t end) {
        for (int64_t f = frames[begin]; f < frames[end]; f += kFramesAbreast)
          GiveBack(k, i, f, std::min(f + kFramesAbreast, frames[end]));
      });
    }
  }

  Tensor Tangent(const Tangents& t) const {
    if (t.size() == 1) return 2 * t.Again({t.in(0), t.din(0)});
    return t.Again({t.din(0), t.in(1)}) + t.Again({t.in(0), t.din(1)});
  }
};

}  // namespace

Tensor PowerSpectrum(const Tensor& samples, const SpectrumOptions& options) {
  return Apply(PowerSpectrumOp{options}, {samples});
}

}  // namespace lode
