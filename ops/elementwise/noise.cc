#include "lode/ops/noise.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "lode/autograd/apply.h"
#include "lode/autograd/random_key.h"
#include "lode/framework/random.h"
#include "lode/framework/threads.h"
#include "lode/framework/tracer.h"
#include "lode/ops/sequence/item_keys.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/unary.h"

namespace lode {
namespace {

namespace simd = internal::simd;

// Operands: what the result is like, the call's random key and, unless it is a scalar, the rows'
// keys.
template <bool kNormal>
struct NoiseOp {
  static constexpr OpTraits kTraits = {.name = kNormal ? "RandomNormal" : "RandomUniform",
                                       .constant = Operands::All()};
  static constexpr int64_t kTogether = 512;  // Elements.

  // Adds the rows' keys, which depend on whether a compiled function is called in a step.
  Tensor Compose(absl::Span<const Tensor> inputs) const {
    if (inputs.size() != 2 || inputs[0].rank() == 0 || internal::IsKept(inputs, kTraits.name))
      return Apply(*this, inputs);
    const Tensor& like = inputs[0];
    return Apply(
        *this, {like, inputs[1], internal::ItemKeys(like, internal::LoDOf(like).levels(), false)});
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 3);
    const LoD& lod = rule.Rowwise({0, 2});
    for (int i = 1; i < rule.size(); ++i) {
      rule.RequireIds(i, "a key");
      rule.Require(rule.shape(i).rank() == i - 1, "needs one key, and then one for each row");
    }
    rule.Output(rule.shape(0), lod);
  }

  // Uniform in [0, 1), from as many of the highest bits as `T` holds.
  template <class T>
  static T Fraction(uint64_t bits) {
    constexpr int kDigits = std::numeric_limits<T>::digits;
    return static_cast<T>(static_cast<int64_t>(bits >> (64 - kDigits))) /
           static_cast<T>(int64_t{1} << kDigits);
  }

  // Turns two rows of uniform draws into one of normal ones (Box and Muller 1958).
  template <class T>
  static void MakeNormal(const View<T>& radius, const View<T>& angle) {
    for (int64_t i = 0; i < radius.cols; ++i) {
      radius[0][i] = 1 - radius[0][i];
      angle[0][i] *= 2 * std::numbers::pi_v<T>;
    }
    simd::Map<T>(simd::Unary::kLog, radius, radius);
    for (int64_t i = 0; i < radius.cols; ++i) radius[0][i] *= -2;
    simd::Map<T>(simd::Unary::kSqrt, radius, radius);
    simd::Map<T>(simd::Unary::kCos, angle, angle);
    simd::Zip<T>(simd::Binary::kMultiply, radius, angle, radius, false);
  }

  // Draws `count` elements, from number `first` on.
  template <class T>
  static void Draw(const Kernel<T>& k, int64_t first, int64_t count, T* draws) {
    const uint64_t key = Random::Mix(*k.ids(1).data);
    const View<const int64_t> names = k.size() > 2 ? k.ids(2) : View<const int64_t>{k.ids(1).data};
    const int64_t cols = k.out().cols;
    T angles[kTogether];
    for (int64_t i = 0, r = first / cols, c = first % cols; i < count; ++r, c = 0) {
      const uint64_t row = Random::Mix(key + *names[r] * Random::kStep);
      // Two neighbours share the bits: their halves or, as normal draws, a radius and an angle.
      for (uint64_t bits = 0, other = 0, made = 0; c < cols && i < count; ++c, ++i, ++made) {
        const bool second = c % 2 != 0;
        if (!second || made == 0) {
          bits = c < 2 ? row : Random::Mix(row + c / 2 * Random::kStep);
          other = sizeof(T) == 4 ? bits << 32 : Random::Mix(~bits);
        }
        draws[i] = Fraction<T>(second && !kNormal ? other : bits);
        if (kNormal) angles[i] = Fraction<T>(other + (second ? uint64_t{1} << 62 : 0));
      }
    }
    if (kNormal) MakeNormal<T>({draws, 1, count, count}, {angles, 1, count, count});
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<T> out = k.out();
    ParallelForEach((out.size() + kTogether - 1) / kTogether, 6 * kTogether, [&](int64_t part) {
      const int64_t first = part * kTogether;
      const int64_t count = std::min(kTogether, out.size() - first);
      if (out.contiguous()) return Draw(k, first, count, out.data + first);
      T draws[kTogether];
      Draw(k, first, count, draws);
      for (int64_t i = first; i < first + count; ++i)
        out[i / out.cols][i % out.cols] = draws[i - first];
    });
  }
};

template <bool kNormal>
Tensor Noise(const Tensor& like) {
  internal::Require(like.defined() && internal::IsFloat(like.dtype()),
                    NoiseOp<kNormal>::kTraits.name,
                    "needs a float32 or float64 tensor, whose shape, dtype and LoD the draws take");
  return NoiseOp<kNormal>{}.Compose({like, internal::NextKey()});
}

}  // namespace

Tensor RandomNormal(const Tensor& like) { return Noise<true>(like); }
Tensor RandomUniform(const Tensor& like) { return Noise<false>(like); }

}  // namespace lode
