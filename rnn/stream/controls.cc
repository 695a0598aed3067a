#include "lode/rnn/stream/controls.h"

#include <algorithm>
#include <cstring>

#include "lode/framework/float_mode.h"

namespace lode::internal {
namespace {

void CopyValues(const void* from, const Tensor& to) {
  if (to.size() > 0) std::memmove(Access::Data(to), from, to.size() * SizeOf(to.dtype()));
}

Tensor CopyOf(const Tensor& tensor) {
  Tensor copy = Access::Allocate(Access::Type(tensor));
  CopyValues(Access::Data(tensor), copy);
  return copy;
}

}  // namespace

Tensor Controls::Add(const Tensor& given) {
  if (LoDOf(given).levels() > 0) {
    return controls_
        .emplace_back(Control{.values = Access::Alias(given, Access::Type(given)),
                              .refusal = "it has sequences; make a new stream for another"})
        .values;
  }
  Control& control = controls_.emplace_back(Control{CopyOf(given), CopyOf(given)});
  control.moved = {Access::StorageOf(control.values)};
  return control.values;
}

bool Controls::any() const {
  return std::ranges::any_of(controls_, [](const Control& own) { return own.refusal.empty(); });
}

std::shared_ptr<const Controls::Update> Controls::UpdateOf(const Node& node, const Frame& frame) {
  if (node.op.def().forward[0] == nullptr) return nullptr;
  std::vector<Tensor> tensors;
  for (const int v : node.inputs) tensors.push_back(frame[v]);
  Verdict verdict;
  node.op.Infer(tensors, verdict);
  if (verdict.kind != Verdict::kRowwise || verdict.outputs.size() != node.outputs.size())
    return nullptr;
  for (const int v : node.outputs) tensors.push_back(frame[v]);
  auto update = std::make_shared<Update>(
      Update{node.op, verdict.dtype, static_cast<int>(node.inputs.size()), std::move(tensors)});
  for (int i = 0; i < std::ssize(update->tensors); ++i) {
    Operand& operand = update->operands.emplace_back(Operand::Of(update->tensors[i]));
    if (i < update->inputs && verdict.lined_up.Has(i)) operand.storage = nullptr;
  }
  return update;
}

void Controls::NoteRun(const Node& node, const Frame& frame) {
  for (Control& control : controls_) {
    const auto moves = [&](int v) { return control.Moves(frame[v]); };
    // The results of a view are its operand's values.
    if (std::ranges::none_of(node.inputs, moves) || std::ranges::all_of(node.outputs, moves))
      continue;
    const std::shared_ptr<const Update> update = UpdateOf(node, frame);
    if (update == nullptr) {
      control.refusal = Text(node.op.name(), " of it is not row-wise");
      control.moved.clear();
      continue;
    }
    for (int i = 0; i < update->inputs; ++i) {
      if (update->operands[i].storage != nullptr) NoteReader(node.op, update->tensors[i]);
    }
    for (const int v : node.outputs) control.moved.insert(Access::StorageOf(frame[v]));
    control.updates.push_back(update);
  }
}

// Other ops may keep a packed form of a weight, which would go out of date.
void Controls::NoteReader(const Op& op, const Tensor& constant) {
  if (!constant.defined() || constant.rank() == 0 || op.def().formula != nullptr ||
      op.traits().linear) {
    return;
  }
  for (Control& control : controls_) {
    if (control.Moves(constant))
      control.refusal =
          Text("it decides a weight of ", op.name(), "; apply it to the rows instead");
  }
}

void Controls::NoteStep(const Plan& plan, const Frame& frame) {
  for (const Node& node : plan.graph.nodes) {
    if (plan.StageOf(node) <= Stage::kStatic) {
      NoteRun(node, frame);
      continue;
    }
    for (const int v : node.inputs) {
      if (plan.stages[v] == Stage::kConstant) NoteReader(node.op, frame[v]);
    }
  }
}

void Controls::Control::Refresh() const {
  const FloatMode mode;
  for (const std::shared_ptr<const Update>& update : updates) {
    const auto& [op, dtype, inputs, tensors, operands] = *update;
    op.Forward(dtype,
               {op.name(), operands.data(), inputs, static_cast<int>(operands.size()) - inputs});
  }
}

void Controls::Set(int index, const void* values, int64_t size, DType dtype, std::string_view who) {
  Require(index >= 0 && index < std::ssize(controls_), who, "there is no item ", index, " among ",
          controls_.size(), " in .statics");
  const Control& control = controls_[index];
  Require(control.refusal.empty(), who, "statics[", index, "] cannot change: ", control.refusal);
  Require(size == control.values.size() && dtype == control.values.dtype(), who, "statics[", index,
          "] has ", control.values.size(), " elements of ", control.values.dtype(), ", not ", size,
          " of ", dtype);
  CopyValues(Access::Data(control.values), control.previous);
  CopyValues(values, control.values);
  try {
    control.Refresh();
  } catch (const Error&) {
    CopyValues(Access::Data(control.previous), control.values);
    control.Refresh();
    throw;
  }
}

void Controls::Rehearse() const {
  for (const Control& control : controls_) {
    if (control.refusal.empty()) control.Refresh();
  }
}

}  // namespace lode::internal
