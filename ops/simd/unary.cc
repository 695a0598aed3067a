#include "lode/ops/simd/unary.h"

#include "lode/ops/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/unary.cc"
#include <hwy/foreach_target.h>

#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Each function has `Value(x)` and `Chain(known, dy)`, which is dy f'(x).
template <class V>
struct TanhFunction {
  static V Value(V x) { return Tanh(x); }
  static V Chain(V y, V dy) { return dy * hn::NegMulAdd(y, y, Splat<V>(1)); }
};

template <class V>
struct SigmoidFunction {
  static V Value(V x) { return Sigmoid(x); }
  static V Chain(V y, V dy) { return dy * y * (Splat<V>(1) - y); }
};

template <class V>
struct ReluFunction {
  static V Value(V x) { return hn::IfThenZeroElse(x <= Splat<V>(0), x); }
  static V Chain(V y, V dy) { return hn::IfThenZeroElse(y <= Splat<V>(0), dy); }
};

template <class T, class Body>
HWY_INLINE void WithFunction(Unary f, const Body& body) {
  switch (f) {
    case Unary::kTanh:
      return body(TanhFunction<Vec<T>>());
    case Unary::kSigmoid:
      return body(SigmoidFunction<Vec<T>>());
    case Unary::kRelu:
      return body(ReluFunction<Vec<T>>());
  }
}

template <class T>
void MapRows(Unary f, const View<const T>& x, const View<T>& y) {
  const bool flat = x.contiguous() && y.contiguous();
  const int64_t rows = flat ? 1 : y.rows;
  const int64_t cols = flat ? y.size() : y.cols;
  WithFunction<T>(f, [&](auto function) HWY_ATTR {
    for (int64_t r = 0; r < rows; ++r) {
      ForVectors<T>(cols, [function, from = x[r], to = y[r]](int64_t i, auto n)
                              HWY_ATTR { Store(function.Value(Load(from + i, n)), to + i, n); });
    }
  });
}
LODE_FLOAT32(MapRows);

template <class T>
void ChainRows(Unary f, const View<const T>& known, const View<const T>& dy,
               const GradientView<T>& dx) {
  const bool flat = known.contiguous() && dy.contiguous() && dx.contiguous();
  const int64_t rows = flat ? 1 : dx.rows;
  const int64_t cols = flat ? dx.size() : dx.cols;
  const bool add = dx.add();
  WithFunction<T>(f, [&](auto function) HWY_ATTR {
    for (int64_t r = 0; r < rows; ++r) {
      ForVectors<T>(cols, [function, add, at = known[r], from = dy[r], to = dx[r]](
                              int64_t i, auto n) HWY_ATTR {
        Put(function.Chain(Load(at + i, n), Load(from + i, n)), to + i, n, add);
      });
    }
  });
}
LODE_FLOAT32(ChainRows);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(MapRows);
LODE_EXPORT(ChainRows);

template <class T>
void Map(Unary f, View<const T> x, View<T> y) {
  LODE_DISPATCH(MapRows, T)(f, x, y);
}
template void Map(Unary, View<const float>, View<float>);
template void Map(Unary, View<const double>, View<double>);

template <class T>
void MapGradient(Unary f, View<const T> known, View<const T> dy, GradientView<T> dx) {
  LODE_DISPATCH(ChainRows, T)(f, known, dy, dx);
}
template void MapGradient(Unary, View<const float>, View<const float>, GradientView<float>);
template void MapGradient(Unary, View<const double>, View<const double>, GradientView<double>);

}  // namespace lode::internal::simd
#endif
