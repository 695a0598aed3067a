// `Zip`, `Map` and `MapGradient`: chains of one link.
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/chain.h"
#include "lode/ops/simd/unary.h"

namespace lode::internal::simd {
namespace {

template <class T>
void RunLink(const Formula& formula, const Source<T>& a, const Source<T>& b, const View<T>& out,
             bool add) {
  void* const firsts[] = {const_cast<T*>(a.data), const_cast<T*>(b.data), out.data};
  const Link link = {formula,
                     {a.splat ? Port::kSplat : Port::kRows, a.stride, &firsts[0]},
                     {b.splat ? Port::kSplat : Port::kRows, b.stride, &firsts[1]},
                     {Port::kRows, out.stride, &firsts[2]},
                     add};
  RunChain<T>({&link, 1}, 0, out.rows, out.cols);
}

}  // namespace

template <class T>
void Zip(Binary f, const Source<T>& a, const Source<T>& b, const View<T>& out, bool add) {
  RunLink<T>({static_cast<Formula::Code>(f)}, a, b, out, add);
}
template decltype(Zip<float>) Zip<float>;
template decltype(Zip<double>) Zip<double>;

template <class T>
void Map(Unary f, View<const T> x, View<T> y, double parameter) {
  RunLink<T>({Formula::kMap, f, parameter}, x, x, y, false);
}
template decltype(Map<float>) Map<float>;
template decltype(Map<double>) Map<double>;

template <class T>
void MapGradient(Unary f, View<const T> known, View<const T> dy, GradientView<T> dx,
                 double parameter) {
  RunLink<T>({Formula::kSlope, f, parameter}, known, dy, dx, dx.add());
}
template decltype(MapGradient<float>) MapGradient<float>;
template decltype(MapGradient<double>) MapGradient<double>;

}  // namespace lode::internal::simd
