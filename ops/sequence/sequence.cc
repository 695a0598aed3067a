#include "lode/ops/sequence.h"

#include <type_traits>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"

namespace lode {
namespace {

using internal::FromOutermost;
using internal::LevelOf;
using internal::LoDOf;
using Inputs = absl::Span<const Tensor>;
using Offsets = absl::Span<const int64_t>;

// Builds new sequences for `level` out of distinct children of its sequences in some tensors. The
// levels above stay as the first has them.
class Regrouping {
 public:
  Regrouping(Inputs sources, int level)
      : outer_(LoDOf(sources[0]).Outer(level)), children_(sources, level + 1) {
    offsets_.reserve(LoDOf(sources[0]).sequences(level) + 1);
  }

  void Take(int64_t begin, int64_t end, int source = 0) {
    children_.Take(begin, end, source);
    count_ += end - begin;
  }
  void EndSequence() { offsets_.push_back(count_); }
  Tensor Finish() { return children_.Finish(outer_.Nest(LoD::FromOffsets({std::move(offsets_)}))); }

 private:
  LoD outer_;
  internal::Taking children_;
  int64_t count_ = 0;
  std::vector<int64_t> offsets_ = {0};
};

bool HasOneColumn(const Rule& rule, int i) {
  return rule.Same(internal::ProductOfSizes(rule.shape(i), 1, rule.shape(i).rank()), 1);
}

struct ReverseOp {
  static constexpr OpTraits kTraits = {.name = "SequenceReverse", .linear = true};
  int level = 0;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    LevelOf(rule, 0, level);
    internal::ResultIsRegrouped(rule, rule.lod(0).levels());
  }

  Tensor Expand(Inputs inputs) const {
    const LoD& lod = LoDOf(inputs[0]);
    const int own = FromOutermost(level, lod);
    const Offsets offsets = lod.Offsets(own);
    internal::Taking result(inputs, own + 1);
    for (size_t s = 0; s + 1 < offsets.size(); ++s)
      result.TakeBackwards(offsets[s], offsets[s + 1]);
    return result.Finish(lod.Outer(own + 1));
  }
};

struct ConcatOp {
  static constexpr OpTraits kTraits = {.name = "SequenceConcat", .linear = true};
  int level = 0;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.PerSequence(Operands::All());
    rule.SameDType(Operands::All());
    const int own = LevelOf(rule, 0, level);
    const LoD& first = rule.lod(0);
    for (int i = 1; i < rule.size(); ++i) {
      const LoD& lod = rule.lod(i);
      rule.Require(lod.levels() == first.levels() &&
                       rule.Same(lod.sequences(own), first.sequences(own)) &&
                       rule.Same(lod.Outer(own), first.Outer(own)),
                   "the sequences of level ", own, " do not pair up: operand 0 has ", first,
                   ", operand ", i, " has ", lod);
      rule.Require(rule.Same(rule.shape(i).Without(0), rule.shape(0).Without(0)),
                   "the rows differ: operand 0 is ", rule.shape(0), ", operand ", i, " is ",
                   rule.shape(i));
    }
    internal::ResultIsRegrouped(rule, rule.lod(0).levels());
  }

  Tensor Expand(Inputs parts) const {
    const int own = FromOutermost(level, LoDOf(parts[0]));
    std::vector<Offsets> offsets;
    for (const Tensor& part : parts) offsets.push_back(LoDOf(part).Offsets(own));
    Regrouping result(parts, own);
    for (size_t s = 0; s + 1 < offsets[0].size(); ++s) {
      for (int i = 0; i < std::ssize(parts); ++i) result.Take(offsets[i][s], offsets[i][s + 1], i);
      result.EndSequence();
    }
    return result.Finish();
  }
};

struct SliceOp {
  static constexpr OpTraits kTraits = {.name = "SequenceSlice", .linear = true};
  int level = 0;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    rule.PerSequence(Operands::All());
    const int own = LevelOf(rule, 0, level);
    const Offsets offsets = rule.lod(0).Offsets(own);
    const int64_t count = rule.lod(0).sequences(own);
    for (const auto& [i, name] : {std::pair(1, "the starts"), {2, "the lengths"}}) {
      rule.RequireIds(i, name);
      rule.Require(rule.Same(rule.shape(i), Shape{count}), name, " are ", rule.shape(i),
                   ", but there are ", count, " sequences");
    }
    internal::ResultIsRegrouped(rule, rule.lod(0).levels());
    if (!rule.has_values(1) || !rule.has_values(2)) return;
    const absl::Span<const int64_t> starts = rule.values<int64_t>(1);
    const absl::Span<const int64_t> lengths = rule.values<int64_t>(2);
    for (int64_t s = 0; s < count; ++s) {
      const int64_t start = starts[s];
      const int64_t length = lengths[s];
      const int64_t size = offsets[s + 1] - offsets[s];
      rule.Require(start >= 0 && length >= 0 && start <= size && length <= size - start,
                   "sequence ", s, " has length ", size, ", so it has no slice of length ", length,
                   " from ", start);
    }
  }

  Tensor Expand(Inputs inputs) const {
    const LoD& lod = LoDOf(inputs[0]);
    const int own = FromOutermost(level, lod);
    const Offsets offsets = lod.Offsets(own);
    const absl::Span<const int64_t> starts = inputs[1].data<int64_t>();
    const absl::Span<const int64_t> lengths = inputs[2].data<int64_t>();
    Regrouping result(inputs.first(1), own);
    for (size_t s = 0; s < starts.size(); ++s) {
      result.Take(offsets[s] + starts[s], offsets[s] + starts[s] + lengths[s]);
      result.EndSequence();
    }
    return result.Finish();
  }
};

struct EraseOp {
  static constexpr OpTraits kTraits = {.name = "SequenceErase", .constant = Operands::All()};
  std::vector<int64_t> unwanted;  // Sorted.

  void Fields(FieldVisitor& visit) { visit("unwanted", unwanted); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    LevelOf(rule, 0);
    rule.RequireIds(0, "the ids");
    rule.Require(std::ranges::is_sorted(unwanted), "the unwanted ids are out of order");
    rule.Require(HasOneColumn(rule, 0), "needs one id in each row, not ", rule.shape(0));
    internal::ResultIsRegrouped(rule, rule.lod(0).levels());
  }

  Tensor Expand(Inputs inputs) const {
    const LoD& lod = LoDOf(inputs[0]);
    const Offsets offsets = lod.Offsets(lod.levels() - 1);
    const absl::Span<const int64_t> ids = inputs[0].data<int64_t>();
    Regrouping result(inputs, lod.levels() - 1);
    for (size_t s = 0; s + 1 < offsets.size(); ++s) {
      int64_t begin = offsets[s];
      for (int64_t r = begin; r < offsets[s + 1]; ++r) {
        if (std::ranges::binary_search(unwanted, ids[r]))
          result.Take(std::exchange(begin, r + 1), r);
      }
      result.Take(begin, offsets[s + 1]);
      result.EndSequence();
    }
    return result.Finish();
  }
};

struct ScatterOp {
  static constexpr OpTraits kTraits = {.name = "SequenceScatter",
                                       .integers = true,
                                       .reads_inputs = {1},
                                       .reads_outputs = {},
                                       .linear = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    rule.PerSequence(Operands::All());
    rule.SameDType({0, 2});
    rule.RequireIds(1, "the columns");
    const int64_t count = rule.lod(1).sequences(LevelOf(rule, 1));
    rule.Require(rule.shape(0).rank() == 2 && rule.Same(rule.shape(0)[0], count), "x is ",
                 rule.shape(0), ", but must be a matrix with a row for each of ", count,
                 " sequences");
    rule.Require(HasOneColumn(rule, 1) && rule.Same(rule.shape(2), rule.shape(1)),
                 "needs one column and one update in each row, but they are ", rule.shape(1),
                 " and ", rule.shape(2));
    rule.Require(rule.lod(2).levels() == 0 || rule.Same(rule.lod(2), rule.lod(1)),
                 "LoDs differ: the columns have ", rule.lod(1), ", the updates ", rule.lod(2));
    rule.Output(rule.shape(0), rule.lod(0));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    // Long sums stay accurate, and int64 wraps around.
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    const Offsets offsets = k.lod(1).Offsets(-1);
    const View<const int64_t> columns = k.ids(1);
    const View<T> out = k.out();
    internal::CopyRows<T>(k.in(0), out);
    ParallelFor(out.rows, 8 * columns.rows / (out.rows + 1) + 10, [&](int64_t begin, int64_t end) {
      const Scratch<Total> sums(out.cols);
      const View<const T> updates = k.in(2);
      for (int64_t s = begin; s < end; ++s) {
        for (int64_t r = offsets[s]; r < offsets[s + 1]; ++r) {
          const int64_t c = *columns[r];
          if (c < 0 || c >= out.cols)
            internal::Fail(kTraits.name, "column ", +c, " in sequence ", +s,
                           " is out of range for ", k.shape(0));
          sums[c] = static_cast<Total>(out[s][c]);
        }
        for (int64_t r = offsets[s]; r < offsets[s + 1]; ++r) {
          const int64_t c = *columns[r];
          out[s][c] = static_cast<T>(sums[c] += static_cast<Total>(*updates[r]));
        }
      }
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.din(0)) internal::CopyRows<T>(k.dout(), k.din(0), k.din(0).add());
    if (!k.din(2)) return;
    const Offsets offsets = k.lod(1).Offsets(-1);
    ParallelForEach(k.dout().rows, 3 * k.ids(1).rows / std::ssize(offsets) + 10,
                    [&, columns = k.ids(1), dy = k.dout(), to = k.din(2)](int64_t s) {
                      for (int64_t r = offsets[s]; r < offsets[s + 1]; ++r)
                        to.Put(r, 0, dy[s][*columns[r]]);
                    });
  }
};

}  // namespace

Tensor SequenceReverse(const Tensor& x, int level) { return Apply(ReverseOp{level}, {x}); }

Tensor SequenceConcat(absl::Span<const Tensor> parts, int level) {
  return Apply(ConcatOp{level}, parts);
}

Tensor SequenceSlice(const Tensor& x, const Tensor& starts, const Tensor& lengths, int level) {
  return Apply(SliceOp{level}, {x, starts, lengths});
}

Tensor SequenceErase(const Tensor& ids, absl::Span<const int64_t> unwanted) {
  EraseOp op = {{unwanted.begin(), unwanted.end()}};
  std::ranges::sort(op.unwanted);
  return Apply(std::move(op), {ids});
}

Tensor SequenceScatter(const Tensor& x, const Tensor& columns, const Tensor& updates) {
  return Apply(ScatterOp{}, {x, columns, updates});
}

}  // namespace lode
