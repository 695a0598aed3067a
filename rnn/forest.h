// A batch of trees.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode {

// The shapes of some trees. Their nodes are the rows of a tensor whose innermost sequences are the
// trees, in any order within a tree. A node's children are ordered by their rows.
class Forest {
 public:
  // `parents` is an int64 vector with a sequence for each tree: each node's parent, counted within
  // its tree, or -1 for the root. Throws, naming the tree and the node, for a cycle, a parent out
  // of range, or a second root. A tree may be empty, and of any depth. Under `Compile`
  // that is checked in each call, and the three lists below cannot be read.
  explicit Forest(const Tensor& parents);

  // What it was made from.
  const Tensor& parent_tensor() const { return given_; }
  // A sequence of nodes for each tree.
  const LoD& lod() const { return lod_; }
  // A sequence of leaves for each tree.
  const LoD& leaf_lod() const { return leaf_lod_; }
  // The rows of the leaves, with `leaf_lod`: an index for `Gather`.
  Tensor leaves() const;
  // The row of each tree's root; -1 for an empty tree.
  const std::vector<int64_t>& roots() const { return Readable(roots_); }
  // For each row: the row of its parent, or -1; and its height, which is 0 for a leaf.
  const std::vector<int64_t>& parents() const { return Readable(parents_); }
  const std::vector<int64_t>& heights() const { return Readable(heights_); }

 private:
  const std::vector<int64_t>& Readable(const std::vector<int64_t>& list) const;

  Tensor given_;
  LoD lod_;
  LoD leaf_lod_;
  std::vector<int64_t> roots_;
  std::vector<int64_t> parents_;
  std::vector<int64_t> heights_;
};

}  // namespace lode
