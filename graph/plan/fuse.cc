#include <algorithm>
#include <optional>
#include <utility>

#include "lode/graph/plan/plan.h"
#include "lode/ops/kernel/contraction.h"

namespace lode::internal {
namespace {

constexpr int kOne = Contraction::kOne;
constexpr int kResult = Contraction::kResult;

// `form`, with the factor in `slot` replaced by the one term of `maker`, which sums nothing. If
// that has two factors, the slot's partner must be 1. Null if the two cut the value into axes
// differently.
std::optional<Contraction> Substitute(const Contraction& form, int slot, const Contraction& maker) {
  Contraction result = form;
  result.axes.clear();
  const bool both = maker.operands[1] != kOne;
  for (Contraction::Axis rest : form.axes) {
    const size_t place = result.axes.size();
    if (rest.strides[slot] == 0 && rest.size != 1) result.axes.push_back(rest);
    // An axis that spans several of the maker's is cut into one piece for each, innermost first.
    while (rest.strides[slot] != 0 && rest.size != 1) {
      const int64_t stride = rest.strides[slot];
      const auto within = std::ranges::find_if(maker.axes, [&](const Contraction::Axis& axis) {
        return axis.strides[kResult] <= stride && stride < axis.strides[kResult] * axis.size;
      });
      const int64_t unit = within->strides[kResult];
      const int64_t room = unit * within->size / stride;
      Contraction::Axis piece = {std::min(rest.size, room), rest.strides};
      if (stride % unit != 0 || unit * within->size % (stride * piece.size) != 0 ||
          rest.size % piece.size != 0) {
        return std::nullopt;
      }
      piece.strides[slot] = within->strides[0] * (stride / unit);
      if (both) piece.strides[slot ^ 1] = within->strides[1] * (stride / unit);
      result.axes.insert(result.axes.begin() + static_cast<ptrdiff_t>(place), piece);
      rest.size /= piece.size;
      for (int64_t& own : rest.strides) own *= piece.size;
    }
  }
  result.operands[slot] = maker.operands[0];
  if (both) result.operands[slot ^ 1] = maker.operands[1];
  result.scales[slot / 2] *= maker.scales[0];
  return result;
}

class Fuser {
 public:
  explicit Fuser(Plan& plan)
      : plan_(plan), graph_(plan.graph), uses_(graph_.UseCounts()), forms_(graph_.values.size()) {}

  // Makes a node a contraction that takes in all it can. What it takes in is left for `Prune`.
  void Rewrite(Node& node) {
    std::optional<Contraction>& form = forms_[node.outputs[0]] = FormOf(node);
    if (!form || node.view_offset >= 0) return;
    node.fused = {node.op.name()};
    for (int slot = 0; slot < 4; ++slot) {
      while (TakeIn(node, *form, slot)) continue;
    }
    if (!form->Vectorizes()) return;
    Contraction numbered = *form;
    node.inputs.clear();
    node.lined_up = {};
    for (int& operand : numbered.operands) {
      if (operand == kOne) continue;
      node.inputs.push_back(operand);
      const bool shared = plan_.stages[operand] == Stage::kConstant;
      operand = static_cast<int>(node.inputs.size()) - 1;
      if (!shared) node.lined_up.Add(operand);
    }
    node.op = ContractionOp(std::move(numbered), node.lined_up,
                            graph_.values[node.outputs[0]].type.shape.Without(0));
  }

 private:
  // The node's form, with values in place of the numbers of its operands.
  std::optional<Contraction> FormOf(const Node& node) const {
    const auto describe = node.op.def().contract;
    if (describe == nullptr || !node.rowwise || !IsFloat(node.dtype) ||
        plan_.StageOf(node) != Stage::kLoop) {
      return std::nullopt;
    }
    absl::InlinedVector<Shape, 4> shapes;
    for (const int input : node.inputs) shapes.push_back(graph_.values[input].type.shape);
    shapes.push_back(graph_.values[node.outputs[0]].type.shape);
    Contraction form;
    if (!describe(node.op.attributes(), shapes, form) || form.work() == 0) return std::nullopt;
    for (int& operand : form.operands) operand = operand == kOne ? kOne : node.inputs[operand];
    return form;
  }

  // A value that is only another one rearranged is always read from there. A product is computed in
  // place if nothing else wants it, and no element of it would be computed twice.
  bool TakeIn(Node& node, Contraction& form, int slot) {
    const int value = form.operands[slot];
    if (value == kOne || !forms_[value]) return false;
    const Contraction& maker = *forms_[value];
    if (maker.terms > 1 || maker.sums()) return false;
    const bool rearranges = maker.operands[1] == kOne && maker.scales[0] == 1;
    if (!rearranges &&
        (uses_[value] > 1 || form.operands[slot ^ 1] != kOne || maker.work() != form.work())) {
      return false;
    }
    std::optional<Contraction> merged = Substitute(form, slot, maker);
    if (!merged || !merged->Vectorizes()) return false;
    form = *std::move(merged);
    const bool still_used = --uses_[value] > 0;
    for (const int operand : {maker.operands[0], maker.operands[1]}) {
      if (still_used && operand != kOne) ++uses_[operand];
    }
    const std::vector<std::string_view>& names = graph_.Maker(value)->fused;
    node.fused.insert(node.fused.end() - 1, names.begin(), names.end());
    return true;
  }

  const Plan& plan_;
  const Graph& graph_;
  std::vector<int> uses_;
  std::vector<std::optional<Contraction>> forms_;  // By value.
};

}  // namespace

Plan Fuse(Plan plan) {
  if (plan.wide.empty()) return plan;
  Fuser fuser(plan);
  for (Node& node : plan.graph.nodes) fuser.Rewrite(node);
  plan.graph = Prune(std::move(plan.graph));
  return plan;
}

}  // namespace lode::internal
