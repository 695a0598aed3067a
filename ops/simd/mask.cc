#include "lode/ops/simd/mask.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

template <class T>
HWY_INLINE void MaskRow(uint64_t key, Vec<T> threshold, Vec<T> scale, const T* from, T* to,
                        int64_t count, bool add, int64_t first) {
  const hn::Rebind<uint32_t, Tag<T>> words;
  const hn::Rebind<int32_t, Tag<T>> ints;
  const auto word = [&](uint64_t bits)
                        HWY_ATTR { return hn::Set(words, static_cast<uint32_t>(bits)); };
  ForVectors<T>(count, [&](int64_t i, auto n) LODE_INLINE_LAMBDA {
    // The finaliser of MurmurHash3, with half of the key added before it and half in the middle.
    auto h = hn::Iota(words, 0) + word(key + first + i);
    h = hn::Mul(hn::Xor(h, hn::ShiftRight<16>(h)), word(0x85EBCA6B)) + word(key >> 32);
    h = hn::Mul(hn::Xor(h, hn::ShiftRight<13>(h)), word(0xC2B2AE35));
    const auto draw = hn::BitCast(ints, hn::ShiftRight<8>(h));
    Vec<T> uniform;
    if constexpr (std::is_same_v<T, float>) {
      uniform = hn::ConvertTo(Tag<T>(), draw);
    } else {
      uniform = hn::PromoteTo(Tag<T>(), draw);
    }
    Put(Load(from + i, n) * hn::IfThenZeroElse(uniform < threshold, scale), to + i, n, add);
  });
}

template <class T>
void MaskRows(const uint64_t* keys, const DropRate& rate, const View<const T> from,
              const View<T> to, bool add, int64_t first) {
  const auto threshold = Splat<Vec<T>>(rate.threshold);
  const auto scale = Splat<Vec<T>>(rate.scale);
  for (int64_t r = 0; r < to.rows; ++r)
    MaskRow(keys[r], threshold, scale, from[r], to[r], to.cols, add, first);
}
LODE_FLOAT32(MaskRows);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(MaskRows);

template <class T>
void Mask(const uint64_t* keys, const DropRate& rate, const View<const T>& from, const View<T>& to,
          bool add, int64_t first) {
  LODE_DISPATCH(MaskRows, T)(keys, rate, from, to, add, first);
}
LODE_INSTANTIATE(Mask);

}  // namespace lode::internal::simd
#endif
