// Writing the nodes of a graph, as they are needed.
#pragma once

#include <functional>
#include <vector>

#include "lode/serve/onnx/export/writers.h"

namespace lode::internal::onnx_export {

class Walk {
 public:
  // The name of a value that no node computes.
  using Source = std::function<Name(int value)>;
  // May change a node's `Use` before it is written.
  using Prepare = std::function<void(Use&)>;

  // `outer`, unless it is null, is the node that `graph` is the inside of.
  Walk(const Builder& g, const Graph& graph, Source source, const Use* outer,
       Prepare prepare = nullptr);

  void Set(int value, Name name) { names_[value] = std::move(name); }
  // Writes the nodes that these values still need.
  Names Of(const std::vector<int>& values);

 private:
  Name NameOf(int value);
  void Write(const Node& node);

  const Builder& g_;
  const Graph& graph_;
  const Source source_;
  const Prepare prepare_;
  Names names_;
  Names grids_;
  std::vector<bool> magnified_;  // By value; see `Use`.
};

// Returns a name for each result.
Names WriteNode(const Use& u);

}  // namespace lode::internal::onnx_export
