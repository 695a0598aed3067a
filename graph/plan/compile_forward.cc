#include <algorithm>

#include "lode/autograd/reads.h"
#include "lode/graph/plan/routine.h"
#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

class ForwardCompiler {
 public:
  ForwardCompiler(const Plan& plan, const std::vector<bool>& wanted)
      : plan_(plan), graph_(plan.graph), trains_(!wanted.empty()) {
    program_.is_region = plan.is_region;
    program_.entries.resize(graph_.values.size());
    program_.slabs.reserve(2 * graph_.values.size());
    program_.calls.instructions.reserve(graph_.values.size());
    program_.calls.refs.reserve(3 * graph_.values.size());
    for (int v = 0; v < std::ssize(wanted); ++v) {
      const Value& value = graph_.values[v];
      entry(v).wanted = wanted[v] || (value.reads_memory() && IsFloat(value.type.dtype));
      replays_ |= value.source == Value::kPrevious && plan.IsWide(v);
    }
  }

  Program Compile() && {
    MarkExports();
    for (const Graph::Memory& memory : graph_.memories) {
      program_.states.push_back(program_.AddSlab(Extent::kStates, memory.type));
    }
    for (int v = 0; v < graph_.value_count(); ++v) {
      if (graph_.values[v].reads_memory()) ReadMemory(v);
    }
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (plan_.StageOf(graph_.nodes[n]) == Stage::kLoop) AddNode(n);
    }
    for (int v = 0; v < graph_.value_count(); ++v) {
      if (!entry(v).exported) continue;
      graph_.values[v].ragged() ? AsTensor(v) : Keep(AsRows(v));
    }
    for (size_t m = 0; m < graph_.memories.size(); ++m) {
      const int next = graph_.memories[m].next;
      program_.calls.Add(Instruction::kCopy, next, {program_.states[m], AsRows(next)});
    }
    if (replays_) CompileReplay(plan_, program_);
    if (trains_ && plan_.is_region) RecomputeElementwise(graph_, program_);
    return std::move(program_);
  }

 private:
  Program::Entry& entry(int value) { return program_.entries[value]; }

  void MarkExports() {
    const auto mark = [&](int value) {
      entry(value).exported = plan_.stages[value] == Stage::kLoop;
    };
    std::ranges::for_each(graph_.outputs, mark);
    for (const Node& node : graph_.nodes) {
      if (plan_.StageOf(node) == Stage::kAfter) std::ranges::for_each(node.inputs, mark);
      for (const int input : node.inputs) no_gaps_[input] = no_gaps_[input] || node.hosted;
    }
  }

  Slab& AddSlab(Extent extent, int value) {
    entry(value).value = program_.AddSlab(extent, graph_.values[value].type);
    if (!plan_.clocks.empty() && extent != Extent::kShared)
      program_.slabs.back().clock = plan_.clocks[value];
    return program_.slabs.back();
  }

  Ref Compute(int value) {
    const TensorType& type = graph_.values[value].type;
    program_.row_bytes += type.shape.cols() * SizeOf(type.dtype);
    program_.row_cycles += type.shape.cols() / 2 + 4;
    Slab& slab = AddSlab(Extent::kTile, value);
    slab.wide = plan_.IsWide(value);
    if (slab.wide) program_.wide_bytes += slab.row_bytes();
    return entry(value).value;
  }

  // Makes a value last beyond its tile.
  void Keep(const Ref& ref) {
    Extent& extent = program_.slabs[ref.slab].extent;
    if (extent == Extent::kTile) extent = Extent::kTokens;
  }

  // Where a dense value's rows are.
  Ref AsRows(int value) {
    if (entry(value).value.defined()) return entry(value).value;
    const Stage stage = plan_.stages[value];
    if (stage == Stage::kLoop) {
      program_.calls.Add(Instruction::kLower, value, {Compute(value)});
    } else {
      AddSlab(stage == Stage::kConstant ? Extent::kShared : Extent::kTokens, value);
    }
    return entry(value).value;
  }

  // Sees to it that a value is there as a tensor.
  void AsTensor(int value) {
    program_.uses_tensors = true;
    const Stage stage = plan_.stages[value];
    const Node* maker = stage == Stage::kLoop ? graph_.Maker(value) : nullptr;
    if (stage == Stage::kConstant || entry(value).lifted || (maker != nullptr && !maker->rowwise))
      return;
    const Value& own = graph_.values[value];
    const Ref rows = own.source == Value::kChildren ? program_.states[own.index]
                     : own.ragged()                 ? Ref{}
                                                    : AsRows(value);
    program_.calls.Add(Instruction::kLift, value, {rows});
    entry(value).lifted = true;
  }

  // Whether nothing needs a memory's previous value once the state arrays start to change.
  bool IsReadInPlace(int v) {
    const auto is_view_of_it = [&](int other) {
      while (graph_.Maker(other) != nullptr && graph_.Maker(other)->view_offset >= 0)
        other = graph_.Maker(other)->inputs[0];
      return other == v;
    };
    return graph_.values[v].source == Value::kPrevious && !trains_ && plan_.wide.empty() &&
           !entry(v).exported &&
           std::ranges::none_of(graph_.memories, is_view_of_it, &Graph::Memory::next);
  }

  void ReadMemory(int v) {
    const Value& value = graph_.values[v];
    if (value.source == Value::kChildren) return;
    if (IsReadInPlace(v)) {
      entry(v).value = program_.states[value.index];
      return;
    }
    program_.calls.Add(value.source == Value::kChild ? Instruction::kFromChild : Instruction::kCopy,
                       v, {Compute(v), program_.states[value.index]});
  }

  // Only matrices and vectors may have gaps between their rows, and results get buffers of their
  // own.
  bool CanBeView(const Node& node, const Ref& source) {
    const Shape& shape = graph_.values[node.outputs[0]].type.shape;
    const bool takes_gaps = shape.rank() <= 2 && !no_gaps_[node.outputs[0]];
    return node.view_offset >= 0 && !entry(node.outputs[0]).exported &&
           (takes_gaps || shape.cols() == program_.slabs[source.slab].cols);
  }

  void AddNode(int n) {
    const Node& node = graph_.nodes[n];
    const OpTraits& traits = node.op.traits();
    bool wanted = false;
    for (int i = 0; i < std::ssize(node.inputs); ++i)
      wanted |= entry(node.inputs[i]).wanted && !traits.constant.Has(i);
    wanted &= node.op.def().differentiable() || node.op.def().expand != nullptr;
    for (int i = 0; i < node.results; ++i) {
      entry(node.outputs[i]).wanted = wanted && IsFloat(graph_.values[node.outputs[i]].type.dtype);
    }
    if (!node.rowwise) {
      for (const int input : node.inputs) AsTensor(input);
      program_.calls.Add(Instruction::kReplay, n, {});
      program_.row_cycles += 1000;
      return;
    }

    absl::InlinedVector<Ref, 6> refs;
    for (const int input : node.inputs) refs.push_back(AsRows(input));
    if (CanBeView(node, refs[0])) {
      const TensorType& type = graph_.values[node.outputs[0]].type;
      entry(node.outputs[0]).value = {refs[0].slab, refs[0].column + node.view_offset,
                                      type.shape.cols(), &type};
      entry(node.outputs[0]).is_view = true;
      return;
    }
    for (const int output : node.outputs) refs.push_back(Compute(output));
    if (node.hosted) return program_.calls.Add(Instruction::kHosted, n, refs);
    const Contraction* form = AsContraction(node.op);
    if (form != nullptr && form->work() > 0) {
      program_.calls.Add(*form, n, refs);
      program_.row_cycles += form->work() / 8;
    } else {
      program_.calls.Add(Instruction::kForward, n, refs);
    }
    if (wanted) KeepForGradients(node, form, refs);
    const int64_t weights = PackedWeights(node.op, *refs[0].type, *refs.back().type);
    program_.weight_bytes += weights * SizeOf(node.dtype);
    program_.row_cycles += weights / 16;
  }

  // In a region, the gradients of small weights are taken while the tile is in cache.
  bool SumsInTiles(const Node& node) const {
    constexpr int64_t kMostElements = 4096;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const int64_t size = graph_.values[node.inputs[i]].type.shape.elements();
      if (size > kMostElements || node.op.traits().sparse.Has(i)) return false;
    }
    return plan_.is_region && !node.tiles;
  }

  // Sees to it that the backward pass has what the node's gradient kernel reads.
  void KeepForGradients(const Node& node, const Contraction* form, absl::Span<const Ref> refs) {
    const OpTraits& traits = node.op.traits();
    const int inputs = static_cast<int>(node.inputs.size());
    const auto is_wide = [&](const Ref& ref) { return program_.slabs[ref.slab].wide; };
    // One call over all tokens would need the wide values of all tokens.
    const bool too_wide =
        replays_ && form != nullptr && form->work() > 0 && std::ranges::any_of(refs, is_wide);
    const bool by_lane = too_wide || (form == nullptr && SumsInTiles(node));
    bool& defers = entry(node.outputs[0]).defers;
    for (int i = 0; i < inputs && !by_lane; ++i) {
      defers |= plan_.stages[node.inputs[i]] == Stage::kConstant && entry(node.inputs[i]).wanted &&
                !traits.constant.Has(i);
    }
    const auto takes = [&](int i) { return entry(node.inputs[i]).wanted; };
    Operands read;
    for (int i = 0; form == nullptr && i < inputs; ++i) {
      if (GradientReads(node.op, i, inputs, takes)) read.Add(i);
    }
    for (int slot = 0; form != nullptr && slot < 4; ++slot) {
      const int own = form->operands[slot];
      const int other = form->operands[slot ^ 1];
      if (std::min(own, other) >= 0 && takes(other)) read.Add(own);
    }
    for (int i = 0; i < std::ssize(refs); ++i) {
      if (i < inputs ? !read.Has(i) : !traits.reads_outputs.Has(i - inputs)) continue;
      if (defers || !replays_ || !is_wide(refs[i])) Keep(refs[i]);
      program_.slabs[refs[i].slab].read_backward = true;
    }
  }

  const Plan& plan_;
  const Graph& graph_;
  Program program_;
  const bool trains_;
  bool replays_ = false;
  std::vector<bool> no_gaps_ = std::vector<bool>(graph_.values.size());  // By value.
};

}  // namespace

Program CompileForward(const Plan& plan, const std::vector<bool>& wanted) {
  return ForwardCompiler(plan, wanted).Compile();
}

}  // namespace lode::internal
