#include "lode/autograd/explanation.h"

#include <map>
#include <ostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace lode {
namespace {

std::string Names(const std::vector<int>& values) {
  return absl::StrJoin(values, ", ", [](std::string* out, int value) {
    value < 0 ? absl::StrAppend(out, "constant") : absl::StrAppend(out, "%", value);
  });
}

// Graphviz reads backslash escapes and HTML entities inside quotes too.
std::string Escaped(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\n", "\\n"}});
}

}  // namespace

std::string internal::Describe(const TensorType& type, std::string_view rows) {
  std::string shape = Text(type.shape);
  if (!rows.empty() && type.shape.rank() > 0) shape.replace(1, shape.find_first_of(",]") - 1, rows);
  return Text(type.dtype, ' ', shape, type.lod.levels() > 0 ? " ragged" : "");
}

std::string Explanation::Text() const {
  std::string text;
  for (const auto& [title, lines] : diagram_.sections) {
    if (!lines.empty()) absl::StrAppend(&text, title, ":\n");
    for (const auto& [label, inputs, outputs, note] : lines) {
      absl::StrAppend(&text, "  ", Names(outputs), outputs.empty() ? "" : " = ", label);
      if (!inputs.empty()) absl::StrAppend(&text, "(", Names(inputs), ")");
      absl::StrAppend(&text, note.empty() ? "" : "  ", note, "\n");
    }
  }
  return text;
}

std::string Explanation::Graphviz() const {
  std::string nodes = "digraph {\n  node [shape=box, fontname=Helvetica, fontsize=10];\n";
  std::string edges;
  std::map<int, int> maker;
  int node = 0;
  for (const auto& [title, lines] : diagram_.sections) {
    if (lines.empty()) continue;
    absl::StrAppend(&nodes, "  subgraph cluster", node, " {\n    label=\"", Escaped(title),
                    "\";\n");
    for (const auto& [label, inputs, outputs, note] : lines) {
      absl::StrAppend(&nodes, "    n", node, " [label=\"", Escaped(label), "\\n", Escaped(note),
                      "\"];\n");
      for (const int input : inputs) {
        if (maker.contains(input))
          absl::StrAppend(&edges, "  n", maker[input], " -> n", node, ";\n");
      }
      for (const int output : outputs) {
        if (output >= 0) maker[output] = node;
      }
      ++node;
    }
    nodes += "  }\n";
  }
  return nodes + edges + "}\n";
}

std::ostream& operator<<(std::ostream& out, const Explanation& explanation) {
  return out << explanation.Text();
}

}  // namespace lode
