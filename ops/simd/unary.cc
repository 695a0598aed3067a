// Lets GCC interleave the chains in `MapVectors`, as Clang does unasked: a quarter faster.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "lode/ops/simd/unary.h"

#include <numbers>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/unary-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Sets `to[i]` to `f(from[i])`. A long formula is one long chain, so several vectors go through it
// together, and the compiler interleaves them.
template <class T, class Function>
HWY_INLINE void MapVectors(const T* from, T* to, int64_t n, const Function& f) {
  constexpr int kTogether = std::is_same_v<T, float> ? 4 : 1;
  int64_t i = 0;
  for (; kTogether > 1 && i + kTogether * kLanes<T> <= n; i += kTogether * kLanes<T>) {
    Vec<T> results[kTogether];
#pragma GCC unroll 4
    for (int v = 0; v < kTogether; ++v) results[v] = f(Load(from + i + v * kLanes<T>));
#pragma GCC unroll 4
    for (int v = 0; v < kTogether; ++v) Store(results[v], to + i + v * kLanes<T>);
  }
  for (; i < n; i += kLanes<T>) {
    const auto count = static_cast<int>(HWY_MIN(n - i, kLanes<T>));
    Store(f(Load(from + i, count)), to + i, count);
  }
}

template <class T>
void MapRows(Unary f, const View<const T>& x, const View<T>& y, double parameter) {
  const bool flat = x.contiguous() && y.contiguous();
  const int64_t rows = flat ? 1 : y.rows;
  const int64_t cols = flat ? y.size() : y.cols;
  WithFunction<T>(f, parameter, [&](auto function) HWY_ATTR {
    for (int64_t r = 0; r < rows; ++r) {
      MapVectors(x[r], y[r], cols, [function](Vec<T> v) HWY_ATTR { return function.Value(v); });
    }
  });
}
LODE_FLOAT32(MapRows);

template <class T>
void ChainRows(Unary f, const View<const T>& known, const View<const T>& dy,
               const GradientView<T>& dx, double parameter) {
  const bool flat = known.contiguous() && dy.contiguous() && dx.contiguous();
  const int64_t rows = flat ? 1 : dx.rows;
  const int64_t cols = flat ? dx.size() : dx.cols;
  const bool add = dx.add();
  WithFunction<T>(f, parameter, [&](auto function) HWY_ATTR {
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
void Map(Unary f, View<const T> x, View<T> y, double parameter) {
  LODE_DISPATCH(MapRows, T)(f, x, y, parameter);
}
LODE_INSTANTIATE(Map);

template <class T>
void MapGradient(Unary f, View<const T> known, View<const T> dy, GradientView<T> dx,
                 double parameter) {
  LODE_DISPATCH(ChainRows, T)(f, known, dy, dx, parameter);
}
LODE_INSTANTIATE(MapGradient);

}  // namespace lode::internal::simd
#endif
