#include "lode/ops/product.h"

#include <algorithm>

#include "lode/framework/threads.h"
#include "lode/ops/simd/gemm.h"

namespace lode::internal {
namespace {

using simd::kPanel;

// Multiply-adds that a core does in a cycle, roughly.
constexpr int64_t kPerCycle = 16;

Buffer Packed(View<const float> b, bool transposed) {
  const int64_t depth = transposed ? b.cols : b.rows;
  const int64_t cols = transposed ? b.rows : b.cols;
  Buffer packed(simd::PanelCount(cols) * kPanel * depth * sizeof(float));
  ParallelFor(simd::PanelCount(cols), depth * kPanel / 2, [&](int64_t first, int64_t last) {
    const int64_t begin = first * kPanel;
    const int64_t end = std::min(last * kPanel, cols);
    simd::Pack(transposed ? b.Rows(begin, end) : b.Cols(begin, end), transposed,
               packed.data<float>() + begin * depth);
  });
  return packed;
}

// Calls `part(row, row_end, col, col_end)` on blocks that cover a result. It cuts the longer side,
// so that what every task reads again is the smaller operand.
template <class Part>
void ForBlocks(int64_t rows, int64_t cols, int64_t depth, int64_t row_unit, const Part& part) {
  constexpr int64_t kColUnit = 4 * kPanel;
  const bool by_rows = rows >= cols || cols <= kColUnit;
  const int64_t unit = by_rows ? row_unit : kColUnit;
  const int64_t size = by_rows ? rows : cols;
  const int64_t cycles =
      unit * (by_rows ? std::max(cols, kPanel) : std::max<int64_t>(rows, 2)) * depth / kPerCycle;
  ParallelFor((size + unit - 1) / unit, cycles, [&](int64_t first, int64_t last) {
    const int64_t end = std::min(last * unit, size);
    by_rows ? part(first * unit, end, 0, cols) : part(0, rows, first * unit, end);
  });
}

}  // namespace

template <>
void Multiply(View<const float> a, const Factor<float>& b, simd::Source<float> start,
              View<float> c) {
  if (c.size() == 0) return;
  const View<const float>& m = b.matrix;
  Buffer spare;
  const Buffer& packed = Storage::Derived(
      b.storage, {m.data, {m.rows, m.cols, m.stride, b.transposed}},
      [&] { return Packed(m, b.transposed); }, spare);
  const simd::Panels panels = {packed.data<float>(), a.cols};
  ForBlocks(c.rows, c.cols, a.cols, 6,
            [&](int64_t row, int64_t row_end, int64_t col, int64_t col_end) {
              const float* first = start.data == nullptr ? nullptr : start.From(row).data + col;
              simd::Multiply(a.Rows(row, row_end), panels.FromColumn(col), {first, start.stride},
                             c.Rows(row, row_end).Cols(col, col_end));
            });
}

template <>
void MultiplyTransposed(View<const float> a, View<const float> b, View<float> c, bool add) {
  // Bounds the packed copy of `b`.
  constexpr int64_t kBand = 1024;
  for (int64_t k = 0; k == 0 || k < a.rows; k += kBand) {
    const int64_t end = std::min(k + kBand, a.rows);
    const Buffer packed = Packed(b.Rows(k, end), false);
    const simd::Panels panels = {packed.data<float>(), end - k};
    ForBlocks(c.rows, c.cols, end - k, kPanel,
              [&](int64_t row, int64_t row_end, int64_t col, int64_t col_end) {
                simd::MultiplyTransposed(a.Rows(k, end).Cols(row, row_end), panels.FromColumn(col),
                                         c.Rows(row, row_end).Cols(col, col_end), add || k > 0);
              });
  }
}

template <class T>
void SumRows(View<const T> x, T* out, bool add) {
  // Fixed blocks, whose sums are summed the same way: parallel, and the error grows slowly.
  constexpr int64_t kBlock = 128;
  if (x.rows <= kBlock) {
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
