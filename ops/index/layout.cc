#include "lode/ops/layout.h"

#include <algorithm>
#include <cmath>

#include "lode/autograd/apply.h"
#include "lode/ops/index/along.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/kernel/rows.h"

namespace lode {
namespace {

using internal::Access;
using internal::Along;
using internal::CopyRows;
using internal::FromFront;
using internal::ShapeOf;

struct ConcatOp {
  static constexpr OpTraits kTraits = {.name = "Concat",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true,
                                       .joins = true,
                                       .rearranges = true};
  int axis = 0;

  void Fields(FieldVisitor& visit) { visit("axis", axis); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    const int along = rule.Axis(0, axis);
    LoD lod = along > 0 ? rule.Rowwise(Operands::All()) : LoD();
    rule.SameDType(Operands::All());
    const Shape& first = rule.shape(0);
    Shape joined = first;
    int64_t total = 0;
    bool known = true;
    std::vector<LoD> lods;
    for (int i = 0; i < rule.size(); ++i) {
      const Shape& shape = rule.shape(i);
      rule.Require(
          shape.rank() == first.rank() && rule.Same(shape.With(along, first[along]), first),
          "sizes differ off axis ", along, ": operand 0 is ", first, ", operand ", i, " is ",
          shape);
      for (int other = 0; other < shape.rank(); ++other) {
        if (joined[other] == Rule::kUnknown) joined = joined.With(other, shape[other]);
      }
      known &= shape[along] != Rule::kUnknown;
      rule.Require(!__builtin_add_overflow(total, shape[along], &total), "the size overflows");
      if (along > 0) continue;
      rule.Require(rule.lod(i).levels() == rule.lod(0).levels(), "operand 0 has ",
                   rule.lod(0).levels(), " LoD levels, but operand ", i, " has ",
                   rule.lod(i).levels());
      lods.push_back(rule.lod(i));
    }
    rule.Output(joined.With(along, known ? total : Rule::kUnknown),
                along > 0 ? lod : internal::Join(lods));
  }

  // Calls `part(i, range, own)` for each operand, with the range of `whole` that is its. `own`
  // gives the same part of a tensor like that operand.
  template <class T, class U, class Part>
  void ForParts(const Kernel<T>& k, View<U> whole, const Part& part) const {
    const int along = FromFront(axis, k.out_shape());
    const auto in_rows = [&](int64_t first, int64_t count) {
      const auto band = [=](auto all) {
        return all.Rows(first, std::min(first + count, all.rows));
      };
      for (int64_t begin = 0, i = 0; i < k.size(); ++i) {
        const Shape& shape = k.shape(static_cast<int>(i));
        const int64_t end = begin + shape[along];
        part(static_cast<int>(i), band(Along(whole, k.out_shape(), along, begin, end)),
             [&](auto all) { return band(Along(all, shape, along)); });
        begin = end;
      }
    };
    // Side by side, the operands take turns at rows that stay in the cache.
    constexpr int64_t kInCache = 4096;
    if (along == 0 || whole.size() <= kInCache) return in_rows(0, INT64_MAX);
    const View<U> all = Along(whole, k.out_shape(), along);
    const int64_t height = kInCache / all.cols + 1;
    ParallelForEach((all.rows - 1) / height + 1, 2 * height * all.cols,
                    [&](int64_t i) { in_rows(i * height, height); });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForParts(k, k.out(), [&](int i, View<T> to, auto own) { CopyRows<T>(own(k.in(i)), to); });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    ForParts(k, k.dout(), [&](int i, View<const T> from, auto own) {
      if (k.din(i)) CopyRows<T>(from, own(View<T>(k.din(i))), k.din(i).add());
    });
  }
};

// Operand 1, a single row, once for each row of operand 0.
struct RepeatRowOp {
  static constexpr OpTraits kTraits = {.name = "RepeatRow",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .constant = {0},
                                       .linear = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const LoD& lod = rule.Rowwise({0});
    rule.SameDType({1});
    rule.Require(rule.shape(0).rank() > 0 && rule.shape(1).rank() > 1 && rule.shape(1)[0] == 1,
                 "cannot repeat ", rule.shape(1), " for each row of ", rule.shape(0));
    rule.Output(rule.shape(1).With(0, rule.shape(0)[0]), lod);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    CopyRows<T>({k.in(1).data, 0}, k.out());
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.din(1)) internal::SumRows(k.dout(), k.din(1).data, k.din(1).add());
  }
};

// The kernels of an op that only changes the shape.
struct Reshaping {
  bool AsContraction(absl::Span<const Shape> shapes, internal::Contraction& form) const {
    form = internal::BroadcastForm({&shapes[1]}, shapes[1]);
    return true;
  }

  // This runs only where a view will not do, which is row by row inside a recurrence.
  template <class T>
  void Forward(const Kernel<T>& k) const {
    CopyRows<T>(k.in(0), k.out());
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    if (dx)
      CopyRows<T>({k.dout().data, k.dout().cols == dx.cols ? k.dout().stride : dx.cols}, dx,
                  dx.add());
  }
};

struct ReshapeOp : Reshaping {
  static constexpr OpTraits kTraits = {.name = "Reshape",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true,
                                       .rearranges = true};
  Shape shape;

  void Fields(FieldVisitor& visit) { visit("shape", shape); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const Shape& from = rule.shape(0);
    const auto free = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
    const bool has_free = free < shape.rank();
    Shape to = has_free ? shape.With(free, 1) : shape;
    rule.Require(std::ranges::all_of(to, [](int64_t size) { return size >= 0; }), shape,
                 " may have one size of -1, and no other negative one");
    const int64_t fixed = internal::CheckedElements(to);
    const auto cols = [](const Shape& sizes) {
      return internal::ProductOfSizes(sizes, 1, sizes.rank());
    };
    const auto elements = [](const Shape& sizes) {
      return internal::ProductOfSizes(sizes, 0, sizes.rank());
    };
    // Working by the row keeps -1 unambiguous when there are no rows. If an unknown size leaves it
    // open whether the rows stay, they do where sequences require it.
    const bool has_sequences = rule.in_step(0) || rule.lod(0).levels() > 0;
    const auto keeps = [&](int64_t had, int64_t has) {
      return had == Rule::kUnknown ? has_sequences && rule.Same(had, has) : had == has;
    };
    const bool ranked = from.rank() > 0 && to.rank() > 0;
    const bool same_rows = ranked && (free == 0 ? keeps(cols(from), fixed) : keeps(from[0], to[0]));
    if (has_free && free == 0 && same_rows) {
      to = to.With(0, from[0]);
    } else if (has_free) {
      const int64_t have = same_rows ? cols(from) : elements(from);
      const int64_t rest = same_rows ? to.cols() : fixed;
      to = to.With(free, rest == 0 ? 0 : have == Rule::kUnknown ? have : have / rest);
    }
    const bool rowwise =
        same_rows && rule.Same(cols(to), cols(from)) && (free == 0 || !rule.in_step(0));
    const LoD lod = rowwise ? rule.Rowwise({0}) : LoD();
    rule.Require(rule.Same(elements(to), elements(from)), from, " does not fit the shape ", shape);
    rule.Require(rowwise || rule.lod(0).levels() == 0, "turning ", from, " into ", shape,
                 " changes the rows that the LoD counts; use SequenceReshape, or WithLoD(LoD{})");
    rule.Output(to, lod);
    rule.OutputIsView(0);
  }
};

// Puts in an axis of size 1, or takes one out.
template <bool kAdds>
struct UnitAxisOp : Reshaping {
  static constexpr OpTraits kTraits = {.name = kAdds ? "Unsqueeze" : "Squeeze",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true,
                                       .rearranges = true};
  int axis = 0;

  void Fields(FieldVisitor& visit) { visit("axis", axis); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const Shape& x = rule.shape(0);
    const int along = !kAdds ? rule.Axis(0, axis) : axis < 0 ? axis + x.rank() + 1 : axis;
    rule.Require(along >= 0 && along <= x.rank(), "there is no place for axis ", axis, " in ", x);
    const LoD lod = along > 0 ? rule.Rowwise({0}) : LoD();
    rule.Require(along > 0 || !rule.in_step(0),
                 "axis 0 of a step tensor is the live sequences, and must stay where it is");
    rule.Require(kAdds || rule.Same(x[along], 1), "axis ", axis, " of ", x,
                 " does not have size 1");
    rule.Require(along > 0 || rule.lod(0).levels() == 0, "axis 0 of ", x,
                 " has sequences, and must stay where it is; drop them with WithLoD(LoD{})");
    rule.Output(kAdds ? x.Inserting(along, 1) : x.Without(along), lod);
    rule.OutputIsView(0);
  }
};

struct StackOp {
  static constexpr OpTraits kTraits = {.name = "Stack", .rearranges = true};
  int axis = 1;

  void Fields(FieldVisitor& visit) { visit("axis", axis); }

  Tensor Compose(absl::Span<const Tensor> parts) const {
    internal::Require(!parts.empty(), "Stack", "needs at least one tensor");
    const Shape& shape = ShapeOf(parts[0]);
    const int along = axis < 0 ? axis + shape.rank() + 1 : axis;
    internal::Require(along >= 0 && along <= shape.rank(), "Stack", "there is no place for axis ",
                      axis, " in ", shape);
    const bool in_step = std::ranges::any_of(parts, Access::IsSymbol);
    std::vector<Tensor> slabs;
    for (const Tensor& part : parts) {
      const Shape& own = ShapeOf(part);
      internal::Require(along > 0 || (!in_step && part.lod().levels() == 0), "Stack", "axis 0 of ",
                        own, " has sequences and would move; stack along axis 1, or use Concat");
      // `Concat` compares the sizes that are not known yet.
      const bool open =
          (Access::OriginOf(part).open_axes | Access::OriginOf(parts[0]).open_axes) != 0;
      const Shape expected = in_step && shape.rank() > 0 ? shape.With(0, own.rows()) : shape;
      internal::Require(open ? own.rank() == shape.rank() : own == expected, "Stack",
                        "the shapes differ: operand 0 is ", shape, ", operand ", slabs.size(),
                        " is ", own);
      slabs.push_back(Unsqueeze(part, along));
    }
    return Concat(slabs, along);
  }
};

}  // namespace

Tensor Concat(absl::Span<const Tensor> parts, int axis) {
  const auto step = std::ranges::find_if(parts, Access::IsSymbol);
  const auto is_one_row = [](const Tensor& part) {
    return !Access::IsSymbol(part) && part.rank() > 1 && ShapeOf(part)[0] == 1;
  };
  if (step == parts.end() || std::ranges::none_of(parts, is_one_row))
    return Apply(ConcatOp{axis}, parts);
  std::vector<Tensor> lined_up;
  for (const Tensor& part : parts) {
    lined_up.push_back(is_one_row(part) ? Apply(RepeatRowOp{}, {*step, part}) : part);
  }
  return Apply(ConcatOp{axis}, lined_up);
}

Tensor Stack(absl::Span<const Tensor> parts, int axis) { return Apply(StackOp{axis}, parts); }

Tensor internal::ArangeOf(int64_t begin, int64_t end, int64_t step) {
  Require(step != 0, "Arange", "the step is 0");
  const bool empty = step > 0 ? begin >= end : begin <= end;
  const auto first = static_cast<uint64_t>(begin);
  const auto hop = static_cast<uint64_t>(step);
  const uint64_t count = empty      ? 0
                         : step > 0 ? (end - first - 1) / hop + 1
                                    : (first - end - 1) / -hop + 1;
  Require(count < uint64_t{1} << 60, "Arange", "there are too many numbers from ", begin, " to ",
          end);
  return Tensor::Generate<int64_t>({count}, [&](absl::Span<int64_t> values) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int64_t>(first + i * hop);
  });
}

Tensor internal::ArangeOf(double begin, double end, double step) {
  const double count = std::max(std::ceil((end - begin) / step), 0.0);
  Require(step != 0 && count < 0x1p60, "Arange", "cannot count from ", begin, " to ", end,
          " in steps of ", step);
  return Tensor::Generate<float>({static_cast<int64_t>(count)}, [&](absl::Span<float> values) {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = static_cast<float>(begin + static_cast<double>(i) * step);
  });
}

Tensor Reshape(const Tensor& x, const Shape& shape) { return Apply(ReshapeOp{{}, shape}, {x}); }

Tensor Unsqueeze(const Tensor& x, int axis) { return Apply(UnitAxisOp<true>{{}, axis}, {x}); }

Tensor Squeeze(const Tensor& x, int axis) { return Apply(UnitAxisOp<false>{{}, axis}, {x}); }

int internal::AxisOf(const Tensor& x, int axis, std::string_view who) {
  Require(axis >= -x.rank() && axis < x.rank(), who, "there is no axis ", axis, " in ", ShapeOf(x));
  return FromFront(axis, ShapeOf(x));
}

internal::Op internal::RepeatRowsOp() { return Op::Of(RepeatRowOp{}); }

}  // namespace lode
