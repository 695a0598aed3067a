// Export to ONNX. It needs libonnx and protobuf, so it is a target of its own: //serve:onnx.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "lode/graph/function.h"

namespace lode {

// Writes what `function` computes outside training, with its weights as they are now, in opset 17.
// The ONNX model takes one sequence of any length for each input: `input0`, `input1` and so on, and
// gives `output0` and so on. An op that cannot be written is refused by name, and so are nested
// sequences.
absl::Status SaveOnnx(const Function& function, const std::string& path);

}  // namespace lode
