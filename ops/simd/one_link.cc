// `Zip`, `Map` and their kin: chains of one link, or of two.
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/chain.h"
#include "lode/ops/simd/narrow.h"
#include "lode/ops/simd/unary.h"

namespace lode::internal::simd {
namespace {

// The result is multiplied by `factor`, unless that is null.
template <class T>
void RunOnRows(const Formula& formula, const Source<T>& a, const Source<T>& b, const View<T>& out,
               bool add, const Source<T>& factor) {
  void* const firsts[] = {const_cast<T*>(a.data), const_cast<T*>(b.data),
                          const_cast<T*>(factor.data), out.data};
  const auto port = [&](const Source<T>& source, int i) {
    return Port{source.splat ? Port::kSplat : Port::kRows, source.stride, &firsts[i]};
  };
  if (factor.data == nullptr) {
    const Link link = {formula, port(a, 0), port(b, 1), port(out, 3), add};
    return RunChain<T>({&link, 1}, 0, out.rows, out.cols);
  }
  const Link links[] = {{formula, port(a, 0), port(b, 1)},
                        {{Formula::kMultiply}, {}, port(factor, 2), port(out, 3), add}};
  RunChain<T>(links, 0, out.rows, out.cols);
}

// Many short rows that would end within a vector are better written out as runs.
template <class T>
void RunLink(const Formula& formula, const Source<T>& a, const Source<T>& b, const View<T>& out,
             bool add, const Source<T>& factor = {}) {
  const auto is_flat = [&](const Source<T>& x) { return x.stride == (x.splat ? 0 : out.cols); };
  if (out.rows < 32 || out.cols > 40 || out.cols % 8 == 0 || !out.contiguous() ||
      factor.data != nullptr || (is_flat(a) && is_flat(b))) {
    return RunOnRows(formula, a, b, out, add, factor);
  }
  const auto on_run = [&](T* to, int64_t count, const T* first, const T* second) {
    RunOnRows<T>(formula, {first, 0}, {second, 0}, {to, 1, count, count}, add, {});
  };
  ForRuns(out, on_run, Runs<T>(a), Runs<T>(b));
}

}  // namespace

template <class T>
void Zip(Binary f, const Source<T>& a, const Source<T>& b, const View<T>& out, bool add) {
  RunLink<T>({static_cast<Formula::Code>(f)}, a, b, out, add);
}
template decltype(Zip<float>) Zip<float>;
template decltype(Zip<double>) Zip<double>;

template <class T>
void ZipTimes(Binary f, const Source<T>& a, const Source<T>& b, const Source<T>& factor,
              const View<T>& out, bool add) {
  RunLink<T>({static_cast<Formula::Code>(f)}, a, b, out, add, factor);
}
template decltype(ZipTimes<float>) ZipTimes<float>;
template decltype(ZipTimes<double>) ZipTimes<double>;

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
