#include "lode/serve/onnx/import/operators/operators.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "lode/lode.h"

namespace lode::internal::onnx_import {
namespace {

bool IsOnnxsOwn(const onnx::NodeProto& node) {
  return node.domain().empty() || node.domain() == "ai.onnx";
}

// Scalar initialisers that meet only constants are arithmetic on constants, and no parameters.
void FoldScalars(Use& u) {
  const auto is_fixed = [](const std::optional<Item>& item) {
    if (!item || std::holds_alternative<Sizes>(*item)) return true;
    const Value* value = KnownIn(*item);
    return value != nullptr && (value->rank() == 0 || std::holds_alternative<Value>(*item));
  };
  if (u.op() == "Identity" || !std::ranges::all_of(u.operands, is_fixed)) return;
  for (std::optional<Item>& item : u.operands) {
    if (item && std::holds_alternative<Initializer>(*item)) item = Value(*KnownIn(*item));
  }
}

}  // namespace

const Item& Use::Given(int i) const {
  Needs(Has(i), "it lacks operand ", i);
  if (std::holds_alternative<Failed>(*operands[i])) throw Skipped();
  return *operands[i];
}

Values Use::All() const {
  Values all = {In(0)};
  for (int i = 1; i < count(); ++i) all.push_back(In(i));
  return all;
}

Value Use::Known(int i) const {
  const Value* value = KnownIn(Given(i));
  Needs(value != nullptr, "operand ", i, ", ", Quoted(node.input(i)),
        ", must be a constant, but depends on the input, its length or a weight");
  return *value;
}

std::vector<Size> Use::SizesAt(int i) const {
  if (const auto* sizes = As<Sizes>(i)) return sizes->all;
  const Dims numbers = IntsAt(i);
  std::vector<Size> sizes;
  for (const int64_t number : numbers) sizes.emplace_back(std::max(number, -INT64_MAX));
  return sizes;
}

Dims Use::IntsAt(int i) const { return Cast(Known(i).Plain(), DType::kInt64).ToVector<int64_t>(); }

std::vector<double> Use::NumbersAt(int i) const {
  return Cast(Known(i).Plain(), DType::kFloat64).ToVector<double>();
}

double Use::NumberAt(int i) const {
  const std::vector<double> all = NumbersAt(i);
  Needs(all.size() == 1, "operand ", i, " must be one number, not ", all.size());
  return all[0];
}

const onnx::AttributeProto* Use::Find(std::string_view name) const {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found != node.attribute().end() ? &*found : nullptr;
}

int64_t Use::Int(std::string_view name) const {
  Needs(Find(name) != nullptr, "it lacks the attribute ", name);
  return Find(name)->i();
}

int64_t Use::Int(std::string_view name, int64_t otherwise) const {
  return Find(name) != nullptr ? Find(name)->i() : otherwise;
}

double Use::Float(std::string_view name, double otherwise) const {
  return Find(name) != nullptr ? Find(name)->f() : otherwise;
}

std::string Use::String(std::string_view name, const std::string& otherwise) const {
  return Find(name) != nullptr ? Find(name)->s() : otherwise;
}

Dims Use::Ints(std::string_view name, Dims otherwise) const {
  if (Find(name) == nullptr) return otherwise;
  return {Find(name)->ints().begin(), Find(name)->ints().end()};
}

const onnx::GraphProto& Use::Subgraph(std::string_view name) const {
  Needs(Find(name) != nullptr, "it lacks the attribute ", name);
  return Find(name)->g();
}

const Operators& AllOperators() {
  static const Operators kAll = [] {
    Operators all;
    for (const auto some : {ElementwiseOperators, LayoutOperators, IndexOperators, ProductOperators,
                            ReductionOperators, ConvolutionOperators, PoolingOperators,
                            SignalOperators, RecurrentOperators, ControlOperators}) {
      all.merge(some());
    }
    return all;
  }();
  return kAll;
}

Items RunOnValues(const Use& u) { return AllOperators().at(u.op())(u); }

Items RunOperator(Scope& scope, const onnx::NodeProto& node) {
  if (!HasOperator(node)) throw Skipped();
  Use u = {scope, node};
  for (const std::string& name : node.input())
    u.operands.push_back(name.empty() ? std::nullopt : std::optional(scope.Find(name)));
  FoldScalars(u);
  for (const auto special : {OnSquares, OnSizes, OnRamps}) {
    if (std::optional<Items> results = special(u)) return *std::move(results);
  }
  return RunOnValues(u);
}

bool HasOperator(const onnx::NodeProto& node) {
  return IsOnnxsOwn(node) && AllOperators().contains(node.op_type());
}

std::string OperatorName(const onnx::NodeProto& node) {
  const std::string name =
      IsOnnxsOwn(node) ? node.op_type() : Text(node.domain(), '.', node.op_type());
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '_'; };
  return std::ranges::all_of(name, is_plain) ? name : Quoted(name);
}

Axes SortedAxes(const Value& x, const Dims& axes, int more) {
  Axes sorted;
  for (const int64_t axis : axes) sorted.push_back(x.Axis(axis, more));
  std::ranges::sort(sorted);
  Needs(std::ranges::adjacent_find(sorted) == sorted.end(), "it names an axis twice");
  return sorted;
}

}  // namespace lode::internal::onnx_import
