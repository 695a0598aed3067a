// ONNX models for tests: written as text, or run through the importer as if by any runtime.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <vector>

#include "lode/lode.h"
#include "lode/serve/onnx.h"

namespace lode::testing {

// `graph` is in ONNX's own text form. The `weights` become its initialisers.
onnx::ModelProto ModelOf(const std::string& graph,
                         const std::map<std::string, Tensor>& weights = {}, int opset = 17);
onnx::ModelProto ModelIn(const std::string& path);
// A test fails, and this throws, unless it imports.
Function Imported(const onnx::ModelProto& model, const OnnxOptions& options = {});

Tensor AsOneSequence(const Tensor& x);
// One call of a model on tensors without LoDs: it is imported for their shapes, as a graph of a
// frame.
std::vector<Tensor> CallOnce(const onnx::ModelProto& model, const std::vector<Tensor>& inputs);

// What an import of a file that `SaveOnnx` wrote needs, to give its `function` back.
OnnxOptions OptionsForExport(const onnx::ModelProto& model, const Function& function);

}  // namespace lode::testing
