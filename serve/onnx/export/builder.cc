#include "lode/serve/onnx/export/builder.h"

#include <onnx/defs/attr_proto_util.h>

#include <algorithm>

#include "lode/framework/access.h"

namespace lode::internal::onnx_export {

int64_t ElementType(DType dtype) {
  if (dtype == DType::kInt64) return onnx::TensorProto::INT64;
  return dtype == DType::kFloat32 ? onnx::TensorProto::FLOAT : onnx::TensorProto::DOUBLE;
}

void Declare(onnx::ValueInfoProto& info, const Name& name, int64_t element, const Shape& shape) {
  info.set_name(name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(element));
  onnx::TensorShapeProto& sizes = *type.mutable_shape();
  for (const int64_t size : shape) {
    onnx::TensorShapeProto::Dimension& dim = *sizes.add_dim();
    if (size >= 0) dim.set_dim_value(size);
  }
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

Name Builder::Constant(const Tensor& tensor, const Name& wanted) const {
  onnx::TensorProto& proto = *graph_.add_initializer();
  proto.set_name(Fresh(wanted));
  proto.set_data_type(static_cast<int32_t>(ElementType(tensor.dtype())));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  proto.set_raw_data(Access::Data(tensor), tensor.size() * SizeOf(tensor.dtype()));
  return proto.name();
}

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
  const Builder& g = *this;
  const Name count = Size(x);
  return g("Gather", {x, g("Sub", {g("Sub", {count, Scalar(1)}), Range(count)})});
}

Name Builder::Repeat(const Name& x, const Name& count, const Shape& like) const {
  const Name row = Vector({like.begin() + 1, like.end()});
  return (*this)("Expand", {x, (*this)("Concat", {count, row}, {{"axis", 0}})});
}

}  // namespace lode::internal::onnx_export
