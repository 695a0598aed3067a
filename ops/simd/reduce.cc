#include "lode/ops/simd/reduce.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/turn-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// The two ways through a block, so that each formula is written once. A walk visits the vectors of
// its columns as `(offset, count)`, and has one result for each lane.

// The only column: consecutive elements fill a vector, and every lane has the same result.
template <class T>
struct RunWalk {
  int64_t length;

  template <class Body>
  HWY_INLINE void Each(const Body& body) const {
    ForVectors<T>(length, body);
  }
  template <class Term, class Combine>
  HWY_INLINE Vec<T> Reduce(T identity, const Term& term, const Combine& combine) const {
    return hn::Set(Tag<T>(), Fold<T>(length, identity, term, combine));
  }
  HWY_INLINE Vec<T> Read(const T* results) const { return hn::Set(Tag<T>(), *results); }
  HWY_INLINE void Write(Vec<T> v, T* results) const { *results = hn::GetLane(v); }
};

// Some neighbouring columns, one in each lane. Each gets the bits that it would as the only one.
template <class T, class Count>
struct ColumnWalk {
  int64_t length;
  int64_t width;
  int64_t first;
  Count count;

  template <class Body>
  HWY_INLINE void Each(const Body& body) const {
    for (int64_t r = 0; r < length; ++r) body(r * width + first, count);
  }
  template <class Term, class Combine>
  HWY_INLINE Vec<T> Reduce(T identity, const Term& term, const Combine& combine) const {
    Vec<T> sums[kFoldLanes];
    const int64_t used = HWY_MIN(length, kFoldLanes);
    if (length == 0) return hn::Set(Tag<T>(), identity);
    for (int64_t r = 0; r < length; ++r) {
      const Vec<T> own = term(r * width + first, count);
      Vec<T>& sum = sums[r & (kFoldLanes - 1)];
      sum = r < kFoldLanes ? own : combine(sum, own);
    }
#pragma GCC unroll 4
    for (int half = kFoldLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
      for (int j = 0; j < half; ++j) {
        if (j + half < used) sums[j] = combine(sums[j], sums[j + half]);
      }
    }
    return combine(hn::Set(Tag<T>(), identity), sums[0]);
  }
  HWY_INLINE Vec<T> Read(const T* results) const { return Load(results + first, count); }
  HWY_INLINE void Write(Vec<T> v, T* results) const { Store(v, results + first, count); }
};

template <class T, class Body>
HWY_INLINE void ForColumns(const View<const T>& x, const Body& body) {
  for (int64_t i = 0; i < x.cols; i += kLanes<T>) {
    body(ColumnWalk<T, int>{x.rows, x.cols, i, static_cast<int>(HWY_MIN(x.cols - i, kLanes<T>))});
  }
}

template <class T, class Body>
HWY_INLINE void Walk(const View<const T>& x, const Body& body) {
  x.cols == 1 ? body(RunWalk<T>{x.rows}) : ForColumns(x, body);
}

template <class T, class Way, class Term>
HWY_INLINE Vec<T> Total(const Way& walk, const Term& term) {
  return walk.Reduce(0, term, [](Vec<T> a, Vec<T> b) HWY_ATTR { return a + b; });
}

// What to subtract from `x` so that no exponential overflows: the maximum, if that is finite.
template <class T, class Way>
HWY_INLINE Vec<T> Shift(const Way& walk, const T* x) {
  using V = Vec<T>;
  const V most = walk.Reduce(
      -std::numeric_limits<T>::infinity(),
      [x](int64_t i, auto n) HWY_ATTR { return Load(x + i, n); },
      [](V a, V b) HWY_ATTR { return hn::Max(a, b); });
  return hn::IfThenElseZero(hn::IsFinite(most), most);
}

template <class T, class Way>
HWY_INLINE Vec<T> TotalExp(const Way& walk, const T* x, Vec<T> shift) {
  return Total<T>(walk,
                  [x, shift](int64_t i, auto n) HWY_ATTR { return Exp(Load(x + i, n) - shift); });
}

template <class V>
HWY_INLINE auto Same(V a, V b) {
  return hn::Or(a == b, hn::Not(hn::Or(a == a, b == b)));  // NOLINT(misc-redundant-expression)
}

// Calls `body(identity, combine)` for the maximum or, if `least`, the minimum.
template <class T, class Body>
HWY_INLINE void WithExtreme(bool least, const Body& body) {
  using V = Vec<T>;
  using Limits = std::numeric_limits<T>;
  // NOLINTBEGIN(misc-redundant-expression): a NaN is not equal to itself.
  if (least) {
    body(Limits::has_infinity ? Limits::infinity() : Limits::max(),
         [](V a, V b)
             LODE_INLINE_LAMBDA { return hn::IfThenElse(hn::AndNot(b < a, b == b), a, b); });
  } else {
    body(Limits::has_infinity ? -Limits::infinity() : Limits::lowest(),
         [](V a, V b)
             LODE_INLINE_LAMBDA { return hn::IfThenElse(hn::AndNot(a < b, b == b), a, b); });
  }
  // NOLINTEND(misc-redundant-expression)
}

template <class T>
void ExtremeOf(const View<const T>& x, bool least, T* out) {
  const auto element = [from = x.data](int64_t i, auto n) HWY_ATTR { return Load(from + i, n); };
  WithExtreme<T>(least, [&](T identity, auto better) HWY_ATTR {
    Walk(x, [&](auto walk) HWY_ATTR { walk.Write(walk.Reduce(identity, element, better), out); });
  });
}
LODE_FLOAT32(ExtremeOf);

template <class T>
void ExtremeDown(const View<const T>& x, bool least, T* out) {
  // Several rows for each load and store of the results.
  constexpr int64_t kRows = 8;
  WithExtreme<T>(least, [&](T /*identity*/, auto better) HWY_ATTR {
    for (int64_t first = 0; first < x.rows; first += kRows) {
      const View<const T> block = x.Rows(first, std::min(first + kRows, x.rows));
      ForVectors<T>(x.cols, [=](int64_t i, auto n) LODE_INLINE_LAMBDA {
        Vec<T> best = Load(block.data + i, n);
        for (int64_t r = 1; r < block.rows; ++r) best = better(best, Load(block[r] + i, n));
        Store(first > 0 ? better(Load(out + i, n), best) : best, out + i, n);
      });
    }
  });
}
LODE_FLOAT32(ExtremeDown);

template <class T>
void ExtremeAlong(const View<const T>& x, bool least, const View<T>& out) {
  WithExtreme<T>(least,
                 [&](T identity, auto better) HWY_ATTR { FoldEachRow(x, identity, better, out); });
}
LODE_FLOAT32(ExtremeAlong);

template <class T>
void SumOfColumns(const View<const T>& x, T divisor, T* out) {
  const auto element = [from = x.data](int64_t i, auto n) HWY_ATTR { return Load(from + i, n); };
  Walk(x, [&](auto walk)
              HWY_ATTR { walk.Write(Total<T>(walk, element) / hn::Set(Tag<T>(), divisor), out); });
}
LODE_FLOAT32(SumOfColumns);

template <class T>
int64_t FindIn(const T* x, int64_t count, T value) {
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const Vec<T> v = Load(x + i, static_cast<int>(HWY_MIN(count - i, kLanes<T>)));
    const int64_t lane = hn::FindFirstTrue(Tag<T>(), Same(v, hn::Set(Tag<T>(), value)));
    if (lane >= 0 && i + lane < count) return i + lane;
  }
  return -1;
}
LODE_FLOAT32(FindIn);

template <class T>
void ExtremeChain(const View<const T>& x, const T* extreme, const T* dy,
                  const GradientView<T>& dx) {
  if (x.cols == 1) {
    if (!dx.add()) std::fill_n(dx.data, x.rows, T{0});
    dx.data[FindIn(x.data, x.rows, *extreme)] += *dy;
    return;
  }
  ForColumns(x, [&](auto walk) HWY_ATTR {
    const Vec<T> best = walk.Read(extreme);
    Vec<T> left = walk.Read(dy);
    walk.Each([&](int64_t i, auto n) HWY_ATTR {
      const auto wins = Same(Load(x.data + i, n), best);
      Put(hn::IfThenElseZero(wins, left), dx.data + i, n, dx.add());
      left = hn::IfThenZeroElse(wins, left);
    });
  });
}
LODE_FLOAT32(ExtremeChain);

template <class T>
ExpSum<T> SumExpRun(const T* x, int64_t count) {
  const RunWalk<T> walk{count};
  const Vec<T> shift = Shift(walk, x);
  // This pass is all arithmetic, so it can fetch what follows: most likely the next row.
  const T sum = SumOver<T>(count, [x, shift, next = x + count](int64_t i, auto n) HWY_ATTR {
    __builtin_prefetch(next + i, 0, 2);
    return Exp(Load(x + i, n) - shift);
  });
  return {hn::GetLane(shift), sum};
}
LODE_FLOAT32(SumExpRun);

template <class T>
void PutExpRun(const T* x, int64_t count, T shift, T scale, T offset, T* to, bool add) {
  using V = Vec<T>;
  ForVectors<T>(count, [=](int64_t i, auto n) HWY_ATTR {
    Put(hn::MulAdd(Exp(Load(x + i, n) - Splat<V>(shift)), Splat<V>(scale), Splat<V>(offset)),
        to + i, n, add);
  });
}
LODE_FLOAT32(PutExpRun);

template <class T>
void LogSumExpOf(const View<const T>& x, T* out) {
  Walk(x, [&](auto walk) HWY_ATTR {
    const Vec<T> shift = Shift(walk, x.data);
    walk.Write(shift + Log(TotalExp(walk, x.data, shift)), out);
  });
}
LODE_FLOAT32(LogSumExpOf);

template <class T>
void LogSumExpChain(const View<const T>& x, const T* dy, const GradientView<T>& dx) {
  Walk(x, [&](auto walk) HWY_ATTR {
    const Vec<T> shift = Shift(walk, x.data);
    const Vec<T> sum = TotalExp(walk, x.data, shift);
    // A column of -infinity alone has no gradient to give.
    const Vec<T> scale = hn::IfThenZeroElse(sum == Splat<Vec<T>>(0), walk.Read(dy) / sum);
    walk.Each([&](int64_t i, auto n) HWY_ATTR {
      Put(Exp(Load(x.data + i, n) - shift) * scale, dx.data + i, n, dx.add());
    });
  });
}
LODE_FLOAT32(LogSumExpChain);

template <class T>
void SoftmaxOf(const View<const T>& block, bool log, T* y) {
  using V = Vec<T>;
  Walk(block, [log, y, x = block.data](auto walk) HWY_ATTR {
    const V shift = Shift(walk, x);
    if (log) {
      const V rest = Log(TotalExp(walk, x, shift));
      walk.Each([=](int64_t i, auto n)
                    HWY_ATTR { Store(Load(x + i, n) - shift - rest, y + i, n); });
      return;
    }
    const V scale = Splat<V>(1) / Total<T>(walk, [=](int64_t i, auto n) HWY_ATTR {
                      const V power = Exp(Load(x + i, n) - shift);
                      Store(power, y + i, n);
                      return power;
                    });
    walk.Each([=](int64_t i, auto n) HWY_ATTR { Store(Load(y + i, n) * scale, y + i, n); });
  });
}
LODE_FLOAT32(SoftmaxOf);

template <class T>
void SoftmaxChain(const View<const T>& block, bool log, const T* dy, T* dx, bool add) {
  Walk(block, [=, y = block.data](auto walk) HWY_ATTR {
    const Vec<T> sum = Total<T>(walk, [=](int64_t i, auto n) HWY_ATTR {
      return log ? Load(dy + i, n) : Load(dy + i, n) * Load(y + i, n);
    });
    walk.Each([=](int64_t i, auto n) HWY_ATTR {
      const Vec<T> value = Load(y + i, n);
      const Vec<T> slope = Load(dy + i, n);
      Put(log ? hn::NegMulAdd(Exp(value), sum, slope) : value * (slope - sum), dx + i, n, add);
    });
  });
}
LODE_FLOAT32(SoftmaxChain);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(ExtremeOf);
LODE_EXPORT(ExtremeDown);
LODE_EXPORT(ExtremeAlong);
LODE_EXPORT(SumOfColumns);
LODE_EXPORT(FindIn);
LODE_EXPORT(ExtremeChain);
LODE_EXPORT(SumExpRun);
LODE_EXPORT(PutExpRun);
LODE_EXPORT(LogSumExpOf);
LODE_EXPORT(LogSumExpChain);
LODE_EXPORT(SoftmaxOf);
LODE_EXPORT(SoftmaxChain);

template <class T>
void Extreme(const View<const T>& x, bool least, T* out) {
  LODE_DISPATCH(ExtremeOf, T)(x, least, out);
}
LODE_INSTANTIATE(Extreme);
template decltype(Extreme<int64_t>) Extreme<int64_t>;

template <class T>
void ExtremeOfRows(const View<const T>& x, bool least, T* out) {
  LODE_DISPATCH(ExtremeDown, T)(x, least, out);
}
LODE_INSTANTIATE(ExtremeOfRows);
template decltype(ExtremeOfRows<int64_t>) ExtremeOfRows<int64_t>;

template <class T>
void ExtremeOfEachRow(const View<const T>& x, bool least, const View<T>& out) {
  LODE_DISPATCH(ExtremeAlong, T)(x, least, out);
}
LODE_INSTANTIATE(ExtremeOfEachRow);

template <class T>
void SumColumns(const View<const T>& x, T divisor, T* out) {
  LODE_DISPATCH(SumOfColumns, T)(x, divisor, out);
}
LODE_INSTANTIATE(SumColumns);

template <class T>
int64_t Find(const T* x, int64_t count, T value) {
  return LODE_DISPATCH(FindIn, T)(x, count, value);
}
LODE_INSTANTIATE(Find);
template decltype(Find<int64_t>) Find<int64_t>;

template <class T>
void ExtremeGradient(const View<const T>& x, const T* extreme, const T* dy,
                     const GradientView<T>& dx) {
  LODE_DISPATCH(ExtremeChain, T)(x, extreme, dy, dx);
}
LODE_INSTANTIATE(ExtremeGradient);

template <class T>
ExpSum<T> SumExp(const T* x, int64_t count) {
  return LODE_DISPATCH(SumExpRun, T)(x, count);
}
LODE_INSTANTIATE(SumExp);

template <class T>
void PutExp(const T* x, int64_t count, T shift, T scale, T offset, T* to, bool add) {
  LODE_DISPATCH(PutExpRun, T)(x, count, shift, scale, offset, to, add);
}
LODE_INSTANTIATE(PutExp);

template <class T>
void LogSumExp(const View<const T>& x, T* out) {
  LODE_DISPATCH(LogSumExpOf, T)(x, out);
}
LODE_INSTANTIATE(LogSumExp);

template <class T>
void LogSumExpGradient(const View<const T>& x, const T* dy, const GradientView<T>& dx) {
  LODE_DISPATCH(LogSumExpChain, T)(x, dy, dx);
}
LODE_INSTANTIATE(LogSumExpGradient);

template <class T>
void Softmax(const View<const T>& x, bool log, T* y) {
  LODE_DISPATCH(SoftmaxOf, T)(x, log, y);
}
LODE_INSTANTIATE(Softmax);

template <class T>
void SoftmaxGradient(const View<const T>& y, bool log, const T* dy, T* dx, bool add) {
  LODE_DISPATCH(SoftmaxChain, T)(y, log, dy, dx, add);
}
LODE_INSTANTIATE(SoftmaxGradient);

}  // namespace lode::internal::simd
#endif
