// What reductions along an axis and along sequences share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "lode/autograd/tangent.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/compare.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/reduce.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/reduce.h"

namespace lode::internal::reduction {

// The modes of `Pool`, then the others.
enum class Mode : uint8_t { kSum, kMean, kSqrt, kMax, kFirst, kLast, kMin, kLogSumExp };

// What a sum of `length` terms is divided by.
template <class T>
T Divisor(Mode mode, int64_t length) {
  const auto count = static_cast<T>(length);
  return mode == Mode::kSum ? 1 : static_cast<T>(mode == Mode::kMean ? count : std::sqrt(count));
}

template <class T>
void ReduceBlock(Mode mode, const View<const T>& x, T* out) {
  if constexpr (std::is_floating_point_v<T>) {
    if (mode == Mode::kLogSumExp) return simd::LogSumExp(x, out);
  }
  if (x.rows == 0) {
    std::fill_n(out, x.cols, T{0});
  } else if (mode == Mode::kMax || mode == Mode::kMin) {
    simd::Extreme(x, mode == Mode::kMin, out);
  } else if (mode == Mode::kFirst || mode == Mode::kLast) {
    std::copy_n(x[mode == Mode::kFirst ? 0 : x.rows - 1], x.cols, out);
  } else {
    SumBlock(x, out, false);
    const T divisor = Divisor<T>(mode, x.rows);
    for (int64_t c = 0; divisor != 1 && c < x.cols; ++c) out[c] /= divisor;
  }
}

template <class T>
void ReduceForward(Mode mode, const Blocks& blocks, const Kernel<T>& k) {
  blocks.ForEach(mode == Mode::kLogSumExp ? 3 : 1, [&](int64_t i) {
    ReduceBlock(mode, blocks.Of(k.in(0), i), blocks.Result(k.out(), i));
  });
}

template <class T>
void ReduceBackward(Mode mode, const Blocks& blocks, const Kernel<T>& k) {
  if (!k.din(0)) return;
  blocks.ForEach(mode == Mode::kLogSumExp ? 5 : 1, [&](int64_t i) {
    const GradientView<T> dx = blocks.Of(k.din(0), i);
    const T* dy = blocks.Result(k.dout(), i);
    if (dx.rows == 0) return;
    if (mode == Mode::kLogSumExp) {
      simd::LogSumExpGradient(blocks.Of(k.in(0), i), dy, dx);
    } else if (mode == Mode::kMax || mode == Mode::kMin) {
      simd::ExtremeGradient<T>(blocks.Of(k.in(0), i), blocks.Result(k.out(), i), dy, dx);
    } else if (mode == Mode::kFirst || mode == Mode::kLast) {
      const int64_t row = mode == Mode::kFirst ? 0 : dx.rows - 1;
      simd::Copy<T>({dy, 0}, dx.Zeroed().Rows(row, row + 1), true);
    } else {
      const T share = 1 / Divisor<T>(mode, dx.rows);
      ParallelFor(dx.rows, dx.cols / 2 + 1, [&](int64_t begin, int64_t end) {
        simd::Zip<T>(simd::Binary::kMultiply, {dy, 0, dx.cols == 1}, {&share, 0, true},
                     dx.Rows(begin, end), dx.add());
      });
    }
  });
}

// Writes the position of each column's maximum or, if `least`, its minimum.
template <class T>
void FindExtremes(bool least, const Blocks& blocks, const Kernel<T>& k) {
  blocks.ForEach(1, [&](int64_t i) {
    const View<const T> x = blocks.Of(k.in(0), i);
    int64_t* out = blocks.Result(k.out_ids(), i);
    std::fill_n(out, x.cols, x.rows > 0 ? 0 : -1);
    if (x.cols == 1 && x.rows > 0) {
      T best;
      simd::Extreme(x, least, &best);
      *out = simd::Find(x.data, x.rows, best);
      return;
    }
    for (int64_t r = 1; r < x.rows; ++r) {
      for (int64_t c = 0; c < x.cols; ++c) {
        const T best = x[out[c]][c];
        if (!std::isnan(best) && !(least ? x[r][c] >= best : x[r][c] <= best)) out[c] = r;
      }
    }
  });
}

// The tangent of operand 0 at the first element that is the `best`, and 0 at the others. `count`
// is the running sum along what was reduced.
template <class Count>
Tensor AtWinners(const Tangents& t, const Tensor& best, const Count& count) {
  const Tensor hits = Equal(t.in(0), best) + NotEqual(t.in(0), t.in(0));
  return Where(hits * Equal(count(hits), 1), t.din(0), 0);
}

}  // namespace lode::internal::reduction
