#include "lode/corpora/trees.h"

#include <algorithm>
#include <utility>

#include "lode/data/internal/lines.h"
#include "lode/data/internal/unicode.h"

namespace lode {
namespace {

using internal::Quoted;

constexpr int64_t kMaxDepth = 1'000'000;

class TreeParser {
 public:
  explicit TreeParser(internal::Lines& lines) : lines_(lines) {}

  std::vector<BracketedTree> Parse() {
    while (lines_.Next()) ParseLine(internal::Trimmed(lines_.text()));
    if (open_ >= 0) {
      internal::RefuseLine(tree_.line, "the tree that starts here is never closed: it lacks ",
                           depth_, " \")\"");
    }
    if (trees_.empty()) lines_.Refuse("the file has only comments");
    return std::move(trees_);
  }

 private:
  void ParseLine(std::string_view text) {
    while (!text.empty() && !(open_ < 0 && text[0] == '#')) {
      const size_t size = std::min(text.find_first_of("() \t\v\f"), text.size());
      if (size > 0) AddText(text.substr(0, size));
      if (text[0] == '(') Open();
      if (text[0] == ')') Close();
      text.remove_prefix(std::max<size_t>(size, 1));
    }
  }

  bool HasChildren() const { return open_ + 1 < tree_.size(); }

  void Open() {
    if (++depth_ > kMaxDepth) lines_.Refuse("the tree is deeper than the limit of ", kMaxDepth);
    if (open_ < 0) {
      tree_.line = lines_.number();
    } else if (!tree_.words[open_].empty()) {
      RefuseMixed(tree_.words[open_]);
    }
    tree_.parents.push_back(std::exchange(open_, tree_.size()));
    tree_.labels.emplace_back();
    tree_.words.emplace_back();
  }

  void AddText(std::string_view text) {
    if (open_ < 0 || HasChildren()) {
      if (internal::Trimmed(text).empty()) return;
      if (open_ < 0) lines_.Refuse(Quoted(text), " stands outside any tree");
      RefuseMixed(text);
    }
    std::string& slot = tree_.labels[open_].empty() ? tree_.labels[open_] : tree_.words[open_];
    if (!slot.empty()) slot += ' ';
    slot += text;
  }

  void Close() {
    if (open_ < 0) lines_.Refuse("a \")\" closes nothing");
    if (!HasChildren() && tree_.words[open_].empty()) {
      lines_.Refuse("the leaf ", Quoted(tree_.labels[open_]), " needs both a label and a word");
    }
    if (open_ > 0 && tree_.labels[open_].empty()) lines_.Refuse("a node has no label");
    --depth_;
    open_ = tree_.parents[open_];
    if (open_ >= 0) return;
    if (tree_.labels[0].empty() && std::ranges::count(tree_.parents, 0) == 1) Unwrap();
    trees_.push_back(std::exchange(tree_, {}));
  }

  void Unwrap() {
    tree_.parents.erase(tree_.parents.begin());
    tree_.labels.erase(tree_.labels.begin());
    tree_.words.erase(tree_.words.begin());
    for (int64_t& parent : tree_.parents) --parent;
  }

  [[noreturn]] void RefuseMixed(std::string_view word) const {
    lines_.Refuse("the word ", Quoted(word), " stands beside a subtree; a bracket is missing");
  }

  internal::Lines& lines_;
  std::vector<BracketedTree> trees_;
  BracketedTree tree_;
  int64_t open_ = -1;  // The innermost node that is not closed yet.
  int64_t depth_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<BracketedTree>> ReadTrees(const std::string& path) {
  return internal::ReadLinesWith(path,
                                 [](internal::Lines& lines) { return TreeParser(lines).Parse(); });
}

}  // namespace lode
