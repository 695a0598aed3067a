// The int8 engines. A word is four elements, and its products add to one lane of 32 bits.
#include "lode/ops/simd/blocking.h"
#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/rounded/amx.h"
#include "lode/ops/simd/rounded/processor.h"
#include "lode/ops/simd/rounded/tiles-inl.h"

#if HWY_ARCH_ARM_A64
// The assembler takes `sdot` only once it is told of another architecture, for the rest of the
// file. So that is written as a number, with these for its registers.
asm(".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, "
    "24, 25, 26, 27, 28, 29, 30, 31\n"
    ".set .Llode_v\\n, \\n\n"
    ".endr");
#endif

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {
namespace {

using Ints = Vec<int32_t>;

HWY_INLINE Ints AsInts(V v) { return hn::BitCast(Tag<int32_t>(), v); }
HWY_INLINE V AsWords(Ints v) { return hn::BitCast(Tag<float>(), v); }

// With the target's own instructions.
struct Products {
  static constexpr bool kUnsignedLeft = false;
  static constexpr int kMostRows = kSums == 24 ? 5 : 4;
  static constexpr int kMostSums = kSums == 24 ? 20 : 8;

  // Two products of at most 127 * 127 fit 16 bits. x86 multiplies unsigned bytes by signed ones,
  // and saturates, so the left's sign is moved to the right.
  static HWY_INLINE V MulAdd(V left, V right, V sum) {
    [[maybe_unused]] const auto a = AsInts(left).raw;
    [[maybe_unused]] const auto b = AsInts(right).raw;
#if HWY_TARGET == HWY_AVX3
    const __m512i moved =
        _mm512_mask_sub_epi8(b, _mm512_movepi8_mask(a), _mm512_setzero_si512(), b);
    const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(a), moved);
    return AsWords(AsInts(sum) + Ints{_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))});
#elif HWY_TARGET == HWY_AVX2
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a));
    return AsWords(AsInts(sum) + Ints{_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))});
#elif HWY_TARGET == HWY_SSE4 || HWY_TARGET == HWY_SSSE3
    const __m128i pairs = _mm_maddubs_epi16(_mm_abs_epi8(a), _mm_sign_epi8(b, a));
    return AsWords(AsInts(sum) + Ints{_mm_madd_epi16(pairs, _mm_set1_epi16(1))});
#elif HWY_ARCH_ARM_A64 && (HWY_TARGET & LODE_ARM_TARGETS)
    const int8x16_t x = vreinterpretq_s8_s32(a);
    const int8x16_t y = vreinterpretq_s8_s32(b);
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y));
    return AsWords(Ints(vpadalq_s16(AsInts(sum).raw, pairs)));
#else
    Ints total = AsInts(sum);
    for (int shift = 0; shift < 32; shift += 8) {
      const auto element = [shift](V word) HWY_ATTR {
        return hn::ShiftRight<24>(hn::ShiftLeftSame(AsInts(word), shift));
      };
      total = total + element(left) * element(right);
    }
    return AsWords(total);
#endif
  }
};

// With one instruction that Highway has no target for. x86's takes an unsigned left, so that has
// 128 added, and a sum starts from its column's offset.
struct Dots {
  static constexpr bool kUnsignedLeft = HWY_ARCH_X86;
  static constexpr int kMostRows = 6;
  static constexpr int kMostSums = kSums;

#if HWY_TARGET == HWY_AVX3
  static HWY_INLINE V MulAdd(V left, V right, V sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "vm"(right.raw));
    return sum;
  }
#elif HWY_TARGET == HWY_AVX2
  static HWY_INLINE V MulAdd(V left, V right, V sum) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "xm"(right.raw));
    return sum;
  }
#elif HWY_ARCH_ARM_A64 && (HWY_TARGET & LODE_ARM_TARGETS)
  static HWY_INLINE V MulAdd(V left, V right, V sum) {
    asm(".inst 0x4E809400 | .Llode_%0 | (.Llode_%1 << 5) | (.Llode_%2 << 16)"  // sdot
        : "+w"(sum.raw)
        : "w"(left.raw), "w"(right.raw));
    return sum;
  }
#endif
};

template <class Way>
void RoundToBytes(const View<const float>& rows, float /*pad*/, const Lines& lines, float* scales) {
  constexpr int64_t kElements = 4 * kLine;
  const hn::Rebind<int8_t, Tag<float>> bytes;
  const View<const float> x = rows;
  const Lines out = lines;
  for (int64_t r = 0; r < x.rows; ++r) {
    Ints largest = hn::Zero(Tag<int32_t>());
    ForVectors<float>(x.cols, [&](int64_t k, auto n) HWY_ATTR {
      largest = hn::Max(largest, AsInts(hn::Abs(Load(x[r] + k, n))));
    });
    scales[r] = Int8Scale(hn::GetLane(hn::MaxOfLanes(Tag<int32_t>(), largest)));
  }
  for (int64_t r = 0; r < x.rows; ++r) {
    const V inverse = hn::Set(Tag<float>(), Int8Inverse(scales[r]));
    const auto put = [&](int64_t k, V values) LODE_INLINE_LAMBDA {
      auto numbers = hn::DemoteTo(bytes, hn::NearestInt(values * inverse));
      if constexpr (Way::kUnsignedLeft) numbers = hn::Xor(numbers, hn::Set(bytes, -128));
      const auto at = static_cast<uint64_t>(k);
      hn::StoreU(numbers, bytes,
                 reinterpret_cast<int8_t*>(out.At(r, at / kElements)) + at % kElements);
    };
    ForVectors<float>(x.cols, [&](int64_t k, auto n) HWY_ATTR { put(k, Load(x[r] + k, n)); });
    for (int64_t k = RoundUp(x.cols, kLanes<float>); k % kElements != 0; k += kLanes<float>)
      put(k, Splat<V>(0));
  }
}

template <class Way>
struct ExactSums : Way {
  template <int kRows, int kVectors, class Width>
  static HWY_INLINE void Tile(const Block& s, int64_t col, Width width) {
    V sums[kRows][kVectors];
    ForSums<kRows, kVectors>([&](int r, int v) LODE_INLINE_LAMBDA {
      sums[r][v] =
          Way::kUnsignedLeft ? AsWords(Load(s.b.offsets + col + v * kLanes<float>)) : Splat<V>(0);
    });
    const Word* a = s.a;
    const Word* b = PanelAt(s, col);
    for (int64_t left = s.words; left > 0; left -= kLine, a += s.a_line_step) {
      if constexpr (kRows > 2) s.ahead->Advance();
      for (const Word *own = a, *end = a + std::min(left, kLine); own < end; ++own, b += kPanel)
        Step<Way>(own, kLine, b, s.b.rows * kPanel, sums);
    }
    ForSums<kRows, kVectors>([&](int r, int v) LODE_INLINE_LAMBDA {
      const int64_t j = col + v * kLanes<float>;
      const V scale = hn::Set(Tag<float>(), s.a_scales[r]) * Load(s.b.scales + j);
      const V start =
          s.start.data == nullptr ? Splat<V>(0) : Load(s.start.From(r).data + j, LanesOf(width, v));
      Store(start + hn::ConvertTo(Tag<float>(), AsInts(sums[r][v])) * scale, s.c[r] + j,
            LanesOf(width, v));
    });
  }
};

template <class Way>
constexpr Engine Int8Engine(const char* name, bool (*usable)(), int64_t block_rows = kBlockRows,
                            void (*multiply)(const Block&) = MultiplyBlock<ExactSums<Way>>) {
  return {name, Precision::kInt8, 4, block_rows, usable, RoundToBytes<Way>, nullptr, multiply};
}

#if HWY_TARGET == HWY_AVX3
// Loading a tile of weights takes AMX as long as VNNI takes to multiply them by a few rows.
void MultiplyOnAmxOrVnni(const Block& block) {
  block.c.rows > 2 ? MultiplyInt8OnAmx(block) : MultiplyBlock<ExactSums<Dots>>(block);
}
#endif

}  // namespace

std::vector<const Engine*> OwnInt8Engines() {
  static constexpr Engine kProducts = Int8Engine<Products>("16-bit products", Always);
#if HWY_TARGET == HWY_AVX3
  static constexpr Engine kAmx =
      Int8Engine<Dots>("AMX", MayUseAmx, kAmxBlockRows, MultiplyOnAmxOrVnni);
  static constexpr Engine kDots = Int8Engine<Dots>("AVX-512 VNNI", HasAvx512Vnni);
  return {&kAmx, &kDots, &kProducts};
#elif HWY_TARGET == HWY_AVX2
  static constexpr Engine kDots = Int8Engine<Dots>("AVX-VNNI", HasAvxVnni);
  return {&kDots, &kProducts};
#elif HWY_ARCH_ARM_A64 && (HWY_TARGET & LODE_ARM_TARGETS)
  static constexpr Engine kDots = Int8Engine<Dots>("NEON dot products", HasNeonDots);
  return {&kDots, &kProducts};
#else
  return {&kProducts};
#endif
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

HWY_EXPORT(OwnInt8Engines);

std::vector<const Engine*> Int8Engines() { return HWY_DYNAMIC_DISPATCH(OwnInt8Engines)(); }

}  // namespace lode::internal::simd
#endif
