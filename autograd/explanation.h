// A picture of a tape or of a recurrence's plan.
#pragma once

#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode {
namespace internal {

// Ops in titled sections. Values are numbers, shown as %0, %1, ...
struct Diagram {
  struct Line {
    std::string label;
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::string note;
  };
  struct Section {
    std::string title;
    std::vector<Line> lines;
  };
  std::vector<Section> sections;
};

// "float32 [6, 128]", with `rows` in place of axis 0 if it is given.
std::string Describe(const TensorType& type, std::string_view rows = "");

}  // namespace internal

// What `Explain` returns. The wording is for people, and may change between releases.
class Explanation {
 public:
  explicit Explanation(internal::Diagram diagram) : diagram_(std::move(diagram)) {}

  // One line for each op, under a heading for each stage.
  std::string Text() const;
  // The same as a graph, for Graphviz's `dot`.
  std::string Graphviz() const;

 private:
  internal::Diagram diagram_;
};

// Prints the text.
std::ostream& operator<<(std::ostream& out, const Explanation& explanation);

}  // namespace lode
