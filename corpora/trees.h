// Trees in brackets, as the Penn Treebank and the Stanford Sentiment Treebank have them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lode {

// An element of each list for each node, in the order of the opening brackets: the root is node 0,
// and siblings stand left to right. "(3 (2 a) (4 gem))" has the parents -1 0 0, the labels 3 2 4,
// and the words "", "a", "gem".
struct BracketedTree {
  std::vector<int64_t> parents;
  std::vector<std::string> labels;
  std::vector<std::string> words;  // Empty but at the leaves.
  int64_t line = 0;                // Where it starts in its file.

  // The number of nodes.
  int64_t size() const { return std::ssize(parents); }
};

// Reads trees, which may share a line or span several. A pair of brackets with no label around a
// whole tree is dropped; around several, it is their root, with the label "". Between trees, "#"
// starts a comment.
absl::StatusOr<std::vector<BracketedTree>> ReadTrees(const std::string& path);

}  // namespace lode
