// A whole model's graph, and what it refers to.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "lode/framework/parameter.h"
#include "lode/graph/graph.h"
#include "lode/graph/latest.h"

namespace lode::internal {

struct Streamed;

// The sources of the graph are inputs, captured constants and parameters, each by its place in its
// list. A memory is a parameter, number `initial`, that a call gives a new value.
struct Model {
  Graph graph;
  std::vector<Tensor> constants;
  std::vector<Parameter> parameters;
};

// A model for calls from any thread, with what they have in common: its plan, which the first call
// makes, and the work on its weights alone.
class ModelRunner {
 public:
  explicit ModelRunner(Model model);

  const Model& model() const { return model_; }

  // Applies the ops to `inputs`, which may be symbols.
  std::vector<Tensor> Run(absl::Span<const Tensor> inputs) const;

  // The constants and the parameters, as they all are at one moment.
  struct Weights {
    Frame frame;
    std::vector<uint64_t> versions;  // Of the parameters from which something is derived.
  };
  Weights ReadWeights() const;

  // Where `Stream` and `Resume` keep their form of the model: outside training, and in it.
  mutable std::array<Latest<Streamed>, 2> streamed;

 private:
  // What the nodes on weights alone gave for these versions of the parameters.
  struct Derived {
    std::vector<uint64_t> versions;
    std::vector<std::pair<int, Tensor>> values;
  };

  void FillDerived(Weights& weights) const;

  const Model model_;
  std::vector<int> sources_;
  std::vector<Parameter> read_;  // The parameters among those, in the same order.
  std::vector<Node> derived_nodes_;
  std::vector<bool> derived_from_;  // By value: whether one of those reads it.
  mutable Latest<Graph> planned_;
  mutable Latest<Derived> derived_;
};

}  // namespace lode::internal
