// The operators that hold graphs: `If`, `Scan` and `Loop`.
#include <algorithm>
#include <map>
#include <utility>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"
#include "lode/serve/onnx/import/recur.h"

namespace lode::internal::onnx_import {
namespace {

Values ValuesFor(const Scope& scope, const Items& items) {
  Values values;
  for (const Item& item : items) values.push_back(scope.ValueFor(item));
  return values;
}

// PyTorch squeezes an axis of unknown size only if that is 1, which nobody means for time.
bool SqueezesTime(const Use& u) {
  const auto& nodes = u.Subgraph("then_branch").node();
  if (nodes.empty() || nodes.rbegin()->op_type() != "Squeeze" || nodes.rbegin()->input().empty())
    return false;
  Scope inner = u.scope.Inner(u.Subgraph("then_branch"), {u.scope.like()});
  Use squeeze = {inner, *nodes.rbegin()};
  for (Item& item : inner.Run({squeeze.node.input().begin(), squeeze.node.input().end()}))
    squeeze.operands.emplace_back(std::move(item));
  const Value x = squeeze.In(0);
  return std::ranges::any_of(squeeze.Ints("axes", 1),
                             [&](int64_t axis) { return x.InTime(x.Axis(axis)); });
}

// A condition that is not known runs both branches, and chooses for each row.
Items Branch(const Use& u) {
  const auto run = [&](bool condition) {
    return u.scope.Inner(u.Subgraph(condition ? "then_branch" : "else_branch"), {u.scope.like()})
        .Call({});
  };
  if (KnownIn(u.Given(0)) != nullptr) return run(u.NumberAt(0) != 0);
  if (SqueezesTime(u)) return run(false);
  const Value condition = Reshaped(u.In(0), {});
  const Items first = run(true);
  const Values no = ValuesFor(u.scope, run(false));
  const Values yes = ValuesFor(u.scope, first);
  Needs(yes.size() == no.size(), "its branches give ", yes.size(), " and ", no.size(), " results");
  Items results;
  for (size_t i = 0; i < yes.size(); ++i) {
    Needs(std::ranges::equal(yes[i].shape(), no[i].shape(),
                             [](const Size& a, const Size& b) { return Alike(a, b); }),
          "its condition depends on the input, and its branches give different shapes");
    results.emplace_back(Chosen(condition, yes[i], no[i]));
  }
  return results;
}

Items Scanned(const Use& u) {
  const Values all = u.All();
  const int64_t count = u.Int("num_scan_inputs");
  Needs(count > 0 && count <= std::ssize(all), "it scans ", count, " of ", all.size(), " operands");
  const Values states(all.begin(), all.end() - count);
  const auto setting = [&](const char* name, size_t i) {
    const Dims list = u.Ints(name);
    return i < list.size() ? list[i] : 0;
  };
  // The results of a reversed recurrence are in the order of its inputs.
  const bool reverse = setting("scan_input_directions", 0) != 0;
  Values inputs(all.end() - count, all.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = Moved(inputs[i], inputs[i].Axis(setting("scan_input_axes", i)), 0);
    if ((setting("scan_input_directions", i) != 0) != reverse) inputs[i] = Flipped(inputs[i], 0);
  }
  Values results = Recur(u.scope.like(), inputs, states, reverse,
                         [&](const Rows& rows, const Values& old, const Values& now) {
                           Items items(old.begin(), old.end());
                           items.insert(items.end(), now.begin(), now.end());
                           Scope body = u.scope.Inner(u.Subgraph("body"), rows);
                           return ValuesFor(body, body.Call(items));
                         });
  for (size_t i = 0; states.size() + i < results.size(); ++i) {
    Value& y = results[states.size() + i];
    if ((setting("scan_output_directions", i) != 0) != reverse) y = Flipped(y, 0);
    y = Moved(y, 0, y.Axis(setting("scan_output_axes", i)));
  }
  return {results.begin(), results.end()};
}

bool GoesOn(const Item& condition) {
  ShapeOfItem(condition);
  const Value* known = KnownIn(condition);
  Needs(known != nullptr && known->Uniform(), "whether it goes on depends on the input");
  return known->Uniform() != 0.0;
}

Item True() { return Value::Number(1, DType::kInt64); }

Items Unrolled(const Use& u, int64_t turns) {
  Items states;
  for (int i = 2; i < u.count(); ++i) states.push_back(u.Given(i));
  std::vector<Values> outputs;
  Item going = u.Has(1) ? u.Given(1) : True();
  for (int64_t turn = 0; turn < turns && (!u.Has(1) || GoesOn(going)); ++turn) {
    Items items = {Value::Of(Tensor::From<int64_t>({turn}, {})), going};
    items.insert(items.end(), states.begin(), states.end());
    items = u.scope.Inner(u.Subgraph("body"), {u.scope.like()}).Call(items);
    Needs(items.size() > states.size(), "its step gives too few results");
    std::ranges::for_each(items, ShapeOfItem);
    going = items[0];
    std::copy_n(items.begin() + 1, states.size(), states.begin());
    outputs.resize(items.size() - 1 - states.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i].push_back(Unsqueezed(u.scope.ValueFor(items[1 + states.size() + i]), 0));
  }
  for (const Values& turns_of_one : outputs) states.emplace_back(Joined(turns_of_one, 0));
  return states;
}

// A `Gather` in a loop's body that takes the current row of a sequence.
struct Reading {
  std::string name;
  Value sequence;  // With time first.
  int kept_axis;   // Where the result has an axis of size 1 for it, or -1.
};

std::vector<Reading> ReadingsIn(const Use& u, const onnx::GraphProto& body) {
  std::map<std::string, bool> is_vector = {{body.input(0).name(), false}};
  std::set<std::string> own;
  for (const onnx::ValueInfoProto& input : body.input()) own.insert(input.name());
  for (const onnx::TensorProto& weight : body.initializer()) own.insert(weight.name());
  std::vector<Reading> readings;
  for (const onnx::NodeProto& node : body.node()) {
    own.insert(node.output().begin(), node.output().end());
    if (node.input_size() == 0 || node.output_size() == 0) continue;
    if (node.op_type() == "Unsqueeze" && node.input(0) == body.input(0).name())
      is_vector[node.output(0)] = true;
    if (node.op_type() != "Gather" || node.input_size() < 2 || !is_vector.contains(node.input(1)) ||
        own.contains(node.input(0)))
      continue;
    const Value x = u.scope.ValueFor(u.scope.Find(node.input(0)));
    const int axis = x.Axis(Use{u.scope, node}.Int("axis", 0));
    if (x.InTime(axis))
      readings.push_back({node.output(0), Moved(x, axis, 0), is_vector[node.input(1)] ? axis : -1});
  }
  return readings;
}

// One turn for each row of a sequence.
Items LoopedInTime(const Use& u, const Size& turns) {
  const onnx::GraphProto& graph = u.Subgraph("body");
  Needs(graph.input_size() > 0 && (!u.Has(1) || GoesOn(u.Given(1))), "it never runs");
  const std::vector<Reading> readings = ReadingsIn(u, graph);
  Values inputs = {Counted(turns)};
  for (const Reading& reading : readings)
    inputs.push_back(CutInTime(reading.sequence, 0, turns, 1));
  Values states;
  for (int i = 2; i < u.count(); ++i) states.push_back(u.In(i));
  const Values results =
      Recur(u.scope.like(), inputs, states, /*reverse=*/false,
            [&](const Rows& rows, const Values& old, const Values& now) {
              Scope body = u.scope.Inner(graph, rows);
              for (size_t i = 0; i < readings.size(); ++i) {
                const int axis = readings[i].kept_axis;
                body.Bind(readings[i].name, axis < 0 ? now[1 + i] : Unsqueezed(now[1 + i], axis));
              }
              Items items = {now[0], True()};
              items.insert(items.end(), old.begin(), old.end());
              items = body.Call(items);
              Needs(!items.empty() && (!u.Has(1) || GoesOn(items[0])), "it stops after one turn");
              return ValuesFor(body, {items.begin() + 1, items.end()});
            });
  return {results.begin(), results.end()};
}

Items Looped(const Use& u) {
  const std::vector<Size> turns = u.Has(0) ? u.SizesAt(0) : std::vector<Size>{INT64_MAX};
  Needs(turns.size() == 1, "its number of turns is not one number");
  return turns[0].grows() ? LoopedInTime(u, turns[0]) : Unrolled(u, turns[0].number());
}

}  // namespace

Operators ControlOperators() {
  return {{"If", Branch}, {"Scan", Scanned}, {"Loop", Looped}, {"Range", One(RangeOf)}};
}

}  // namespace lode::internal::onnx_import
