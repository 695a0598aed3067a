#include "lode/ops/cumulative.h"

#include <algorithm>
#include <type_traits>

#include "lode/autograd/apply.h"
#include "lode/ops/kernel/blocks.h"

namespace lode {
namespace {

using internal::Blocks;

// Writes the running sums down the columns of `from` to `to`, or adds them.
template <class T>
void Accumulate(const View<const T>& from, const View<T>& to, bool add) {
  // Unsigned, so that int64 wraps around.
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto next = [add](Total& sum, T term, T& result) {
    sum += static_cast<Total>(term);
    result = static_cast<T>(add ? static_cast<Total>(result) + sum : sum);
  };
  if (from.cols == 1) {
    Total sum = 0;
    for (int64_t r = 0; r < from.rows; ++r) next(sum, *from[r], *to[r]);
    return;
  }
  constexpr int64_t kCols = 256;
  Total sums[kCols];
  for (int64_t first = 0; first < from.cols; first += kCols) {
    const int64_t cols = std::min(kCols, from.cols - first);
    std::fill_n(sums, cols, Total{0});
    for (int64_t r = 0; r < from.rows; ++r) {
      for (int64_t c = 0; c < cols; ++c) next(sums[c], from[r][first + c], to[r][first + c]);
    }
  }
}

template <class T>
View<T> UpsideDown(const View<T>& x) {
  return x.rows == 0 ? x : View<T>{x[x.rows - 1], x.rows, x.cols, -x.stride};
}

template <class Way>
struct CumulativeSumOp : Way {
  static constexpr OpTraits kTraits = {
      .name = std::is_empty_v<Way> ? "SequenceCumulativeSum" : "CumulativeSum",
      .integers = true,
      .reads_inputs = {},
      .reads_outputs = {}};

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Blocks blocks = this->Cut(k.call().in(0));
    blocks.ForEach(
        2, [&](int64_t i) { Accumulate(blocks.Of(k.in(0), i), blocks.Of(k.out(), i), false); });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const Blocks blocks = this->Cut(k.call().in(0));
    blocks.ForEach(2, [&](int64_t i) {
      Accumulate(UpsideDown(blocks.Of(k.dout(), i)), UpsideDown<T>(blocks.Of(k.din(0), i)),
                 k.din(0).add());
    });
  }
};

}  // namespace

Tensor CumulativeSum(const Tensor& x, int axis) {
  return Apply(CumulativeSumOp<internal::AlongAxis>{{axis}}, {x});
}

Tensor SequenceCumulativeSum(const Tensor& x) {
  return Apply(CumulativeSumOp<internal::AlongSequences>{}, {x});
}

}  // namespace lode
