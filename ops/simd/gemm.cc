#include "lode/ops/simd/gemm.h"

#include <algorithm>
#include <bit>

#include "lode/ops/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/gemm.cc"
#include <hwy/foreach_target.h>

#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

using V = Vec<float>;
constexpr int kPanelVectors = kPanel / kLanes<float>;

// Three quarters of the registers hold sums; the rest hold the operands.
constexpr int kSums = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;
constexpr int kMaxRows = 6;
// A tile's rows of `a` stay in L1 while they meet a block of `b`, which stays in L2.
constexpr int64_t kMaxDepth = 512;
constexpr int64_t kBlockFloats = int64_t{32} * 1024;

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
};

// Computes the tile at column `col`, all in registers.
template <int kRows, int kPanels, bool kPackedA>
HWY_INLINE void Tile(const Strip& s, int64_t col) {
  constexpr int kVectors = kPanels * kPanelVectors;
  V sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = s.start == nullptr
                       ? Splat<V>(0)
                       : Load(s.start + r * s.start_stride + col + v * kLanes<float>);
    }
  }
  const float* a = s.a;
  const float* b = s.b + col / kPanel * s.b_stride;
  const int64_t a_stride = kPackedA ? 1 : s.a_stride;
  const int64_t b_stride = s.b_stride;
#pragma GCC unroll 2
  for (int64_t k = s.depth; k > 0; --k, a += kPackedA ? kPanel : 1, b += kPanel) {
    const auto weights = [&](int v) HWY_ATTR {
      return Load(b + v / kPanelVectors * b_stride + v % kPanelVectors * kLanes<float>);
    };
    // Whichever operand takes fewer registers is held, and the other passes through one.
    if constexpr (kRows >= kVectors) {
      V held[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) held[v] = weights(v);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const V x = hn::Set(Tag<float>(), a[r * a_stride]);
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, held[v], sums[r][v]);
      }
    } else {
      V held[kRows];
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) held[r] = hn::Set(Tag<float>(), a[r * a_stride]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        V w = weights(v);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
        // Keeps the compiler from loading it again for each row.
        if constexpr (kRows > 1) asm("" : "+v"(w.raw));
#endif
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(held[r], w, sums[r][v]);
      }
    }
  }
  float* const c = s.c + col;
  const int64_t c_stride = s.c_stride;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) Store(sums[r][v], c + r * c_stride + v * kLanes<float>);
  }
}

// Computes the whole panels from `col` to `cols`, with ever narrower tiles.
template <int kRows, int kPanels, bool kPackedA>
HWY_NOINLINE void Tiles(const Strip& s, int64_t col, int64_t cols) {
  for (; col + kPanels * kPanel <= cols; col += kPanels * kPanel) {
    Tile<kRows, kPanels, kPackedA>(s, col);
  }
  if constexpr (kPanels > 1) {
    if (col + kPanel <= cols) Tiles<kRows, kPanels / 2, kPackedA>(s, col, cols);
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
  const int64_t whole = cols / kPanel * kPanel;
  for (int64_t strips = (rows + kMaxRows - 1) / kMaxRows; strips > 0; --strips) {
    const int64_t height = rows >= strips * kMaxRows ? kMaxRows : (rows + strips - 1) / strips;
    TilesOf<kPackedA>(height, s, whole);
    if (whole < cols) {
      // The last panel is partly padding, so its tile goes through a buffer.
      float edge[kMaxRows][kPanel] = {};
      for (int64_t r = 0; s.start != nullptr && r < height; ++r) {
        std::copy_n(s.start + r * s.start_stride + whole, cols - whole, edge[r]);
      }
      const float* b = s.b + whole / kPanel * s.b_stride;
      TilesOf<kPackedA>(height, {s.a, s.a_stride, s.depth, b, 0, edge[0], kPanel, edge[0], kPanel},
                        kPanel);
      for (int64_t r = 0; r < height; ++r)
        std::copy_n(edge[r], cols - whole, s.c + r * s.c_stride + whole);
    }
    s.a += height * (kPackedA ? 1 : s.a_stride);
    if (s.start != nullptr) s.start += height * s.start_stride;
    s.c += height * s.c_stride;
    rows -= height;
  }
}

// The size of the fewest equal parts of `total`, none above `most`, in multiples of `unit`.
int64_t EvenPart(int64_t total, int64_t most, int64_t unit) {
  if (total <= most) return std::max<int64_t>(total, 1);
  const int64_t parts = (total + most - 1) / most;
  return ((total + parts - 1) / parts + unit - 1) / unit * unit;
}

void MultiplyF32(const View<const float>& a, Panels b, const Source<float>& start,
                 const View<float>& c) {
  const int64_t depth = EvenPart(a.cols, kMaxDepth, 1);
  const int64_t width = c.rows <= kMaxRows
                            ? kPanel * WidestTile(1)
                            : EvenPart(c.cols, kBlockFloats / depth, kPanel * WidestTile(kMaxRows));
  const int64_t blocks = (c.cols + width - 1) / width;
  // A recurrence reads the same weights at every step. Taking the blocks backwards every other time
  // starts with those that are still in cache.
  thread_local bool last_was_backwards = false;
  const bool backwards = last_was_backwards = !last_was_backwards;
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t col = (backwards ? blocks - 1 - block : block) * width;
    Source<float> from = {start.data == nullptr ? nullptr : start.data + col, start.stride};
    for (int64_t k = 0; k == 0 || k < a.cols; k += depth) {
      Strips<false>(
          {a.data + k, a.stride, std::min(depth, a.cols - k), b.FromColumn(col).data + k * kPanel,
           b.rows * kPanel, from.data, from.stride, c.data + col, c.stride},
          c.rows, std::min(width, c.cols - col));
      from = {c.data + col, c.stride};
    }
  }
}

// Packs at most `kPanel` columns.
HWY_INLINE void PackPanel(const View<const float> b, float* panel) {
  if (b.cols < kPanel) {
    for (int64_t k = 0; k < b.rows; ++k) {
      for (int i = 0; i < kPanel; i += kLanes<float>) {
        Store(i < b.cols ? Load(b[k] + i, static_cast<int>(HWY_MIN(b.cols - i, kLanes<float>)))
                         : Splat<V>(0),
              panel + k * kPanel + i);
      }
    }
    return;
  }
  for (int64_t k = 0; k < b.rows; ++k) {
    __builtin_prefetch(b[k] + kPanel, 0, 2);
#pragma GCC unroll 4
    for (int i = 0; i < kPanel; i += kLanes<float>) Store(Load(b[k] + i), panel + k * kPanel + i);
  }
}

// Packs the transpose of at most `kPanel` rows.
void PackPanelTransposed(const View<const float> b, float* panel) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  for (; done + 4 <= b.cols; done += 4) {
    for (int64_t r = 0; r < kPanel; r += 4) {
      const auto row = [&](int i) HWY_ATTR {
        return r + i < b.rows ? hn::LoadU(four, b[r + i] + done) : hn::Zero(four);
      };
      const auto low02 = hn::InterleaveLower(four, row(0), row(2));
      const auto low13 = hn::InterleaveLower(four, row(1), row(3));
      const auto high02 = hn::InterleaveUpper(four, row(0), row(2));
      const auto high13 = hn::InterleaveUpper(four, row(1), row(3));
      float* to = panel + done * kPanel + r;
      hn::StoreU(hn::InterleaveLower(four, low02, low13), four, to);
      hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, to + kPanel);
      hn::StoreU(hn::InterleaveLower(four, high02, high13), four, to + 2 * kPanel);
      hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, to + 3 * kPanel);
    }
  }
#endif
  for (int64_t k = done; k < b.cols; ++k) {
    for (int64_t r = 0; r < kPanel; ++r) panel[k * kPanel + r] = r < b.rows ? b[r][k] : 0;
  }
}

void PackF32(const View<const float>& b, bool transposed, float* panels) {
  const int64_t cols = transposed ? b.rows : b.cols;
  const int64_t depth = transposed ? b.cols : b.rows;
  // A few rows at a time, so that memory is read nearly in order.
  const int64_t band = transposed ? depth : 16;
  for (int64_t k = 0; k < depth; k += band) {
    for (int64_t col = 0; col < cols; col += kPanel) {
      const int64_t end = std::min(col + kPanel, cols);
      float* to = panels + col * depth + k * kPanel;
      transposed ? PackPanelTransposed(b.Rows(col, end), to)
                 : PackPanel(b.Rows(k, std::min(k + band, depth)).Cols(col, end), to);
    }
  }
}

void MultiplyTransposedF32(const View<const float>& a, Panels b, const View<float>& c, bool add) {
  constexpr int64_t kDepth = 256;  // A panel of `a` takes half of a 32 KiB L1.
  HWY_ALIGN float panel[kDepth * kPanel];
  const int64_t depth = EvenPart(a.rows, kDepth, 1);
  const int64_t width = EvenPart(c.cols, 2 * kBlockFloats / depth, kPanel * WidestTile(kMaxRows));
  for (int64_t col = 0; col < c.cols; col += width) {
    for (int64_t k = 0; k == 0 || k < a.rows; k += depth) {
      const View<const float> band = a.Rows(k, std::min(k + depth, a.rows));
      for (int64_t row = 0; row < c.rows; row += kPanel) {
        const int64_t end = std::min(row + kPanel, c.rows);
        PackPanel(band.Cols(row, end), panel);
        float* to = c[row] + col;
        Strips<true>({panel, 0, band.rows, b.FromColumn(col).data + k * kPanel, b.rows * kPanel,
                      add || k > 0 ? to : nullptr, c.stride, to, c.stride},
                     end - row, std::min(width, c.cols - col));
      }
    }
  }
}

int64_t BurnFmasF32(int64_t rounds) {
  volatile float opaque = 0.5F;
  const V half = hn::Set(Tag<float>(), opaque);
  V sums[kSums];
#pragma GCC unroll 24
  for (V& sum : sums) sum = hn::Set(Tag<float>(), opaque);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (V& sum : sums) sum = hn::MulAdd(sum, half, half);
  }
#pragma GCC unroll 24
  for (const V& sum : sums) opaque = hn::GetLane(sum);
  return rounds * kSums * kLanes<float> * 2;
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(Pack);
LODE_EXPORT(Multiply);
LODE_EXPORT(MultiplyTransposed);
LODE_EXPORT(BurnFmas);

void Pack(View<const float> b, bool transposed, float* panels) {
  HWY_DYNAMIC_DISPATCH(PackF32)(b, transposed, panels);
}

void Multiply(View<const float> a, Panels b, Source<float> start, View<float> c) {
  HWY_DYNAMIC_DISPATCH(MultiplyF32)(a, b, start, c);
}

void MultiplyTransposed(View<const float> a, Panels b, View<float> c, bool add) {
  HWY_DYNAMIC_DISPATCH(MultiplyTransposedF32)(a, b, c, add);
}

int64_t BurnFmas(int64_t rounds) { return HWY_DYNAMIC_DISPATCH(BurnFmasF32)(rounds); }

}  // namespace lode::internal::simd
#endif
