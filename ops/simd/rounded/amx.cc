// AMX has eight registers, each a matrix of up to 16 rows of 16 words. Here 0 to 3 hold two by two
// matrices of sums, 4 and 5 a line of the left factor's rows, and 6 and 7 a line of two panels.
#include "lode/ops/simd/rounded/amx.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>

#define LODE_AVX512 __attribute__((target("avx512f")))

namespace lode::internal::simd {
namespace {

constexpr int64_t kSide = 16;

// The operand of `ldtilecfg`.
struct alignas(64) AmxShapes {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved = {};
  std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows = {};
};

// Shapes the registers for a strip of so many rows. That is slow, so it is done only if they
// differ; but they must be looked at, since another library may use AMX on this thread.
void ShapeRegisters(int64_t rows) {
  const auto upper = static_cast<uint8_t>(std::min(rows, kSide));
  const auto lower = static_cast<uint8_t>(rows > kSide ? rows - kSide : kSide);
  const AmxShapes wanted = {.rows = {upper, upper, lower, lower, upper, lower, kSide, kSide}};
  AmxShapes present;
  asm volatile("sttilecfg %0" : "=m"(present));
  if (std::memcmp(&present, &wanted, sizeof(wanted)) != 0)
    asm volatile("ldtilecfg %0" : : "m"(wanted));
}

// Strides are in words.
template <int kRegister>
void LoadMatrix(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2"
               :
               : "r"(from), "r"(stride), "i"(kRegister)
               : "memory");
}
// Leaves L1 to the left factor.
template <int kRegister>
void StreamMatrix(const void* from) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2"
               :
               : "r"(from), "r"(kPanel), "i"(kRegister)
               : "memory");
}
template <int kRegister>
void StoreMatrix(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)"
               :
               : "r"(to), "r"(stride), "i"(kRegister)
               : "memory");
}
template <int kRegister>
void ZeroMatrix() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kRegister));
}
template <Precision kPrecision, int kSum, int kLeft, int kRight>
void AddMatrixProduct() {
  if constexpr (kPrecision == Precision::kInt8) {  // NOLINT(bugprone-branch-clone): they differ.
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSum), "i"(kLeft), "i"(kRight));
  } else {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSum), "i"(kLeft), "i"(kRight));
  }
}

// The sums of up to 32 rows and 32 columns: the second row of registers is used if they are `tall`,
// and the second column if they are `wide`.
struct AmxTile {
  bool tall;
  bool wide;

  // Calls `body.operator()<kRegister>(row, col)` for each register of sums.
  template <class Body>
  void ForRegisters(const Body& body) const {
    body.template operator()<0>(0, 0);
    if (wide) body.template operator()<1>(0, kSide);
    if (tall) body.template operator()<2>(kSide, 0);
    if (tall && wide) body.template operator()<3>(kSide, kSide);
  }

  void Start(const float* from, int64_t stride) const {
    ForRegisters([&]<int kRegister>(int64_t row, int64_t col) {
      from == nullptr ? ZeroMatrix<kRegister>()
                      : LoadMatrix<kRegister>(from + row * stride + col, stride);
    });
  }
  void Finish(float* to, int64_t stride) const {
    ForRegisters([&]<int kRegister>(int64_t row, int64_t col) {
      StoreMatrix<kRegister>(to + row * stride + col, stride);
    });
  }

  template <Precision kPrecision>
  void Add(const Block& strip, int64_t col) const {
    const Word* a = strip.a;
    const Word* b = strip.b.FromColumn(col).data;
    const int64_t next_panel = strip.b.rows * kPanel;
    for (int64_t word = 0; word < strip.words; word += kLine) {
      if (strip.c.rows > 2) strip.ahead->Advance();
      LoadMatrix<4>(a, kLine);
      StreamMatrix<6>(b);
      AddMatrixProduct<kPrecision, 0, 4, 6>();
      if (wide) StreamMatrix<7>(b + next_panel);
      if (wide) AddMatrixProduct<kPrecision, 1, 4, 7>();
      if (tall) LoadMatrix<5>(a + kSide * kLine, kLine);
      if (tall) AddMatrixProduct<kPrecision, 2, 5, 6>();
      if (tall && wide) AddMatrixProduct<kPrecision, 3, 5, 7>();
      a += strip.a_line_step;
      b += kLine * kPanel;
    }
  }
};

constexpr int64_t kTileSide = 2 * kSide;
using TileRoom = std::array<float, kTileSide * kTileSide>;

// Calls `body(strip, tile, col, part)` for each tile, whose `part` of the result starts at `col`.
template <class Body>
void ForAmxTiles(const Block& block, const Body& body) {
  for (int64_t row = 0; row < block.c.rows; row += kTileSide) {
    const Block strip = block.Rows(row, std::min(row + kTileSide, block.c.rows));
    ShapeRegisters(strip.c.rows);
    for (int64_t col = 0; col < strip.c.cols; col += kTileSide) {
      const View<float> part = strip.c.Cols(col, std::min(col + kTileSide, strip.c.cols));
      body(strip, AmxTile{part.rows > kSide, part.cols > kSide}, col, part);
    }
  }
}

// Makes the results of a tile from its exact sums.
LODE_AVX512 void ScaleSums(const TileRoom& sums, const Block& strip, int64_t col,
                           const View<float>& part) {
  for (int64_t j = 0; j < part.cols; j += kSide) {
    const auto lanes = static_cast<__mmask16>((1 << std::min(part.cols - j, kSide)) - 1);
    const __m512 scales = _mm512_loadu_ps(strip.b.scales + col + j);
    for (int64_t r = 0; r < part.rows; ++r) {
      const __m512 sum =
          _mm512_maskz_cvtepi32_ps(lanes, _mm512_load_si512(&sums[r * kTileSide + j]));
      const __m512 start = strip.start.data == nullptr
                               ? _mm512_setzero_ps()
                               : _mm512_maskz_loadu_ps(lanes, strip.start.From(r).data + col + j);
      _mm512_mask_storeu_ps(part[r] + j, lanes, start + sum * (strip.a_scales[r] * scales));
    }
  }
}

}  // namespace

void MultiplyBfloat16OnAmx(const Block& block) {
  ForAmxTiles(block, [](const Block& strip, AmxTile tile, int64_t col, const View<float>& part) {
    Source<float> start = strip.start;
    if (start.data != nullptr) start.data += col;
    // A register is read and written in whole rows, so the last few columns go through a copy.
    alignas(64) TileRoom edge;
    const bool whole = part.cols % kSide == 0;
    const View<float> sums =
        whole ? part : View<float>{edge.data(), part.rows, part.cols, kTileSide};
    if (!whole && start.data != nullptr) {
      edge.fill(0);
      Copy(start, sums);
      start = sums;
    }
    tile.Start(start.data, start.stride);
    tile.Add<Precision::kBfloat16>(strip, col);
    tile.Finish(sums.data, sums.stride);
    if (!whole) Copy<float>(sums, part);
  });
}

void MultiplyInt8OnAmx(const Block& block) {
  ForAmxTiles(block, [](const Block& strip, AmxTile tile, int64_t col, const View<float>& part) {
    alignas(64) TileRoom sums;
    tile.Start(reinterpret_cast<const float*>(strip.b.offsets + col), 0);
    tile.Add<Precision::kInt8>(strip, col);
    tile.Finish(sums.data(), kTileSide);
    ScaleSums(sums, strip, col, part);
  });
}

}  // namespace lode::internal::simd

#undef LODE_AVX512
#endif
