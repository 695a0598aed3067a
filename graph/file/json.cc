#include "lode/graph/file/json.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "lode/data/internal/input.h"
#include "lode/framework/allowance.h"

namespace lode::internal {
namespace {

constexpr int64_t kMostInt = std::numeric_limits<int>::max();
constexpr int64_t kMostInt64 = std::numeric_limits<int64_t>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The bytes that reading and tracing take for an output or a memory, and for each operand of a node
// past its first few.
constexpr uint64_t kBytesForResult = 1024;
constexpr uint64_t kBytesForOperand = 512;
constexpr size_t kFreeOperands = 3;

// By `Value::Kind`.
constexpr std::array<std::string_view, 7> kSources = {
    "captured", "input", "static", "previous", "child", "children", "parameter"};

// JSON has no numbers for these three.
Json FromFloat(double x) {
  if (std::isfinite(x)) return x;
  return std::isnan(x) ? "nan" : x > 0 ? "inf" : "-inf";
}

double ToFloat(const Json& json) {
  if (json == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (json == "inf" || json == "-inf") return json == "inf" ? kInfinity : -kInfinity;
  return json.get<double>();
}

struct FieldWriter {
  Json operator()(const auto& plain) const { return plain; }
  Json operator()(double x) const { return {{"float", FromFloat(x)}}; }
  Json operator()(const std::vector<double>& all) const {
    Json list = Json::array();
    for (const double x : all) list.push_back(FromFloat(x));
    return {{"floats", std::move(list)}};
  }
  Json operator()(const std::shared_ptr<const Graph>& graph) const {
    return {{"graph", ToJson(*graph)}};
  }
};

}  // namespace

Json ToJson(const Graph& graph) {
  Json json = {{"sources", Json::array()}, {"nodes", Json::array()}, {"memories", Json::array()}};
  std::vector<int> numbers(graph.values.size());
  int count = 0;
  const auto numbered = [&](absl::Span<const int> values) {
    Json list = Json::array();
    for (const int v : values) list.push_back(numbers[v]);
    return list;
  };
  for (int v = 0; v < graph.value_count(); ++v) {
    const Value& value = graph.values[v];
    if (value.source == Value::kComputed) continue;
    numbers[v] = count++;
    Json source = {{"kind", kSources[value.source]}, {"index", value.index}};
    if (value.source == Value::kChild) source["child"] = value.child;
    if (value.source == Value::kStatic && value.ragged()) source["ragged"] = true;
    json["sources"].push_back(std::move(source));
  }
  for (const Node& node : graph.nodes) {
    Json own = {
        {"op", node.op.name()}, {"in", numbered(node.inputs)}, {"out", node.outputs.size()}};
    for (const auto& [name, field] : node.op.Save())
      own["fields"][name] = std::visit(FieldWriter(), field);
    for (const int output : node.outputs) numbers[output] = count++;
    json["nodes"].push_back(std::move(own));
  }
  for (const Graph::Memory& memory : graph.memories) {
    Json& own = json["memories"].emplace_back(ToJson(memory.type));
    own["initial"] = memory.initial;
    own["next"] = numbers[memory.next];
  }
  json["outputs"] = numbered(graph.outputs);
  return json;
}

Field GraphReader::ReadField(const Json& json) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) return WholeNumbers(json, kLeast);
  if (!json.is_object()) return WholeNumber(json, kLeast, kMostInt64);
  if (json.contains("float")) return ToFloat(json["float"]);
  if (json.contains("graph")) return std::make_shared<const Graph>(ReadGraph(json["graph"]));
  std::vector<double> all(ItemsIn(json.at("floats"), 2 * sizeof(double)).size());
  std::ranges::transform(ItemsIn(json["floats"]), all.begin(), ToFloat);
  return all;
}

Graph GraphReader::ReadGraph(const Json& json) {
  Graph graph;
  const auto add = [&](Value value) {
    if (--values_left_ < 0) Refuse("the graph has over the limit of ", kMostGraphValues, " values");
    SpendOnValue();
    return graph.AddValue(std::move(value));
  };
  const auto earlier = [&](const Json& number) {
    const int64_t v = WholeNumber(number, 0, kMostInt);
    if (v >= graph.value_count()) Refuse("the graph reads value ", v, " before it is computed");
    return static_cast<int>(v);
  };
  int64_t of_steps = std::ssize(ItemsIn(json.at("memories")));
  for (const Json& source : ItemsIn(json.at("sources"))) {
    const auto* kind = std::ranges::find(kSources, source.at("kind").get<std::string>());
    if (kind == kSources.end()) Refuse("the source ", Quoted(source["kind"].dump()), " is unknown");
    Value value = {
        .source = static_cast<Value::Kind>(kind - kSources.begin()),
        .index = static_cast<int>(WholeNumber(source.at("index"), 0, kMostInt)),
        .child = static_cast<int>(WholeNumber(source.value("child", Json(0)), 0, kMostInt))};
    if (source.value("ragged", false)) value.type.lod = EmptyLoD(1);
    if (value.source != Value::kCaptured && value.source != Value::kParameter) ++of_steps;
    add(std::move(value));
  }
  if (of_steps > kMostStepSources)
    Refuse("a graph has over the limit of ", kMostStepSources, " inputs and memories");
  for (const Json& own : ItemsIn(json.at("nodes"))) {
    FieldMap fields;
    if (own.contains("fields")) {
      for (const auto& [name, field] : own["fields"].get_ref<const Json::object_t&>())
        fields.emplace(name, ReadField(field));
    }
    Node node = {Op::Load(own.at("op").get<std::string>(), std::move(fields))};
    const size_t operands = ItemsIn(own.at("in")).size();
    Spend(kBytesForOperand * (operands - std::min(operands, kFreeOperands)), operands,
          " operands of ", node.op.name());
    for (const Json& input : ItemsIn(own["in"])) node.inputs.push_back(earlier(input));
    if (node.inputs.empty()) Refuse(node.op.name(), " has no operand");
    for (int64_t left = WholeNumber(own.at("out"), 1, kMostGraphValues); left > 0; --left)
      node.outputs.push_back(add({.index = static_cast<int>(graph.nodes.size())}));
    graph.nodes.push_back(std::move(node));
  }
  for (const Json& own : ItemsIn(json["memories"], kBytesForResult)) {
    const auto initial = static_cast<int>(WholeNumber(own.at("initial"), -1, kMostInt));
    graph.memories.push_back({ReadType(own), initial, earlier(own.at("next"))});
  }
  for (const Json& output : ItemsIn(json.at("outputs"), kBytesForResult))
    graph.outputs.push_back(earlier(output));
  return graph;
}

}  // namespace lode::internal
