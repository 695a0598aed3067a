// The elementwise losses of large tensors, without the tensors between their steps.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/framework/tracer.h"
#include "lode/ops/dense/reduction.h"
#include "lode/ops/simd/binary.h"

namespace lode::internal {

// The mean of each row of terms that follow from two operands. `Terms` writes those, and their
// slopes by operand i, for a few rows at a time:
//
//   void Values(View<const T> a, View<const T> b, View<T> to) const;
//   void Slopes(int i, View<const T> a, View<const T> b, View<T> to) const;
//
// A tracer gets the loss's own ops instead, so the values must have their bits.
template <class Terms>
struct RowMeanOp {
  static constexpr OpTraits kTraits =
      OpTraits{.name = Terms::kName, .reads_outputs = {}, .of_planner = true};
  Terms terms;

  static bool Suits(const Tensor& x) {
    return Tracer::Current() == nullptr && x.rank() >= 2 && x.size() > reduction::kLongestRun &&
           x.shape().cols() <= reduction::kLongestRun;
  }

  void Infer(Rule& rule) const { rule.Output({rule.shape(0)[0]}, rule.Rowwise({0, 1})); }

  // Calls `body(begin, end, room)` on a few rows at a time, with room for their terms.
  template <class T, class Body>
  static void ForBands(const Kernel<T>& k, const Body& body) {
    const int64_t cols = k.in(0).cols;
    const int64_t height = 2048 / cols + 1;
    ParallelFor(k.in(0).rows, 2 * cols, [&](int64_t begin, int64_t end) {
      const Scratch<T> room(height * cols);
      for (; begin < end; begin += height) {
        const int64_t last = std::min(begin + height, end);
        body(begin, last, View<T>{room.data(), last - begin, cols, cols});
      }
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForBands(k, [&](int64_t begin, int64_t end, View<T> room) {
      terms.Values(k.in(0).Rows(begin, end), k.in(1).Rows(begin, end), room);
      simd::SumEachRow<T>(room, static_cast<T>(room.cols), k.out().Rows(begin, end));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const T share = 1 / static_cast<T>(k.in(0).cols);
    ForBands(k, [&](int64_t begin, int64_t end, View<T> room) {
      const Scratch<T> weights(room.rows);
      simd::Zip<T>(simd::Binary::kMultiply, k.dout().Rows(begin, end), {&share, 0, true},
                   {weights.data(), room.rows, 1, 1}, false);
      for (const int i : {0, 1}) {
        if (!k.din(i)) continue;
        terms.Slopes(i, k.in(0).Rows(begin, end), k.in(1).Rows(begin, end), room);
        simd::Zip<T>(simd::Binary::kMultiply, room, {weights.data(), 1, true},
                     k.din(i).Rows(begin, end), k.din(i).add());
      }
    });
  }
};

}  // namespace lode::internal
