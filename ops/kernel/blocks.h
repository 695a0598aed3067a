// Cutting a tensor into the blocks that an op along an axis, or along sequences, works down.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"
#include "lode/framework/fields.h"
#include "lode/framework/kernel.h"
#include "lode/framework/memory.h"
#include "lode/framework/rule.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/narrow.h"
#include "lode/ops/simd/turn.h"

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
  int64_t width() const { return width_; }
  // Whether each block is one column along an axis, with rows, and these tensors can be taken by
  // `Runs`.
  template <class... Views>
  bool AreRuns(const Views&... tensors) const {
    return width_ == 1 && AreEven(tensors...);
  }
  // A matrix whose row i is what `all` has for block i.
  template <class T>
  View<T> Runs(const View<T>& all) const {
    const int64_t size = all.cols / per_row_;
    return {all.data, count_, size, per_row_ == 1 ? all.stride : size};
  }

  // A tensor that has one row in place of each block.
  template <class T>
  struct Reduced : View<T> {};

  // Calls `body(part of out, parts of inputs...)` for each block, in parallel. Those of `Reduced`
  // tensors are one row. Small blocks would leave a vector mostly empty, so the columns of many
  // are turned into those of one.
  template <class T, class Out, class Body, class... Inputs>
  void Map(int64_t cycles, const Out& out, Request request, const Body& body,
           const Inputs&... inputs) const {
    constexpr int64_t kShort = 32;
    if (length_ > kShort || width_ > simd::kNarrowest || count_ < 8 || !AreEven(out, inputs...)) {
      return ForEach(cycles, [&](int64_t i) {
        body(GradientView<T>{PartOf(out, i), request}, PartOf(inputs, i)...);
      });
    }
    const int64_t together = width_ == 1 ? 128 : 32;
    ParallelFor(count_, length_ * width_ * cycles + 2, [&](int64_t begin, int64_t end) {
      const Scratch<T> room((1 + sizeof...(inputs)) * length_ * width_ * together);
      for (; begin < end; begin += together) {
        const int64_t count = std::min(together, end - begin);
        T* next = room.data();
        const auto take = [&](int64_t size) {
          return View<T>{std::exchange(next, next + size * together), size, count, count};
        };
        const auto as_block = [&](const View<T>& turned) {
          return View<T>{turned.data, turned.rows / width_, width_ * count, width_ * count};
        };
        const auto turn = [&](const View<const T>& all) -> View<const T> {
          const View<T> turned = take(Runs(all).cols);
          simd::Transpose<T>(Runs(all).Rows(begin, begin + count), turned);
          return as_block(turned);
        };
        const View<T> to = Runs<T>(out).Rows(begin, begin + count);
        const View<T> turned = take(to.cols);
        body(GradientView<T>{as_block(turned), Request::kWrite}, turn(inputs)...);
        simd::Transpose<T>(turned, to, request == Request::kAdd);
      }
    });
  }

 private:
  template <class... Views>
  bool AreEven(const Views&... tensors) const {
    return offsets_.empty() && length_ > 0 && width_ > 0 && count_ > 1 &&
           (per_row_ == 1 || (tensors.contiguous() && ...));
  }
  template <class T>
  T* At(const View<T>& all, int64_t i, int64_t size) const {
    if (per_row_ == 1) return all[i];
    return all.contiguous() ? all.data + i * size : all[i / per_row_] + i % per_row_ * size;
  }
  template <class T>
  View<T> PartOf(const View<T>& all, int64_t i) const {
    return Of(all, i);
  }
  template <class T>
  View<T> PartOf(const Reduced<T>& all, int64_t i) const {
    return {Result<T>(all, i), 1, width_, width_};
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
