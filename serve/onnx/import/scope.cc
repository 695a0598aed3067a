#include "lode/serve/onnx/import/scope.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "lode/framework/allowance.h"
#include "lode/framework/tracer.h"
#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

constexpr int64_t kBytesForName = 128;
constexpr std::string_view kNoSuchOperator = "Lode has no such operator";

bool AllFinite(const Tensor& x) {
  return WithFloat(x.dtype(), [&]<class T>() {
    return std::ranges::all_of(x.data<T>(), [](T number) { return std::isfinite(number); });
  });
}

// Lets a later constant of the same length find its rows.
void NoteLength(const Item& item) {
  constexpr size_t kMost = 256;
  const auto* x = std::get_if<Value>(&item);
  if (x == nullptr || !x->time || !x->has_rows || x->time->rows.fixed()) return;
  if (Access::IsSymbol(x->data)) return;
  auto& seen = x->time->rows.length()->seen;
  const auto is_same = [&](const auto& entry) { return Alike(entry.first, x->time->rows); };
  if (seen.size() < kMost && std::ranges::none_of(seen, is_same))
    seen.emplace_back(x->time->rows, x->data);
}

}  // namespace

void ForNodesIn(const onnx::NodeProto& node,
                absl::FunctionRef<void(const onnx::NodeProto&)> visit) {
  visit(node);
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) ForNodesIn(inner, visit);
  }
}

Item Import::WeightOf(const onnx::TensorProto& proto, const std::string& name) {
  Tensor& tensor = tensors_[&proto];
  if (!tensor.defined()) tensor = file_.Read(proto);
  const Value value = Value::Of(tensor);
  if (tensor.dtype() != parameters_.dtype() || tensor.size() == 0 || !AllFinite(tensor))
    return value;
  return Initializer{value, &proto, name};
}

Value Import::Read(const Initializer& weight, bool statistic) {
  Parameter& parameter = declared_[weight.proto];
  if (!parameter.defined()) {
    std::string name = weight.name;
    while (!names_.insert(name).second) name = Text(weight.name, '_', names_.size());
    const Tensor& values = tensors_.at(weight.proto);
    parameter = statistic ? parameters_.AddStatistic(name, values) : parameters_.Add(name, values);
    // Nearly all of those are epsilons and the like.
    if (values.rank() == 0) parameter.SetFrozen(true);
  }
  return Value::Of(parameter.value());
}

void Import::Refuse(const onnx::NodeProto& node, std::string_view why) {
  if (!refused_.insert(&node).second) return;
  const std::string& name =
      node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
  refusals_ += Text("\n  ", OperatorName(node), ' ', Quoted(name), ": ", why);
}

void Import::RequireNoneRefused() const {
  Needs(refused_.empty(), refused_.size(), refused_.size() == 1 ? " node" : " nodes",
        " cannot be imported:", refusals_);
}

Scope::Scope(Import& import, const onnx::GraphProto& graph, Rows rows)
    : import_(import), graph_(graph), rows_(std::move(rows)) {
  Spend(kBytesForName * (1 + graph.initializer_size()), "the number of graphs and names");
  for (const onnx::TensorProto& proto : graph.initializer()) initializers_[proto.name()] = &proto;
}

Scope Scope::Inner(const onnx::GraphProto& graph, Rows rows) {
  constexpr int kDeepest = 16;
  Needs(depth_ < kDeepest, "graphs are nested deeper than the limit of ", kDeepest);
  Scope inner(import_, graph, std::move(rows));
  inner.outer_ = this;
  inner.depth_ = depth_ + 1;
  return inner;
}

const Item& Scope::Find(const std::string& name) {
  if (const auto item = items_.find(name); item != items_.end()) return item->second;
  if (const auto weight = initializers_.find(name); weight != initializers_.end())
    return items_[name] = import_.WeightOf(*weight->second, name);
  Needs(outer_ != nullptr, "nothing before it gives ", Quoted(name));
  const Item& item = outer_->Find(name);
  const bool is_shared = KnownIn(item) != nullptr || std::holds_alternative<Sizes>(item);
  if (!rows_.bring || is_shared) return item;
  const Value value = outer_->ValueFor(item);
  return items_[name] = value.has_rows ? rows_.bring(value) : value;
}

Value Scope::ValueFor(const Item& item, bool statistic) const {
  if (const auto* value = std::get_if<Value>(&item)) return Settled(*value);
  if (const auto* weight = std::get_if<Initializer>(&item)) return import_.Read(*weight, statistic);
  if (const auto* sizes = std::get_if<Sizes>(&item)) return ValueOf(*sizes);
  if (const auto* ramp = std::get_if<Ramp>(&item)) return ValueOf(*ramp);
  if (const auto* threshold = std::get_if<Threshold>(&item)) return threshold->mask;
  if (const auto* places = std::get_if<Places>(&item)) return places->index;
  ShapeOfItem(item);
  throw Error(
      "an operand has time along two axes. Lode has that only in attention, "
      "whose masks and biases follow the distance or the key alone");
}

void Scope::RunNode(const onnx::NodeProto& node) {
  Items results;
  try {
    results = RunOperator(*this, node);
    for (int i = static_cast<int>(results.size()); i < node.output_size(); ++i)
      Needs(node.output(i).empty(), "Lode does not give its output ", i);
  } catch (const Error& error) {
    import_.Refuse(node, error.what());
    results.clear();
  } catch (const Skipped&) {
    results.clear();
  }
  if (results.empty()) {
    ForNodesIn(node, [&](const onnx::NodeProto& own) {
      if (!HasOperator(own)) import_.Refuse(own, kNoSuchOperator);
    });
  }
  results.resize(node.output_size());
  for (int i = 0; i < node.output_size(); ++i) {
    NoteLength(results[i]);
    if (!node.output(i).empty()) Bind(node.output(i), std::move(results[i]));
  }
}

Items Scope::Run(const std::vector<std::string>& wanted) {
  std::set<std::string_view> needed(wanted.begin(), wanted.end());
  std::vector<const onnx::NodeProto*> nodes;
  for (const onnx::NodeProto& node : std::views::reverse(graph_.node())) {
    Spend(kBytesForName * (1 + node.output_size()), "the number of nodes");
    const auto is_missing = [&](const std::string& name) {
      return needed.contains(name) && !items_.contains(name);
    };
    if (std::ranges::none_of(node.output(), is_missing)) continue;
    nodes.push_back(&node);
    ForNodesIn(node, [&](const onnx::NodeProto& reader) {
      Spend(kBytesForName * (1 + reader.input_size()), "the number of nodes");
      needed.insert(reader.input().begin(), reader.input().end());
      for (const onnx::AttributeProto& attribute : reader.attribute()) {
        for (const onnx::ValueInfoProto& info : attribute.g().output()) needed.insert(info.name());
      }
    });
    needed.erase("");
  }
  for (const onnx::NodeProto* node : std::views::reverse(nodes)) RunNode(*node);
  Items results;
  for (const std::string& name : wanted) results.push_back(Find(name));
  return results;
}

Items Scope::Call(const Items& inputs) {
  Needs(graph_.input_size() == std::ssize(inputs), "its graph takes ", graph_.input_size(),
        " inputs, not ", inputs.size());
  for (int i = 0; i < graph_.input_size(); ++i) Bind(graph_.input(i).name(), inputs[i]);
  std::vector<std::string> names;
  for (const onnx::ValueInfoProto& output : graph_.output()) names.push_back(output.name());
  return Run(names);
}

}  // namespace lode::internal::onnx_import
