#include "tests/serve/onnx_graphs.h"

#include <onnx/defs/parser.h>

namespace lode::testing {

onnx::ModelProto ModelOf(const std::string& graph, const std::map<std::string, Tensor>& weights,
                         int opset) {
  onnx::ModelProto model;
  const std::string text =
      internal::Text("<ir_version: 8, opset_import: [\"\" : ", opset, "]> g ", graph);
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  internal::Require(status.IsOK(), "ModelOf", status.ErrorMessage());
  for (const auto& [name, tensor] : weights) {
    onnx::TensorProto& proto = *model.mutable_graph()->add_initializer();
    proto.set_name(name);
    proto.set_data_type(tensor.dtype() == DType::kInt64 ? onnx::TensorProto::INT64
                                                        : onnx::TensorProto::FLOAT);
    proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
    proto.set_raw_data(internal::Access::Data(tensor),
                       tensor.size() * internal::SizeOf(tensor.dtype()));
  }
  return model;
}

onnx::ModelProto ModelIn(const std::string& path) {
  onnx::ModelProto model;
  internal::Require(model.ParseFromString(ReadFile(path).value()), path, "it does not parse");
  return model;
}

Function Imported(const onnx::ModelProto& model, const OnnxOptions& options) {
  const absl::StatusOr<Function> function = ParseOnnx(model.SerializeAsString(), options);
  internal::Require(function.ok(), "Imported", function.status().message());
  return *function;
}

Tensor AsOneSequence(const Tensor& x) { return x.WithLoD(LoD::FromLengths({{x.dim(0)}})); }

std::vector<Tensor> CallOnce(const onnx::ModelProto& model, const std::vector<Tensor>& inputs) {
  OnnxOptions options;
  std::vector<Tensor> frames;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    options.shapes[model.graph().input(i).name()] = inputs[i].shape();
    frames.push_back(AsOneSequence(Unsqueeze(inputs[i].WithLoD({}), 0)));
  }
  std::vector<Tensor> results = Imported(model, options).Call(frames);
  for (Tensor& result : results) result = Squeeze(result.WithLoD({}), 0);
  return results;
}

OnnxOptions OptionsForExport(const onnx::ModelProto& model, const Function& function) {
  OnnxOptions options;
  for (int i = 0; i < model.graph().input_size(); ++i) {
    const onnx::ValueInfoProto& input = model.graph().input(i);
    if (i < std::ssize(function.inputs())) {
      options.time[input.name()] = 0;
      continue;
    }
    options.states[input.name()] = "next_" + input.name();
    std::vector<int64_t> sizes;
    for (const auto& dim : input.type().tensor_type().shape().dim())
      sizes.push_back(dim.dim_value());
    options.shapes[input.name()] = sizes;
  }
  return options;
}

}  // namespace lode::testing
