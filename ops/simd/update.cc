#include "lode/ops/simd/update.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

template <class T>
void UpdateRun(const UpdateRule& rule, const T* gradients, T* weights, T* means, T* squares,
               int64_t count) {
  using V = Vec<T>;
  const bool adam = rule.kind == UpdateRule::kAdam;
  const bool decays = rule.l2 != 0;
  const bool has_mean = rule.has_mean();
  const bool has_square = rule.has_square();
  const bool nesterov = rule.nesterov;
  const V rate = Splat<V>(rule.rate);
  const V l2 = Splat<V>(rule.l2);
  const V shrink = Splat<V>(rule.shrink);
  const V momentum = Splat<V>(rule.momentum);
  const V inflow = Splat<V>(adam ? 1 - rule.momentum : 1);
  const V keep = Splat<V>(rule.keep);
  const V gain = Splat<V>(rule.gain);
  const V root_scale = Splat<V>(rule.root_scale);
  const V epsilon = Splat<V>(rule.epsilon);
  ForVectors<T>(count, [=](int64_t i, auto n) HWY_ATTR {
    const V w = Load(weights + i, n);
    V d = Load(gradients + i, n);
    if (decays) d = hn::MulAdd(l2, w, d);
    V divisor = epsilon;
    if (has_square) {
      const V v = hn::MulAdd(gain * d, d, keep * Load(squares + i, n));
      Store(v, squares + i, n);
      divisor = hn::MulAdd(hn::Sqrt(v), root_scale, epsilon);
      if (!adam) d = d / divisor;
    }
    if (has_mean) {
      const V m = hn::MulAdd(momentum, Load(means + i, n), inflow * d);
      Store(m, means + i, n);
      d = nesterov ? hn::MulAdd(momentum, m, d) : m;
    }
    if (adam) d = d / divisor;
    Store(hn::NegMulAdd(rate, d, w * shrink), weights + i, n);
  });
}
LODE_FLOAT32(UpdateRun);

template <class T>
bool FiniteRun(const T* values, int64_t count) {
  // Zero times anything that is not finite is NaN.
  return SumOver<T>(count, [values](int64_t i, auto n)
                               HWY_ATTR { return Load(values + i, n) * Splat<Vec<T>>(0); }) == 0;
}
LODE_FLOAT32(FiniteRun);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(UpdateRun);
LODE_EXPORT(FiniteRun);

template <class T>
void Update(const UpdateRule& rule, const T* g, T* w, T* m, T* v, int64_t count) {
  LODE_DISPATCH(UpdateRun, T)(rule, g, w, m, v, count);
}
template void Update(const UpdateRule&, const float*, float*, float*, float*, int64_t);
template void Update(const UpdateRule&, const double*, double*, double*, double*, int64_t);

template <class T>
bool AllFinite(const T* values, int64_t count) {
  return LODE_DISPATCH(FiniteRun, T)(values, count);
}
template bool AllFinite(const float*, int64_t);
template bool AllFinite(const double*, int64_t);

}  // namespace lode::internal::simd
#endif
