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

// What a `Function` is a handle to.
struct Compiled {
  // Throws if `function` is undefined.
  static const Compiled& Of(const Function& function, std::string_view who);
  static Function Handle(std::shared_ptr<const Compiled> compiled);

  Parameters parameters;
  Metadata metadata;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  // Unless it is empty, the model could be traced only on a batch of these types.
  std::vector<TensorType> example;
  std::optional<ModelRunner> inference;
  std::optional<ModelRunner> training;  // Only if the model asks whether it is being trained.
};

// Traces `code`. If it takes none of the small batches that are made up for that, it is given
// `examples` too.
std::shared_ptr<Compiled> TraceModel(const Parameters& parameters, ModelCode code,
                                     const std::vector<Tensor>& examples);

}  // namespace lode::internal
