// Steps that are one of Lode's recurrent layers, for which ONNX has operators of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lode/graph/plan/plan.h"
#include "lode/serve/onnx/export/builder.h"

namespace lode::internal::onnx_export {

struct Layer {
  std::string op;
  Sizes gates;  // Lode's, in the order in which ONNX has them.
  Attributes attributes;
  int input = -1;
  std::vector<int> weights = {};  // The values of PyTorch's two weights and, perhaps, two biases.
};

// None unless the step's memories change just as that layer's do. It goes by the ops, so it knows
// a layer in any saved function, and a cell in a step of the user's.
std::optional<Layer> LayerIn(const Graph& step, const std::vector<Stage>& stages);

// `x` is [time, batch, inputs], and each of `starts` is [batch, hidden] or empty. Returns the last
// memories in that form, and then the rows [time * batch, hidden].
Names WriteLayer(const Builder& g, const Layer& layer, const Name& x, const Names& weights,
                 const Names& starts, int64_t hidden, bool reverse);

}  // namespace lode::internal::onnx_export
