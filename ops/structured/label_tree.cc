#include "lode/ops/structured/label_tree.h"

#include "lode/framework/random.h"

namespace lode::internal {

int64_t LabelTree::Add(const Node& node) {
  nodes_.push_back(node);
  return std::ssize(nodes_) - 1;
}

LabelTree::Branch LabelTree::Extended(Branch branch, int64_t label, int64_t frame) {
  const Node& end = nodes_[branch.last];
  const int64_t last =
      Add({label, frame, branch.last, end.length + 1, Random(end.hash).Bits(label)});
  return {last, branch.first < 0 ? last : branch.first};
}

LabelTree::Branch LabelTree::Retimed(Branch branch, int64_t frame) {
  Node end = nodes_[branch.last];
  end.frame = frame;
  const int64_t last = Add(end);
  return {last, branch.first == branch.last ? last : branch.first};
}

bool LabelTree::SameLabels(int64_t a, int64_t b) const {
  if (nodes_[a].hash != nodes_[b].hash || nodes_[a].length != nodes_[b].length) return false;
  for (; a != b && nodes_[a].length > settled_count(); a = nodes_[a].before, b = nodes_[b].before) {
    if (nodes_[a].label != nodes_[b].label) return false;
  }
  return true;
}

void LabelTree::Fill(Branch branch, int64_t Node::* field, std::vector<int64_t>& values) const {
  int64_t at = branch.last;
  values.resize(nodes_[at].length);
  for (int64_t i = std::ssize(values) - 1; i >= settled_count(); --i, at = nodes_[at].before)
    values[i] = nodes_[at].*field;
}

absl::Span<const int64_t> LabelTree::Spell(Branch branch) {
  Fill(branch, &Node::label, spelling_);
  return spelling_;
}

void LabelTree::Read(Branch branch, std::vector<int64_t>& labels,
                     std::vector<int64_t>& frames) const {
  labels = labels_;
  frames = frames_;
  Fill(branch, &Node::label, labels);
  Fill(branch, &Node::frame, frames);
}

void LabelTree::Settle(absl::Span<Branch* const> branches) {
  const Node& node = nodes_[branches.front()->first];
  spelling_.resize(labels_.size());
  spelling_.push_back(node.label);
  labels_.push_back(node.label);
  frames_.push_back(node.frame);
  for (Branch* branch : branches) {
    branch->first = -1;
    for (int64_t at = branch->last; nodes_[at].length > settled_count(); at = nodes_[at].before)
      branch->first = at;
  }
}

void LabelTree::Tidy(absl::Span<Branch* const> branches) {
  constexpr size_t kLeastGarbage = 256;
  if (nodes_.size() < 2 * tidied_size_ + kLeastGarbage) return;
  // A branch keeps the last settled node, which may be its only one.
  std::vector<bool> used(nodes_.size());
  for (const Branch* branch : branches) {
    for (int64_t at = branch->last; !used[at]; at = nodes_[at].before) {
      used[at] = true;
      if (nodes_[at].length == settled_count()) break;
    }
  }
  std::vector<int64_t> places(nodes_.size(), -1);
  const auto moved = [&](int64_t node) { return node < 0 ? node : places[node]; };
  int64_t kept = 0;
  for (int64_t at = 0; at < std::ssize(nodes_); ++at) {
    if (!used[at]) continue;
    nodes_[at].before = moved(nodes_[at].before);
    nodes_[kept] = nodes_[at];
    places[at] = kept++;
  }
  nodes_.resize(kept);
  tidied_size_ = nodes_.size();
  for (Branch* branch : branches) *branch = {moved(branch->last), moved(branch->first)};
}

}  // namespace lode::internal
