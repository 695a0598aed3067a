// How each of Lode's ops is spelled in ONNX.
//
// The batch is one sequence. So a tensor that has a LoD is that sequence, [time, ...], and one with
// a row for each sequence, such as a step tensor, is [1, ...]. Pairs within that sequence, which
// have two levels, are their rows as in Lode, and their sequences are equally long.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "lode/graph/graph.h"
#include "lode/serve/onnx/export/builder.h"

namespace lode::internal {
struct RecurrenceOp;
}

namespace lode::internal::onnx_export {

class Ticks;

// A node that is being written.
struct Use {
  const Builder& g;
  const Graph& graph;
  const Node& node;
  Names in;
  // If an operand or the result is pairs: how many sequences they are, and how long, as a vector.
  Name grid = {};
  // Whether a logarithm, a quotient or a root may magnify the error of a small result.
  bool magnified = false;

  // These are for a stream's graph.
  Ticks* stream = nullptr;
  bool has_rows = false;  // Whether each call is sure to bring some.
  // If set, operand 0 starts with the first window and ends with the last, and so many more windows
  // make sure that there is one.
  std::optional<int64_t> spare = {};
  // For attention, as vectors: the key that lies at the first query, and the first that exists.
  Name first_query = {};
  Name first_key = {};

  // Of an operand, and of the first result. A size that varies from call to call shows as 0.
  const TensorType& type(int i) const { return graph.values[node.inputs[i]].type; }
  const TensorType& result() const { return graph.values[node.outputs[0]].type; }
  int rank(int i = 0) const { return type(i).shape.rank(); }
  // A scalar of the result's dtype.
  Name Number(double value) const { return g.Scalar(value, result().dtype); }

  // One of the op's `Fields`.
  template <class T = int64_t>
  std::optional<T> Find(std::string_view name) const {
    const FieldMap fields = node.op.Save();
    const auto found = fields.find(name);
    return found != fields.end() ? std::optional(std::get<T>(found->second)) : std::nullopt;
  }
  template <class T = int64_t>
  T Get(std::string_view name) const {
    return Find<T>(name).value();
  }
  // The field "axis", counted from the front of operand 0.
  int64_t axis() const { return Get("axis") + (Get("axis") < 0 ? rank() : 0); }

  // Throws unless `condition` holds.
  void Needs(bool condition, std::string_view otherwise) const {
    Require(condition, node.op.name(), "cannot be written as ONNX", otherwise);
  }
};

// Returns the op's one result.
using Writer = std::function<Name(const Use&)>;
using Writers = std::map<std::string_view, Writer>;

// The ops that know nothing of sequences; the functions that ONNX lacks; the ops that work within
// sequences, which may be those of pairs; those that have windows; and the others.
Writers DenseWriters();
Writers FunctionWriters();
Writers PairWriters();
Writers WindowWriters();
Writers SequenceWriters();

Name WriteEinsum(const Use& u);
// These return a name for each result. The second is for the ops that keep a stream's state.
Names WriteRecurrence(const Use& u, const RecurrenceOp& op);
Names WriteStateful(const Use& u);

// `extreme` of `x`, or NaN where it takes one in, which runtimes would drop. `largest` is the same
// op as a maximum.
Name KeepingNan(const Use& u, const Name& x, const std::function<Name(const Name&)>& extreme,
                const std::function<Name(const Name&)>& largest);
// `x` with an infinity of this sign for each NaN, so that it wins as in Lode.
Name NanAsInfinity(const Use& u, const Name& x, double sign);

// Operand `i`, or one slice of zeros if it is empty along `axis`: what Lode reduces then.
Name OrZeros(const Use& u, int64_t axis, int i = 0);

// `writer`, given a row of zeros in place of each empty sequence, which makes some of ONNX
// Runtime's operators crash. A result that is a sequence is cut back to the first one's length.
Writer NeverEmpty(Writer writer);

}  // namespace lode::internal::onnx_export
