#include "lode/ops/simd/rounded/packing.h"

#include <algorithm>

#include "lode/framework/memory.h"

namespace lode::internal::simd {
namespace {

// One panel, which every int8 engine reads.
void PackInt8(const Side& b, const float* scales, int64_t words, Word* panel, int32_t* offsets) {
  const Scratch<Word> rounded(kPanel * words);
  std::fill_n(rounded.data(), kPanel * words, 0);
  const int64_t depth = b.rows();
  const int64_t step = b.transposed ? 1 : b.matrix.stride;
  for (int64_t j = 0; j < b.cols(); ++j) {
    const float* from = b.Cols(j, j + 1).matrix.data;
    auto* to = reinterpret_cast<signed char*>(&rounded[j * words]);
    const float inverse = Int8Inverse(scales[j]);
    int32_t sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const auto number = static_cast<int32_t>(Int8Of(from[k * step], inverse));
      to[k] = static_cast<signed char>(number);
      sum += number;
    }
    offsets[j] = -128 * sum;
  }
  Pack({rounded.data(), kPanel, words, words}, true, panel);
}

}  // namespace

void PackBfloat16(const Engine& engine, const Side& b, int64_t words, Word* panels) {
  if (!b.transposed)
    return engine.round_columns(b.matrix, kRightPad, {panels, kPanel, words * kPanel});
  const Scratch<Word> rounded(kPanel * words);
  for (int64_t col = 0; col < b.cols(); col += kPanel) {
    const View<const float> rows = b.Cols(col, std::min(col + kPanel, b.cols())).matrix;
    engine.round_rows(rows, kRightPad, {rounded.data(), words, kLine}, nullptr);
    Pack({rounded.data(), rows.rows, words, words}, true, panels + col * words);
  }
}

void RoundLeft(const Engine& engine, const Side& a, int64_t words, Word* out, float* scales) {
  const int64_t rows = a.rows();
  if (!a.transposed)
    return engine.round_rows(a.matrix, kLeftPad, {out, kLine, rows * kLine}, scales);
  // A few lines at a time, which are still in L1 when they are transposed.
  constexpr int64_t kWords = 2 * kLine;
  const int64_t stride = RoundUp(rows, kPanel);
  const Scratch<Word> columns(kWords * stride);
  for (int64_t word = 0; word < words; word += kWords) {
    const int64_t end = std::min(word + kWords, words);
    engine.round_columns(
        a.Cols(word * engine.per_word, std::min(end * engine.per_word, a.cols())).matrix, kLeftPad,
        {columns.data(), stride, kPanel});
    Pack({columns.data(), end - word, rows, stride}, true, out + word * rows);
  }
}

PackedLayout::PackedLayout(const Engine& engine, int64_t depth, int64_t cols)
    : engine_(engine),
      words_(RoundUp(WordsFor(engine, depth), kLine)),
      cols_(RoundUp(cols, kPanel)) {}

// In int8 the scales and the offsets follow the panels.
int64_t PackedLayout::bytes() const {
  return (words_ + (engine_.precision == Precision::kInt8 ? 2 : 0)) * cols_ * 4;
}

RoundedPanels PackedLayout::In(const std::byte* packed) const {
  const auto* panels = reinterpret_cast<const Word*>(packed);
  if (engine_.precision != Precision::kInt8) return {panels, words_};
  const float* scales = panels + words_ * cols_;
  return {panels, words_, scales, reinterpret_cast<const int32_t*>(scales + cols_)};
}

void PackedLayout::Pack(const Side& b, const Side& whole, int64_t begin, int64_t end,
                        std::byte* packed) const {
  auto* panels = reinterpret_cast<Word*>(packed);
  if (engine_.precision != Precision::kInt8)
    return PackBfloat16(engine_, b.Cols(begin, end), words_, panels + begin * words_);
  float* scales = panels + words_ * cols_;
  auto* offsets = reinterpret_cast<int32_t*>(scales + cols_);
  for (int64_t col = begin; col < end; col += kPanel) {
    const int64_t last = std::min(col + kPanel, end);
    std::fill_n(scales + col, kPanel, 0);
    std::fill_n(offsets + col, kPanel, 0);
    Int8Scales(whole.Cols(col, last).matrix, /*by_rows=*/whole.transposed, scales + col);
    PackInt8(b.Cols(col, last), scales + col, words_, panels + col * words_, offsets + col);
  }
}

}  // namespace lode::internal::simd
