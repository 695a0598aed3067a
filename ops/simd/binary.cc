#include "lode/ops/simd/binary.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// True if the rows of `source` can be read as one long row.
template <class T>
bool IsFlat(const Source<T>& source, int64_t cols) {
  return source.stride == (source.splat ? 0 : cols);
}

template <bool kSplatA, bool kSplatB, bool kAdd, class T, class Function>
void ZipAs(const Source<T>& a, const Source<T>& b, const View<T>& out, Function f) {
  const bool flat = out.contiguous() && IsFlat(a, out.cols) && IsFlat(b, out.cols);
  const int64_t cols = flat ? out.size() : out.cols;
  const T* x = a.data;
  const T* y = b.data;
  T* z = out.data;
  for (int64_t left = flat ? 1 : out.rows; left > 0; --left) {
    ForVectors<T>(cols, [=](int64_t i, auto n) HWY_ATTR {
      Put(f(kSplatA ? hn::Set(Tag<T>(), *x) : Load(x + i, n),
            kSplatB ? hn::Set(Tag<T>(), *y) : Load(y + i, n)),
          z + i, n, kAdd);
    });
    x += a.stride;
    y += b.stride;
    z += out.stride;
  }
}

template <bool kAdd, class T, class Function>
HWY_INLINE void ZipWith(const Source<T>& a, const Source<T>& b, const View<T>& out, Function f) {
  if (!a.splat)
    return (b.splat ? ZipAs<false, true, kAdd, T, Function>
                    : ZipAs<false, false, kAdd, T, Function>)(a, b, out, f);
  (b.splat ? ZipAs<true, true, kAdd, T, Function> : ZipAs<true, false, kAdd, T, Function>)(a, b,
                                                                                           out, f);
}

template <class T>
void ZipRows(Binary f, const Source<T>& a, const Source<T>& b, const View<T>& out, bool add) {
  using V = Vec<T>;
  const auto zip = [&](auto function) HWY_ATTR {
    add ? ZipWith<true>(a, b, out, function) : ZipWith<false>(a, b, out, function);
  };
  switch (f) {
    case Binary::kAdd:
      return zip([](V x, V y) HWY_ATTR { return x + y; });
    case Binary::kSubtract:
      return zip([](V x, V y) HWY_ATTR { return x - y; });
    case Binary::kMultiply:
      return zip([](V x, V y) HWY_ATTR { return x * y; });
    case Binary::kDivide:
      return zip([](V x, V y) HWY_ATTR { return x / y; });
  }
}
LODE_FLOAT32(ZipRows);

template <class T>
void CopyRows(const Source<T>& from, const View<T>& to, bool add) {
  const auto first = [](Vec<T> x, Vec<T> /*unused*/) HWY_ATTR { return x; };
  add ? ZipWith<true>(from, from, to, first) : ZipWith<false>(from, from, to, first);
}
LODE_FLOAT32(CopyRows);

template <class T>
T SumRun(const T* values, int64_t count) {
  return SumOver<T>(count, [values](int64_t i, auto n) HWY_ATTR { return Load(values + i, n); });
}
LODE_FLOAT32(SumRun);

template <class T>
void SumDown(const View<const T>& x, T* out, bool add) {
  if (!add) std::fill_n(out, x.cols, T{0});
  // Several rows for each load and store of the sums.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < x.rows; first += kRows) {
    const View<const T> block = x.Rows(first, std::min(first + kRows, x.rows));
    ForVectors<T>(x.cols, [block, out](int64_t i, auto n) HWY_ATTR {
      Vec<T> sum = Load(out + i, n);
      for (int64_t r = 0; r < block.rows; ++r) sum = sum + Load(block[r] + i, n);
      Store(sum, out + i, n);
    });
  }
}
LODE_FLOAT32(SumDown);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(ZipRows);
LODE_EXPORT(CopyRows);
LODE_EXPORT(SumRun);
LODE_EXPORT(SumDown);

template <class T>
void Zip(Binary f, const Source<T>& a, const Source<T>& b, const View<T>& out, bool add) {
  LODE_DISPATCH(ZipRows, T)(f, a, b, out, add);
}
template void Zip(Binary, const Source<float>&, const Source<float>&, const View<float>&, bool);
template void Zip(Binary, const Source<double>&, const Source<double>&, const View<double>&, bool);

template <class T>
void Copy(const Source<T>& from, const View<T>& to, bool add) {
  LODE_DISPATCH(CopyRows, T)(from, to, add);
}
template void Copy(const Source<float>&, const View<float>&, bool);
template void Copy(const Source<double>&, const View<double>&, bool);
template void Copy(const Source<int64_t>&, const View<int64_t>&, bool);

template <class T>
T Sum(const T* values, int64_t count) {
  return LODE_DISPATCH(SumRun, T)(values, count);
}
template float Sum(const float*, int64_t);
template double Sum(const double*, int64_t);

template <class T>
void SumRows(const View<const T>& x, T* out, bool add) {
  LODE_DISPATCH(SumDown, T)(x, out, add);
}
template void SumRows(const View<const float>&, float*, bool);
template void SumRows(const View<const double>&, double*, bool);

}  // namespace lode::internal::simd
#endif
