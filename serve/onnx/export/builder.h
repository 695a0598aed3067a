// Building an ONNX graph, a node at a time.
#pragma once

#include <onnx/onnx_pb.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode::internal::onnx_export {

// Of a value in the ONNX graph.
using Name = std::string;
using Names = std::vector<Name>;
using Sizes = std::vector<int64_t>;
using Attributes =
    std::map<std::string,
             std::variant<int64_t, float, std::string, Sizes, Names, onnx::GraphProto>>;

int64_t ElementType(DType dtype);
// Fills in a graph's input or output, and returns its name. A negative size is unknown.
Name Declare(onnx::ValueInfoProto& info, const Name& name, DType dtype, const Shape& shape);
// Drops the nodes and the initialisers that no output depends on, which a runtime would still run.
void DropUnused(onnx::GraphProto& graph);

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

  int node_count() const { return graph_.node_size(); }
  // Those of the nodes from number `first` on.
  Names OperatorsFrom(int first) const;

  // An import makes a parameter of the first, and not of the second.
  Name Initializer(const Tensor& tensor, const Name& wanted) const;
  Name Constant(const Tensor& tensor) const;
  Name Scalar(double value, DType dtype) const;
  Name Scalar(int64_t value) const;
  Name Vector(const Sizes& values) const;

  // The size of an axis, as a vector of one element. So are the counts and bounds below.
  Name Size(const Name& x, int64_t axis = 0) const;
  // 0, 1, ... up to `count`.
  Name Range(const Name& count) const;
  Name Slice(const Name& x, const Name& begin, const Name& end, int64_t axis = 0) const;
  // One of so many equal `parts`. They all come from one node, which costs a runtime less.
  Name Part(const Name& x, int64_t axis, int64_t parts, int64_t size, int64_t part) const;
  Name Unsqueeze(const Name& x, int64_t axis) const;
  Name Squeeze(const Name& x, int64_t axis) const;
  Name Reshape(const Name& x, const Shape& shape) const;
  Name Transpose(const Name& x, const Sizes& axes) const;
  Name Cast(const Name& x, DType dtype) const;
  // The rows, from the last to the first.
  Name Reverse(const Name& x) const;
  // `x` broadcast to `count` rows shaped like those of `like`.
  Name Repeat(const Name& x, const Name& count, const Shape& like) const;
  // `x`, which has `rank` axes, or one slice of zeros if it is empty along `axis`.
  Name OrZeros(const Name& x, int rank, int64_t axis) const;
  // So many windows of the rows of `x`, from its first row on, as [count, size, ...].
  Name Windows(const Name& x, const Name& count, int64_t size, int64_t stride,
               int64_t dilation) const;

 private:
  onnx::GraphProto& graph_;
  std::set<Name>& taken_;
  mutable std::map<std::tuple<Name, int64_t, int64_t>, Names> parts_;
};

}  // namespace lode::internal::onnx_export
