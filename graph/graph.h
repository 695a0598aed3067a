// A step function or a whole model, as data.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "lode/framework/op.h"

namespace lode::internal {

struct Value {
  enum Kind : uint8_t {
    kCaptured,  // From outside the step, and shared by all rows.
    kInput,
    kStatic,
    kPrevious,
    kChild,
    kChildren,
    kParameter,  // Only in a model.
    kComputed,
  };

  TensorType type;  // That of an empty batch, unless it is captured.
  Kind source = kComputed;
  // Its place in `Trace::captured` or `Trace::arguments`, its memory, or its node. An input that
  // the executor supplies itself has -1.
  int index = -1;
  int child = 0;

  // A ragged value has a sequence, rather than a row, for each live sequence.
  bool ragged() const { return source != kCaptured && type.lod.levels() > 0; }
  bool reads_memory() const { return source >= kPrevious && source <= kChildren; }
};

struct Node {
  Op op;
  absl::InlinedVector<int, 4> inputs;
  absl::InlinedVector<int, 4> outputs;
  bool rowwise = true;
  Operands lined_up;
  DType dtype = DType::kFloat32;
  int results = 1;           // See `Verdict`.
  int64_t view_offset = -1;  // See `Rule::OutputIsView`.
  bool tiles = false;        // See `Rule::OutputInTiles`.
  bool hosted = false;       // Whoever runs the machine runs it, with its own state.
  std::vector<std::string_view> fused = {};  // The ops that `Fuse` made it of.
  std::vector<Shape> tried_sizes = {};       // See `RequireAsTried`.
};

// A tensor for each value of a graph; undefined until it is known.
using Frame = std::vector<Tensor>;

struct Graph {
  struct Memory {
    TensorType type;
    int initial = -1;  // Its place in `Trace::arguments`, or -1 for zeros.
    int next = -1;
  };

  std::vector<Value> values;
  std::vector<Node> nodes;  // Each after those that it reads.
  std::vector<Memory> memories;
  std::vector<int> outputs;

  int AddValue(Value value) {
    values.push_back(std::move(value));
    return value_count() - 1;
  }
  int value_count() const { return static_cast<int>(values.size()); }
  // The node that computes a value, or null.
  const Node* Maker(int value) const {
    return values[value].source == Value::kComputed ? &nodes[values[value].index] : nullptr;
  }
  // Points the values at their nodes again, after the nodes have moved.
  void Renumber();
  // How many nodes, memories and outputs read each value.
  std::vector<int> UseCounts() const;
  // For each value of a model, whether it depends on no input and on no random draw.
  std::vector<bool> FromWeightsAlone() const;
  std::vector<Tensor> OutputsIn(const Frame& frame) const;
};

// Drops the nodes that no memory or output depends on, unless they draw random numbers.
Graph Prune(Graph graph);

// Runs a node as an ordinary op on the tensors of `frame`, and puts its outputs there. For `Replay`
// they have the types that it was traced with, but for their rows; for `Rerun`, any.
void Replay(const Node& node, Frame& frame);
void Rerun(const Node& node, Frame& frame);

// The interpreter. It reruns each node whose outputs `frame` lacks, and drops each value after its
// last reader, which leaves the outputs and the memories' next values. The graph may be a file's.
void Interpret(const Graph& graph, Frame& frame);
// The same, given the tensor for each source.
Frame Interpret(const Graph& graph, absl::FunctionRef<Tensor(const Value&)> source);

// The item of `list` that a graph names. Throws if there is none, since the graph may be a file's.
template <class T>
const T& Named(absl::Span<const T> list, int index) {
  Require(index >= 0 && index < std::ssize(list), "graph", "it names item ", index,
          " of a list of ", list.size());
  return list[index];
}

}  // namespace lode::internal
