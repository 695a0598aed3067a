// The labels of a beam's guesses, as a tree in which they share their beginnings. Extending a guess
// then costs the same however long it is.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace lode::internal {

// The first labels, on which all guesses agree, may be *settled*: they leave the tree for a list.
class LabelTree {
 public:
  struct Node {
    int64_t label;
    int64_t frame = 0;
    int64_t before = -1;
    int64_t length = 0;  // These two are of all the labels up to here.
    uint64_t hash = 0;
  };
  // The labels of one guess. It starts with none.
  struct Branch {
    int64_t last = 0;
    int64_t first = -1;  // The first node that is not settled, if there is one.
  };

  // `start` is what a branch with no labels gives as its last one.
  explicit LabelTree(int64_t start) : nodes_{{start}} {}

  const Node& operator[](int64_t node) const { return nodes_[node]; }
  const std::vector<int64_t>& settled() const { return labels_; }

  Branch Extended(Branch branch, int64_t label, int64_t frame);
  // The same labels, with another frame for the last, which must not be settled.
  Branch Retimed(Branch branch, int64_t frame);
  // Whether the same labels lead to these two nodes.
  bool SameLabels(int64_t a, int64_t b) const;

  // All of a branch's labels, which last until the next call that is not const; and their frames.
  absl::Span<const int64_t> Spell(Branch branch);
  void Read(Branch branch, std::vector<int64_t>& labels, std::vector<int64_t>& frames) const;

  // These two take all the branches that are still in use. `Settle` takes the first label that is
  // not settled, which they must all have, with the frame that the first branch gives it.
  void Settle(absl::Span<Branch* const> branches);
  // Frees the nodes of other branches, if enough have gathered to repay the work.
  void Tidy(absl::Span<Branch* const> branches);

 private:
  int64_t Add(const Node& node);
  int64_t settled_count() const { return std::ssize(labels_); }
  // Writes one field of the nodes that are not settled, each at its place in the whole branch.
  void Fill(Branch branch, int64_t Node::* field, std::vector<int64_t>& values) const;

  std::vector<Node> nodes_;  // Each is after the one before it.
  size_t tidied_size_ = 0;
  std::vector<int64_t> labels_;  // The settled ones, and their frames.
  std::vector<int64_t> frames_;
  std::vector<int64_t> spelling_;  // It starts with the settled labels.
};

}  // namespace lode::internal
