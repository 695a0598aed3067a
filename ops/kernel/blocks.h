// Cutting a tensor into the blocks that an op along an axis, or along sequences, works down.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "lode/framework/fields.h"
#include "lode/framework/kernel.h"
#include "lode/framework/rule.h"
#include "lode/framework/threads.h"

namespace lode::internal {

// The opening of a rule that works along `axis` of operand 0. Returns it, counted from the front.
inline int InferAlong(Rule& rule, int axis) {
  const int along = rule.Axis(0, axis);
  if (along > 0) rule.Rowwise({0});
  return along;
}

// A level of `lod` that may count from the innermost, counted from the outermost.
inline int FromOutermost(int level, const LoD& lod) {
  return level < 0 ? level + lod.levels() : level;
}

// `level` of the LoD of operand `i`, counted from the outermost. Throws if there is none.
inline int LevelOf(const Rule& rule, int i, int level = -1) {
  const int levels = rule.lod(i).levels();
  rule.Require(levels > 0, "needs sequences, but operand ", i, ", ", rule.shape(i),
               ", has no LoD; ",
               rule.in_step(i) ? "in a step, see step.StaticSequence" : kAboutPadding);
  rule.Require(level >= -levels && level < levels, "there is no level ", level, " in a LoD of ",
               levels, " levels");
  return FromOutermost(level, rule.lod(i));
}

// The number of top-level items of operand `i`: its outermost sequences, or else its rows. Compare
// it through `Rule::Same`.
inline int64_t ItemsOf(const Rule& rule, int i) {
  rule.Require(rule.shape(i).rank() > 0, "operand ", i, " is a scalar, which has no rows");
  return rule.lod(i).levels() > 0 ? rule.lod(i).sequences(0) : rule.shape(i)[0];
}

// Declares a result that has rows like those of operand 0, in any number, under `levels` levels.
inline void ResultIsRegrouped(Rule& rule, int levels) {
  if (rule.tracing()) rule.Result(rule.shape(0).With(0, Rule::kUnknown), EmptyLoD(levels));
}

// Contiguous matrices that cover a tensor, and whose rows are the positions along an axis or in a
// sequence. A reduction turns each into one row.
class Blocks {
 public:
  // A block for each sequence, given its offsets in rows, which must outlive this.
  Blocks(absl::Span<const int64_t> offsets, int64_t width)
      : offsets_(offsets), count_(std::ssize(offsets) - 1), width_(width) {
    length_ = offsets.back() / std::max<int64_t>(count_, 1);
  }
  // A block for each position in the axes before `axis`, which may count from the end.
  Blocks(const Operand& x, int axis) {
    const Shape& shape = x.type->shape;
    if (axis < 0) axis += shape.rank();
    per_row_ = shape.Product(1, axis);
    count_ = axis == 0 ? 1 : x.rows * per_row_;
    length_ = shape[axis];
    width_ = shape.Product(axis + 1, shape.rank());
  }
  // One column of all the elements.
  explicit Blocks(const Operand& x) : length_(x.rows * x.cols) {}

  // Block `i` of a tensor that has the shape of the one that was cut.
  template <class T>
  View<T> Of(const View<T>& all, int64_t i) const {
    if (!offsets_.empty()) return all.Rows(offsets_[i], offsets_[i + 1]);
    return {At(all, i, length_ * width_), length_, width_, width_};
  }
  template <class T>
  GradientView<T> Of(const GradientView<T>& all, int64_t i) const {
    return {Of(View<T>(all), i), all.request};
  }
  // The part for block `i` of a tensor that has `rows` rows in place of each block.
  template <class T>
  T* Result(const View<T>& all, int64_t i, int64_t rows = 1) const {
    return At(all, i, rows * width_);
  }

  // Calls `body(i)` for each block that has columns, in parallel. `cycles` is for one element.
  template <class Body>
  void ForEach(int64_t cycles, const Body& body) const {
    if (width_ > 0) ParallelForEach(count_, length_ * width_ * cycles + 20, body);
  }
  // The same, calling `body(begin, end)` on ranges of blocks.
  template <class Body>
  void ForRanges(int64_t cycles, const Body& body) const {
    if (width_ > 0) ParallelFor(count_, length_ * width_ * cycles + 20, body);
  }

  // The rows of a block along an axis.
  int64_t length() const { return length_; }

 private:
  template <class T>
  T* At(const View<T>& all, int64_t i, int64_t size) const {
    return per_row_ == 1 ? all[i] : all[i / per_row_] + i % per_row_ * size;
  }

  absl::Span<const int64_t> offsets_;
  int64_t count_ = 1;
  int64_t per_row_ = 1;
  int64_t length_ = 0;  // Of sequences, the mean.
  int64_t width_ = 1;
};

// The rule and the blocks of an op that keeps its operand's shape and LoD: along an axis, or along
// the innermost sequences.
struct AlongAxis {
  int axis = 0;

  void Fields(FieldVisitor& visit) { visit("axis", axis); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    InferAlong(rule, axis);
    rule.Output(rule.shape(0), rule.lod(0));
  }
  Blocks Cut(const Operand& x) const { return {x, axis}; }
};

struct AlongSequences {
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    LevelOf(rule, 0);
    rule.Output(rule.shape(0), rule.lod(0));
  }
  static Blocks Cut(const Operand& x) {
    return {x.type->lod.Offsets(x.type->lod.levels() - 1), x.cols};
  }
};

}  // namespace lode::internal
