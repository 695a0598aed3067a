// ONNX's operators, in terms of Lode's ops.
#pragma once

#include <onnx/onnx_pb.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "lode/serve/onnx/import/scope.h"

namespace lode::internal::onnx_import {

// A node that is being imported. An operator checks its attributes before it reads an operand, so
// that it is listed even if an earlier node was refused.
struct Use {
  Scope& scope;
  const onnx::NodeProto& node;
  std::vector<std::optional<Item>> operands;  // None where an optional one is absent.

  const std::string& op() const { return node.op_type(); }
  int64_t opset() const { return scope.import().file().opset(); }
  int count() const { return static_cast<int>(operands.size()); }
  bool Has(int i) const { return i < count() && operands[i].has_value(); }
  bool Gives(int i) const { return i < node.output_size() && !node.output(i).empty(); }

  const Item& Given(int i) const;
  template <class Kind>
  const Kind* As(int i) const {
    return Has(i) ? std::get_if<Kind>(&*operands[i]) : nullptr;
  }
  Value In(int i) const { return scope.ValueFor(Given(i)); }
  Values All() const;
  // An operand as a part of the graph's form, which cannot depend on the input's values.
  Value Known(int i) const;
  std::vector<Size> SizesAt(int i) const;
  Dims IntsAt(int i) const;
  std::vector<double> NumbersAt(int i) const;
  double NumberAt(int i) const;

  const onnx::AttributeProto* Find(std::string_view name) const;
  int64_t Int(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t otherwise) const;
  double Float(std::string_view name, double otherwise) const;
  std::string String(std::string_view name, const std::string& otherwise) const;
  Dims Ints(std::string_view name, Dims otherwise = {}) const;
  const onnx::GraphProto& Subgraph(std::string_view name) const;
  // A list that later opsets made operand `i`.
  Dims Ints(std::string_view name, int i) const { return Has(i) ? IntsAt(i) : Ints(name); }
};

// An operator may leave off its last outputs, if the node has no use for them.
using Operator = std::function<Items(const Use&)>;
using Operators = std::map<std::string_view, Operator>;

// That of a function which gives one item.
template <class Function>
Operator One(Function function) {
  return [function = std::move(function)](const Use& u) { return Items{function(u)}; };
}

Operators ElementwiseOperators();
Operators LayoutOperators();
Operators IndexOperators();
Operators ProductOperators();
Operators ReductionOperators();
Operators ConvolutionOperators();
Operators PoolingOperators();
Operators SignalOperators();
Operators RecurrentOperators();
Operators ControlOperators();
const Operators& AllOperators();

// These come first, and take the nodes whose operands say more than values do. Each may run the
// operator on other operands, with `RunOnValues`.
std::optional<Items> OnSquares(const Use& u);
std::optional<Items> OnSizes(const Use& u);
std::optional<Items> OnRamps(const Use& u);
Items RunOnValues(const Use& u);

Items RunOperator(Scope& scope, const onnx::NodeProto& node);
bool HasOperator(const onnx::NodeProto& node);
// With its domain, unless that is ONNX's own, and fit for a message.
std::string OperatorName(const onnx::NodeProto& node);

// Whether each element of an operator's result follows from those at the same place.
bool IsElementwise(std::string_view op);

// What several files share.

// Distinct axes of `x`, or of one with so many `more`, from the front and in order.
Axes SortedAxes(const Value& x, const Dims& axes, int more = 0);

// What a `Slice` takes of one axis, as the node has it.
struct Range {
  int axis;
  Size begin;
  Size end;
  int64_t step;
};
std::vector<Range> RangesOf(const Use& u, int rank);
// The scalar of a `ConstantOfShape`.
Tensor FillOf(const Use& u);

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin };
// The axes stay, with size 1.
Value Reduced(const Value& x, const Axes& axes, Reduction kind);
// NumPy's `matmul`.
Value Multiplied(const Value& a, const Value& b);
// 0, 1, ... up to `count`.
Value Counted(const Size& count);
// The operator `Range`.
Item RangeOf(const Use& u);

}  // namespace lode::internal::onnx_import
