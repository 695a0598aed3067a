// The bfloat16 engines.
//
// Highway has no target for their instructions, so each is one line of assembly within AVX-512's.
#include <array>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/rounded/amx.h"
#include "lode/ops/simd/rounded/definition.h"
#include "lode/ops/simd/rounded/processor.h"
#include "lode/ops/simd/rounded/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {
namespace {

// The vector at `from`, of which `count` lanes, or none, lie within the row. The rest are `pad`.
HWY_INLINE V LoadOrPad(const float* from, int64_t count, float pad) {
  if (HWY_LIKELY(count >= kLanes<float>)) return Load(from);
  const V pads = hn::Set(Tag<float>(), pad);
  if (count <= 0) return pads;
  return hn::IfThenElse(hn::FirstN(Tag<float>(), count), Load(from, static_cast<int>(count)), pads);
}

// A form of words says how they are made from a row, which elements word `w` of a line takes from a
// column, and how they are multiplied. Even words feed the even chain of a run, and odd the odd.

// A word is one element, as the float32 of the same value.
struct Single : Fma {
  static constexpr int kPerWord = 1;

  static HWY_INLINE V Round(V x) {
    const Tag<uint32_t> ints;
    const auto bits = hn::BitCast(ints, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(ints, 1));
    const auto nearest = hn::And(bits + hn::Set(ints, 0x7FFF) + odd, hn::Set(ints, 0xFFFF'0000));
    return hn::IfThenElse(hn::Abs(x) >= Splat<V>(std::numeric_limits<float>::min()),
                          hn::BitCast(Tag<float>(), nearest), x * Splat<V>(0));
  }
  template <class Next>
  static HWY_INLINE V FromRow(const Next& vector) {
    return Round(vector(0));
  }
  template <class Next>
  static HWY_INLINE V FromColumns(const Next& row, int w) {
    return Round(row(w));
  }
};

#if HWY_TARGET == HWY_AVX3
// A word is two elements. AMX takes neighbours, of which the lower half goes to the even chain.
// `vdpbf16ps` adds both halves to one chain, the upper first: for it, four elements make the words
// (2, 0) and (3, 1).
template <bool kNeighbours>
struct Pair {
  static constexpr int kPerWord = 2;

  static constexpr int ElementIn(int word, int half) {
    return kNeighbours ? 2 * word + half : word / 2 * 4 + word % 2 + 2 * (1 - half);
  }
  // The 32 elements in bfloat16, with element `from(word, half)` in each place.
  template <auto kFrom>
  static HWY_INLINE V Arranged(V first, V second) {
    static constexpr auto kOrder = [] {
      std::array<uint16_t, 32> order = {};
      for (int i = 0; i < 32; ++i) order[i] = kFrom(i / 2, i % 2);
      return order;
    }();
    const __m512i order = _mm512_loadu_si512(kOrder.data());
    return {_mm512_castsi512_ps(
        _mm512_permutexvar_epi16(order, _mm512_castps_si512(Round(first, second).raw)))};
  }
  static HWY_INLINE V Round(V first, V second) {
    V both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(first.raw), "v"(second.raw));
    return both;
  }
  static constexpr int Interleaved(int word, int half) { return word + 16 * half; }

  template <class Next>
  static HWY_INLINE V FromRow(const Next& vector) {
    return kNeighbours ? Round(vector(0), vector(1)) : Arranged<ElementIn>(vector(0), vector(1));
  }
  template <class Next>
  static HWY_INLINE V FromColumns(const Next& row, int w) {
    return Arranged<Interleaved>(row(ElementIn(w, 0)), row(ElementIn(w, 1)));
  }
  static HWY_INLINE V MulAdd(V left, V right, V sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "vm"(right.raw));
    return sum;
  }
};
#endif

template <class Form>
void RoundRows(const View<const float>& rows, float pad, const Lines& lines, float* /*scales*/) {
  constexpr int64_t kElements = kLine * Form::kPerWord;
  const View<const float> x = rows;
  const Lines out = lines;
  for (int64_t r = 0; r < x.rows; ++r) {
    const auto round = [&](int64_t k, const auto& load) LODE_INLINE_LAMBDA {
#pragma GCC unroll 4
      for (int i = 0; i < kLine; i += kLanes<float>) {
        const auto vector = [&](int v)
                                LODE_INLINE_LAMBDA { return load(k + i + v * kLanes<float>); };
        Store(Form::FromRow(vector), out.At(r, k / kElements) + i);
      }
    };
    int64_t k = 0;
    for (; k + kElements <= x.cols; k += kElements)
      round(k, [&](int64_t at) LODE_INLINE_LAMBDA { return Load(x[r] + at); });
    if (k < x.cols)
      round(k,
            [&](int64_t at) LODE_INLINE_LAMBDA { return LoadOrPad(x[r] + at, x.cols - at, pad); });
  }
}

// A line of words at a time, so that memory is read nearly in order.
template <class Form>
void RoundColumns(const View<const float>& columns, float pad, const Lines& lines) {
  constexpr int64_t kElements = kLine * Form::kPerWord;
  const View<const float> x = columns;
  const Lines out = lines;
  for (int64_t k = 0; k < x.rows; k += kElements) {
    for (int64_t col = 0; col < PanelCount(x.cols) * kPanel; col += kLanes<float>) {
      Word* to = out.At(k / Form::kPerWord, col / kPanel) + col % kPanel;
      const auto round = [&](const auto& row) LODE_INLINE_LAMBDA {
#pragma GCC unroll 2
        for (int w = 0; w < kLine; ++w) Store(Form::FromColumns(row, w), to + w * out.row_step);
      };
      if (k + kElements <= x.rows && col + kLanes<float> <= x.cols) {
        round([&](int i) LODE_INLINE_LAMBDA { return Load(x[k + i] + col); });
      } else {
        round([&](int i) LODE_INLINE_LAMBDA {
          return k + i < x.rows ? LoadOrPad(x[k + i] + col, x.cols - col, pad) : Splat<V>(pad);
        });
      }
    }
  }
}

// The totals are in the result, since the two chains take all the registers.
template <class Form>
struct TwoChains {
  static constexpr int kRunWords = kRun / Form::kPerWord;
  // With fewer registers, or narrower ones, one chain waits in memory while the other is summed.
  static constexpr bool kTogether = kLanes<float> == kPanel;
  static constexpr int kMostRows = 6;
  static constexpr int kMostSums = kTogether ? kSums / 2 : kSums;

  // Calls `step(a, b)` for every other word of a run of `count`.
  template <class Body>
  static HWY_INLINE void ForPairs(const Block& s, const Word* a, const Word* b, int64_t count,
                                  const Body& step) {
    for (; count > 0; count -= kLine, a += s.a_line_step) {
      const Word* end = a + std::min(count, kLine);
      for (const Word* own = a; own < end; own += 2, b += 2 * kPanel) step(own, b);
      if constexpr (kRunWords == kLine) break;
    }
  }

  // Calls `take(r, v, sum)` with the sums of one run.
  template <int kRows, int kVectors, class Take>
  static HWY_INLINE void Run(const Block& s, const Word* a, const Word* b, int64_t count,
                             const Take& take) {
    const int64_t b_stride = s.b.rows * kPanel;
    V even[kRows][kVectors];
    V odd[kRows][kVectors];
    const auto clear = [](V(&chain)[kRows][kVectors]) LODE_INLINE_LAMBDA {
      ForSums<kRows, kVectors>([&](int r, int v) LODE_INLINE_LAMBDA { chain[r][v] = Splat<V>(0); });
    };
    const auto to_even = [&](const Word* left, const Word* right)
                             LODE_INLINE_LAMBDA { Step<Form>(left, kLine, right, b_stride, even); };
    const auto to_odd = [&](const Word* left, const Word* right) LODE_INLINE_LAMBDA {
      Step<Form>(left + 1, kLine, right + kPanel, b_stride, odd);
    };
    clear(even);
    if constexpr (kTogether) {
      clear(odd);
      ForPairs(s, a, b, count, [&](const Word* left, const Word* right) LODE_INLINE_LAMBDA {
        to_even(left, right);
        to_odd(left, right);
      });
    } else {
      ForPairs(s, a, b, count, to_even);
      clear(odd);
      ForPairs(s, a, b, count, to_odd);
    }
    ForSums<kRows, kVectors>([&](int r, int v)
                                 LODE_INLINE_LAMBDA { take(r, v, even[r][v] + odd[r][v]); });
  }

  template <int kRows, int kVectors, class Width>
  static HWY_INLINE void Tile(const Block& s, int64_t col, Width width) {
    alignas(64) static constexpr float kZeros[kVectors * kLanes<float>] = {};
    Source<float> from = {kZeros, 0};
    if (s.start.data != nullptr) from = {s.start.data + col, s.start.stride};
    const View<float> c = s.c.Cols(col, s.c.cols);
    const Word* a = s.a;
    const Word* b = PanelAt(s, col);
    for (int64_t left = s.words; left > 0; left -= kRunWords) {
      // With fewer rows, `b` takes all the bandwidth.
      if constexpr (kRows > 2) s.ahead->Advance();
      Run<kRows, kVectors>(s, a, b, std::min<int64_t>(left, kRunWords),
                           [&](int r, int v, V sum) LODE_INLINE_LAMBDA {
                             const int i = v * kLanes<float>;
                             const V total = Load(from.From(r).data + i, LanesOf(width, v));
                             Store(total + sum, c[r] + i, LanesOf(width, v));
                           });
      a += kRunWords / kLine * s.a_line_step;
      b += kRunWords * kPanel;
      from = c;
    }
  }
};

template <class Form>
constexpr Engine Bfloat16Engine(const char* name, bool (*usable)(), int64_t block_rows,
                                void (*multiply)(const Block&)) {
  return {name,   Precision::kBfloat16, Form::kPerWord,     block_rows,
          usable, RoundRows<Form>,      RoundColumns<Form>, multiply};
}

}  // namespace

std::vector<const Engine*> OwnBfloat16Engines() {
  static constexpr Engine kFma =
      Bfloat16Engine<Single>("FMA", Always, kBlockRows, MultiplyBlock<TwoChains<Single>>);
#if HWY_TARGET == HWY_AVX3
  static constexpr Engine kAmx =
      Bfloat16Engine<Pair<true>>("AMX", MayUseAmx, kAmxBlockRows, MultiplyBfloat16OnAmx);
  static constexpr Engine kDots = Bfloat16Engine<Pair<false>>(
      "AVX-512 BF16", HasFastBfloat16Dots, kBlockRows, MultiplyBlock<TwoChains<Pair<false>>>);
  return {&kAmx, &kDots, &kFma};
#else
  return {&kFma};
#endif
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

HWY_EXPORT(OwnBfloat16Engines);

std::vector<const Engine*> Bfloat16Engines() { return HWY_DYNAMIC_DISPATCH(OwnBfloat16Engines)(); }

}  // namespace lode::internal::simd
#endif
