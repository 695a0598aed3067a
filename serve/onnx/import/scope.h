// Walking an ONNX graph and those within it.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "lode/graph/parameters.h"
#include "lode/serve/onnx/import/file.h"
#include "lode/serve/onnx/import/item.h"

namespace lode::internal::onnx_import {

// What all the graphs of one import share.
class Import {
 public:
  Import(File& file, DType dtype) : file_(file), parameters_({.dtype = dtype}) {}

  File& file() const { return file_; }
  const Parameters& parameters() const { return parameters_; }

  // An `Initializer` if it holds finite floats, and otherwise a constant.
  Item WeightOf(const onnx::TensorProto& proto, const std::string& name);
  // Declares its parameter at the first call. No optimiser touches a `statistic`.
  Value Read(const Initializer& weight, bool statistic);

  // Notes why a node cannot be imported, unless that is known.
  void Refuse(const onnx::NodeProto& node, std::string_view why);
  // Throws a list of all such nodes, if there are any.
  void RequireNoneRefused() const;

 private:
  File& file_;
  Parameters parameters_;
  std::map<const onnx::TensorProto*, Tensor> tensors_;
  std::map<const onnx::TensorProto*, Parameter> declared_;
  std::set<std::string> names_;
  std::set<const onnx::NodeProto*> refused_;
  std::string refusals_;
};

// The rows that a graph runs on.
struct Rows {
  // A tensor with a row for each call of the graph.
  Tensor like;
  // Brings in a value that has the rows of the graph around it. Null if those are the same.
  std::function<Value(const Value&)> bring = nullptr;
};

// The names of one graph.
class Scope {
 public:
  Scope(Import& import, const onnx::GraphProto& graph, Rows rows);
  // A graph within this one.
  Scope Inner(const onnx::GraphProto& graph, Rows rows);

  Import& import() const { return import_; }
  const Tensor& like() const { return rows_.like; }

  void Bind(const std::string& name, Item item) { items_.insert_or_assign(name, std::move(item)); }
  // Throws if there is no such name.
  const Item& Find(const std::string& name);

  // Runs the nodes that the `wanted` names depend on. A node that is refused gives `Failed` items.
  Items Run(const std::vector<std::string>& wanted);
  // Binds the graph's inputs, and runs it for its outputs.
  Items Call(const Items& inputs);

  // Any item as a value. An initialiser is then a parameter.
  Value ValueFor(const Item& item, bool statistic = false) const;

 private:
  void RunNode(const onnx::NodeProto& node);

  Import& import_;
  const onnx::GraphProto& graph_;
  Rows rows_;
  Scope* outer_ = nullptr;
  int depth_ = 0;
  std::map<std::string, const onnx::TensorProto*> initializers_;
  std::map<std::string, Item> items_;
};

// Calls `visit` for a node, and for those of the graphs within it.
void ForNodesIn(const onnx::NodeProto& node, absl::FunctionRef<void(const onnx::NodeProto&)> visit);

}  // namespace lode::internal::onnx_import
