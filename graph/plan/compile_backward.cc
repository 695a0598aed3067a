#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "lode/autograd/reads.h"
#include "lode/graph/plan/routine.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

// Mirrors the forward routine, last instruction first. Which columns of a gradient hold something
// is known while compiling, so the first term is written, later ones are added, and little is
// zeroed.
class BackwardCompiler {
 public:
  BackwardCompiler(const Plan& plan, Program& program)
      : plan_(plan), graph_(plan.graph), program_(program) {}

  void Compile(const std::vector<int>& seeded) {
    for (const Graph::Memory& memory : graph_.memories) {
      const bool is_float = IsFloat(memory.type.dtype);
      program_.state_gradients.push_back(is_float ? program_.AddSlab(Extent::kStates, memory.type)
                                                  : Ref{});
    }
    PlaceGradients();
    for (const int v : seeded) Seed(v);
    // A sequence's state row holds the gradient of its next memory, and then of its previous one.
    for (size_t m = 0; m < graph_.memories.size(); ++m) {
      const Ref& state = program_.state_gradients[m];
      if (state.defined()) AddTo(graph_.memories[m].next, state);
    }
    const std::vector<Instruction>& forward = program_.calls.instructions;
    std::for_each(forward.rbegin(), forward.rend(), [&](const Instruction& step) { Mirror(step); });
    for (int m = 0; m < std::ssize(graph_.memories); ++m) PassBack(m);
    for (int v = 0; v < graph_.value_count(); ++v) {
      if (plan_.stages[v] < Stage::kLoop && !Complete(entry(v).gradient)) entry(v).gradient = {};
    }
  }

 private:
  using Range = std::pair<int64_t, int64_t>;

  Program::Entry& entry(int value) { return program_.entries[value]; }

  bool TakesGradient(const Node& node, int i) {
    return entry(node.inputs[i]).wanted && !node.op.traits().constant.Has(i);
  }
  bool IsShared(int value) const { return plan_.stages[value] == Stage::kConstant; }

  bool Defers(const Node& node) { return entry(node.outputs[0]).defers; }

  // Whether the gradient of operand `i` is simply the node's own, so that one buffer can be both.
  bool PassesThrough(const Node& node, int i) {
    const int input = node.inputs[i];
    const bool is_term = node.op.traits().adds || (AsProduct(node.op) != nullptr && i == 2);
    return is_term && !IsShared(input) && entry(input).wanted && !entry(input).is_view &&
           uses_[input] == 1 &&
           graph_.values[input].type.shape == graph_.values[node.outputs[0]].type.shape;
  }

  void PlaceGradients() {
    const auto place = [&](int v) {
      Program::Entry& own = entry(v);
      if (!own.wanted || !own.value.defined() || own.is_view || IsShared(v)) return;
      if (!own.gradient.defined()) {
        own.gradient = program_.AddSlab(Extent::kTile, graph_.values[v].type);
        program_.slabs.back().wide = plan_.IsWide(v);
      }
      const Node* maker = graph_.Maker(v);
      if (plan_.stages[v] < Stage::kLoop ||
          (maker != nullptr && maker->rowwise && Defers(*maker))) {
        program_.slabs[own.gradient.slab].extent = Extent::kTokens;
      }
    };
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (plan_.StageOf(node) != Stage::kLoop || !node.rowwise) continue;
      std::ranges::for_each(node.outputs, place);
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        if (PassesThrough(node, i))
          entry(node.inputs[i]).gradient = entry(node.outputs[0]).gradient;
      }
    }
    for (int v = 0; v < graph_.value_count(); ++v) place(v);
    for (const Node& node : graph_.nodes) {
      Program::Entry& view = entry(node.outputs[0]);
      if (!view.is_view || !view.wanted) continue;
      const Ref& whole = entry(node.inputs[0]).gradient;
      view.gradient = {whole.slab, whole.column + node.view_offset, view.value.cols,
                       view.value.type};
    }
    filled_.resize(program_.slabs.size());
  }

  bool Touched(const Ref& ref) const {
    return ref.defined() && std::ranges::any_of(filled_[ref.slab], [&](const Range& range) {
             return ref.Overlaps({ref.slab, range.first, range.second - range.first});
           });
  }

  void ZeroGaps(const Ref& ref) {
    std::vector<Range>& ranges = filled_[ref.slab];
    const int64_t end = ref.column + ref.cols;
    std::ranges::sort(ranges);
    int64_t reached = ref.column;
    const auto zero_until = [&](int64_t limit) {
      if (limit > reached)
        program_.backward.Add(Instruction::kZero, -1,
                              {{ref.slab, reached, limit - reached, ref.type}});
    };
    for (const auto& [first, last] : ranges) {
      zero_until(std::min(first, end));
      reached = std::max(reached, last);
    }
    zero_until(end);
    std::erase_if(ranges, [&](const Range& r) { return r.first >= ref.column && r.second <= end; });
    ranges.emplace_back(ref.column, end);
  }

  // Readies a gradient to be read. False if nothing has reached it.
  bool Complete(const Ref& ref) {
    if (!Touched(ref)) return false;
    ZeroGaps(ref);
    return true;
  }

  // Readies a gradient for one more term.
  Ref Open(Ref ref) {
    ref.request = Complete(ref) ? Request::kAdd : Request::kWrite;
    filled_[ref.slab].emplace_back(ref.column, ref.column + ref.cols);
    return ref;
  }

  void AddTo(int value, const Ref& term) {
    if (entry(value).wanted)
      program_.backward.Add(Instruction::kCopy, value, {Open(entry(value).gradient), term});
  }

  // In a region, a gradient to which nothing is added is read where it comes.
  void Seed(int v) {
    Program::Entry& own = entry(v);
    if (plan_.is_region && own.wanted && uses_[v] == 1) {
      own.seed = Open(own.gradient);
      program_.slabs[own.seed.slab].extent = Extent::kTokens;
    } else {
      own.seed = program_.AddSlab(Extent::kTokens, graph_.values[v].type);
      AddTo(v, own.seed);
    }
  }

  void PassBack(int memory) {
    const Ref& state = program_.state_gradients[memory];
    if (!state.defined()) return;
    for (int v = 0; v < graph_.value_count(); ++v) {
      const Value& value = graph_.values[v];
      if (value.source == Value::kPrevious && value.index == memory &&
          Complete(entry(v).gradient)) {
        return program_.backward.Add(Instruction::kCopy, v, {state, entry(v).gradient});
      }
    }
    program_.backward.Add(Instruction::kZero, -1, {state});
  }

  void Mirror(const Instruction& step) {
    const int v = step.subject;
    if (step.code <= Instruction::kContract) return MirrorKernel(step);
    if (step.code == Instruction::kReplay || !entry(v).wanted) return;
    const Value& value = graph_.values[v];
    if (step.code == Instruction::kLower && Complete(entry(v).gradient)) {
      program_.backward.Add(Instruction::kLowerGradient, v, {entry(v).gradient});
    } else if (step.code == Instruction::kLift && value.source == Value::kChildren) {
      program_.backward.Add(Instruction::kLiftGradient, v, {program_.state_gradients[value.index]});
    } else if (step.code == Instruction::kLift && !value.ragged()) {
      program_.backward.Add(Instruction::kLiftGradient, v, {Open(entry(v).gradient)});
    } else if (step.code == Instruction::kFromChild && Complete(entry(v).gradient)) {
      program_.backward.Add(Instruction::kToChild, v,
                            {entry(v).gradient, program_.state_gradients[value.index]});
    }
  }

  void MirrorKernel(const Instruction& step) {
    const Node& node = graph_.nodes[step.subject];
    const int inputs = static_cast<int>(node.inputs.size());
    const int count = inputs + static_cast<int>(node.outputs.size());
    if (std::ranges::none_of(node.outputs, [&](int v) { return Touched(entry(v).gradient); }))
      return;

    std::vector<Ref> refs(2 * static_cast<size_t>(count));
    std::copy_n(&program_.calls.refs[step.first_ref], count, refs.begin());
    for (int i = inputs; i < count; ++i) {
      refs[count + i] = entry(node.outputs[i - inputs]).gradient;
      if (refs[count + i].defined()) ZeroGaps(refs[count + i]);
    }
    if (Defers(node)) program_.deferred.Add(Instruction::kBackward, step.subject, refs);
    if (step.code == Instruction::kContract) return MirrorContraction(step);
    if (!Defers(node)) SumByLane(step.subject, refs);

    bool any = false;
    for (int i = 0; i < inputs; ++i) {
      if (IsShared(node.inputs[i]) || !TakesGradient(node, i) || PassesThrough(node, i)) continue;
      const Ref& gradient = entry(node.inputs[i]).gradient;
      const auto overlaps = [&](int j) {
        return gradient.Overlaps(entry(node.inputs[j]).gradient);
      };
      if (SharesGradient(inputs, overlaps)) ZeroGaps(gradient);
      refs[count + i] = Open(gradient);
      any = true;
    }
    if (any) program_.backward.Add(Instruction::kBackward, step.subject, refs);
  }

  // The gradients of a node's shared operands, as a call of their own on the tile.
  void SumByLane(int n, std::vector<Ref> refs) {
    const Node& node = graph_.nodes[n];
    bool any = false;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!IsShared(node.inputs[i]) || !TakesGradient(node, i)) continue;
      refs[refs.size() / 2 + i] = LaneSums(node.inputs[i]);
      any = true;
    }
    if (any) program_.backward.Add(Instruction::kBackward, n, refs);
  }

  // One contraction for each factor that takes a gradient.
  void MirrorContraction(const Instruction& step) {
    const Node& node = graph_.nodes[step.subject];
    const Contraction& form = program_.calls.forms[step.form];
    const absl::Span<const Ref> refs = program_.calls.RefsOf(step);
    const Ref dy = entry(node.outputs[0]).gradient;
    // The last to read `dy` can overwrite it, and that should be the one that goes on to a memory.
    std::array slots = {0, 1, 2, 3};
    std::ranges::sort(slots, {}, [&](int slot) {
      const int i = form.operands[slot];
      return std::tuple(i >= 0 && form.Aligned(slot),
                        i >= 0 && earliest_[node.inputs[i]] == Stage::kLoop, slot);
    });
    for (const int slot : slots) {
      const int i = form.operands[slot];
      if (i == Contraction::kOne || !TakesGradient(node, i)) continue;
      const int v = node.inputs[i];
      if (IsShared(v) && Defers(node)) continue;
      const Ref to = IsShared(v) ? LaneSums(v) : Open(entry(v).gradient);
      const Contraction gradient = form.GradientOf(slot);
      if (const int other = form.operands[slot ^ 1]; other != Contraction::kOne) {
        program_.backward.Add(gradient, step.subject, {dy, refs[other], to});
      } else if (gradient.copies()) {
        program_.backward.Add(Instruction::kCopy, v, {to, dy});
      } else {
        program_.backward.Add(gradient, step.subject, {dy, to});
      }
    }
  }

  Ref LaneSums(int v) {
    Ref& sums = entry(v).lane_sums;
    if (!sums.defined()) {
      const TensorType& type = graph_.values[v].type;
      sums = program_.AddSlab(plan_.is_region ? Extent::kLanes : Extent::kStates, type);
      sums.cols = program_.slabs.back().cols = type.shape.elements();
      sums.request = Request::kAdd;
    }
    return sums;
  }

  const Plan& plan_;
  const Graph& graph_;
  Program& program_;
  const std::vector<int> uses_ = graph_.UseCounts();
  const std::vector<Stage> earliest_ =
      program_.calls.forms.empty() ? std::vector<Stage>() : EarliestStages(graph_);
  std::vector<std::vector<Range>> filled_;  // By slab.
};

}  // namespace

Program CompileBackward(const Plan& plan, const std::vector<int>& seeded, Program forward) {
  BackwardCompiler(plan, forward).Compile(seeded);
  return forward;
}

}  // namespace lode::internal
