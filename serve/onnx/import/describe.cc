// What `lode-model show` says of an ONNX file. The flags that it suggests are guesses from names
// and shapes, which an import itself never makes.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lode/serve/onnx.h"
#include "lode/serve/onnx/import/operators/operators.h"
#include "lode/serve/onnx/import/signature.h"

namespace lode::internal::onnx_import {
namespace {

bool Mentions(const std::string& name, std::initializer_list<const char*> words) {
  const std::string lower = absl::AsciiStrToLower(name);
  return std::ranges::any_of(words,
                             [&](const char* word) { return absl::StrContains(lower, word); });
}

// A name as it is, unless it has characters that a terminal or a shell would act on.
std::string Printable(const std::string& name) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_./:-", c);
  };
  return std::ranges::all_of(name, is_plain) ? name : Quoted(name);
}

std::string LineFor(const char* kind, const Port& port) {
  const Dims dims = port.dims.value_or(Dims());
  std::vector<std::string> sizes;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const std::string& label = port.labels[axis];
    sizes.push_back(dims[axis] >= 0 ? Text(dims[axis]) : label.empty() ? "?" : Printable(label));
  }
  return Text(kind, ' ', Printable(port.name), ": ", port.dtype,
              port.dims ? Text(" [", absl::StrJoin(sizes, ", "), "]") : "", '\n');
}

bool MayFollow(const Port& state, const Port& next) {
  const auto agree = [](int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; };
  return state.dtype == next.dtype &&
         (!state.dims || !next.dims || std::ranges::equal(*state.dims, *next.dims, agree));
}

std::string Stem(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"next", ""},
                                                           {"new", ""},
                                                           {"output", ""},
                                                           {"input", ""},
                                                           {"out", ""},
                                                           {"in", ""},
                                                           {"_", ""}});
}

// The first input and output are data. Of the rest, like names are paired, and then like shapes.
std::map<std::string, std::string> GuessStates(const std::vector<Port>& inputs,
                                               std::vector<Port> outputs) {
  std::map<std::string, std::string> states;
  if (!outputs.empty()) outputs.erase(outputs.begin());
  for (const bool by_name : {true, false}) {
    for (size_t i = 1; i < inputs.size(); ++i) {
      const auto next = std::ranges::find_if(outputs, [&](const Port& output) {
        return MayFollow(inputs[i], output) &&
               (!by_name || Stem(inputs[i].name) == Stem(output.name));
      });
      if (next != outputs.end() && states.emplace(inputs[i].name, next->name).second)
        outputs.erase(next);
    }
  }
  return states;
}

int GuessTimeAxis(const Port& port) {
  const auto is_time = [](const std::string& label) {
    return label == "T" || Mentions(label, {"time", "seq", "frame", "len", "sample", "step"});
  };
  const auto found = std::ranges::find_if(port.labels, is_time);
  return found != port.labels.end() ? static_cast<int>(found - port.labels.begin()) : -1;
}

// Empty if the file has all its sizes.
std::string GuessShape(const Port& port, int time_axis, bool is_state) {
  if (!port.dims) return "?";
  std::vector<std::string> sizes;
  bool needed = false;
  for (int axis = 0; axis < std::ssize(*port.dims); ++axis) {
    const int64_t size = (*port.dims)[axis];
    const std::string& label = port.labels[axis];
    needed |= size < 0 && axis != time_axis;
    const bool is_empty = axis == time_axis || (is_state && Mentions(label, {"past"}));
    const bool is_batch = label == "N" || label == "B" || Mentions(label, {"batch", "rows"});
    sizes.push_back(size >= 0 ? Text(size) : is_empty ? "0" : is_batch ? "1" : "?");
  }
  return needed ? absl::StrJoin(sizes, "x") : "";
}

std::string GuessFlags(const File& file, const std::vector<Port>& inputs,
                       const std::vector<Port>& outputs) {
  const std::map<std::string, std::string> states = GuessStates(inputs, outputs);
  // Another tool's graph with a state is meant for frames, though it may take several at once.
  const bool whole = states.empty() || file.model().producer_name() == "Lode";
  std::map<std::string, std::vector<std::string>> flags;
  for (const Port& port : inputs) {
    const auto add = [&](const char* flag, const std::string& value) {
      flags[flag].push_back(Printable(port.name) + "=" + value);
    };
    const bool is_state = states.contains(port.name);
    const int time_axis = whole && !is_state ? GuessTimeAxis(port) : -1;
    if (is_state) add("states", Printable(states.at(port.name)));
    if (time_axis >= 0) add("time", Text(time_axis));
    if (!is_state && inputs.size() > 1 && port.dims == Dims()) add("constants", "?");
    if (const std::string shape = GuessShape(port, time_axis, is_state); !shape.empty())
      add("shapes", shape);
  }
  std::string text;
  for (const char* flag : {"time", "shapes", "states", "constants"}) {
    if (flags.contains(flag)) text += Text(" --", flag, '=', absl::StrJoin(flags[flag], ","));
  }
  return text;
}

std::string Described(const File& file) {
  const std::vector<Port> inputs = InputsOf(file.graph());
  const std::vector<Port> outputs = OutputsOf(file.graph());
  std::string text = Text("ONNX, opset ", file.opset(), '\n');
  for (const Port& port : inputs) text += LineFor("input", port);
  for (const Port& port : outputs) text += LineFor("output", port);
  std::set<std::string> missing;
  for (const onnx::NodeProto& node : file.graph().node()) {
    ForNodesIn(node, [&](const onnx::NodeProto& own) {
      if (!HasOperator(own)) missing.insert(OperatorName(own));
    });
  }
  if (!missing.empty())
    text += Text("operators that Lode lacks: ", absl::StrJoin(missing, ", "), '\n');
  const std::string flags = GuessFlags(file, inputs, outputs);
  if (flags.empty()) return text + "An import needs no flags: each row is then one call.\n";
  text += Text("likely flags for an import:", flags, '\n');
  if (absl::StrContains(flags, '?'))
    text += "Put the numbers that the model is used with in place of each ?.\n";
  return text;
}

}  // namespace
}  // namespace lode::internal::onnx_import

namespace lode {

absl::StatusOr<std::string> DescribeOnnx(const std::string& path) {
  const internal::Location source = internal::Location::File(path);
  std::string text;
  const absl::Status status = internal::Guard(source.name, [&] {
    text = internal::onnx_import::Described(internal::onnx_import::File(source));
  });
  if (!status.ok()) return status;
  return text;
}

}  // namespace lode
