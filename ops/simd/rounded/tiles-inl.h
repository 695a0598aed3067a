// Cuts a block into tiles whose sums fit the registers.
//
// A `Kernel` has `kMostRows`, `kMostSums`, and `Tile<kRows, kVectors>(block, col, width)`.
#if defined(LODE_OPS_SIMD_ROUNDED_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LODE_OPS_SIMD_ROUNDED_TILES_INL_H
#undef LODE_OPS_SIMD_ROUNDED_TILES_INL_H
#else
#define LODE_OPS_SIMD_ROUNDED_TILES_INL_H
#endif

#include <bit>

#include "lode/ops/simd/rounded/engine.h"
#include "lode/ops/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

inline constexpr int64_t kBlockRows = 48;

// Calls `body(r, v)` for each sum of a tile.
template <int kRows, int kVectors, class Body>
HWY_INLINE void ForSums(const Body& body) {
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) body(i / kVectors, i % kVectors);
}

// The words of the right-hand factor from column `col` on.
HWY_INLINE const Word* PanelAt(const Block& block, int64_t col) {
  return block.b.data + (col & -kPanel) * block.b.rows + (col & (kPanel - 1));
}

// Computes the columns from `col` on, with ever narrower tiles.
template <class Kernel, int kRows, int kVectors>
HWY_NOINLINE void TilesAcross(const Block& strip, int64_t col) {
  const Block own = strip;  // No store can change a copy.
  for (; col + kVectors * kLanes<float> <= own.c.cols; col += kVectors * kLanes<float>)
    Kernel::template Tile<kRows, kVectors>(own, col, Whole{});
  if (col == own.c.cols) return;
  if constexpr (kVectors > 1) {
    TilesAcross<Kernel, kRows, kVectors / 2>(strip, col);
  } else {
    Kernel::template Tile<kRows, 1>(own, col, static_cast<int>(own.c.cols - col));
  }
}

template <class Kernel, int kRows = Kernel::kMostRows>
HWY_INLINE void MultiplyStrip(const Block& strip) {
  constexpr int kVectors = std::bit_floor<unsigned>(std::min(Kernel::kMostSums / kRows, 8));
  if (strip.c.rows == kRows) return TilesAcross<Kernel, kRows, kVectors>(strip, 0);
  if constexpr (kRows > 1) MultiplyStrip<Kernel, kRows - 1>(strip);
}

// In strips of nearly equal height.
template <class Kernel>
void MultiplyBlock(const Block& block) {
  constexpr int kMost = Kernel::kMostRows;
  const auto rows = static_cast<int>(block.c.rows);
  if (rows <= kMost) return MultiplyStrip<Kernel>(block);
  for (int row = 0, strips = (rows + kMost - 1) / kMost; strips > 0; --strips) {
    const int left = rows - row;
    const int height = left == strips * kMost ? kMost : (left + strips - 1) / strips;
    MultiplyStrip<Kernel>(block.Rows(row, row + height));
    row += height;
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
