// Building an ONNX graph, a node at a time.
#pragma once

#include <onnx/onnx_pb.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode::internal::onnx_export {

// Of a value in the ONNX graph.
using Name = std::string;
using Names = std::vector<Name>;
using Sizes = std::vector<int64_t>;
using Attributes =
    std::map<std::string, std::variant<int64_t, float, std::string, Sizes, onnx::GraphProto>>;

int64_t ElementType(DType dtype);
// Fills in a graph's input or output. A negative size is unknown.
void Declare(onnx::ValueInfoProto& info, const Name& name, int64_t element, const Shape& shape);

class Builder {
 public:
  // `taken` holds the names of the whole model, whose inner graphs see the outer ones' values.
  Builder(onnx::GraphProto& graph, std::set<Name>& taken) : graph_(graph), taken_(taken) {}
  Builder Inner(onnx::GraphProto& graph) const { return {graph, taken_}; }

  // `wanted`, unless that is taken.
  Name Fresh(const Name& wanted) const;

  void Node(const std::string& op, const Names& inputs, const Names& outputs,
            const Attributes& attributes = {}) const;
  // Adds a node that has one output.
  Name operator()(const std::string& op, const Names& inputs,
                  const Attributes& attributes = {}) const;

  Name Constant(const Tensor& tensor, const Name& wanted = "constant") const;
  Name Scalar(double value, DType dtype = DType::kInt64) const;
  Name Vector(const Sizes& values) const;

  // The size of an axis, as a vector of one element. So are the counts and bounds below.
  Name Size(const Name& x, int64_t axis = 0) const;
  // 0, 1, ... up to `count`.
  Name Range(const Name& count) const;
  Name Slice(const Name& x, const Name& begin, const Name& end, int64_t axis = 0) const;
  Name Unsqueeze(const Name& x, int64_t axis) const;
  Name Squeeze(const Name& x, int64_t axis) const;
  Name Reshape(const Name& x, const Shape& shape) const;
  Name Transpose(const Name& x, const Sizes& axes) const;
  Name Cast(const Name& x, DType dtype) const;
  // The rows, from the last to the first.
  Name Reverse(const Name& x) const;
  // `x` broadcast to `count` rows shaped like those of `like`.
  Name Repeat(const Name& x, const Name& count, const Shape& like) const;

 private:
  onnx::GraphProto& graph_;
  std::set<Name>& taken_;
};

}  // namespace lode::internal::onnx_export
