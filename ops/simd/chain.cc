// Lets GCC interleave the formulas of several vectors, as Clang does unasked: a quarter faster.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "lode/ops/simd/chain.h"

#include <algorithm>
#include <numbers>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/lookahead.h"
#include "lode/ops/simd/unary-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {
namespace {

// The vectors that go through a link together. With a second operand, they fill half the registers.
constexpr int kTogether = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;

// The lanes that each of those vectors has: all, so many, or so many in the last alone.
struct AllWhole {
  template <int kVectors>
  static Whole Of(int /*vector*/) {
    return {};
  }
};
struct AllShort {
  template <int kVectors>
  int Of(int /*vector*/) const {
    return lanes;
  }
  int lanes;
};
template <class T>
struct LastShort {
  template <int kVectors>
  Rest Of(int vector) const {
    return {vector + 1 < kVectors ? kLanes<T> : lanes};
  }
  int lanes;
};

// Whole vectors in memory. The results may take the place of either operand.
template <class T>
struct InMemory {
  const T* a;
  const T* b;
  T* out;
  int64_t size;

  template <class Function>
  HWY_INLINE void Zip(const Function& function) const {
    for (int64_t i = 0; i < size; i += kLanes<T>)
      Store(function(Load(a + i), Load(b + i)), out + i);
  }
  // These formulas are long chains, so several go side by side.
  template <class Function>
  HWY_INLINE void Map(const Function& function) const {
    int64_t i = 0;
    if constexpr (std::is_same_v<T, float> && HWY_NATIVE_FMA) {
      for (; i + 3 * kLanes<T> <= size; i += 3 * kLanes<T>) {
        const Vec<T> first = function.Value(Load(a + i));
        const Vec<T> second = function.Value(Load(a + i + kLanes<T>));
        Store(function.Value(Load(a + i + 2 * kLanes<T>)), out + i + 2 * kLanes<T>);
        Store(first, out + i);
        Store(second, out + i + kLanes<T>);
      }
    }
    for (; i < size; i += kLanes<T>) Store(function.Value(Load(a + i)), out + i);
  }
};

// For the functions that are too rare to be worth their code in every kind of pass.
template <class T>
HWY_NOINLINE void ApplyInMemory(const Formula& formula, const InMemory<T> all) {
  using V = Vec<T>;
  switch (formula.code) {
    case Formula::kAtan2:
      return all.Zip([](V a, V b) LODE_INLINE_LAMBDA { return Atan2(a, b); });
    case Formula::kPow:
      return all.Zip([](V a, V b) LODE_INLINE_LAMBDA { return Pow(a, b); });
    case Formula::kPowByBase:
      return all.Zip([](V a, V b) LODE_INLINE_LAMBDA {
        return hn::IfThenZeroElse(b == Splat<V>(0), b * Pow(a, b - Splat<V>(1)));
      });
    case Formula::kPowByExponent:
      return all.Zip([](V a, V b) LODE_INLINE_LAMBDA {
        return hn::IfThenZeroElse(hn::And(a == Splat<V>(0), b >= Splat<V>(0)), Pow(a, b) * Log(a));
      });
    case Formula::kSlope:
      return WithRareFunction<T>(formula.unary, formula.parameter, [&](auto function) HWY_ATTR {
        all.Zip([&](V known, V dy) LODE_INLINE_LAMBDA { return function.Chain(known, dy); });
      });
    default:
      return WithRareFunction<T>(formula.unary, formula.parameter,
                                 [&](auto function) HWY_ATTR { all.Map(function); });
  }
}

// Such a function of one row, with nothing before or after it, need not pass through registers.
// Returns the column where whole vectors end; or `col`, if the links are not that.
template <class T>
HWY_INLINE int64_t MapStraight(absl::Span<const Link> links, int64_t row, int64_t col,
                               int64_t cols) {
  const Link& link = links[0];
  if (links.size() > 1 || link.formula.code != Formula::kMap || link.add ||
      link.a.way != Port::kRows || link.out.way != Port::kRows ||
      WithCommonFunction<T>(link.formula.unary, [](auto /*function*/) {})) {
    return col;
  }
  const auto first = [&](const Port& port) {
    return static_cast<T*>(*port.data) + row * port.stride + col;
  };
  const int64_t size = (cols - col) / kLanes<T> * kLanes<T>;
  ApplyInMemory<T>(link.formula, {first(link.a), nullptr, first(link.out), size});
  return col + size;
}

// Takes `kVectors` vectors through all the links: neighbours in a row or, going down, in a column.
template <class T, int kVectors, class Lanes>
struct Pass {
  using V = Vec<T>;
  using Held = V[kVectors];
  static constexpr int kRoom = kVectors * kLanes<T>;

  int64_t row;
  int64_t col;
  bool down;
  Lanes lanes;
  T* locals;

  template <class Body>
  static HWY_INLINE void ForEach(const Body& body) {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>)
        LODE_INLINE_LAMBDA { (body(kIndex), ...); }(std::make_integer_sequence<int, kVectors>());
  }

  // Leaves `to` as it is if the operand is held.
  HWY_INLINE void Fetch(const Port& port, Held& to) const {
    if (port.way == Port::kHeld) return;
    if (port.way == Port::kLocal) {
      const T* from = locals + port.stride * kRoom;
      return ForEach([&](int v) LODE_INLINE_LAMBDA { to[v] = Load(from + v * kLanes<T>); });
    }
    const T* from = static_cast<const T*>(*port.data) + row * port.stride;
    if (port.way == Port::kSplat) {
      const int64_t step = down ? port.stride : 0;
      return ForEach([&](int v) LODE_INLINE_LAMBDA { to[v] = hn::Set(Tag<T>(), from[v * step]); });
    }
    const int64_t step = down ? port.stride : kLanes<T>;
    ForEach([&](int v) LODE_INLINE_LAMBDA {
      to[v] = Load(from + col + v * step, lanes.template Of<kVectors>(v));
    });
  }

  template <class Count>
  static HWY_INLINE void Emit(Held& held, T* to, int64_t step, Count count, bool add) {
    if (add) {
      ForEach([&](int v) LODE_INLINE_LAMBDA {
        held[v] = Load(to + v * step, count.template Of<kVectors>(v)) + held[v];
        Store(held[v], to + v * step, count.template Of<kVectors>(v));
      });
    } else {
      ForEach([&](int v) LODE_INLINE_LAMBDA {
        Store(held[v], to + v * step, count.template Of<kVectors>(v));
      });
    }
  }

  static HWY_INLINE void ThroughMemory(const Formula& formula, Held& a, const Held& b) {
    HWY_ALIGN T room[2 * kRoom];
    ForEach([&](int v) LODE_INLINE_LAMBDA {
      Store(a[v], room + v * kLanes<T>);
      Store(b[v], room + kRoom + v * kLanes<T>);
    });
    ApplyInMemory<T>(formula, {room, room + kRoom, room, kRoom});
    ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = Load(room + v * kLanes<T>); });
  }

  static HWY_INLINE void ApplyToOne(const Formula& formula, Held& a) {
    if (formula.code == Formula::kCopy) return;
    if (formula.code == Formula::kNegate)
      return ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = hn::Neg(a[v]); });
    const auto map = [&](auto function) LODE_INLINE_LAMBDA {
      ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = function.Value(a[v]); });
    };
    if (!WithCommonFunction<T>(formula.unary, map)) ThroughMemory(formula, a, a);
  }

  static HWY_INLINE void ApplyToTwo(const Formula& formula, Held& a, const Held& b) {
    switch (formula.code) {
      case Formula::kAdd:
        return ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = a[v] + b[v]; });
      case Formula::kSubtract:
        return ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = a[v] - b[v]; });
      case Formula::kMultiply:
        return ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = a[v] * b[v]; });
      case Formula::kDivide:
        return ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = a[v] / b[v]; });
      default:
        const auto slope = [&](auto function) LODE_INLINE_LAMBDA {
          ForEach([&](int v) LODE_INLINE_LAMBDA { a[v] = function.Chain(a[v], b[v]); });
        };
        if (formula.code != Formula::kSlope || !WithCommonFunction<T>(formula.unary, slope))
          ThroughMemory(formula, a, b);
    }
  }

  HWY_INLINE void Run(absl::Span<const Link> links) const {
    Held held;
    ForEach([&](int v) LODE_INLINE_LAMBDA { held[v] = Splat<V>(0); });
    for (const Link& link : links) {
      if (link.formula.takes_two()) {
        Held second;
        ForEach([&](int v) LODE_INLINE_LAMBDA { second[v] = held[v]; });
        Fetch(link.b, second);
        Fetch(link.a, held);
        ApplyToTwo(link.formula, held, second);
      } else {
        Fetch(link.a, held);
        ApplyToOne(link.formula, held);
      }
      const Port& out = link.out;
      if (out.way == Port::kRows) {
        T* to = static_cast<T*>(*out.data) + row * out.stride + col;
        const int64_t step = down ? out.stride : kLanes<T>;
        Emit(held, to, step, lanes, link.add);
      } else if (out.way == Port::kLocal) {
        Emit(held, locals + out.stride * kRoom, kLanes<T>, AllWhole(), link.add);
      }
    }
  }
};

// Passes over the rows [row, row_end) and the columns [col, col_end), which they cover exactly.
template <class T, int kVectors, class Lanes = AllWhole>
HWY_NOINLINE void Cover(absl::Span<const Link> links, bool down, int64_t row, int64_t row_end,
                        int64_t col, int64_t col_end, Lanes lanes = {}) {
  HWY_ALIGN T locals[kMostLocals * kVectors * kLanes<T>];
  // A single pass is a stream's, which has nothing to fetch and no time to spare.
  const bool fetches = kVectors >= 4 && (row + 1 < row_end || col_end - col > kVectors * kLanes<T>);
  Lookahead* ahead = fetches ? &Lookahead::OfThisThread() : nullptr;
  down &= kVectors >= 4;  // So that a narrow pass is compiled for one direction.
  for (; row < row_end; row += down ? kVectors : 1) {
    for (int64_t at = col; at < col_end; at += down ? kLanes<T> : kVectors * kLanes<T>) {
      if (fetches) ahead->Advance<kVectors>();
      Pass<T, kVectors, Lanes>{row, at, down, lanes, locals}.Run(links);
    }
  }
}

// True if the rows of every operand can be read as one long row.
inline bool AreFlat(absl::Span<const Link> links, int64_t cols) {
  const auto flat = [cols](const Port& port) {
    return port.way < Port::kRows || port.stride == (port.way == Port::kSplat ? 0 : cols);
  };
  return std::ranges::all_of(
      links, [&](const Link& link) { return flat(link.a) && flat(link.b) && flat(link.out); });
}

// Goes along the rows from `col` on, for as long as `kVectors` whole vectors are left.
template <class T, int kVectors>
HWY_INLINE void Along(absl::Span<const Link> links, int64_t row, int64_t end, int64_t& col,
                      int64_t cols) {
  const int64_t last = cols - (cols - col) % (kVectors * kLanes<T>);
  if (col < last) Cover<T, kVectors>(links, false, row, end, col, last);
  col = last;
}

// Goes down the columns from `col` on, for as long as `kVectors` rows are left.
template <class T, int kVectors>
HWY_INLINE void Down(absl::Span<const Link> links, int64_t& row, int64_t end, int64_t col,
                     int64_t cols) {
  const int64_t last = end - (end - row) % kVectors;
  if (row == last) return;
  const auto rest = static_cast<int>((cols - col) % kLanes<T>);
  if (col < cols - rest) Cover<T, kVectors>(links, true, row, last, col, cols - rest);
  if (rest > 0) Cover<T, 4>(links, true, row, last, cols - rest, cols, AllShort{rest});
  row = last;
}

// Takes the columns from `col` on in one pass, which has at most `kVectors`.
template <class T, int kVectors = 4>
HWY_INLINE void Finish(absl::Span<const Link> links, int64_t row, int64_t end, int64_t col,
                       int64_t cols) {
  const auto last = static_cast<int>(cols - col) - (kVectors - 1) * kLanes<T>;
  if (last <= 0) {
    if constexpr (kVectors > 1) Finish<T, kVectors - 1>(links, row, end, col, cols);
  } else if (last < kLanes<T>) {
    Cover<T, kVectors>(links, false, row, end, col, cols, LastShort<T>{last});
  } else {
    Cover<T, kVectors>(links, false, row, end, col, cols);
  }
}

}  // namespace

template <class T>
void RunLinks(absl::Span<const Link> links, int64_t row, int64_t end, int64_t cols) {
  int64_t col = 0;
  // A stream's cell spends much of its time on the way here.
  if (end - row == 1 && cols <= 4 * kLanes<T>) return Finish<T>(links, row, end, col, cols);
  if (end - row > 1 && AreFlat(links, cols)) {
    col = row * cols;
    cols *= end;
    row = 0;
    end = 1;
  }
  if (end - row == 1) col = MapStraight<T>(links, row, col, cols);
  // Rows that take several sweeps go in bands, which stay in the cache between them.
  constexpr int64_t kBand = 2 * kTogether;
  if (end - row > 2 * kBand && cols > 2 * kLanes<T> && cols % (kTogether * kLanes<T>) != 0) {
    for (; row < end; row += kBand) RunLinks<T>(links, row, std::min(row + kBand, end), cols);
    return;
  }
  Along<T, kTogether>(links, row, end, col, cols);
  if (col == cols) return;
  Down<T, kTogether>(links, row, end, col, cols);
  Down<T, 4>(links, row, end, col, cols);
  if (row == end) return;
  Along<T, 4>(links, row, end, col, cols);
  Finish<T>(links, row, end, col, cols);
}
LODE_FLOAT32(RunLinks);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(RunLinks);

template <class T>
void RunChain(absl::Span<const Link> links, int64_t begin, int64_t end, int64_t cols) {
  LODE_DISPATCH(RunLinks, T)(links, begin, end, cols);
}
LODE_INSTANTIATE(RunChain);

}  // namespace lode::internal::simd
#endif
