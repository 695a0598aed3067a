#include "lode/rnn/forest.h"

#include <algorithm>

#include "lode/autograd/apply.h"

namespace lode {

using internal::Access;
using internal::Require;

namespace {

struct LeavesOp {
  static constexpr OpTraits kTraits = {.name = "Forest", .constant = Operands::All()};
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.PerSequence({0});
    rule.RequireIds(0, "the parents");
    rule.Require(rule.shape(0).rank() == 1 && rule.lod(0).levels() > 0,
                 "the parents must be a vector with a sequence for each tree");
    rule.Result({Rule::kUnknown}, rule.lod(0));
  }
  Tensor Expand(absl::Span<const Tensor> inputs) const { return Forest(inputs[0]).leaves(); }
};

}  // namespace

Forest::Forest(const Tensor& parents) : given_(parents), lod_(parents.lod()) {
  Require(parents.dtype() == DType::kInt64 && parents.rank() == 1 && lod_.levels() > 0, "Forest",
          "the parents must be an int64 vector with a sequence for each tree, but they are ",
          parents.dtype(), ' ', internal::ShapeOf(parents), " with ", lod_.levels(), " LoD levels");
  if (Access::IsTraced(parents)) {
    leaf_lod_ = leaves().lod();
    return;
  }
  const int level = lod_.levels() - 1;
  const absl::Span<const int64_t> offsets = lod_.Offsets(level);
  parents_ = parents.ToVector<int64_t>();
  heights_.resize(parents_.size());
  roots_.assign(lod_.sequences(level), -1);
  std::vector<int64_t> waiting(parents_.size());  // Children whose height is not known yet.
  std::vector<int64_t> leaf_counts(roots_.size());

  for (int64_t tree = 0; tree < std::ssize(roots_); ++tree) {
    const int64_t first = offsets[tree];
    const int64_t end = offsets[tree + 1];
    for (int64_t row = first; row < end; ++row) {
      int64_t& parent = parents_[row];
      Require(parent >= -1 && parent < end - first, "Forest", "node ", row - first, " of tree ",
              tree, " has the parent ", parent, ", which is out of range for ", end - first,
              " nodes");
      if (parent >= 0) {
        ++waiting[parent += first];
        continue;
      }
      Require(roots_[tree] < 0, "Forest", "tree ", tree, " has two roots, nodes ",
              roots_[tree] - first, " and ", row - first);
      roots_[tree] = row;
    }
    // Climbs from each leaf for as long as it brings the last child that a node was waiting for.
    for (int64_t leaf = first; leaf < end; ++leaf) {
      if (waiting[leaf] > 0 || heights_[leaf] > 0) continue;
      ++leaf_counts[tree];
      for (int64_t row = leaf; parents_[row] >= 0 && waiting[row] == 0; row = parents_[row]) {
        heights_[parents_[row]] = std::max(heights_[parents_[row]], heights_[row] + 1);
        --waiting[parents_[row]];
      }
    }
    for (int64_t row = first; row < end; ++row) {
      Require(waiting[row] == 0, "Forest", "tree ", tree, " has a cycle through node ",
              row - first);
    }
  }
  leaf_lod_ = lod_.Outer(level).Nest(LoD::FromLengths({leaf_counts}));
}

const std::vector<int64_t>& Forest::Readable(const std::vector<int64_t>& list) const {
  Require(
      !Access::IsTraced(given_), "Forest",
      "its nodes cannot be read while a function is traced; the finals of TreeRnn are the roots'");
  return list;  // NOLINT(bugprone-return-const-ref-from-parameter): it is a member.
}

Tensor Forest::leaves() const {
  if (Access::IsTraced(given_)) return Apply(LeavesOp{}, {given_});
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < std::ssize(heights_); ++row) {
    if (heights_[row] == 0) rows.push_back(row);
  }
  return Tensor::From<int64_t>(rows).WithLoD(leaf_lod_);
}

}  // namespace lode
