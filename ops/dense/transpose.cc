#include "lode/ops/transpose.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/turn.h"

namespace lode {
namespace {

namespace simd = internal::simd;

std::vector<int> InOrder(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// One axis of a result: its size, and its strides in the operand and in the result.
struct Moved {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

// Writes or adds `x`, whose rows are shaped as those of `shape`, with its axes in that order. Two
// of them are a matrix that is copied or transposed whole, and the others are loops around that.
template <class T>
void Rearrange(View<const T> x, const Shape& shape, absl::Span<const int64_t> order, T* out,
               bool add) {
  if (x.size() == 0) return;
  std::array<Moved, Shape::kMaxRank + 1> axes;  // The result's innermost first.
  int count = 0;
  for (int64_t i = std::ssize(order) - 1, to = 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    const Moved own = {axis == 0 ? x.rows : shape[axis], shape.Product(axis + 1, shape.rank()), to};
    to *= own.size;
    if (count > 0 && own.from == axes[count - 1].from * axes[count - 1].size) {
      axes[count - 1].size *= own.size;
    } else if (own.size > 1) {
      axes[count++] = own;
    }
  }
  const Moved inner = axes[0];
  const bool transposes = inner.from > 1;
  if (transposes) std::swap(axes[1], *std::ranges::find(axes, 1, &Moved::from));
  const Moved outer = axes[1];
  // A large matrix is cut along its longer side, for the threads.
  const int64_t size = inner.size * outer.size;
  const bool across = transposes && inner.size > outer.size;
  const int64_t whole = across ? inner.size : outer.size;
  const int64_t piece = std::max<int64_t>(32'768 / (size / whole) / 64 * 64, 64);
  const int64_t pieces = (whole - 1) / piece + 1;
  ParallelForEach(x.size() / size * pieces, 2 * size / pieces + 30, [&](int64_t task) {
    const Moved& cut = across ? inner : outer;
    const int64_t first = pieces > 1 ? task % pieces * piece : 0;
    const T* from = x.data + first * cut.from;
    T* to = out + first * cut.to;
    int64_t rest = pieces > 1 ? task / pieces : task;
    for (int i = 2; i < count; ++i) {
      const int64_t position =
          i + 1 < count ? std::exchange(rest, rest / axes[i].size) % axes[i].size : rest;
      from += position * axes[i].from;
      to += position * axes[i].to;
    }
    const int64_t rows = across ? outer.size : std::min(piece, whole - first);
    const int64_t cols = across ? std::min(piece, whole - first) : inner.size;
    const View<T> part = {to, rows, cols, outer.to};
    transposes ? simd::Transpose<T>({from, cols, rows, inner.from}, part, add)
               : simd::Copy<T>({from, outer.from}, part, add);
  });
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

  // Both tensors are contiguous, since a permutation of a matrix that keeps its rows never gets
  // here.
  template <class T>
  void Forward(const Kernel<T>& k) const {
    Rearrange(k.in(0), k.shape(0), axes, k.out().data, false);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    std::array<int64_t, Shape::kMaxRank> back;
    for (size_t i = 0; i < axes.size(); ++i) back[axes[i]] = static_cast<int64_t>(i);
    Rearrange(k.dout(), k.out_shape(), {back.data(), axes.size()}, k.din(0).data, k.din(0).add());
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
