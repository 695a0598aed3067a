// Import from ONNX, and export to it; see docs/onnx.md. It needs libonnx and protobuf, so it is a
// target of its own: //serve:onnx.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "lode/graph/function.h"

namespace lode {

// What an import needs to know of a graph, by the names of its inputs and outputs.
struct OnnxOptions {
  // The shapes of the inputs for which the file leaves a size open. That along time is ignored.
  std::map<std::string, Shape> shapes = {};
  // For each input that is a state, the output that has its next value. A state starts as zeros.
  std::map<std::string, std::string> states = {};
  // The inputs that are one number throughout, such as a sample rate.
  std::map<std::string, double> constants = {};
  // The axis of time of each input that is a whole sequence. That axis becomes the rows, in the
  // outputs too, and any other tensor has a row for each sequence. If there is none, the graph is
  // of one frame: each row of a sequence is one call of it.
  std::map<std::string, int> time = {};
  // The outputs to keep, in this order. By default they are all but the states.
  std::vector<std::string> outputs = {};
};

// An ONNX model as a function, whose parameters are its initialisers. The other inputs and outputs
// keep their order and their names. The file is not trusted. If it cannot be imported, the message
// lists each node that is in the way.
absl::StatusOr<Function> LoadOnnx(const std::string& path, const OnnxOptions& options = {});
// The same for a file's bytes in memory, which must hold all the weights.
absl::StatusOr<Function> ParseOnnx(std::string_view bytes, const OnnxOptions& options = {});

// A few lines on a file's inputs and outputs, and the flags that `lode-model import` may need.
absl::StatusOr<std::string> DescribeOnnx(const std::string& path);

// What `SaveOnnx` writes.
struct SaveOnnxOptions {
  // A graph that takes the next frames of a causal model, and gives the rows that a `Stream` would.
  // Its state is further inputs, which start as zeros, and further outputs, in the same order.
  bool stream = false;
};

// Writes what `function` computes outside training, with its weights as they are now, in opset 17.
// The ONNX model takes one sequence of any length for each input, under the function's names. An op
// that cannot be written is refused by name, and so are nested sequences.
absl::Status SaveOnnx(const Function& function, const std::string& path,
                      const SaveOnnxOptions& options = {});

}  // namespace lode
