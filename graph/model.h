// A whole model's graph, and what it refers to.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "lode/framework/mutex.h"
#include "lode/graph/function.h"
#include "lode/graph/graph.h"

namespace lode::internal {

// The sources of the graph are inputs, captured constants and parameters, each by its place in its
// list. A memory is a parameter, number `initial`, that a call gives a new value.
struct Model {
  Graph graph;
  std::vector<Tensor> constants;
  std::vector<Parameter> parameters;
};

// A model, made ready for calls from any thread.
class ModelRunner {
 public:
  explicit ModelRunner(Model model);

  const Model& model() const { return model_; }
  // Applies the ops to `inputs`, which may be symbols.
  std::vector<Tensor> Run(absl::Span<const Tensor> inputs) const;

  // The constants and the parameters, as they all are at one moment.
  struct Weights {
    Frame frame;
    std::vector<uint64_t> versions;  // Of the parameters that derived nodes read.
  };
  Weights ReadWeights() const;

 private:
  // Nodes that run next, side by side if they are several.
  struct Turn {
    absl::InlinedVector<int, 2> nodes;
    std::vector<int> dead = {};  // The values that nothing reads afterwards.
    bool derived = false;        // It depends on no input and draws nothing.
    int64_t weights = 0;         // The elements of such values that a node reads.
  };

  // What the derived nodes gave for these versions of the parameters.
  struct Derived {
    std::vector<uint64_t> versions;
    std::vector<std::pair<int, Tensor>> values;
  };

  void PlanTurns();
  void Take(const Turn& turn, Frame& frame) const;
  void FillDerived(std::vector<uint64_t> versions, Frame& frame) const;

  const Model model_;
  std::vector<Turn> turns_;
  std::vector<int> sources_;
  std::vector<Parameter> read_;     // The parameters among those, in the same order.
  std::vector<bool> derived_from_;  // By value: whether a derived node reads it.
  mutable Mutex mutex_;
  mutable std::shared_ptr<const Derived> derived_;
};

}  // namespace lode::internal
