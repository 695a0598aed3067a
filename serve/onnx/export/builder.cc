#include "lode/serve/onnx/export/builder.h"

#include <onnx/defs/attr_proto_util.h>

#include <algorithm>
#include <ranges>

#include "lode/framework/access.h"

namespace lode::internal::onnx_export {
namespace {

void Fill(onnx::TensorProto& proto, const Tensor& tensor) {
  proto.set_data_type(static_cast<int32_t>(ElementType(tensor.dtype())));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  proto.set_raw_data(Access::Data(tensor), tensor.size() * SizeOf(tensor.dtype()));
}

// Adds what the remaining nodes read to `used`.
void KeepUsed(onnx::GraphProto& graph, std::set<Name>& used) {
  for (const onnx::ValueInfoProto& output : graph.output()) used.insert(output.name());
  const auto is_unused = [&](const onnx::NodeProto& node) {
    return std::ranges::none_of(node.output(),
                                [&](const Name& name) { return used.contains(name); });
  };
  auto& nodes = *graph.mutable_node();
  for (onnx::NodeProto& node : std::views::reverse(nodes)) {
    if (is_unused(node)) continue;
    used.insert(node.input().begin(), node.input().end());
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) KeepUsed(*attribute.mutable_g(), used);
    }
  }
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_unused), nodes.end());
}

}  // namespace

int64_t ElementType(DType dtype) {
  if (dtype == DType::kInt64) return onnx::TensorProto::INT64;
  return dtype == DType::kFloat32 ? onnx::TensorProto::FLOAT : onnx::TensorProto::DOUBLE;
}

Name Declare(onnx::ValueInfoProto& info, const Name& name, DType dtype, const Shape& shape) {
  info.set_name(name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(ElementType(dtype)));
  onnx::TensorShapeProto& sizes = *type.mutable_shape();
  for (const int64_t size : shape) {
    onnx::TensorShapeProto::Dimension& dim = *sizes.add_dim();
    if (size >= 0) dim.set_dim_value(size);
  }
  return name;
}

void DropUnused(onnx::GraphProto& graph) {
  std::set<Name> used;
  KeepUsed(graph, used);
  const auto is_unused = [&](const onnx::TensorProto& own) { return !used.contains(own.name()); };
  auto& weights = *graph.mutable_initializer();
  weights.erase(std::remove_if(weights.begin(), weights.end(), is_unused), weights.end());
}

Name Builder::Fresh(const Name& wanted) const {
  Name name = wanted;
  while (!taken_.insert(name).second) name += "_" + std::to_string(taken_.size());
  return name;
}

void Builder::Node(const std::string& op, const Names& inputs, const Names& outputs,
                   const Attributes& attributes) const {
  onnx::NodeProto& node = *graph_.add_node();
  node.set_op_type(op);
  node.set_name(outputs[0]);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.mutable_output()->Assign(outputs.begin(), outputs.end());
  for (const auto& attribute : attributes) {
    const auto make = [&](const auto& own) { return onnx::MakeAttribute(attribute.first, own); };
    *node.add_attribute() = std::visit(make, attribute.second);
  }
}

Name Builder::operator()(const std::string& op, const Names& inputs,
                         const Attributes& attributes) const {
  Name output = Fresh(op);
  Node(op, inputs, {output}, attributes);
  return output;
}

Names Builder::OperatorsFrom(int first) const {
  Names operators;
  for (int i = first; i < graph_.node_size(); ++i) operators.push_back(graph_.node(i).op_type());
  return operators;
}

Name Builder::Initializer(const Tensor& tensor, const Name& wanted) const {
  onnx::TensorProto& proto = *graph_.add_initializer();
  proto.set_name(Fresh(wanted));
  Fill(proto, tensor);
  return proto.name();
}

Name Builder::Constant(const Tensor& tensor) const {
  Name name = (*this)("Constant", {});
  onnx::AttributeProto& value = *graph_.mutable_node()->rbegin()->add_attribute();
  value.set_name("value");
  value.set_type(onnx::AttributeProto::TENSOR);
  Fill(*value.mutable_t(), tensor);
  return name;
}

Name Builder::Scalar(int64_t value) const { return Constant(Tensor::From<int64_t>({value}, {})); }

Name Builder::Scalar(double value, DType dtype) const {
  return Constant(Tensor::Full({}, value, dtype));
}

Name Builder::Vector(const Sizes& values) const { return Constant(Tensor::From<int64_t>(values)); }

Name Builder::Size(const Name& x, int64_t axis) const {
  return (*this)("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
}

Name Builder::Range(const Name& count) const {
  return (*this)("Range", {Scalar(0), Squeeze(count, 0), Scalar(1)});
}

Name Builder::Slice(const Name& x, const Name& begin, const Name& end, int64_t axis) const {
  return (*this)("Slice", {x, begin, end, Vector({axis})});
}

Name Builder::Part(const Name& x, int64_t axis, int64_t parts, int64_t size, int64_t part) const {
  const auto [known, is_new] = parts_.try_emplace({x, axis, parts}, parts);
  if (is_new) {
    for (Name& name : known->second) name = Fresh("Split");
    // Without the sizes, ONNX Runtime 1.24 takes splits into two and into four for the same node.
    Node("Split", {x, Vector(Sizes(parts, size))}, known->second, {{"axis", axis}});
  }
  return known->second[part];
}

Name Builder::Unsqueeze(const Name& x, int64_t axis) const {
  return (*this)("Unsqueeze", {x, Vector({axis})});
}

Name Builder::Squeeze(const Name& x, int64_t axis) const {
  return (*this)("Squeeze", {x, Vector({axis})});
}

Name Builder::Reshape(const Name& x, const Shape& shape) const {
  // Otherwise 0 means "as it was".
  const int64_t has_zero = std::ranges::count(shape, 0) > 0 ? 1 : 0;
  return (*this)("Reshape", {x, Vector({shape.begin(), shape.end()})}, {{"allowzero", has_zero}});
}

Name Builder::Transpose(const Name& x, const Sizes& axes) const {
  return (*this)("Transpose", {x}, {{"perm", axes}});
}

Name Builder::Cast(const Name& x, DType dtype) const {
  return (*this)("Cast", {x}, {{"to", ElementType(dtype)}});
}

Name Builder::Reverse(const Name& x) const {
  return (*this)("Slice", {x, Vector({-1}), Vector({INT64_MIN}), Vector({0}), Vector({-1})});
}

Name Builder::OrZeros(const Name& x, int rank, int64_t axis) const {
  const Builder& g = *this;
  Sizes after(2 * static_cast<size_t>(rank));
  after[rank + axis] = 1;
  const Name empty = Cast(g("Equal", {Size(x, axis), Scalar(0)}), DType::kInt64);
  return g("Pad", {x, g("Mul", {Vector(after), empty})});
}

Name Builder::Windows(const Name& x, const Name& count, int64_t size, int64_t stride,
                      int64_t dilation) const {
  const Builder& g = *this;
  const Name firsts = g("Mul", {Range(count), Vector({stride})});
  const Name taps = g("Mul", {Range(Vector({size})), Vector({dilation})});
  return g("Gather", {x, g("Add", {Unsqueeze(firsts, 1), taps})});
}

Name Builder::Repeat(const Name& x, const Name& count, const Shape& like) const {
  const Name row = Vector({like.begin() + 1, like.end()});
  return (*this)("Expand", {x, (*this)("Concat", {count, row}, {{"axis", 0}})});
}

}  // namespace lode::internal::onnx_export
