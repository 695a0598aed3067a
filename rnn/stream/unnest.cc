#include "lode/rnn/stream/unnest.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "lode/rnn/call/recurrence_op.h"
#include "lode/rnn/stream/history.h"
#include "lode/rnn/stream/row_loop.h"
#include "lode/rnn/stream/window_op.h"
#include "lode/rnn/trace/one_row.h"

namespace lode::internal {
namespace {

// Calls a kernel for one row after another, with the types that `TypesForOneRow` gives.
struct EachRowOp {
  static constexpr OpTraits kTraits = {.name = "EachRow", .integers = true, .of_planner = true};
  Op op;
  std::vector<std::optional<TensorType>> types;  // By operand, then output; none for a weight.

  void Infer(Rule& /*rule*/) const {}

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Call& call = k.call();
    const Scratch<Operand> operands(std::ssize(types));
    for (int64_t row = 0; row < call.out(0).rows; ++row) {
      for (size_t i = 0; i < types.size(); ++i) {
        const std::optional<TensorType>& type = types[i];
        const Operand& all = call.operands[i];
        std::construct_at(&operands[i], type ? InsideRow(all, row, *type) : all);
      }
      op.Forward(kDTypeOf<T>, {op.name(), operands.data(), call.inputs, call.outputs});
    }
  }
};

class Unnester {
 public:
  Unnester(const Plan& plan, const Frame& constants, Controls& controls)
      : plan_(plan),
        constants_(constants),
        controls_(controls),
        types_(TypesForOneRow(plan.graph)) {}

  // Such a node with a row-wise op, if it can have one.
  std::optional<Node> Rowwise(Node node) const {
    const auto comes_from_outside = [&](int v) {
      return IsRagged(v) && (plan_.graph.Maker(v) == nullptr || plan_.stages[v] <= Stage::kStatic);
    };
    const auto leaves = [&](int v) {
      return types_[v].shape.elements() == 0 ||
             (IsRagged(v) && std::ranges::count(plan_.graph.outputs, v) > 0);
    };
    if (std::ranges::any_of(node.inputs, comes_from_outside) ||
        std::ranges::any_of(absl::MakeSpan(node.outputs).first(node.results), leaves)) {
      return std::nullopt;
    }
    node.rowwise = true;
    if (KeepsValues(node)) {
      return Node{.op = CopyOp(),
                  .inputs = {node.inputs[0]},
                  .outputs = node.outputs,
                  .lined_up = {0},
                  .dtype = types_[node.outputs[0]].dtype,
                  .view_offset = 0};
    }
    node.view_offset = -1;
    if (IsElementwise(node)) return node;
    if (const auto* recurrence = node.op.As<RecurrenceOp>()) return AsLoop(*recurrence, node);
    if (node.op.def().expand != nullptr || node.op.traits().allocates) return std::nullopt;
    EachRowOp each = {node.op};
    for (const auto& values : {node.inputs, node.outputs}) {
      for (const int v : values)
        each.types.push_back(IsWeight(v) ? std::nullopt : std::optional(types_[v]));
    }
    node.op = Op::Of(std::move(each));
    return node;
  }

  // All that a value has for one live sequence, as a row.
  TensorType AsRow(int v) const { return {{0, types_[v].shape.elements()}, types_[v].dtype}; }

 private:
  bool IsRagged(int v) const { return plan_.graph.values[v].ragged(); }
  bool IsWeight(int v) const { return plan_.stages[v] == Stage::kConstant; }

  bool KeepsValues(const Node& node) const {
    const int64_t size = types_[node.outputs[0]].shape.elements();
    return (node.view_offset == 0 || node.op.traits().passes_on) && !IsWeight(node.inputs[0]) &&
           types_[node.inputs[0]].shape.elements() == size;
  }

  bool IsElementwise(const Node& node) const {
    return node.op.def().formula != nullptr && std::ranges::all_of(node.inputs, [&](int v) {
             return types_[v].shape == (IsWeight(v) ? Shape{} : types_[node.outputs[0]].shape);
           });
  }

  std::optional<Node> AsLoop(const RecurrenceOp& op, Node node) const {
    const LoD& lod = types_[node.inputs[0]].lod;
    if (lod.levels() != 1 || op.bands > 0) return std::nullopt;
    Plan inner = op.body.executable()->plan();
    Frame constants(inner.graph.values.size());
    for (int v = 0; v < inner.graph.value_count(); ++v) {
      const Value& value = inner.graph.values[v];
      if (value.ragged() && value.source != Value::kComputed) return std::nullopt;
      if (value.source == Value::kInput && types_[node.inputs[1 + value.index]].lod != lod)
        return std::nullopt;
      if (value.source != Value::kCaptured) continue;
      const int given = node.inputs[1 + op.body.argument_count() + value.index];
      if (!IsWeight(given)) return std::nullopt;
      constants[v] = constants_[given];
    }
    // A static row is repeated, as an input.
    std::ranges::replace(inner.stages, Stage::kStatic, Stage::kBefore);
    std::ranges::replace(inner.stages, Stage::kAfter, Stage::kLoop);
    inner.Replay(Stage::kConstant, constants);
    controls_.NoteStep(inner, constants);
    if (Unnest(inner, constants, controls_) != nullptr) return std::nullopt;
    node.op = RowLoopOp(std::move(inner), std::move(constants), lod.rows(), op.options.reverse);
    node.dtype = DType::kFloat32;
    return node;
  }

  const Plan& plan_;
  const Frame& constants_;
  Controls& controls_;
  const std::vector<TensorType> types_;
};

}  // namespace

const Node* Unnest(Plan& plan, const Frame& constants, Controls& controls) {
  for (Node& node : plan.graph.nodes) CopyIfItPassesOn(plan.graph, node);
  if (FindNotRowwise(plan) == nullptr) return nullptr;
  const Unnester unnester(plan, constants, controls);
  Graph plain = plan.graph;
  for (size_t n = 0; n < plain.nodes.size(); ++n) {
    const Node& node = plan.graph.nodes[n];
    if (node.rowwise || plan.StageOf(node) <= Stage::kStatic) continue;
    const std::optional<Node> rowwise = unnester.Rowwise(node);
    if (!rowwise) return &node;
    plain.nodes[n] = *rowwise;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      Value& value = plain.values[node.outputs[i]];
      if (value.ragged() || i >= node.results) value.type = unnester.AsRow(node.outputs[i]);
    }
  }
  plan.graph = std::move(plain);
  return nullptr;
}

}  // namespace lode::internal
