#include "lode/ops/cumulative.h"

#include <algorithm>
#include <string_view>
#include <type_traits>

#include "lode/autograd/apply.h"
#include "lode/ops/kernel/blocks.h"

namespace lode {
namespace {

// Writes the running sums down the columns of `from` to `to`, or adds them. They go on from the
// row `before`, unless that is null.
template <bool kAdd, class T>
void Accumulate(const View<const T> from, const View<T> to, const T* before = nullptr) {
  // Unsigned, so that int64 wraps around.
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto next = [](Total& sum, T term, T& result) {
    sum += static_cast<Total>(term);
    result = static_cast<T>(kAdd ? static_cast<Total>(result) + sum : sum);
  };
  constexpr int64_t kCols = 256;
  for (int64_t first = 0; first < from.cols; first += kCols) {
    internal::simd::WithWidth(std::min(kCols, from.cols - first), [=](auto cols) {
      Total sums[std::is_integral_v<decltype(cols)> ? kCols : internal::simd::kNarrowest];
      for (int64_t c = 0; c < cols; ++c)
        sums[c] = before != nullptr ? static_cast<Total>(before[first + c]) : 0;
#pragma GCC unroll 4
      for (int64_t r = 0; r < from.rows; ++r) {
        for (int64_t c = 0; c < cols; ++c) next(sums[c], from[r][first + c], to[r][first + c]);
      }
    });
  }
}

template <class T>
View<T> UpsideDown(const View<T>& x) {
  return x.rows == 0 ? x : View<T>{x[x.rows - 1], x.rows, x.cols, -x.stride};
}

template <class Way>
struct RunningSum : Way {
  static constexpr OpTraits TraitsOf(std::string_view name) {
    return {
        .name = name, .integers = true, .reads_inputs = {}, .reads_outputs = {}, .linear = true};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const auto sum = [](View<T> y, View<const T> x) { Accumulate<false>(x, y); };
    this->Cut(k.call().in(0)).template Map<T>(2, k.out(), Request::kWrite, sum, k.in(0));
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const auto sum = [](GradientView<T> dx, View<const T> dy) {
      dx.add() ? Accumulate<true>(UpsideDown(dy), UpsideDown<T>(dx))
               : Accumulate<false>(UpsideDown(dy), UpsideDown<T>(dx));
    };
    this->Cut(k.call().in(0)).template Map<T>(2, k.din(0), k.din(0).request, sum, k.dout());
  }
};

struct CumulativeSumOp : RunningSum<internal::AlongAxis> {
  static constexpr OpTraits kTraits = TraitsOf("CumulativeSum");
};

struct SequenceCumulativeSumOp : RunningSum<internal::AlongSequences> {
  static constexpr OpTraits kTraits = TraitsOf("SequenceCumulativeSum");

  Reach InTime(absl::Span<const Shape> /*operands*/) const { return {.feeds_back = true}; }
  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    Accumulate<false, T>(k.in(0), k.out(), k.out()[-1]);
  }
};

}  // namespace

Tensor CumulativeSum(const Tensor& x, int axis) { return Apply(CumulativeSumOp{{{axis}}}, {x}); }

Tensor SequenceCumulativeSum(const Tensor& x) { return Apply(SequenceCumulativeSumOp{}, {x}); }

}  // namespace lode
