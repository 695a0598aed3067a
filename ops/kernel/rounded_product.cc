#include "lode/ops/kernel/rounded_product.h"

#include <algorithm>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/cut.h"

namespace lode::internal {
namespace {

using simd::Side;

// `right(begin, end)` gives those columns of the right-hand factor.
template <class Right>
void MultiplyInTasks(const simd::Engine& engine, const Side& a, const Right& right,
                     const simd::Source<float>& start, const View<float>& c) {
  const int64_t words = a.cols() / engine.per_word;
  Cut(c.rows, c.cols, words, a.transposed ? simd::kPanel : 6)
      .ForBlocks([&](int64_t row, int64_t row_end, int64_t col, int64_t col_end) {
        const float* first = start.data == nullptr ? nullptr : start.From(row).data + col;
        simd::MultiplyRounded(engine, a.Rows(row, row_end), right(col, col_end),
                              {first, start.stride}, c.Rows(row, row_end).Cols(col, col_end));
      });
}

}  // namespace

simd::RoundedPanels RoundedPanelsOf(const simd::Engine& engine, const Factor<float>& factor,
                                    Buffer& spare) {
  const View<const float>& m = factor.matrix;
  const Side b = {m, factor.transposed};
  const bool has_whole = factor.precision == Precision::kInt8 && factor.whole.data != nullptr;
  const Side whole = {has_whole ? factor.whole : m, factor.transposed};
  const simd::PackedLayout layout(engine, b.rows(), b.cols());
  const auto pack = [&] {
    Buffer packed(layout.bytes());
    ParallelFor(simd::PanelCount(b.cols()), 2 * b.rows() * simd::kPanel,
                [&](int64_t first, int64_t last) {
                  layout.Pack(b, whole, first * simd::kPanel,
                              std::min(last * simd::kPanel, b.cols()), packed.data());
                });
    return packed;
  };
  const Storage::Key key = {
      m.data,
      {m.rows, m.cols, m.stride, b.transposed, whole.rows(), reinterpret_cast<intptr_t>(&engine)}};
  return layout.In(Storage::Derived(factor.storage, key, pack, spare, factor.parts).data());
}

void MultiplyRounded(const View<const float>& a, const Factor<float>& b,
                     const simd::Source<float>& start, const View<float>& c) {
  const simd::Engine& engine = simd::EngineFor(b.precision);
  Buffer spare;
  const simd::RoundedPanels panels = RoundedPanelsOf(engine, b, spare);
  const auto right = [&](int64_t begin, int64_t /*end*/) {
    return simd::RoundedRight{.packed = panels.FromColumn(begin)};
  };
  MultiplyInTasks(engine, {a}, right, start, c);
}

void MultiplyInBfloat16(const Side& a, const Side& b, const simd::Source<float>& start,
                        const View<float>& c) {
  if (c.size() == 0) return;
  const auto right = [&](int64_t begin, int64_t end) {
    return simd::RoundedRight{.plain = b.Cols(begin, end)};
  };
  MultiplyInTasks(simd::EngineFor(Precision::kBfloat16), a, right, start, c);
}

}  // namespace lode::internal
