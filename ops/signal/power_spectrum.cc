#include <cmath>
#include <complex>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numbers>
#include <optional>
#include <tuple>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/signal/fourier.h"
#include "lode/ops/spectrum.h"

namespace lode {
namespace {

constexpr int64_t kMaxSize = 1 << 16;

bool IsValid(const SpectrumOptions& o) {
  return o.size > 0 && o.size <= kMaxSize && o.hop > 0 && o.hop <= INT32_MAX && o.window >= 0 &&
         o.window <= o.size;
}

// The transform of one frame under the window.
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

  void Transform(const T* samples, int64_t stride, std::complex<T>* to) const {
    const Scratch<T> frame(std::ssize(window));
    for (int64_t i = 0; i < std::ssize(window); ++i) frame[i] = samples[i * stride] * window[i];
    fourier.Transform(frame.data(), to);
  }

  internal::Fourier<T> fourier;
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

  int64_t Cycles() const { return 30 * options.size; }

  // The frame that starts at row `first` of the operands.
  template <class T>
  void Frame(const Kernel<T>& k, int64_t first, T* to) const {
    const int64_t bins = k.out().cols;
    const Scratch<std::complex<T>> terms(k.size() * bins);
    for (int i = 0; i < k.size(); ++i) {
      Analyser<T>().Transform(k.in(i)[first], k.in(i).stride, &terms[i * bins]);
    }
    const std::complex<T>* other = &terms[(k.size() - 1) * bins];
    for (int64_t b = 0; b < bins; ++b) {
      to[b] = terms[b].real() * other[b].real() + terms[b].imag() * other[b].imag();
    }
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const absl::Span<const int64_t> samples = k.lod(0).Offsets(-1);
    const absl::Span<const int64_t> frames = k.out_lod().Offsets(-1);
    ParallelForEach(k.out().rows, Cycles(), [&](int64_t f) {
      const int64_t s = internal::SequenceOf(frames, f);
      Frame(k, samples[s] + (f - frames[s]) * options.hop, k.out()[f]);
    });
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    for (int64_t f = 0; f < k.out().rows; ++f) Frame(k, f * options.hop, k.out()[f]);
  }

  // Frames overlap, so a sequence is one task.
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const absl::Span<const int64_t> samples = k.lod(0).Offsets(-1);
    const absl::Span<const int64_t> frames = k.out_lod().Offsets(-1);
    const View<const T> dy = k.dout();
    const T factor = k.size() == 1 ? 2 : 1;
    for (int i = 0; i < k.size(); ++i) {
      if (!k.din(i)) continue;
      const View<T> dx = k.din(i).Zeroed();
      const View<const T> other = k.in(k.size() - 1 - i);
      const int64_t cycles = 2 * Cycles() * (1 + dy.rows / std::ssize(frames));
      ParallelForEach(std::ssize(frames) - 1, cycles, [&](int64_t s) {
        const Scratch<std::complex<T>> terms(dy.cols);
        const Scratch<T> frame(options.size);
        for (int64_t f = frames[s]; f < frames[s + 1]; ++f) {
          const Analysis<T>& analysis = Analyser<T>();
          const int64_t first = samples[s] + (f - frames[s]) * options.hop;
          analysis.Transform(other[first], other.stride, terms.data());
          for (int64_t b = 0; b < dy.cols; ++b)
            terms[b] = std::conj(terms[b]) * (factor * dy[f][b]);
          analysis.fourier.Transposed(terms.data(), frame.data());
          for (int64_t n = 0; n < options.size; ++n)
            *dx[first + n] += frame[n] * analysis.window[n];
        }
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
