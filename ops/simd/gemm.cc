#include "lode/ops/simd/gemm.h"

#include <algorithm>
#include <bit>

#include "lode/framework/memory.h"
#include "lode/ops/simd/blocking.h"
#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/lookahead.h"
#include "lode/ops/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

constexpr int kMaxRows = 6;
// A tile's rows of `a` stay in L1 while they meet a block of `b`, which stays in L2.
constexpr int64_t kBlockFloats = int64_t{48} * 1024;
constexpr int64_t kBlockSide = 256;
// The steps of the inner loop between two advances of the lookahead, and the lines that one
// fetches: a byte or two a cycle, which a recurrence needs to keep up with what it stores.
constexpr int64_t kStepsToAdvance = HWY_TARGET <= HWY_AVX3 ? 16 : 64;
constexpr int64_t kLinesToAdvance = 8;

// The panels that a tile of `rows` rows takes: as many as fit, up to 8 vectors. Even one row then
// has the 8 independent sums that hide the latency of two FMA units.
constexpr int WidestTile(int rows) {
  return static_cast<int>(
      std::bit_floor<unsigned>(std::max(1, std::min(kSums / rows, 8) / kPanelVectors)));
}

// One run of tiles along some rows of the result.
struct Strip {
  const float* a;
  int64_t a_stride;  // Between rows; unused if `a` is a panel, whose rows are its columns.
  int64_t depth;
  const float* b;
  int64_t b_stride;  // Between panels.
  const float* start;
  int64_t start_stride;
  float* c;
  int64_t c_stride;
  Lookahead* ahead;
};

// Computes the tile at column `col`, all in registers. `width` is `Whole`, or its columns.
template <int kRows, int kVectors, bool kPackedA, class Width>
HWY_INLINE void Tile(const Strip& s, int64_t col, Width width) {
  V sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = r * s.start_stride + col + v * kLanes<float>;
      sums[r][v] = s.start == nullptr ? Splat<V>(0) : Load(s.start + at, LanesOf(width, v));
    }
  }
  const float* a = s.a;
  const float* b = s.b + col / kPanel * s.b_stride;
  const int64_t a_stride = kPackedA ? 1 : s.a_stride;
  const int64_t b_stride = s.b_stride;
  for (int64_t left = s.depth; left > 0; left -= kStepsToAdvance) {
    // With fewer rows, `b` takes all the bandwidth.
    if constexpr (kRows > 2) s.ahead->Advance<kLinesToAdvance>();
#pragma GCC unroll 2
    for (int64_t k = std::min(left, kStepsToAdvance); k > 0; --k) {
      Step<Fma>(a, a_stride, b, b_stride, sums);
      a += kPackedA ? kPanel : 1;
      b += kPanel;
    }
  }
  float* const c = s.c + col;
  const int64_t c_stride = s.c_stride;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      Store(sums[r][v], c + r * c_stride + v * kLanes<float>, LanesOf(width, v));
    }
  }
}

// Computes the columns from `col` to `cols`, with ever narrower tiles.
template <int kRows, int kPanels, bool kPackedA>
HWY_NOINLINE void Tiles(const Strip& s, int64_t col, int64_t cols) {
  for (; col + kPanels * kPanel <= cols; col += kPanels * kPanel) {
    Tile<kRows, kPanels * kPanelVectors, kPackedA>(s, col, Whole{});
  }
  if (col == cols) return;
  if constexpr (kPanels > 1) {
    Tiles<kRows, kPanels / 2, kPackedA>(s, col, cols);
  } else {
    const auto width = static_cast<int>(cols - col);
    width <= kLanes<float> ? Tile<kRows, 1, kPackedA>(s, col, width)
                           : Tile<kRows, kPanelVectors, kPackedA>(s, col, width);
  }
}

template <bool kPackedA, int kRows = kMaxRows>
HWY_INLINE void TilesOf(int64_t rows, const Strip& s, int64_t cols) {
  if (rows == kRows) return Tiles<kRows, WidestTile(kRows), kPackedA>(s, 0, cols);
  if constexpr (kRows > 1) TilesOf<kPackedA, kRows - 1>(rows, s, cols);
}

// Computes `rows` rows of `cols` columns, in strips of nearly equal height.
template <bool kPackedA>
void Strips(Strip s, int64_t rows, int64_t cols) {
  const bool many = rows > kManyRows;
  for (int64_t strips = (rows + kMaxRows - 1) / kMaxRows; strips > 0; --strips) {
    const int64_t height = rows >= strips * kMaxRows ? kMaxRows : (rows + strips - 1) / strips;
    const float* below = s.a + height * (kPackedA ? 1 : s.a_stride);
    rows -= height;
    if (many) s.ahead->Add<float>({below, std::min<int64_t>(rows, kMaxRows), s.depth, s.a_stride});
    TilesOf<kPackedA>(height, s, cols);
    s.a = below;
    if (s.start != nullptr) s.start += height * s.start_stride;
    s.c += height * s.c_stride;
  }
}

// The part of `b` for these columns and this range of the inner dimension, as it lies in memory.
View<const float> BlockOf(const Right& b, int64_t col, int64_t cols, int64_t k, int64_t depth) {
  if (b.packed.data != nullptr) {
    return {b.packed.FromColumn(col).data + k * kPanel, PanelCount(cols), depth * kPanel,
            b.packed.rows * kPanel};
  }
  return b.transposed ? b.matrix.Rows(col, col + cols).Cols(k, k + depth)
                      : b.matrix.Rows(k, k + depth).Cols(col, col + cols);
}

void MultiplyF32(const View<const float>& a, const Right& b, const Source<float>& start,
                 const View<float>& c) {
  // If a block spans `b` one way or the other, `a` or `c` passes through the cache only once.
  const bool spans_columns = c.cols <= kBlockSide && a.cols > kBlockSide;
  const int64_t across = std::max(PanelCount(c.cols) * kPanel, kBlockSide / 2);
  const int64_t depth = EvenPart(a.cols, spans_columns ? kBlockFloats / across : kBlockSide, 1);
  const int64_t width = c.rows <= kMaxRows
                            ? kPanel * WidestTile(1)
                            : EvenPart(c.cols, kBlockFloats / depth, kPanel * WidestTile(kMaxRows));
  const auto block_at = [&](int64_t col, int64_t k) {
    return BlockOf(b, col, std::min(width, c.cols - col), k, std::min(depth, a.cols - k));
  };
  const Scratch<float> room(b.packed.data != nullptr ? 0 : PanelCount(width) * kPanel * depth);
  Lookahead& ahead = Lookahead::OfThisThread();
  const bool backwards = TurnAround();
  const int64_t hop = backwards ? -width : width;
  const auto inside = [&](int64_t col) { return col >= 0 && col < c.cols; };
  for (int64_t col = backwards ? (c.cols - 1) / width * width : 0; inside(col); col += hop) {
    Source<float> from = {start.data == nullptr ? nullptr : start.data + col, start.stride};
    for (int64_t k = 0; k == 0 || k < a.cols; k += depth) {
      const int64_t steps = std::min(depth, a.cols - k);
      View<const float> block = block_at(col, k);
      if (b.packed.data == nullptr) {
        Pack(block, b.transposed, room.data());
        block = {.data = room.data(), .stride = steps * kPanel};
      }
      if (c.rows > kManyRows) {
        ahead.Clear();
        if (k + depth < a.cols) {
          ahead.Add(block_at(col, k + depth));
        } else if (inside(col + hop)) {
          ahead.Add(block_at(col + hop, 0));
        }
      }
      Strips<false>({a.data + k, a.stride, steps, block.data, block.stride, from.data, from.stride,
                     c.data + col, c.stride, &ahead},
                    c.rows, std::min(width, c.cols - col));
      from = {c.data + col, c.stride};
    }
  }
}

void MultiplyTransposedF32(const View<const float>& a, Panels b, const View<float>& c, bool add) {
  constexpr int64_t kMaxDepth = 288;  // A panel of `a` takes about half of a 32 KiB L1.
  // Several panels are packed at once, since memory is slow to give one line of each row.
  constexpr int64_t kGroup = 4 * kPanel;
  const int64_t depth = EvenPart(a.rows, kMaxDepth, 1);
  const int64_t width =
      EvenPart(c.cols, kBlockSide * kBlockSide / depth, kPanel * WidestTile(kMaxRows));
  const Scratch<float> group(depth * std::min(kGroup, PanelCount(c.rows) * kPanel));
  Lookahead& ahead = Lookahead::OfThisThread();
  for (int64_t col = 0; col < c.cols; col += width) {
    for (int64_t k = 0; k == 0 || k < a.rows; k += depth) {
      const auto group_from = [&](int64_t row, int64_t first) {
        return a.Rows(first, std::min(first + depth, a.rows))
            .Cols(row, std::min(row + kGroup, c.rows));
      };
      const int64_t steps = group_from(0, k).rows;
      for (int64_t row = 0; row < c.rows; row += kPanel) {
        if (row % kGroup == 0) {
          Pack(group_from(row, k), false, group.data());
          ahead.Clear();
          ahead.Add(row + kGroup < c.rows ? group_from(row + kGroup, k) : group_from(0, k + steps));
        }
        // A tile cannot start until it has its part of `c`, which may be far beyond L2.
        ahead.Add<float>(c.Rows(std::min(row + kPanel, c.rows), std::min(row + 2 * kPanel, c.rows))
                             .Cols(col, std::min(col + width, c.cols)));
        float* to = c[row] + col;
        Strips<true>({&group[row % kGroup * steps], 0, steps, b.FromColumn(col).data + k * kPanel,
                      b.rows * kPanel, add || k > 0 ? to : nullptr, c.stride, to, c.stride, &ahead},
                     std::min(kPanel, c.rows - row), std::min(width, c.cols - col));
      }
    }
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(Multiply);
LODE_EXPORT(MultiplyTransposed);

void Multiply(View<const float> a, const Right& b, Source<float> start, View<float> c) {
  HWY_DYNAMIC_DISPATCH(MultiplyF32)(a, b, start, c);
}

void MultiplyTransposed(View<const float> a, Panels b, View<float> c, bool add) {
  HWY_DYNAMIC_DISPATCH(MultiplyTransposedF32)(a, b, c, add);
}

}  // namespace lode::internal::simd
#endif
