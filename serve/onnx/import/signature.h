// The inputs and outputs of a graph, as the options of an import see them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lode/serve/onnx.h"
#include "lode/serve/onnx/import/file.h"
#include "lode/serve/onnx/import/value.h"

namespace lode::internal::onnx_import {

// An input or an output, as the file declares it.
struct Port {
  std::string name;
  DType dtype = DType::kFloat32;
  std::optional<Dims> dims = {};         // -1 for a size that is left open.
  std::vector<std::string> labels = {};  // What the file calls such sizes.
};

// Without those that an initialiser gives.
std::vector<Port> InputsOf(const onnx::GraphProto& graph);
std::vector<Port> OutputsOf(const onnx::GraphProto& graph);

// An input with all its sizes. The axis of time has size 1.
struct Source {
  std::string name;
  DType dtype;
  Dims dims;
  int time_axis = -1;
  std::string length = {};  // Inputs that agree in this are equally long.
  int64_t declared = 0;     // See `Length`.
};

struct Signature {
  // Throws unless the options suit the graph.
  Signature(const onnx::GraphProto& graph, const OnnxOptions& options);

  std::vector<Source> inputs;  // Those of the function.
  std::vector<Source> states;
  std::vector<Source> constants;
  std::vector<std::string> outputs;
};

}  // namespace lode::internal::onnx_import
