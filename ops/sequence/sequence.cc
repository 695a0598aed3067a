#include "lode/ops/sequence.h"

#include <vector>

#include "lode/autograd/apply.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/layout.h"
#include "lode/ops/scatter.h"

namespace lode {
namespace {

using internal::FromOutermost;
using internal::LevelOf;
using internal::LoDOf;
using Inputs = absl::Span<const Tensor>;
using Offsets = absl::Span<const int64_t>;

// Builds new sequences for one level out of distinct children of a tensor.
class Regrouping {
 public:
  void Take(int64_t child) { children_.push_back(child); }
  void Take(int64_t begin, int64_t end) {
    for (int64_t child = begin; child < end; ++child) Take(child);
  }
  void EndSequence() { offsets_.push_back(std::ssize(children_)); }

  // The children are those of `x` at the depth under `outer`, the levels that stay.
  Tensor Finish(const Tensor& x, const LoD& outer) {
    const internal::Selection taken =
        internal::Select(LoDOf(x), outer.levels() + 1, std::move(children_));
    const LoD lod = outer.Nest(LoD::FromOffsets({std::move(offsets_)})).Nest(taken.lod);
    return internal::TakeRows(x, taken.rows, lod, internal::Repeats::kNone);
  }

 private:
  std::vector<int64_t> children_;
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
    Regrouping result;
    for (int64_t s = 0; s < lod.sequences(own); ++s) {
      for (int64_t child = offsets[s + 1] - 1; child >= offsets[s]; --child) result.Take(child);
      result.EndSequence();
    }
    return result.Finish(inputs[0], lod.Outer(own));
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
    const Tensor all = Concat(parts, 0);
    const int own = FromOutermost(level, LoDOf(all));
    const Offsets offsets = LoDOf(all).Offsets(own);
    const int64_t count = LoDOf(parts[0]).sequences(own);
    Regrouping result;
    for (int64_t s = 0; s < count; ++s) {
      for (int64_t i = s; i < LoDOf(all).sequences(own); i += count) {
        result.Take(offsets[i], offsets[i + 1]);
      }
      result.EndSequence();
    }
    return result.Finish(all, LoDOf(parts[0]).Outer(own));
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
    for (int64_t s = 0; s < count; ++s) {
      const int64_t start = rule.values<int64_t>(1)[s];
      const int64_t length = rule.values<int64_t>(2)[s];
      const int64_t size = offsets[s + 1] - offsets[s];
      rule.Require(start >= 0 && length >= 0 && start <= size && length <= size - start,
                   "sequence ", s, " has length ", size, ", so it has no slice of length ", length,
                   " from ", start);
    }
  }

  Tensor Expand(Inputs inputs) const {
    const LoD& lod = LoDOf(inputs[0]);
    const int own = FromOutermost(level, lod);
    Regrouping result;
    for (int64_t s = 0; s < lod.sequences(own); ++s) {
      const int64_t begin = lod.Offsets(own)[s] + inputs[1].data<int64_t>()[s];
      result.Take(begin, begin + inputs[2].data<int64_t>()[s]);
      result.EndSequence();
    }
    return result.Finish(inputs[0], lod.Outer(own));
  }
};

struct ReshapeOp {
  static constexpr OpTraits kTraits = {.name = "SequenceReshape", .linear = true};
  int64_t width = 0;

  void Fields(FieldVisitor& visit) { visit("width", width); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    const std::vector<int64_t> lengths = rule.lod(0).Lengths(LevelOf(rule, 0));
    rule.Require(width > 0, "the width is ", width, ", but must be positive");
    rule.Result({Rule::kUnknown, width}, rule.lod(0));
    const int64_t cols = internal::ProductOfSizes(rule.shape(0), 1, rule.shape(0).rank());
    if (cols == Rule::kUnknown) return;
    for (size_t s = 0; s < lengths.size(); ++s) {
      const int64_t elements = lengths[s] * cols;
      rule.Require(elements % width == 0, "the ", elements, " elements of sequence ", s,
                   " do not fill rows of ", width);
    }
  }

  Tensor Expand(Inputs inputs) const {
    const Tensor& x = inputs[0];
    const int own = LoDOf(x).levels() - 1;
    std::vector<int64_t> lengths = LoDOf(x).Lengths(own);
    for (int64_t& length : lengths) length = length * x.shape().cols() / width;
    return Reshape(x.WithLoD({}), {x.size() / width, width})
        .WithLoD(LoDOf(x).Outer(own).Nest(LoD::FromLengths({lengths})));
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
    Regrouping result;
    for (size_t s = 0; s + 1 < offsets.size(); ++s) {
      for (int64_t r = offsets[s]; r < offsets[s + 1]; ++r) {
        if (!std::ranges::binary_search(unwanted, ids[r])) result.Take(r);
      }
      result.EndSequence();
    }
    return result.Finish(inputs[0], lod.Outer(lod.levels() - 1));
  }
};

struct ScatterOp {
  static constexpr OpTraits kTraits = {.name = "SequenceScatter", .linear = true};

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
    rule.Result(rule.shape(0), rule.lod(0));
  }

  Tensor Expand(Inputs inputs) const {
    const Tensor& x = inputs[0];
    const Offsets offsets = LoDOf(inputs[1]).Offsets(LoDOf(inputs[1]).levels() - 1);
    std::vector<int64_t> places = inputs[1].ToVector<int64_t>();
    for (int64_t s = 0; s < x.dim(0); ++s) {
      for (int64_t r = offsets[s]; r < offsets[s + 1]; ++r) {
        internal::Require(places[r] >= 0 && places[r] < x.dim(1), kTraits.name, "column ",
                          places[r], " in sequence ", s, " is out of range for ", x.shape());
        places[r] += s * x.dim(1);
      }
    }
    const auto flat = [](const Tensor& all) { return Reshape(all.WithLoD({}), {all.size()}); };
    const Tensor sums = IndexAdd(flat(x), Tensor::From<int64_t>(places), flat(inputs[2]));
    return Reshape(sums, x.shape()).WithLoD(x.lod());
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

Tensor SequenceReshape(const Tensor& x, int64_t width) { return Apply(ReshapeOp{width}, {x}); }

Tensor SequenceErase(const Tensor& ids, absl::Span<const int64_t> unwanted) {
  EraseOp op = {{unwanted.begin(), unwanted.end()}};
  std::ranges::sort(op.unwanted);
  return Apply(std::move(op), {ids});
}

Tensor SequenceScatter(const Tensor& x, const Tensor& columns, const Tensor& updates) {
  return Apply(ScatterOp{}, {x, columns, updates});
}

}  // namespace lode
