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
#include "lode/ops/kernel/rows.h"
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

// `SumBlock` takes longer runs in parts, which keeps float32 accurate.
inline constexpr int64_t kLongestRun = 4096;

// `x` may stand for several blocks of that `width`, which alone decides the order of the terms.
template <class T>
void ReduceBlock(Mode mode, const View<const T>& x, int64_t width, T* out) {
  if constexpr (std::is_floating_point_v<T>) {
    if (mode == Mode::kLogSumExp) return simd::LogSumExp(x, out);
    if (mode <= Mode::kSqrt && x.rows > 0 && x.rows <= 128 && width <= 16)
      return simd::SumColumns(x, Divisor<T>(mode, x.rows), out);
  }
  if (x.rows == 0) {
    std::fill_n(out, x.cols, T{0});
  } else if (mode == Mode::kMax || mode == Mode::kMin) {
    (width > simd::kNarrowest ? simd::ExtremeOfRows<T> : simd::Extreme<T>)(x, mode == Mode::kMin,
                                                                           out);
  } else if (mode == Mode::kFirst || mode == Mode::kLast) {
    CopyRow(x[mode == Mode::kFirst ? 0 : x.rows - 1], out, x.cols);
  } else {
    SumBlock(x, out, false);
    const T divisor = Divisor<T>(mode, x.rows);
    for (int64_t c = 0; divisor != 1 && c < x.cols; ++c) out[c] /= divisor;
  }
}

template <class T>
void ReduceForward(Mode mode, const Blocks& blocks, const Kernel<T>& k) {
  if constexpr (std::is_floating_point_v<T>) {
    // One call then takes many blocks, and overlaps their chains.
    if (mode != Mode::kLogSumExp && blocks.AreRuns(k.in(0), k.out()) &&
        blocks.length() <= kLongestRun) {
      return blocks.ForRanges(1, [&](int64_t begin, int64_t end) {
        const View<const T> x = blocks.Runs(k.in(0)).Rows(begin, end);
        const View<T> out = blocks.Runs(k.out()).Rows(begin, end);
        mode <= Mode::kMean ? simd::SumEachRow(x, Divisor<T>(mode, x.cols), out)
                            : simd::ExtremeOfEachRow(x, mode == Mode::kMin, out);
      });
    }
  }
  const auto reduce = [&](View<T> out, View<const T> x) {
    ReduceBlock(mode, x, blocks.width(), out.data);
  };
  blocks.Map<T>(mode == Mode::kLogSumExp ? 3 : 1, Blocks::Reduced<T>{k.out()}, Request::kWrite,
                reduce, k.in(0));
}

template <class T>
void ReduceBackward(Mode mode, const Blocks& blocks, const Kernel<T>& k) {
  using In = View<const T>;
  const GradientView<T> all = k.din(0);
  if (!all) return;
  const Blocks::Reduced<const T> given = {k.dout()};
  const auto share_out = [mode](simd::Source<T> dy, int64_t length, GradientView<T> dx) {
    const T share = 1 / Divisor<T>(mode, length);
    ParallelFor(dx.rows, dx.cols / 2 + 1, [&](int64_t begin, int64_t end) {
      const View<T> to = dx.Rows(begin, end);
      share == 1
          ? simd::Copy<T>(dy.From(begin), to, dx.add())
          : simd::Zip<T>(simd::Binary::kMultiply, dy.From(begin), {&share, 0, true}, to, dx.add());
    });
  };
  if (mode == Mode::kLogSumExp) {
    const auto chain = [](GradientView<T> dx, In x, In dy) {
      simd::LogSumExpGradient(x, dy.data, dx);
    };
    blocks.Map<T>(5, all, all.request, chain, k.in(0), given);
  } else if (mode == Mode::kMax || mode == Mode::kMin) {
    const auto chain = [](GradientView<T> dx, In x, In y, In dy) {
      if (dx.rows > 0) simd::ExtremeGradient<T>(x, y.data, dy.data, dx);
    };
    blocks.Map<T>(1, all, all.request, chain, k.in(0), Blocks::Reduced<const T>{k.out()}, given);
  } else if (mode == Mode::kFirst || mode == Mode::kLast) {
    blocks.ForEach(1, [&, zeroed = all.Zeroed()](int64_t i) {
      const View<T> dx = blocks.Of(zeroed, i);
      if (dx.rows > 0)
        CopyRow(blocks.Result(given, i), dx[mode == Mode::kFirst ? 0 : dx.rows - 1], dx.cols, true);
    });
  } else if (blocks.AreRuns(all, given)) {
    const In dy = blocks.Runs<const T>(given);
    share_out({dy.data, dy.stride, true}, blocks.length(), {blocks.Runs<T>(all), all.request});
  } else {
    blocks.ForEach(1, [&](int64_t i) {
      const GradientView<T> dx = blocks.Of(all, i);
      share_out({blocks.Result(given, i), 0, dx.cols == 1}, dx.rows, dx);
    });
  }
}

// Writes the position of each column's maximum or, if `least`, its minimum.
template <class T>
void FindExtremes(bool least, const Blocks& blocks, const Kernel<T>& k) {
  blocks.ForEach(1, [&, all = k.in(0), results = k.out_ids()](int64_t i) {
    const View<const T> x = blocks.Of(all, i);
    int64_t* out = blocks.Result(results, i);
    if (x.cols == 1 && x.rows > 8) {
      T best;
      simd::Extreme(x, least, &best);
      *out = simd::Find(x.data, x.rows, best);
      return;
    }
    for (int64_t c = 0; c < x.cols; ++c) out[c] = x.rows > 0 ? 0 : -1;
    const auto stays = [=](int64_t r, int64_t c) -> bool {
      const T best = x[out[c]][c];
      return std::isnan(best) | (least ? x[r][c] >= best : x[r][c] <= best);
    };
    // Among the first rows a branch would often be mispredicted.
    constexpr int64_t kFirst = 32;
    for (int64_t r = 1; r < std::min(x.rows, kFirst); ++r) {
      for (int64_t c = 0; c < x.cols; ++c) out[c] += (r - out[c]) * !stays(r, c);
    }
    for (int64_t r = kFirst; r < x.rows; ++r) {
      for (int64_t c = 0; c < x.cols; ++c) {
        if (!stays(r, c)) out[c] = r;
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
