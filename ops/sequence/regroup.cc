#include "lode/ops/regroup.h"

#include <vector>

#include "lode/autograd/apply.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/layout.h"

namespace lode {
namespace {

using internal::ItemsOf;
using internal::LoDOf;
using internal::Repeats;
using Inputs = absl::Span<const Tensor>;

// The values of operand `i`, which must be an int64 vector.
absl::Span<const int64_t> VectorOf(const Rule& rule, int i, std::string_view name) {
  rule.RequireIds(i, name);
  rule.Require(rule.shape(i).rank() == 1, name, " must be a vector, not ", rule.shape(i));
  return rule.values<int64_t>(i);
}

struct SelectOp {
  static constexpr OpTraits kTraits = {.name = "SelectSequences", .linear = true};
  int level = 0;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const int own = internal::LevelOf(rule, 0, level);
    const int64_t count = rule.lod(0).sequences(own);
    const absl::Span<const int64_t> index = VectorOf(rule, 1, "the index");
    for (size_t i = 0; i < index.size(); ++i) {
      rule.Require(index[i] >= 0 && (index[i] < count || !rule.has_lengths(0)), "index ", index[i],
                   " at position ", i, " is out of range for ", count, " sequences");
    }
    internal::ResultIsRegrouped(rule, rule.lod(1).levels() + rule.lod(0).levels() - own);
  }

  Tensor Expand(Inputs inputs) const {
    const Tensor taken = internal::TakeItems(
        inputs[0], internal::FromOutermost(level, LoDOf(inputs[0])), inputs[1].data<int64_t>());
    return taken.WithLoD(LoDOf(inputs[1]).Nest(LoDOf(taken)));
  }
};

// One half of a split.
struct SplitOp {
  static constexpr OpTraits kTraits = {.name = "SplitByMask", .linear = true};
  bool wanted = false;

  void Fields(FieldVisitor& visit) { visit("wanted", wanted); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    VectorOf(rule, 1, "the mask");
    const int64_t size = rule.shape(1)[0];
    rule.Require(rule.Same(size, ItemsOf(rule, 0)), "the mask has ", size, " elements, but x has ",
                 ItemsOf(rule, 0), " items");
    internal::ResultIsRegrouped(rule, rule.lod(0).levels());
  }

  Tensor Expand(Inputs inputs) const {
    const absl::Span<const int64_t> mask = inputs[1].data<int64_t>();
    std::vector<int64_t> items;
    for (int64_t i = 0; i < std::ssize(mask); ++i) {
      if ((mask[i] != 0) == wanted) items.push_back(i);
    }
    return internal::TakeItems(inputs[0], 0, items, Repeats::kNone);
  }
};

struct MergeOp {
  static constexpr OpTraits kTraits = {.name = "MergeByMask", .linear = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    rule.SameDType({0, 1});
    const absl::Span<const int64_t> mask = VectorOf(rule, 2, "the mask");
    const int64_t zeros = std::ranges::count(mask, 0);
    const int64_t selected = ItemsOf(rule, 0);
    const int64_t rest = ItemsOf(rule, 1);
    rule.Require(!rule.has_values(2) ||
                     (rule.Same(selected, std::ssize(mask) - zeros) && rule.Same(rest, zeros)),
                 "the mask selects ", std::ssize(mask) - zeros, " items and leaves ", zeros,
                 ", but the operands have ", selected, " and ", rest);
    rule.Require(rule.Same(rule.shape(0).Without(0), rule.shape(1).Without(0)) &&
                     rule.lod(0).levels() == rule.lod(1).levels(),
                 "the items differ: ", rule.shape(0), " with the LoD ", rule.lod(0), ", and ",
                 rule.shape(1), " with ", rule.lod(1));
    internal::ResultIsRegrouped(rule, rule.lod(0).levels());
  }

  Tensor Expand(Inputs inputs) const {
    std::vector<int64_t> items = inputs[2].ToVector<int64_t>();
    int64_t selected = 0;
    int64_t rest = internal::ItemCount(internal::Access::Type(inputs[0]));
    for (int64_t& item : items) item = item != 0 ? selected++ : rest++;
    return internal::TakeItems(Concat(inputs.first(2), 0), 0, items, Repeats::kNone);
  }
};

struct AddLevelOp {
  static constexpr OpTraits kTraits = {.name = "AddLevel", .linear = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const int64_t items = ItemsOf(rule, 0);
    int64_t total = 0;
    const absl::Span<const int64_t> lengths = VectorOf(rule, 1, "the lengths");
    internal::ResultIsRegrouped(rule, rule.lod(0).levels() + 1);
    if (!rule.has_lengths(0) || !rule.has_values(1)) return;
    for (const int64_t length : lengths) {
      rule.Require(length >= 0 && length <= items, "the length ", length, " does not fit ", items,
                   " items");
      total += length;
    }
    rule.Require(total == items, "the lengths cover ", total, " items, but x has ", items);
  }

  Tensor Expand(Inputs inputs) const {
    const LoD top = LoD::FromLengths({inputs[1].ToVector<int64_t>()});
    return inputs[0].WithLoD(top.Nest(LoDOf(inputs[0])));
  }
};

struct DropLevelOp {
  static constexpr OpTraits kTraits = {.name = "DropLevel", .linear = true};
  int level = 0;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    if (internal::LevelOf(rule, 0, level) > 0) rule.PerSequence({0});
    internal::ResultIsRegrouped(rule, rule.lod(0).levels() - 1);
  }

  Tensor Expand(Inputs inputs) const {
    const LoD& lod = LoDOf(inputs[0]);
    const int own = internal::FromOutermost(level, lod);
    if (own == 0) return inputs[0].WithLoD(lod.Inner(1));
    const LoD parents = LoD::FromOffsets({internal::OffsetsAt(lod, own - 1, own + 1)});
    return inputs[0].WithLoD(lod.Outer(own - 1).Nest(parents).Nest(lod.Inner(own + 1)));
  }
};

}  // namespace

Tensor SelectSequences(const Tensor& x, const Tensor& index, int level) {
  return Apply(SelectOp{level}, {x, index});
}

MaskSplit SplitByMask(const Tensor& x, const Tensor& mask) {
  return {Apply(SplitOp{true}, {x, mask}), Apply(SplitOp{false}, {x, mask})};
}

Tensor MergeByMask(const Tensor& selected, const Tensor& rest, const Tensor& mask) {
  return Apply(MergeOp{}, {selected, rest, mask});
}

Tensor AddLevel(const Tensor& x, const Tensor& lengths) {
  return Apply(AddLevelOp{}, {x, lengths});
}

Tensor DropLevel(const Tensor& x, int level) { return Apply(DropLevelOp{level}, {x}); }

}  // namespace lode
