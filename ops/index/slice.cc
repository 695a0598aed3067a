// The ops that take evenly spaced positions of an axis.
#include <algorithm>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/ops/index/along.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"

namespace lode {
namespace {

using internal::Access;
using internal::Along;
using internal::CopyRows;
using internal::FromFront;
using internal::ShapeOf;

// The positions `first`, `first + step`, ... of an axis of the operand, which the result has.
struct Spaced {
  int axis;
  int64_t first;
  int64_t step;

  // Calls `body(part of whole, part of taken, whether its rows are reversed)` on matrices of one
  // size that cover `taken`.
  template <class T, class Whole, class Taken, class Body>
  void ForParts(const Kernel<T>& k, View<Whole> whole, View<Taken> taken, const Body& body) const {
    const Shape& shape = k.shape(0);
    const int along = FromFront(axis, shape);
    const int64_t count = k.out_shape()[along];
    if (taken.size() == 0) return;
    taken = Along(taken, k.out_shape(), along);
    if (step == 1 || count == 1)
      return body(Along(whole, shape, along, first, first + count), taken, false);
    if (along == 0)
      return body(View<Whole>{whole[first], count, whole.cols, step * whole.stride}, taken, false);
    const int64_t length = shape[along];
    whole = Along(whole, shape, along);
    const int64_t width = whole.cols / length;
    if (width == 1 && step == -1) return body(whole, taken, /*reversed=*/true);
    // The longer way is the rows of the parts, and that is all of them if they are evenly spaced.
    const auto spaced = [&](int64_t begin, int64_t rows) {
      body(View<Whole>{whole[begin] + first * width, rows * count, width, step * width},
           View<Taken>{taken[begin], rows * count, width, width}, false);
    };
    if (count * step == length && whole.contiguous() && taken.contiguous())
      return spaced(0, taken.rows);
    if (count * width > 16 && count > 4)
      return ParallelForEach(taken.rows, 2 * taken.cols + 20, [&](int64_t r) { spaced(r, 1); });
    constexpr int64_t kInCache = 4096;
    const int64_t height = kInCache / whole.cols + 1;
    ParallelForEach((taken.rows - 1) / height + 1, height * taken.cols, [&](int64_t part) {
      const int64_t end = std::min((part + 1) * height, taken.rows);
      for (int64_t i = 0, at = first * width; i < count; ++i, at += step * width) {
        body(whole.Rows(part * height, end).Cols(at, at + width),
             taken.Rows(part * height, end).Cols(i * width, (i + 1) * width), false);
      }
    });
  }

  template <class T>
  static void Move(View<const T> from, View<T> to, bool reversed, bool add) {
    if (!reversed) return CopyRows<T>(from, to, add);
    ParallelFor(to.rows, to.cols + 1, [&](int64_t begin, int64_t end) {
      internal::simd::Reverse(from.Rows(begin, end), to.Rows(begin, end), add);
    });
  }

  template <class T>
  void Take(const Kernel<T>& k) const {
    ForParts(k, k.in(0), k.out(),
             [](View<const T> x, View<T> y, bool reversed) { Move(x, y, reversed, false); });
  }

  template <class T>
  void GiveBack(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const GradientView<T> all = k.din(0);
    const View<T> to = k.dout().size() == all.size() ? View<T>(all) : all.Zeroed();
    ForParts(k, to, k.dout(), [&](View<T> dx, View<const T> dy, bool reversed) {
      Move(dy, dx, reversed, all.add());
    });
  }
};

constexpr OpTraits TraitsOfTaking(std::string_view name) {
  return {.name = name,
          .integers = true,
          .reads_inputs = {},
          .reads_outputs = {},
          .linear = true,
          .rearranges = true};
}

struct SliceOp {
  static constexpr OpTraits kTraits = TraitsOfTaking("Slice");
  int64_t begin = 0;
  int64_t end = 0;
  int axis = 0;
  int64_t step = 1;

  void Fields(FieldVisitor& visit) {
    visit("begin", begin);
    visit("end", end);
    visit("axis", axis);
    visit.Later("step", step, 1);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const int along = rule.Axis(0, axis);
    const LoD lod = along > 0 ? rule.Rowwise({0}) : LoD();
    const Shape& shape = rule.shape(0);
    rule.Require(step > 0, "the step is ", step,
                 ", but must be positive; to go backwards use Flip");
    const auto count = [&](int64_t length) { return length == 0 ? 0 : (length - 1) / step + 1; };
    if (shape[along] == Rule::kUnknown) {
      const bool fixed = (begin < 0) == (end < 0);  // Both count from the same end.
      rule.Require(!fixed || begin <= end, "[", begin, ", ", end, ") is not a range");
      return rule.Output(shape.With(along, fixed ? count(end - begin) : Rule::kUnknown), lod);
    }
    const int64_t first = FromStart(begin, shape[along]);
    const int64_t last = FromStart(end, shape[along]);
    rule.Require(0 <= first && first <= last && last <= shape[along], "[", begin, ", ", end,
                 ") is not a range of axis ", along, " of ", shape);
    rule.Output(shape.With(along, count(last - first)), lod);
    const int64_t stride = internal::ProductOfSizes(shape, along + 1, shape.rank());
    if (along <= 1 && stride != Rule::kUnknown && step == 1) rule.OutputIsView(first * stride);
  }

  static int64_t FromStart(int64_t position, int64_t size) {
    return position < 0 ? position + size : position;
  }
  Spaced Positions(const Shape& x) const {
    return {axis, FromStart(begin, x[FromFront(axis, x)]), step};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Positions(k.shape(0)).Take(k);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    Positions(k.shape(0)).GiveBack(k);
  }
};

struct FlipOp {
  static constexpr OpTraits kTraits = TraitsOfTaking("Flip");
  int axis = 0;

  void Fields(FieldVisitor& visit) { visit("axis", axis); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const int along = rule.Axis(0, axis);
    rule.Require(along > 0 || rule.lod(0).levels() == 0, "axis 0 of ", rule.shape(0),
                 " has sequences; use SequenceReverse, or drop them with WithLoD(LoD{})");
    rule.Output(rule.shape(0), along > 0 ? rule.Rowwise({0}) : LoD());
  }

  Spaced Positions(const Shape& x) const { return {axis, x[FromFront(axis, x)] - 1, -1}; }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Positions(k.shape(0)).Take(k);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    Positions(k.shape(0)).GiveBack(k);
  }
};

// One of `parts` equal slices.
struct SplitOp {
  static constexpr OpTraits kTraits = {.name = "Split", .rearranges = true};
  int64_t part = 0;
  int64_t parts = 1;
  int axis = 1;

  void Fields(FieldVisitor& visit) {
    visit("part", part);
    visit("parts", parts);
    visit("axis", axis);
  }

  Tensor Compose(absl::Span<const Tensor> inputs) const {
    internal::Require(inputs.size() == 1, kTraits.name, "cannot take ", inputs.size(), " operands");
    const Tensor& x = inputs[0];
    const int along = internal::AxisOf(x, axis, kTraits.name);
    const bool unknown = internal::SizesOf(x)[along] == Rule::kUnknown;
    if (unknown && internal::TypesOnly::Active()) {
      internal::Require(part >= 0 && part < parts, kTraits.name, "there is no part ", part, " of ",
                        parts);
      return along == 0 ? x.WithLoD({}) : x;
    }
    const int64_t size = x.dim(along);
    internal::Require(part >= 0 && part < parts && size % parts == 0, kTraits.name, "axis ", axis,
                      " of ", ShapeOf(x), " does not divide into ", parts, " equal parts");
    return Slice(x, size / parts * part, size / parts * (part + 1), axis);
  }
};

}  // namespace

Tensor Slice(const Tensor& x, int64_t begin, int64_t end, int axis, int64_t step) {
  return Apply(SliceOp{begin, end, axis, step}, {x});
}

Tensor Flip(const Tensor& x, int axis) { return Apply(FlipOp{axis}, {x}); }

std::vector<Tensor> Split(const Tensor& x, int64_t parts, int axis) {
  const bool open = (Access::OriginOf(x).open_axes >> internal::AxisOf(x, axis, "Split") & 1) != 0;
  std::vector<Tensor> slices;
  do {
    const SplitOp op = {std::ssize(slices), parts, axis};
    slices.push_back(open ? Apply(op, {x}) : op.Compose({x}));
  } while (std::ssize(slices) < parts);
  return slices;
}

std::vector<Tensor> Split(const Tensor& x, absl::Span<const int64_t> sizes, int axis) {
  const int64_t total = x.dim(internal::AxisOf(x, axis, "Split"));
  std::vector<Tensor> slices;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - begin) break;
    slices.push_back(Slice(x, begin, begin + size, axis));
    begin += size;
  }
  internal::Require(slices.size() == sizes.size() && begin == total, "Split", "axis ", axis, " of ",
                    ShapeOf(x), " does not divide into the sizes ", Shape(sizes));
  return slices;
}

}  // namespace lode
