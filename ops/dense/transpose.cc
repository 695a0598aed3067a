#include "lode/ops/transpose.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/contraction.h"

namespace lode {
namespace {

std::vector<int> InOrder(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

struct PermuteOp {
  static constexpr OpTraits kTraits = {.name = "Permute",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true,
                                       .rearranges = true,
                                       .transposes = true};
  std::vector<int64_t> axes;  // From the front.

  void Fields(FieldVisitor& visit) { visit("axes", axes); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.Require(std::ranges::is_permutation(axes, InOrder(rule.shape(0).rank())) &&
                     !std::ranges::is_sorted(axes),
                 Shape(axes), " is not a new order of the axes of ", rule.shape(0));
    const bool keeps_rows = axes[0] == 0;
    if (keeps_rows) rule.Rowwise({0});
    Shape shape;
    for (const int64_t axis : axes) {
      shape = shape.Inserting(shape.rank(), rule.shape(0)[static_cast<int>(axis)]);
    }
    rule.Require(keeps_rows || rule.lod(0).levels() == 0, "axis 0 of ", rule.shape(0),
                 " has sequences and would move; drop them with WithLoD(LoD{})");
    rule.Output(shape, rule.lod(0));
    std::vector<int64_t> moved = axes;
    std::erase_if(moved, [&](int64_t axis) { return axis > 0 && rule.shape(0)[axis] == 1; });
    if (keeps_rows && std::ranges::is_sorted(moved)) rule.OutputIsView(0);
  }

  bool AsContraction(absl::Span<const Shape> shapes, internal::Contraction& form) const {
    const Shape& from = shapes[0];
    form = internal::BroadcastForm({&shapes[1]}, shapes[1]);
    for (int i = 1; i < from.rank(); ++i)
      form.axes[i - 1].strides[0] = from.Product(static_cast<int>(axes[i]) + 1, from.rank());
    return true;
  }

  // Calls `body(offset in x, offset in the result)` for each element. Both are contiguous, since a
  // permutation of a matrix that keeps its rows never gets here.
  template <class T, class Body>
  void ForElements(const Kernel<T>& k, const Body& body) const {
    const Shape& from = k.shape(0);
    const Shape& to = k.out_shape();
    const int last = to.rank() - 1;
    if (k.out().size() == 0) return;
    std::array<int64_t, Shape::kMaxRank> strides;
    for (int i = 0; i <= last; ++i) {
      strides[i] = from.Product(static_cast<int>(axes[i]) + 1, from.rank());
    }
    // Square tiles use whole cache lines on both sides.
    constexpr int64_t kTile = 16;
    const int64_t width = to[last];
    const int64_t step = strides[last];
    ParallelFor(k.out().size() / width, width + 30, [&](int64_t begin, int64_t end) {
      for (int64_t top = begin; top < end; top += kTile) {
        const int64_t lines = std::min(kTile, end - top);
        std::array<int64_t, kTile> firsts = {};
        for (int64_t line = 0; line < lines; ++line) {
          int64_t rest = top + line;
          for (int i = last - 1; i > 0; rest /= to[i--]) firsts[line] += rest % to[i] * strides[i];
          firsts[line] += rest * strides[0];
        }
        for (int64_t left = 0; left < width; left += kTile) {
          for (int64_t line = 0; line < lines; ++line) {
            for (int64_t c = left; c < std::min(left + kTile, width); ++c) {
              body(firsts[line] + c * step, (top + line) * width + c);
            }
          }
        }
      }
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForElements(k, [x = k.in(0).data, y = k.out().data](int64_t i, int64_t j) { y[j] = x[i]; });
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    if (internal::Contraction form; axes[0] == 0) {
      AsContraction({k.shape(0), k.out_shape()}, form);
      if (form.Vectorizes()) return ContractBackward(form, {0}, k.call());
    }
    ForElements(k,
                [dx = k.din(0), dy = k.dout().data](int64_t i, int64_t j) { dx.Put(0, i, dy[j]); });
  }
};

}  // namespace

Tensor Permute(const Tensor& x, absl::Span<const int> axes) {
  PermuteOp op;
  for (const int axis : axes) op.axes.push_back(axis < 0 ? axis + x.rank() : axis);
  internal::Require(x.defined() && std::ranges::is_permutation(op.axes, InOrder(x.rank())),
                    "Permute", Shape(op.axes), " is not an order of the axes of ",
                    internal::ShapeOf(x));
  return std::ranges::is_sorted(op.axes) ? x : Apply(std::move(op), {x});
}

Tensor Transpose(const Tensor& x, int first, int second) {
  const auto from_front = [&](int axis) {
    internal::Require(axis >= -x.rank() && axis < x.rank(), "Transpose", "there is no axis ", axis,
                      " in ", internal::ShapeOf(x));
    return axis < 0 ? axis + x.rank() : axis;
  };
  std::vector<int> axes = InOrder(x.rank());
  std::swap(axes[from_front(first)], axes[from_front(second)]);
  return Permute(x, axes);
}

}  // namespace lode
