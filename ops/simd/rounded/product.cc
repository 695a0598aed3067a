#include "lode/ops/simd/rounded/product.h"

#include <algorithm>
#include <array>

#include "lode/framework/memory.h"
#include "lode/ops/simd/blocking.h"
#include "lode/ops/simd/one_row.h"
#include "lode/ops/simd/rounded/definition.h"

namespace lode::internal::simd {
namespace {

// A block of `b` stays in L2, with the rows of `a` that are kept.
constexpr int64_t kRightWords = int64_t{48} * 1024;
constexpr int64_t kLeftWords = int64_t{64} * 1024;
constexpr int64_t kTileWidth = 4 * kPanel;
// So few rows are bound by reading `b`, and the widest tile is their block.
constexpr int64_t kFewRows = 6;
constexpr int64_t kFewRowsWidth = 8 * kPanel;

// A tile's rows of `a` stay in L1.
constexpr int64_t kMostWords = 256;

// The most of `unit` at a time, and at least that, whose `words` each fit `room`.
int64_t Fitting(int64_t room, int64_t words, int64_t unit) {
  return std::max<int64_t>(room / (words * unit), 1) * unit;
}

// Space for the operands of any slice of up to `words` padded words. It never shrinks as a size
// grows, so a stream that has rehearsed its largest product has room for all.
class Room {
 public:
  Room(const Engine& engine, int64_t words, const View<float>& c, bool packs_right)
      : right_words_(packs_right ? std::min(RoundUp(c.cols, kPanel) * words, kRightWords) : 0),
        left_words_(std::min(c.rows * words, std::max(kLeftWords, engine.block_rows * words))),
        all_(right_words_ + left_words_ + std::min(c.rows, kLeftWords / kLine)) {}

  Word* right() const { return all_.data(); }
  Word* left() const { return right() + right_words_; }
  float* scales() const { return left() + left_words_; }

 private:
  int64_t right_words_;
  int64_t left_words_;
  Scratch<Word> all_;
};

// The product for as much of the inner dimension as a tile takes in one go.
class Slice {
 public:
  Slice(const Engine& engine, const Side& a, const RoundedRight& b, const Source<float>& start,
        const View<float>& c)
      : engine_(engine),
        a_(a),
        b_(b),
        start_(start),
        c_(c),
        words_(WordsFor(engine, a.cols())),
        padded_(RoundUp(words_, kLine)),
        width_(c.rows <= kFewRows
                   ? kFewRowsWidth
                   : EvenPart(c.cols, Fitting(kRightWords, padded_, kTileWidth), kTileWidth)),
        keeps_(c.cols > width_) {}

  void Run(const Room& room) const {
    const int64_t unit = engine_.block_rows;
    if (!keeps_ || c_.rows <= unit) return Rows(0, c_.rows, room);
    const int64_t height = EvenPart(c_.rows, Fitting(kLeftWords, padded_, unit), unit);
    for (int64_t top = 0; top < c_.rows; top += height)
      Rows(top, std::min(top + height, c_.rows), room);
  }

 private:
  // The block of `b` from `col` on, as it lies in memory.
  View<const float> RightAt(int64_t col) const {
    const int64_t cols = std::min(width_, c_.cols - col);
    if (b_.packed.data == nullptr) return b_.plain.Cols(col, col + cols).matrix;
    return {b_.packed.FromColumn(col).data, PanelCount(cols), padded_ * kPanel,
            b_.packed.rows * kPanel};
  }

  void Rows(int64_t top, int64_t bottom, const Room& room) const {
    Lookahead& ahead = Lookahead::OfThisThread();
    const bool fetches = c_.rows > kManyRows;
    const bool backwards = keeps_ && TurnAround();
    const int64_t hop = backwards ? -width_ : width_;
    const int64_t first = backwards ? (c_.cols - 1) / width_ * width_ : 0;
    const auto inside = [&](int64_t col) { return col >= 0 && col < c_.cols; };
    for (int64_t col = first; inside(col); col += hop) {
      const int64_t col_end = std::min(col + width_, c_.cols);
      RoundedPanels panels = {room.right(), padded_};
      if (b_.packed.data != nullptr) {
        panels = b_.packed.FromColumn(col);
      } else {
        PackBfloat16(engine_, b_.plain.Cols(col, col_end), padded_, room.right());
      }
      if (fetches) ahead.Clear();
      if (fetches && inside(col + hop)) ahead.Add(RightAt(col + hop));
      for (int64_t row = top, end = 0; row < bottom; row = end) {
        end = std::min(row + engine_.block_rows, bottom);
        const int64_t place = keeps_ ? row - top : 0;
        Word* left = room.left() + place * padded_;
        // A tile adds to its part of `c` again and again, which must not wait for memory.
        if (fetches)
          ahead.Add<float>(
              c_.Rows(end, std::min(end + engine_.block_rows, bottom)).Cols(col, col_end));
        if (col == first) {
          RoundLeft(engine_, a_.Rows(row, end), padded_, left, room.scales() + place);
          if (fetches) ahead.Add(a_.Rows(end, std::min(end + engine_.block_rows, c_.rows)).matrix);
        }
        const float* from = start_.data == nullptr ? nullptr : start_.From(row).data + col;
        engine_.multiply({left,
                          (end - row) * kLine,
                          room.scales() + place,
                          words_,
                          panels,
                          {from, start_.stride},
                          c_.Rows(row, end).Cols(col, col_end),
                          &ahead});
      }
    }
  }

  const Engine& engine_;
  const Side& a_;
  const RoundedRight& b_;
  const Source<float>& start_;
  const View<float>& c_;
  const int64_t words_;
  const int64_t padded_;
  const int64_t width_;  // Of a block of `b`.
  const bool keeps_;     // Whether rows meet several of those, and so are rounded once and kept.
};

// So short a call, as a stream makes for each frame, cannot afford blocking or scratch space.
void MultiplyOneRow(const Engine& engine, const View<const float>& a, const RoundedPanels& b,
                    const float* start, const View<float>& c) {
  alignas(64) std::array<Word, kMostWords> left;
  float scale = 0;
  engine.round_rows(a, kLeftPad, {left.data(), kLine, kLine}, &scale);
  const int64_t words = WordsFor(engine, a.cols);
  const auto multiply = [&](int64_t col, int64_t end) {
    engine.multiply({left.data(),
                     kLine,
                     &scale,
                     words,
                     b.FromColumn(col),
                     {start == nullptr ? nullptr : start + col, 0},
                     c.Cols(col, end),
                     nullptr});
  };
  if (words * c.cols <= kSmallFloats || !TurnAround()) return multiply(0, c.cols);
  for (int64_t col = (c.cols - 1) / kFewRowsWidth * kFewRowsWidth; col >= 0; col -= kFewRowsWidth)
    multiply(col, std::min(col + kFewRowsWidth, c.cols));
}

}  // namespace

void MultiplyRounded(const Engine& engine, const Side& a, const RoundedRight& b,
                     const Source<float>& start, const View<float>& c) {
  const int64_t depth = a.cols();
  if (depth == 0) return start.data == nullptr ? c.Fill(0) : Copy(start, c);
  const int64_t words = RoundUp(WordsFor(engine, depth), kLine);
  if (c.rows == 1 && words <= kMostWords && !a.transposed && b.packed.data != nullptr)
    return MultiplyOneRow(engine, a.matrix, b.packed, start.data, c);
  // An int8 sum is scaled once, so it cannot be cut.
  const bool whole = words <= kMostWords || engine.precision == Precision::kInt8;
  const Room room(engine, whole ? words : kMostWords, c, b.packed.data == nullptr);
  if (whole) return Slice(engine, a, b, start, c).Run(room);
  const int64_t step = EvenPart(depth, kMostWords * engine.per_word, kRun);
  for (int64_t k = 0; k < depth; k += step) {
    const int64_t end = std::min(k + step, depth);
    RoundedRight part = b;
    if (b.packed.data != nullptr) {
      part.packed.data += k / engine.per_word * kPanel;
    } else {
      part.plain = b.plain.Rows(k, end);
    }
    Slice(engine, a.Cols(k, end), part, k == 0 ? start : Source<float>(c), c).Run(room);
  }
}

}  // namespace lode::internal::simd
