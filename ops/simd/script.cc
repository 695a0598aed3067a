#include "lode/ops/simd/script.h"

#include <algorithm>
#include <numbers>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/one_row.h"
#include "lode/ops/simd/pack.h"
#include "lode/ops/simd/unary-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {
namespace {

using V = Vec<float>;
constexpr int kWidth = kLanes<float>;
// A product's tile is whole panels, with the eight sums that hide the latency of two FMA units. The
// last may have as many as AVX2's registers hold.
constexpr int kTileSums = std::max<int>(8, kPanel / kWidth);
constexpr int kMostSums = std::max(12, kTileSums);

// One line reads what the last has only just stored, and a masked store would make it wait. So half
// a vector, the likeliest rest of a row, has a load and a store of its own.
HWY_INLINE V Get(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kWidth)) return Load(from);
#if HWY_TARGET != HWY_SCALAR
  if (count == kWidth / 2)
    return hn::ZeroExtendVector(Tag<float>(), hn::LoadU(hn::Half<Tag<float>>(), from));
#endif
  return Load(from, static_cast<int>(count));
}

HWY_INLINE void Set(V v, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kWidth)) return Store(v, to);
#if HWY_TARGET != HWY_SCALAR
  const hn::Half<Tag<float>> half;
  if (count == kWidth / 2) return hn::StoreU(hn::LowerHalf(half, v), half, to);
#endif
  Store(v, to, static_cast<int>(count));
}

HWY_INLINE float* RowAt(void* const* place) { return static_cast<float*>(*place); }

// The first two vectors of a line's result. For the next line to load them would take as long as
// its arithmetic.
struct Held {
  V first;
  V second;
};

HWY_INLINE V ReadOperand(Line::Way way, const float* row, int64_t i, int64_t n, V held) {
  if (way == Line::kHeld) return held;
  return way == Line::kSplat ? hn::Set(Tag<float>(), *row) : Get(row + i, n - i);
}

// out = f(a, b), or f(a, a) if there is one operand.
template <int kOperands, class Function>
HWY_INLINE void Apply(const Line& line, Held& held, const Function& f) {
  const float* a = RowAt(line.a);
  const float* b = kOperands > 1 ? RowAt(line.b) : nullptr;
  float* out = RowAt(line.out);
  const int64_t n = line.cols;
  const auto at = [&](int64_t i, V own) __attribute__((always_inline)) HWY_ATTR {
    const V x = ReadOperand(line.way_a, a, i, n, own);
    const V y = f(x, kOperands > 1 ? ReadOperand(line.way_b, b, i, n, own) : x);
    Set(y, out + i, n - i);
    return y;
  };
  held.first = at(0, held.first);
  if (n <= kWidth) return;
  held.second = at(kWidth, held.second);
  for (int64_t i = 2 * kWidth; i < n; i += kWidth) {
    at(i, line.way_a == Line::kHeld   ? Get(a + i, n - i)
          : line.way_b == Line::kHeld ? Get(b + i, n - i)
                                      : Splat<V>(0));
  }
}

// `vectors` vectors of the result, from column `col` on. That is the start of a panel.
template <int kVectors = kMostSums>
HWY_INLINE void MultiplyRow(const Line& line, int64_t col, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return MultiplyRow<kVectors - 1>(line, col, vectors);
  }
  const auto count = [left = line.cols - col](int v) {
    return v + 1 < kVectors ? kWidth : left - v * kWidth;
  };
  V sums[kVectors];
#pragma GCC unroll 12
  for (int v = 0; v < kVectors; ++v)
    sums[v] = line.b == nullptr ? Splat<V>(0) : Get(RowAt(line.b) + col + v * kWidth, count(v));
  const float* a = RowAt(line.a);
  const int64_t panel = line.depth * kPanel;
  const float* weights = line.panels + col * line.depth;
  for (const float* end = a + line.depth; a < end; ++a, weights += kPanel) {
    const V x = hn::Set(Tag<float>(), *a);
#pragma GCC unroll 12
    for (int v = 0; v < kVectors; ++v) {
      const float* own = weights + v * kWidth / kPanel * panel + v * kWidth % kPanel;
      sums[v] = hn::MulAdd(x, Load(own), sums[v]);
    }
  }
  float* out = RowAt(line.out) + col;
#pragma GCC unroll 12
  for (int v = 0; v < kVectors; ++v) Set(sums[v], out + v * kWidth, count(v));
}

HWY_NOINLINE void RunProduct(const Line& line) {
  if (line.depth * line.cols > kSmallFloats) {
    const float* start = line.b == nullptr ? nullptr : RowAt(line.b);
    return simd::MultiplyRow(RowAt(line.a), line.depth, line.panels, start, RowAt(line.out),
                             line.cols);
  }
  for (int64_t col = 0, vectors = 0; col < line.cols; col += vectors * kWidth) {
    const int64_t left = (line.cols - col + kWidth - 1) / kWidth;
    vectors = left <= kMostSums ? left : kTileSums;
    MultiplyRow(line, col, vectors);
  }
}

HWY_INLINE void RunZip(const Line& line, Held& held) {
  switch (line.binary) {
    case Binary::kAdd:
      return Apply<2>(line, held, [](V x, V y) HWY_ATTR { return x + y; });
    case Binary::kSubtract:
      return Apply<2>(line, held, [](V x, V y) HWY_ATTR { return x - y; });
    case Binary::kMultiply:
      return Apply<2>(line, held, [](V x, V y) HWY_ATTR { return x * y; });
    case Binary::kDivide:
      return Apply<2>(line, held, [](V x, V y) HWY_ATTR { return x / y; });
  }
}

}  // namespace

void RunLines(absl::Span<const Line> lines, absl::FunctionRef<void(int64_t)> other) {
  const Held none = {Splat<V>(0), Splat<V>(0)};
  Held held = none;
  for (const Line& line : lines) {
    switch (line.code) {
      case Line::kCopy:
        Apply<1>(line, held, [](V x, V /*x*/) HWY_ATTR { return x; });
        break;
      case Line::kZip:
        RunZip(line, held);
        break;
      case Line::kMap:
        WithFunction<float>(
            line.unary, line.parameter, [&](auto function) __attribute__((always_inline)) HWY_ATTR {
              Apply<1>(line, held, [function](V x, V /*x*/) HWY_ATTR { return function.Value(x); });
            });
        break;
      default:
        line.code == Line::kProduct ? RunProduct(line) : other(&line - lines.data());
        held = none;  // So that it is not saved across the call.
    }
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

HWY_EXPORT(RunLines);

void RunScript(absl::Span<const Line> lines, absl::FunctionRef<void(int64_t)> other) {
  HWY_DYNAMIC_DISPATCH(RunLines)(lines, other);
}

}  // namespace lode::internal::simd
#endif
