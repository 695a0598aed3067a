#include "tests/serve/onnx_interpreter.h"

#include <algorithm>
#include <functional>

#include "tests/ops/onnx_ops.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
using Sizes = std::vector<int64_t>;
using Call = const OnnxCall&;
using Known = std::map<std::string, Tensor>;

DType DTypeOf(int element) {
  if (element == onnx::TensorProto::DOUBLE) return DType::kFloat64;
  return element == onnx::TensorProto::FLOAT ? DType::kFloat32 : DType::kInt64;
}

Sizes Ints(const Tensor& x) { return x.ToVector<int64_t>(); }
int Axis(const Tensor& x) { return static_cast<int>(x.Item<int64_t>()); }

Tensor Initializer(const onnx::TensorProto& proto) {
  return internal::WithElement(DTypeOf(proto.data_type()), [&]<class T>() {
    return Tensor::Generate<T>(Sizes(proto.dims().begin(), proto.dims().end()), [&](auto values) {
      std::ranges::copy(proto.raw_data(), reinterpret_cast<char*>(values.data()));
    });
  });
}

Tensor Padded(Call c) {
  Tensor x = c.in[0];
  const Sizes pads = Ints(c.in[1]);
  const double fill = c.in[2].defined() ? Cast(c.in[2], DType::kFloat64).Item<double>() : 0;
  for (int axis = 0; axis < x.rank(); ++axis)
    x = Pad(x, pads[axis], pads[x.rank() + axis], {.axis = axis, .value = fill});
  return x;
}

// Applies `layer` to the one picture of a batch that has its channels first. A signal has height 1.
Tensor OnPicture(Call c, const std::function<Tensor(const Tensor&, const Tensor&)>& layer) {
  const bool flat = c.in[0].rank() == 3;
  const auto tall = [&](const Tensor& x) { return flat && x.defined() ? Unsqueeze(x, 3) : x; };
  const Tensor rows = Permute(Squeeze(tall(c.in[0]), 0), {1, 2, 0});
  const Tensor y = layer(rows.WithLoD(LoD::FromLengths({{rows.dim(0)}})), tall(c.in[1]));
  const Tensor batch = Unsqueeze(Permute(y.WithLoD({}), {2, 0, 1}), 0);
  return flat ? Squeeze(batch, 3) : batch;
}

Size2d Pair(Call c, const char* name, int64_t otherwise) {
  Sizes sizes = c.Ints(name);
  sizes.resize(2, otherwise);
  return {sizes[0], sizes[1]};
}

Tensor Conv(Call c) {
  return OnPicture(c, [&](const Tensor& x, const Tensor& weight) {
    return SequenceConv2d(x, weight, c.in[2],
                          {false, Pair(c, "strides", 1), Pair(c, "dilations", 1), c.Int("group", 1),
                           Pair(c, "pads", 0)});
  });
}

Tensor ConvTranspose(Call c) {
  return OnPicture(c, [&](const Tensor& x, const Tensor& weight) {
    return SequenceConvTransposed2d(
        x, weight, c.in[2], {Pair(c, "strides", 1), Pair(c, "dilations", 1), c.Int("group", 1)});
  });
}

Tensor MaxPool(Call c) {
  return OnPicture(c, [&](const Tensor& x, const Tensor& /*weight*/) {
    return MaxPool2d(x, Pair(c, "kernel_shape", 1),
                     {false, Pair(c, "strides", 1), Pair(c, "dilations", 1), Pair(c, "pads", 0)});
  });
}

Tensor Gathered(Call c) {
  const int axis = c.Int("axis", 0);
  return Gather(c.in[0], c.in[1] + Less(c.in[1], 0) * c.in[0].dim(axis), axis);
}

#define ONE(...) [](Call c) { return __VA_ARGS__; }

// Those that `OnnxOps` lacks, or has in a narrower form.
const std::map<std::string, std::function<Tensor(Call)>> kFurther = {
    {"And", ONE(c.in[0] * c.in[1])},
    {"Atan", ONE(Atan2(c.in[0], Tensor::Full({}, 1)))},
    {"Cast", ONE(Cast(c.in[0], DTypeOf(c.Int("to", 0))))},
    {"Conv", Conv},
    {"ConvTranspose", ConvTranspose},
    {"Expand", ONE(c.in[0] + Tensor::Zeros(Ints(c.in[1]), c.in[0].dtype()))},
    {"Gather", Gathered},
    {"Identity", ONE(c.in[0])},
    {"MaxPool", MaxPool},
    {"Mod", ONE(c.in[0] % c.in[1])},
    {"Pad", Padded},
    {"RandomNormalLike", ONE(RandomNormal(c.in[0]))},
    {"RandomUniformLike", ONE(RandomUniform(c.in[0]))},
    {"Range", ONE(Arange(c.in[1].Item<int64_t>()))},
    {"Shape", ONE(Tensor::From<int64_t>({c.in[0].dim(c.Int("start", 0))}))},
    {"Squeeze", ONE(Squeeze(c.in[0], Axis(c.in[1])))},
    {"Unsqueeze", ONE(Unsqueeze(c.in[0], Axis(c.in[1])))},
};

Tensors Loop(Call c, const Known& known) {
  const onnx::GraphProto& body = c.Find("body")->g();
  const int memories = c.node.input_size() - 2;
  Tensors results(c.in.begin() + 2, c.in.begin() + 2 + memories);
  for (int i = 1 + memories; i < body.output_size(); ++i) {
    const onnx::TypeProto::Tensor& type = body.output(i).type().tensor_type();
    Shape none = {0};
    for (const auto& dim : type.shape().dim()) none = none.Inserting(none.rank(), dim.dim_value());
    results.push_back(Tensor::Zeros(none, DTypeOf(type.elem_type())));
  }
  for (int64_t turn = 0; turn < c.in[0].Item<int64_t>(); ++turn) {
    Tensors inputs = {Tensor::From<int64_t>({turn}, {}), Tensor::From<int64_t>({1}, {})};
    inputs.insert(inputs.end(), results.begin(), results.begin() + memories);
    const Tensors next = Interpret(body, inputs, known);
    for (int i = 0; i < std::ssize(results); ++i) {
      results[i] = i < memories ? next[i + 1] : Concat({results[i], Unsqueeze(next[i + 1], 0)}, 0);
    }
  }
  return results;
}

}  // namespace

Tensors Interpret(const onnx::GraphProto& graph, const Tensors& inputs, Known known) {
  for (int i = 0; i < graph.input_size(); ++i) known[graph.input(i).name()] = inputs[i].WithLoD({});
  for (const onnx::TensorProto& proto : graph.initializer())
    known[proto.name()] = Initializer(proto);
  for (const onnx::NodeProto& node : graph.node()) {
    OnnxCall call = {node, Tensors(8)};
    for (int i = 0; i < node.input_size(); ++i) {
      if (!node.input(i).empty()) call.in.at(i) = known.at(node.input(i));
    }
    const std::string& op = node.op_type();
    const Tensors results = op == "Loop"            ? Loop(call, known)
                            : kFurther.contains(op) ? Tensors{kFurther.at(op)(call)}
                                                    : OnnxOps().at(op)(call);
    for (int i = 0; i < node.output_size(); ++i) known[node.output(i)] = results.at(i);
  }
  Tensors outputs(graph.output_size());
  for (int i = 0; i < graph.output_size(); ++i) outputs[i] = known.at(graph.output(i).name());
  return outputs;
}

}  // namespace lode::testing
