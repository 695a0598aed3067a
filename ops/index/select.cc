#include "lode/ops/select.h"

#include <algorithm>
#include <functional>

#include "lode/autograd/apply.h"
#include "lode/ops/gather.h"
#include "lode/ops/index/along.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/simd/narrow.h"

namespace lode {
namespace {

using internal::Blocks;

// Operands: x and the index, which is `shared` by all blocks and columns, or shaped like the
// result.
struct GatherAlongOp {
  static constexpr OpTraits kTraits = {.name = "GatherAlong",
                                       .integers = true,
                                       .reads_inputs = {1},
                                       .reads_outputs = {},
                                       .linear = true};
  int axis = 0;
  bool shared = false;

  void Fields(FieldVisitor& visit) {
    visit("axis", axis);
    visit("shared", shared);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const int along = rule.Axis(0, axis);
    const LoD& lod = along == 0 ? rule.lod(1) : rule.Rowwise(shared ? Operands{0} : Operands{0, 1});
    rule.RequireIds(1, "the index");
    const Shape& x = rule.shape(0);
    const Shape& index = rule.shape(1);
    if (!shared) {
      rule.Require(index.rank() == x.rank() && rule.Same(index.With(along, x[along]), x),
                   "sizes differ off axis ", along, ": x is ", x, ", the index ", index);
      return rule.Output(index, lod);
    }
    Shape shape = x.Without(along);
    for (int i = 0; i < index.rank(); ++i) shape = shape.Inserting(along + i, index[i]);
    rule.Output(shape, lod);
  }

  [[noreturn]] void Refuse(const internal::Call& call, int64_t id, int64_t length) const {
    internal::Fail(call.name, "index ", id, " is out of range for axis ", axis, ", of size ",
                   length);
  }

  // Calls `body(element of source, element of result)` for each element of the result. One task has
  // all that reach an element of the source, in order.
  template <class T, class Source, class Result, class Body>
  void ForPairs(const Kernel<T>& k, View<Source> source, View<Result> result,
                const Body& body) const {
    const Blocks blocks(k.call().in(0), axis);
    const View<const int64_t> ids = k.ids(1);
    const int64_t count = shared ? ids.size() : k.shape(1)[internal::FromFront(axis, k.shape(1))];
    const auto checked = [&k, this, length = blocks.length()](int64_t id) {
      if (id < 0 || id >= length) Refuse(k.call(), id, length);
      return id;
    };
    if (blocks.AreRuns(source, result, ids)) {
      const auto pair = [&](const View<const int64_t> lists, const auto check) {
        blocks.ForRanges(1, [&](int64_t begin, int64_t end) {
          internal::simd::WithWidth(
              count, [=, from = blocks.Runs(source), to = blocks.Runs(result)](auto width) {
                for (int64_t i = begin; i < end; ++i) {
                  for (int64_t j = 0; j < width; ++j) body(from[i][check(lists[i][j])], to[i][j]);
                }
              });
        });
      };
      if (!shared) return pair(blocks.Runs(ids), checked);
      std::for_each_n(ids.data, count, checked);
      return pair({ids.data}, std::identity());
    }
    blocks.ForEach(1, [&](int64_t i) {
      const View<Source> block = blocks.Of(source, i);
      const int64_t* index = shared ? ids.data : blocks.Result(ids, i, count);
      const int64_t across = shared ? 0 : 1;
      const int64_t down = shared ? 1 : block.cols;
      Result* to = blocks.Result(result, i, count);
      for (int64_t j = count; j > 0; --j, index += down, to += block.cols) {
        for (int64_t c = 0; c < block.cols; ++c) body(block[checked(index[c * across])][c], to[c]);
      }
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForPairs(k, k.in(0), k.out(), [](const T& x, T& y) { y = x; });
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.din(0)) ForPairs(k, k.din(0).Zeroed(), k.dout(), [](T& dx, const T& dy) { dx += dy; });
  }
};

struct OneHotOp {
  static constexpr OpTraits kTraits = {.name = "OneHot", .integers = true};
  int64_t classes = 0;
  DType dtype = DType::kFloat32;

  void Fields(FieldVisitor& visit) {
    visit("classes", classes);
    visit("dtype", dtype);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const LoD& lod = rule.Rowwise({0});
    rule.RequireIds(0, "the ids");
    rule.Require(classes >= 0, "the number of classes, ", classes, ", is negative");
    rule.Output(rule.shape(0).Inserting(rule.shape(0).rank(), classes), lod, dtype);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    internal::WithElement(dtype, [&]<class To>() {
      const View<const int64_t> ids = k.ids(0);
      const View<To> out = Kernel<To>(k.call()).out();
      ParallelForEach(ids.rows, ids.cols * (classes + 5), [&](int64_t r) {
        std::fill_n(out[r], ids.cols * classes, To{0});
        for (int64_t c = 0; c < ids.cols; ++c) {
          k.Require(ids[r][c] >= 0 && ids[r][c] < classes, "the id ", ids[r][c], " in row ", r,
                    " is out of range for ", classes, " classes");
          out[r][c * classes + ids[r][c]] = 1;
        }
      });
    });
  }
};

}  // namespace

Tensor Gather(const Tensor& x, const Tensor& index, int axis) {
  if (axis == 0 || axis == -x.rank()) return Gather(x, index);
  return Apply(GatherAlongOp{axis, true}, {x, index});
}

Tensor GatherAlong(const Tensor& x, const Tensor& index, int axis) {
  return Apply(GatherAlongOp{axis, false}, {x, index});
}

Tensor OneHot(const Tensor& ids, int64_t classes, DType dtype) {
  return Apply(OneHotOp{classes, dtype}, {ids});
}

}  // namespace lode
