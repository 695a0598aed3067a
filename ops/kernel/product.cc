#include "lode/ops/kernel/product.h"

#include <algorithm>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/cut.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rounded_product.h"
#include "lode/ops/simd/direct.h"
#include "lode/ops/simd/gemm.h"
#include "lode/ops/simd/one_row.h"

namespace lode::internal {
namespace {

using simd::kPanel;
using simd::kSmallFloats;

// The terms in one chain of a long sum. Were they all equal, it would be off by less than 1e-4.
constexpr int64_t kChain = 2048;

Buffer Packed(View<const float> b, bool transposed) {
  const int64_t depth = transposed ? b.cols : b.rows;
  const int64_t cols = transposed ? b.rows : b.cols;
  Buffer packed(simd::PanelCount(cols) * kPanel * depth * sizeof(float));
  // What is packed is seldom in this core's cache, and comes at two cycles an element.
  ParallelFor(simd::PanelCount(cols), 2 * depth * kPanel, [&](int64_t first, int64_t last) {
    const int64_t begin = first * kPanel;
    const int64_t end = std::min(last * kPanel, cols);
    simd::Pack(transposed ? b.Rows(begin, end) : b.Cols(begin, end), transposed,
               packed.data<float>() + begin * depth);
  });
  return packed;
}

// Blocking is not worth its cost for a result of so few columns, nor for weights that fit L1.
constexpr int64_t kNarrow = 2 * kPanel;

void MultiplyDirectly(View<const float> a, const float* packed, simd::Source<float> start,
                      View<float> c) {
  const int64_t cycles = (a.cols + 8) * std::max(c.cols, kPanel) / kPerCycle;
  ParallelFor(c.rows, cycles, [&](int64_t begin, int64_t end) {
    simd::SumProducts(simd::Terms<float>::Of(a.Rows(begin, end)), 1, a.cols,
                      simd::Paneled<float>::Packed(packed, a.cols),
                      start.data == nullptr ? start : start.From(begin), c.Rows(begin, end));
  });
}

void MultiplyByColumn(View<const float> a, const float* column, simd::Source<float> start,
                      View<float> c) {
  constexpr int64_t kTogether = 256;
  ParallelForEach((c.rows - 1) / kTogether + 1, kTogether * (a.cols / 8 + 6), [&](int64_t part) {
    const int64_t first = part * kTogether;
    const int64_t last = std::min(first + kTogether, c.rows);
    float dots[kTogether];
    simd::Dots(column, a.Rows(first, last), dots);
    for (int64_t r = first; start.data != nullptr && r < last; ++r)
      dots[r - first] += *start.From(r).data;
    simd::Copy<float>({dots, 1}, c.Rows(first, last));
  });
}

void MultiplyOneRow(const float* a, int64_t depth, const float* packed, const float* start,
                    float* c, int64_t cols) {
  constexpr int64_t kBlock = simd::kRowBlock;
  if (depth * cols <= kSmallFloats) return simd::MultiplyRow(a, depth, packed, start, c, cols);
  ParallelFor((cols - 1) / kBlock + 1, 2 * kBlock * depth / kPerCycle, [&](int64_t i, int64_t end) {
    const int64_t col = i * kBlock;
    simd::MultiplyRow(a, depth, packed + col * depth, start == nullptr ? nullptr : start + col,
                      c + col, std::min(end * kBlock, cols) - col);
  });
}

// A small result has too few parts for tasks, so fixed blocks of the rows have a sum each.
void MultiplyTransposedDirectly(View<const float> a, View<const float> b, View<float> c, bool add) {
  constexpr int64_t kBlock = 128;
  const auto sum = [&](int64_t begin, int64_t end, simd::Source<float> start, View<float> to) {
    simd::SumOuterProducts(simd::Terms<float>::Of(a.Rows(begin, end)), 0, end - begin,
                           simd::Paneled<float>::Of(b.Rows(begin, end)), start, to);
  };
  if (a.rows <= kBlock) return sum(0, a.rows, add ? c : View<float>(), c);
  const int64_t blocks = (a.rows - 1) / (2 * kBlock) + 1;
  const Scratch<float> sums((blocks + 1) * c.size());
  const auto own = [&](int64_t i) {
    return View<float>{&sums[i * c.size()], c.rows, c.cols, c.cols};
  };
  const int64_t cycles = 2 * kBlock * (c.rows + 8) * std::max(c.cols, kPanel) / kPerCycle;
  ParallelForEach(blocks, cycles, [&](int64_t i) {
    sum(i * a.rows / blocks, (i + 1) * a.rows / blocks, {}, own(i));
  });
  SumRows<float>({sums.data(), blocks, c.size(), c.size()}, own(blocks).data, false);
  simd::Copy<float>(own(blocks), c, add);
}

}  // namespace

const float* PanelsOf(const Factor<float>& b, Buffer& spare) {
  const View<const float>& m = b.matrix;
  const Storage::Key key = {m.data, {m.rows, m.cols, m.stride, b.transposed}};
  const auto pack = [&] { return Packed(m, b.transposed); };
  return Storage::Derived(b.storage, key, pack, spare, b.parts).data<float>();
}

void Pack(const Factor<float>& b) {
  Buffer spare;
  if (b.precision == Precision::kFloat32) {
    PanelsOf(b, spare);
  } else {
    RoundedPanelsOf(simd::EngineFor(b.precision), b, spare);
  }
}

template <>
void Multiply(const View<const float>& a, const Factor<float>& b, const simd::Source<float>& start,
              const View<float>& c) {
  if (c.size() == 0) return;
  if (b.precision != Precision::kFloat32) return MultiplyRounded(a, b, start, c);
  if (IsOneColumn(b)) return MultiplyByColumn(a, b.matrix.data, start, c);
  // Weights beyond L2 would go out to memory and back if they were packed whole. Enough rows repay
  // packing each block as it is needed.
  constexpr int64_t kLargeFloats = int64_t{256} * 1024;
  constexpr int64_t kTallRows = 100;
  const View<const float>& m = b.matrix;
  Buffer spare;
  if ((c.rows == 1 || c.cols <= kNarrow || m.size() <= kSmallFloats) && a.cols <= kWidestLayer) {
    const float* packed = PanelsOf(b, spare);
    return c.rows == 1 ? MultiplyOneRow(a.data, a.cols, packed, start.data, c.data, c.cols)
                       : MultiplyDirectly(a, packed, start, c);
  }
  Cut cut(c.rows, c.cols, a.cols, 6);
  const bool on_the_way = m.size() >= kLargeFloats && cut.MakeTall(kTallRows);
  const float* packed = on_the_way ? nullptr : PanelsOf(b, spare);
  cut.ForBlocks([&](int64_t row, int64_t row_end, int64_t col, int64_t col_end) {
    const float* first = start.data == nullptr ? nullptr : start.From(row).data + col;
    const auto part = [&](int64_t k, int64_t end, View<float> to, bool /*add*/) {
      simd::Right right = {
          {},
          b.transposed ? m.Rows(col, col_end).Cols(k, end) : m.Cols(col, col_end).Rows(k, end),
          b.transposed};
      if (!on_the_way) {
        right.packed = simd::Panels{packed + k * kPanel, a.cols}.FromColumn(col);
      }
      simd::Multiply(a.Rows(row, row_end).Cols(k, end), right,
                     {k == 0 ? first : nullptr, start.stride}, to);
    };
    LongSum(0, a.cols, a.cols > kWidestLayer ? kChain : kWidestLayer,
            c.Rows(row, row_end).Cols(col, col_end), false, part);
  });
}

template <>
void MultiplyTransposed(View<const float> a, View<const float> b, View<float> c, bool add) {
  if (c.size() == 0) return;
  // A column of results fills vectors as a row.
  if (c.cols == 1 && c.rows > 1 && c.contiguous())
    return MultiplyTransposed<float>(b, a, {c.data, 1, c.rows, c.rows}, add);
  if (c.size() <= kSmallFloats) return MultiplyTransposedDirectly(a, b, c, add);
  // Bounds the packed copy of `b`.
  constexpr int64_t kBand = 1024;
  LongSum(0, a.rows, kChain, c, add, [&](int64_t first, int64_t last, View<float> to, bool onto) {
    for (int64_t k = first; k == first || k < last; k += kBand) {
      const int64_t end = std::min(k + kBand, last);
      const Buffer packed = Packed(b.Rows(k, end), false);
      const simd::Panels panels = {packed.data<float>(), end - k};
      Cut(to.rows, to.cols, end - k, kPanel)
          .ForBlocks([&](int64_t row, int64_t row_end, int64_t col, int64_t col_end) {
            simd::MultiplyTransposed(a.Rows(k, end).Cols(row, row_end), panels.FromColumn(col),
                                     to.Rows(row, row_end).Cols(col, col_end), onto || k > first);
          });
    }
  });
}

template <class T>
void SumRows(View<const T> x, T* out, bool add) {
  // Fixed blocks, whose sums are summed the same way: parallel, and the error grows slowly.
  constexpr int64_t kBlock = 128;
  // Narrow rows fill vectors if several are taken as one.
  constexpr int64_t kAbreast = 32;
  if (x.cols > 0 && x.cols < kPanel && x.rows >= 4 * kAbreast && x.contiguous()) {
    T sums[kAbreast * kPanel];
    const int64_t width = kAbreast * x.cols;
    SumRows<T>({x.data, x.rows / kAbreast, width, width}, sums, false);
    simd::Copy<T>(x.Rows(x.rows / kAbreast * kAbreast, x.rows),
                  {sums, x.rows % kAbreast, x.cols, x.cols}, true);
    return simd::SumRows<T>({sums, kAbreast, x.cols, x.cols}, out, add);
  }
  if (x.rows <= kBlock || x.cols == 0) {
    ParallelFor(simd::PanelCount(x.cols), x.rows * kPanel / 4, [&](int64_t first, int64_t last) {
      simd::SumRows(x.Cols(first * kPanel, std::min(last * kPanel, x.cols)), out + first * kPanel,
                    add);
    });
    return;
  }
  const int64_t blocks = (x.rows + kBlock - 1) / kBlock;
  const Scratch<T> sums(blocks * x.cols);
  ParallelForEach(blocks, kBlock * (x.cols / 4 + 2), [&](int64_t i) {
    simd::SumRows(x.Rows(i * kBlock, std::min((i + 1) * kBlock, x.rows)), &sums[i * x.cols], false);
  });
  SumRows<T>({sums.data(), blocks, x.cols, x.cols}, out, add);
}
template void SumRows(View<const float>, float*, bool);
template void SumRows(View<const double>, double*, bool);

}  // namespace lode::internal
