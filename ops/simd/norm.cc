#include "lode/ops/simd/norm.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Reads one row, normalised.
template <class T>
struct Standard {
  HWY_INLINE Standard(const Norm<T>& norm, int64_t r)
      : x(norm.x[r]),
        mean(hn::Set(Tag<T>(), norm.moments[r][0])),
        scale(hn::Set(Tag<T>(), norm.moments[r][1])) {}
  template <class Count>
  HWY_INLINE Vec<T> operator()(int64_t i, Count n) const {
    return (Load(x + i, n) - mean) * scale;
  }

  const T* x;
  Vec<T> mean;
  Vec<T> scale;
};

// A sum is one long chain of additions. Taking a few rows through each phase together lets the
// processor overlap their chains, while the rows stay in L1.
constexpr int64_t kTogether = 4;

template <class T>
void NormalizeRows(const Norm<T>& norm, T epsilon, const T* bias, const View<T>& y) {
  using V = Vec<T>;
  const int64_t width = y.cols;
  for (int64_t first = 0; first < y.rows; first += kTogether) {
    const int64_t last = std::min(first + kTogether, y.rows);
    for (int64_t r = first; r < last; ++r) {
      const auto element = [x = norm.x[r]](int64_t i, auto n) HWY_ATTR { return Load(x + i, n); };
      norm.moments[r][0] = norm.centred() ? SumOver<T>(width, element) / static_cast<T>(width) : 0;
    }
    for (int64_t r = first; r < last; ++r) {
      const V mean = Splat<V>(norm.moments[r][0]);
      const T squares = SumOver<T>(width, [mean, x = norm.x[r]](int64_t i, auto n) HWY_ATTR {
        const V deviation = Load(x + i, n) - mean;
        return deviation * deviation;
      });
      const bool no_direction = norm.unit == Unit::kLength && squares == 0;
      norm.moments[r][1] = no_direction ? 0 : 1 / std::sqrt(squares / norm.divisor() + epsilon);
    }
    for (int64_t r = first; r < last; ++r) {
      const Standard<T> standard(norm, r);
      ForVectors<T>(
          width, [standard, bias, gain = norm.gain, to = y[r]](int64_t i, auto n) HWY_ATTR {
            const V scaled = gain == nullptr ? standard(i, n) : standard(i, n) * Load(gain + i, n);
            Store(bias == nullptr ? scaled : scaled + Load(bias + i, n), to + i, n);
          });
    }
  }
}
LODE_FLOAT32(NormalizeRows);

template <class T>
void NormChain(const Norm<T>& norm, const View<const T>& dy, const GradientView<T>& dx) {
  using V = Vec<T>;
  const int64_t width = dx.cols;
  const auto slope_of = [&](int64_t r) HWY_ATTR {
    return [gain = norm.gain, from = dy[r]](int64_t i, auto n) HWY_ATTR {
      return gain == nullptr ? Load(from + i, n) : Load(from + i, n) * Load(gain + i, n);
    };
  };
  for (int64_t first = 0; first < dx.rows; first += kTogether) {
    const int64_t count = std::min(kTogether, dx.rows - first);
    T sums[kTogether];
    T products[kTogether];
    for (int64_t j = 0; j < count; ++j) {
      const Standard<T> standard(norm, first + j);
      const auto slope = slope_of(first + j);
      sums[j] = norm.centred() ? SumOver<T>(width, slope) : 0;
      products[j] = SumOver<T>(
          width, [=](int64_t i, auto n) HWY_ATTR { return slope(i, n) * standard(i, n); });
    }
    for (int64_t j = 0; j < count; ++j) {
      const Standard<T> standard(norm, first + j);
      const auto slope = slope_of(first + j);
      const V mean = Splat<V>(sums[j] / static_cast<T>(width));
      const V along = Splat<V>(products[j] / norm.divisor());
      ForVectors<T>(width, [=, to = dx[first + j], add = dx.add()](int64_t i, auto n) HWY_ATTR {
        Put(hn::NegMulAdd(standard(i, n), along, slope(i, n) - mean) * standard.scale, to + i, n,
            add);
      });
    }
  }
}
LODE_FLOAT32(NormChain);

template <class T>
void GainChain(const Norm<T>& norm, const View<const T>& dy, T* out) {
  std::fill_n(out, dy.cols, T{0});
  for (int64_t r = 0; r < dy.rows; ++r) {
    const Standard<T> standard(norm, r);
    ForVectors<T>(dy.cols, [standard, out, from = dy[r]](int64_t i, auto n) HWY_ATTR {
      Store(hn::MulAdd(Load(from + i, n), standard(i, n), Load(out + i, n)), out + i, n);
    });
  }
}
LODE_FLOAT32(GainChain);

template <class T>
void LengthsOf(const View<const T>& x, const View<T>& lengths) {
  const int64_t width = x.cols / lengths.cols;
  for (int64_t r = 0; r < x.rows; ++r) {
    for (int64_t c = 0; c < lengths.cols; ++c) {
      const auto square = [from = x[r] + c * width](int64_t i, auto n)
                              HWY_ATTR { return Load(from + i, n) * Load(from + i, n); };
      lengths[r][c] = std::sqrt(SumOver<T>(width, square));
    }
  }
}
LODE_FLOAT32(LengthsOf);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(NormalizeRows);
LODE_EXPORT(NormChain);
LODE_EXPORT(GainChain);
LODE_EXPORT(LengthsOf);

template <class T>
void Normalize(const Norm<T>& norm, T epsilon, const T* bias, const View<T>& y) {
  LODE_DISPATCH(NormalizeRows, T)(norm, epsilon, bias, y);
}
LODE_INSTANTIATE(Normalize);

template <class T>
void NormGradient(const Norm<T>& norm, const View<const T>& dy, const GradientView<T>& dx) {
  LODE_DISPATCH(NormChain, T)(norm, dy, dx);
}
LODE_INSTANTIATE(NormGradient);

template <class T>
void GainGradient(const Norm<T>& norm, const View<const T>& dy, T* out) {
  LODE_DISPATCH(GainChain, T)(norm, dy, out);
}
LODE_INSTANTIATE(GainGradient);

template <class T>
void Lengths(const View<const T>& x, const View<T>& lengths) {
  LODE_DISPATCH(LengthsOf, T)(x, lengths);
}
LODE_INSTANTIATE(Lengths);

}  // namespace lode::internal::simd
#endif
