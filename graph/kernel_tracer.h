// Keeps the kernels that some code applies to rows, of which it is shown none.
#pragma once

#include <set>
#include <vector>

#include "lode/framework/tracer.h"
#include "lode/graph/graph.h"

namespace lode::internal {

struct Trace {
  Graph graph;
  std::vector<Tensor> arguments;  // Those given to `Input`, `Static`, `StaticSequence`, `Memory`.
  std::vector<Tensor> captured;

  // A call of `Grad`, for which the graph has the row-wise nodes [first, last).
  struct Spelling {
    Node call;
    size_t first;
    size_t last;
  };
  std::vector<Spelling> spellings = {};

  // The nodes from `first` on as they were called, which is how they are saved and replayed.
  std::vector<Node> Calls(size_t first = 0) const;
};

// A symbol looks like an empty batch, so each op's ordinary rule gives its results, and says
// whether it is row-wise. An op that needs the whole batch is refused.
class KernelTracer : public Tracer {
 public:
  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override;
  Tensor Symbol(const Origin& origin) const override { return SymbolOf(origin.slot); }
  // What it has kept so far.
  const Graph& graph() const { return trace_.graph; }

 protected:
  using Tracer::Tracer;

  bool Owns(const Tensor& tensor) const { return Access::OriginOf(tensor).owner == id(); }
  Tensor SymbolOf(int value) const;
  // The value of a tensor, which is captured if it is not this tracer's.
  int OperandOf(const Tensor& input);
  // Appends `node`, on these operands, and returns the symbols of its outputs.
  Tensors Append(Node node, absl::Span<const Tensor> inputs, absl::Span<const TensorType> outputs);

  internal::Trace trace_;
  std::set<int> shared_;      // The values, other than captured ones, that have no rows: weights.
  bool met_unknown_ = false;  // Whether a size was unknown, so that any 0 in a row may be.

 private:
  void Infer(const Op& op, absl::Span<const Tensor> inputs, Verdict& verdict) const;
  Tensors SpellOut(const Op& op, absl::Span<const Tensor> inputs);
};

}  // namespace lode::internal
