#include "lode/ops/kernel/weight.h"

#include <type_traits>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rounded_product.h"

namespace lode::internal {
namespace {

// Rounds each row of `x`, or each column, into `room`.
View<const float> RoundedToInt8(View<const float> x, bool by_rows, float* room) {
  const View<float> out = {room, x.rows, x.cols, x.cols};
  ParallelFor(by_rows ? x.rows : x.cols, 2 * (by_rows ? x.cols : x.rows),
              [&](int64_t begin, int64_t end) {
                by_rows ? RoundToInt8(x.Rows(begin, end), true, out.Rows(begin, end))
                        : RoundToInt8(x.Cols(begin, end), false, out.Cols(begin, end));
              });
  return out;
}

}  // namespace

Factor<float> StraightThrough(const Factor<float>& w, Buffer& spare) {
  if (w.precision != Precision::kInt8) return w;
  const View<const float>& all = w.whole;
  const auto round = [&] {
    Buffer values(all.size() * sizeof(float));
    RoundedToInt8(all, w.transposed, values.data<float>());
    return values;
  };
  // No packed form's key has a negative fifth number.
  const Storage::Key key = {all.data, {all.rows, all.cols, all.stride, w.transposed, -1}};
  const float* values = Storage::Derived(w.storage, key, round, spare, w.parts).data<float>();
  const int64_t first = w.matrix.data - all.data;
  return {.matrix = {values + first / all.stride * all.cols + first % all.stride, w.matrix.rows,
                     w.matrix.cols, all.cols},
          .transposed = w.transposed,
          .storage = spare.data() == nullptr ? w.storage : nullptr,
          .parts = w.parts};
}

template <class T>
void InputGradient(const Factor<T>& w, View<const T> dy, View<T> dx, bool add) {
  Buffer spare;
  Factor<T> back = StraightThrough(w, spare);
  back.transposed = !back.transposed;
  Multiply<T>(dy, back, add ? dx : View<T>(), dx);
}
template void InputGradient(const Factor<float>&, View<const float>, View<float>, bool);
template void InputGradient(const Factor<double>&, View<const double>, View<double>, bool);

template <class T>
void WeightGradient(const Factor<T>& w, View<const T> x, View<const T> dy, View<T> dw, bool add) {
  const Scratch<T> rounded(w.precision == Precision::kInt8 ? x.size() : 0);
  if constexpr (std::is_same_v<T, float>) {
    if (w.precision == Precision::kInt8) x = RoundedToInt8(x, /*by_rows=*/true, rounded.data());
  }
  const View<const T> a = w.transposed ? dy : x;
  const View<const T> b = w.transposed ? x : dy;
  if constexpr (std::is_same_v<T, float>) {
    // 2,048 additions to each total, as in float32.
    constexpr int64_t kTerms = 65'536;
    const auto part = [&](int64_t begin, int64_t end, View<float> to, bool onto) {
      MultiplyInBfloat16({a.Rows(begin, end), true}, {b.Rows(begin, end)},
                         onto ? to : View<float>(), to);
    };
    if (w.precision == Precision::kBfloat16) return LongSum(0, x.rows, kTerms, dw, add, part);
  }
  MultiplyTransposed(a, b, dw, add);
}
template void WeightGradient(const Factor<float>&, View<const float>, View<const float>,
                             View<float>, bool);
template void WeightGradient(const Factor<double>&, View<const double>, View<const double>,
                             View<double>, bool);

}  // namespace lode::internal
