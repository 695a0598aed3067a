// The ways that processors have to multiply in bfloat16 or in int8. All the engines of a precision
// give the bits of definition.h.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/framework/precision.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/lookahead.h"
#include "lode/ops/simd/pack.h"

namespace lode::internal::simd {

// 32 bits that hold one, two or four elements of the inner dimension. They are moved as floats.
using Word = float;

// A cache line of words. The inner dimension is padded to whole lines.
inline constexpr int64_t kLine = kPanel;

// Where a matrix of words goes: line i of row r is at `data + r * row_step + i * line_step`.
struct Lines {
  Word* data;
  int64_t row_step;
  int64_t line_step;

  Word* At(int64_t row, int64_t line) const { return data + row * row_step + line * line_step; }
};

// A right-hand factor, as panels of `rows` words; see pack.h.
struct RoundedPanels {
  const Word* data = nullptr;
  int64_t rows = 0;
  // In int8, for each column: its scale, and -128 times its sum.
  const float* scales = nullptr;
  const int32_t* offsets = nullptr;

  RoundedPanels FromColumn(int64_t col) const {
    if (scales == nullptr) return {data + col * rows, rows};
    return {data + col * rows, rows, scales + col, offsets + col};
  }
};

// c = start + a b, for a few rows. The rows of `a` are a line apart.
struct Block {
  const Word* a;
  int64_t a_line_step;
  const float* a_scales;  // In int8.
  int64_t words;          // Of the inner dimension; an even number.
  RoundedPanels b;
  Source<float> start;  // Null for zeros.
  View<float> c;
  Lookahead* ahead;  // Used only if there are more than two rows.

  Block Rows(int64_t begin, int64_t end) const {
    Block part = *this;
    part.a += begin * kLine;
    part.a_scales += begin;
    if (start.data != nullptr) part.start = start.From(begin);
    part.c = c.Rows(begin, end);
    return part;
  }
};

struct Engine {
  const char* name;
  Precision precision;
  int64_t per_word;    // Elements.
  int64_t block_rows;  // The most that a block has: whole tiles, and whole panels.
  // Whether the processor has the instructions, and they are its fastest. It may ask the system.
  bool (*usable)();

  // Turn each row of `x`, or each column, into words, and fill their last line with `pad`. The
  // words of a column go down a column of `out`. An int8 engine rounds only the rows of a left
  // factor, and gives their `scales`.
  void (*round_rows)(const View<const float>& x, float pad, const Lines& out, float* scales);
  void (*round_columns)(const View<const float>& x, float pad, const Lines& out);
  void (*multiply)(const Block& block);
};

// The fastest engine for bfloat16 or int8 that is usable, and that gives the definition's bits on a
// small product. The first call chooses it.
const Engine& EngineFor(Precision precision);

// Those that Highway's present target has, fastest first. The last needs nothing beyond the target.
std::vector<const Engine*> EnginesOf(Precision precision);
// The first of `engines` that passes those two tests, or the last.
const Engine& ChooseEngine(const std::vector<const Engine*>& engines);
// For tests and benchmarks: makes `EngineFor` return this one. After null it chooses again.
void SetEngine(Precision precision, const Engine* engine);

// What `EnginesOf` gives, from the files that have the kernels.
std::vector<const Engine*> Bfloat16Engines();
std::vector<const Engine*> Int8Engines();

}  // namespace lode::internal::simd
