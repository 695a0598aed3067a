// A model's kernels, as they are applied to a sequence of frames.
#pragma once

#include <cstdint>
#include <string_view>

#include "lode/graph/model.h"
#include "lode/rnn/trace/step_tracer.h"

namespace lode::internal {

// Replays the model as a step whose one input, value 0, is a whole sequence. That opens its
// composite ops, and computes what depends on weights alone. Every node that is left is row-wise,
// slides, or is a forward recurrence; or else it is `IsWithLoD` or `IsKeys`.
Trace Lower(const Model& model, const Frame& weights, const TensorSpec& input, int64_t sequences,
            std::string_view who);

// Whether a node gives its first operand back; and whether it names rows for dropout.
inline bool IsWithLoD(const Node& node) {
  return node.op.traits().passes_on && node.op.traits().linear;
}
inline bool IsKeys(const Node& node) { return node.op.traits().names_rows; }

// Throws "<who>: <op> cannot stream: <why>".
[[noreturn]] void Refuse(std::string_view who, std::string_view op, std::string_view why);

}  // namespace lode::internal
