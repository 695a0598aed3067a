// The ops that order the elements along an axis. Their kernels give only the indices.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/select.h"

namespace lode {
namespace {

using internal::Blocks;

// An element and its position as one unsigned number, so that their order is a total one: a NaN
// counts as the largest, and equals go by position.
template <class T>
struct Ranked {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Key = std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>;
  static constexpr int kBits = 8 * sizeof(T);

  static Key Of(T value, int64_t position, bool descending) {
    constexpr Bits kSign = Bits{1} << (kBits - 1);
    auto bits = std::bit_cast<Bits>(value + T{0});  // -0 becomes 0.
    if constexpr (std::is_floating_point_v<T>) {
      bits ^= -(bits >> (kBits - 1)) & ~kSign;
      bits = std::isnan(value) ? ~kSign : bits;
    }
    return Key{bits ^ (descending ? ~kSign : kSign)} << kBits | static_cast<Bits>(position);
  }
  static int64_t PositionOf(Key key) { return static_cast<int64_t>(static_cast<Bits>(key)); }

  // Sorts `keys` into either them or `spare`, and returns which. Comparisons would mispredict every
  // other branch, so few keys count those below them, and many go a byte at a time.
  static const Key* Sorted(Key* keys, int64_t count, Key* spare) {
    if (count <= 40) {
      for (int64_t i = 0; i < count; ++i) {
        int64_t below = 0;
        for (int64_t j = 0; j < count; ++j) below += keys[j] < keys[i] ? 1 : 0;
        spare[below] = keys[i];
      }
      return spare;
    }
    const auto byte = [](Key key, size_t i) {
      return static_cast<uint8_t>(key >> (kBits + 8 * i));
    };
    std::array<std::array<Bits, 256>, sizeof(T)> starts = {};
    for (int64_t i = 0; i < count; ++i) {
      for (size_t b = 0; b < sizeof(T); ++b) ++starts[b][byte(keys[i], b)];
    }
    for (size_t b = 0; b < sizeof(T); ++b, std::swap(keys, spare)) {
      std::exclusive_scan(starts[b].begin(), starts[b].end(), starts[b].begin(), Bits{0});
      for (int64_t i = 0; i < count; ++i) spare[starts[b][byte(keys[i], b)]++] = keys[i];
    }
    return keys;
  }

  // The same for the `wanted` least alone.
  static const Key* Least(Key* keys, int64_t count, int64_t wanted, Key* spare) {
    if (wanted > count / 16 && wanted > 8) return Sorted(keys, count, spare);
    if (wanted > 64) {
      std::nth_element(keys, keys + wanted, keys + count);
      std::sort(keys, keys + wanted);
      return keys;
    }
    std::fill_n(spare, wanted, ~Key{0});
    for (int64_t i = 0; i < count; ++i) {
      if (count > 8 && keys[i] > spare[wanted - 1]) continue;
      Key key = keys[i];
      for (int64_t j = 0; j < wanted; ++j) {
        const Key own = spare[j];
        spare[j] = own < key ? own : key;
        key = own < key ? key : own;
      }
    }
    return spare;
  }
};

// Writes the positions of the first `wanted` elements along `axis`, in their order.
template <class T>
void Rank(const Kernel<T>& k, int axis, int64_t wanted, bool descending) {
  using Key = typename Ranked<T>::Key;
  const Blocks blocks(k.call().in(0), axis);
  const int64_t length = blocks.length();
  if (wanted == 0) return;
  k.Require(length <= UINT32_MAX, "cannot order ", length, " elements");
  blocks.ForRanges(10, [&](int64_t begin, int64_t end) {
    const Scratch<Key> room(2 * length);
    for (int64_t i = begin; i < end; ++i) {
      const View<const T> x = blocks.Of(k.in(0), i);
      int64_t* out = blocks.Result(k.out_ids(), i, wanted);
      for (int64_t c = 0; c < x.cols; ++c) {
        for (int64_t r = 0; r < length; ++r) room[r] = Ranked<T>::Of(x[r][c], r, descending);
        const Key* least = Ranked<T>::Least(room.data(), length, wanted, room.data() + length);
        for (int64_t j = 0; j < wanted; ++j) out[j * x.cols + c] = Ranked<T>::PositionOf(least[j]);
      }
    }
  });
}

struct TopKOp {
  static constexpr OpTraits kTraits = {.name = "TopK", .integers = true};
  int64_t count = 0;
  TopKOptions options;

  void Fields(FieldVisitor& visit) {
    visit("count", count);
    visit("axis", options.axis);
    visit("largest", options.largest);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const int along = internal::InferAlong(rule, options.axis);
    const Shape& shape = rule.shape(0);
    rule.Require(count >= 0 && (count <= shape[along] || shape[along] == Rule::kUnknown),
                 "cannot take ", count, " along axis ", along, " of ", shape);
    rule.Output(shape.With(along, count), along > 0 ? rule.lod(0) : LoD(), DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Rank(k, options.axis, count, options.largest);
  }
};

struct SortOp {
  static constexpr OpTraits kTraits = {.name = "Sort", .integers = true};
  SortOptions options;

  void Fields(FieldVisitor& visit) {
    visit("axis", options.axis);
    visit("descending", options.descending);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const int along = internal::InferAlong(rule, options.axis);
    rule.Output(rule.shape(0), along > 0 ? rule.lod(0) : LoD(), DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Rank(k, options.axis, Blocks(k.call().in(0), options.axis).length(), options.descending);
  }
};

}  // namespace

TopKResult TopK(const Tensor& x, int64_t k, const TopKOptions& options) {
  const Tensor indices = Apply(TopKOp{k, options}, {x});
  return {GatherAlong(x, indices, options.axis), indices};
}

TopKResult Sort(const Tensor& x, const SortOptions& options) {
  const Tensor indices = Apply(SortOp{options}, {x});
  return {GatherAlong(x, indices, options.axis), indices};
}

}  // namespace lode
