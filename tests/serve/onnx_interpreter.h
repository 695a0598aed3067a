// Runs an ONNX graph on Lode's ops, so that exports can be checked with no ONNX Runtime at hand.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <vector>

#include "lode/lode.h"

namespace lode::testing {

// `known` holds the values of the graphs around this one. Booleans are int64.
std::vector<Tensor> Interpret(const onnx::GraphProto& graph, const std::vector<Tensor>& inputs,
                              std::map<std::string, Tensor> known = {});

}  // namespace lode::testing
