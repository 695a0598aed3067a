#include <algorithm>
#include <ranges>

#include "lode/graph/plan/routine.h"
#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

class ReplayCompiler {
 public:
  ReplayCompiler(const Plan& plan, Program& program)
      : graph_(plan.graph), program_(program), needed_(program.slabs.size()) {}

  void Compile() {
    for (size_t s = 0; s < needed_.size(); ++s) needed_[s] = program_.slabs[s].read_backward;
    // A memory that is needed needs its update, which may need another memory.
    std::vector<bool> replayed(program_.calls.instructions.size());
    while (MarkReplayed(replayed)) continue;
    for (size_t i = 0; i < replayed.size(); ++i) {
      if (replayed[i]) Add(program_.calls.instructions[i]);
    }
    for (const int memory : memories_) Remember(memory);
    for (Slab& slab : program_.slabs) {
      if (slab.extent == Extent::kTile && slab.read_backward) Place(slab);
    }
  }

 private:
  Slab& slab(const Ref& ref) { return program_.slabs[ref.slab]; }
  const Ref& Next(int memory) const { return program_.entries[graph_.memories[memory].next].value; }

  void Keep(const Ref& ref) {
    if (slab(ref).extent == Extent::kTile) slab(ref).extent = Extent::kTokens;
    slab(ref).read_backward = true;
  }
  // The replay makes a wide value again, and finds any other kept.
  void Need(const Ref& ref) {
    needed_[ref.slab] = true;
    if (!slab(ref).wide || slab(ref).extent != Extent::kTile) Keep(ref);
  }
  bool IsMissing(const Ref& ref) { return needed_[ref.slab] && slab(ref).extent == Extent::kTile; }

  // Marks the instructions that make what is needed. True if that is more than before.
  bool MarkReplayed(std::vector<bool>& replayed) {
    bool more = false;
    for (size_t i = replayed.size(); i-- > 0;) {
      const Instruction& step = program_.calls.instructions[i];
      const absl::Span<const Ref> refs = program_.calls.RefsOf(step);
      if (step.code == Instruction::kLower && IsMissing(refs[0])) Keep(refs[0]);
      if (replayed[i] || step.code > Instruction::kCopy) continue;
      const Node* node = step.code != Instruction::kCopy ? &graph_.nodes[step.subject] : nullptr;
      const Ref& result = refs[node != nullptr ? node->inputs.size() : 0];
      if (!IsMissing(result)) continue;
      if (node == nullptr) {
        Need(Next(graph_.values[step.subject].index));
      } else if (node->results > 1 || PackedWeights(node->op, *refs[0].type, *result.type) > 0) {
        Keep(result);  // A product costs more to compute than to hold.
        continue;
      } else {
        for (const Ref& ref : refs) Need(ref);
      }
      more = replayed[i] = true;
    }
    for (const Node& node : graph_.nodes) {
      for (const int output : absl::MakeConstSpan(node.outputs).subspan(1)) {
        const Ref& ref = program_.entries[output].value;
        if (ref.defined() && IsMissing(ref)) Keep(ref);
      }
    }
    return more;
  }

  void Add(const Instruction& step) {
    const absl::Span<const Ref> refs = program_.calls.RefsOf(step);
    if (step.code == Instruction::kContract) {
      program_.replay.Add(program_.calls.forms[step.form], step.subject, refs);
    } else if (step.code == Instruction::kForward) {
      program_.replay.Add(step.code, step.subject, refs);
    } else {
      Place(slab(refs[0]));
      program_.checkpoints.push_back({refs[1].slab, refs[0].slab});
      memories_.push_back(step.subject);
    }
  }

  // Has each step leave a memory's next value where the following step finds its previous one.
  void Remember(int previous) {
    const Ref next = Next(graph_.values[previous].index);
    Ref place = next;
    if (slab(next).extent != Extent::kTile || slab(next).cols != next.cols ||
        slab(next).window_offset >= 0) {
      place = program_.AddSlab(Extent::kTile, *next.type);
      program_.replay.Add(Instruction::kCopy, previous, {place, next});
    }
    slab(place).window_offset = slab(program_.entries[previous].value).window_offset;
    slab(place).ahead = true;
  }

  void Place(Slab& own) {
    if (own.window_offset >= 0) return;
    own.window_offset = program_.window_bytes;
    program_.window_bytes += WholeLines(own.row_bytes());
  }

  const Graph& graph_;
  Program& program_;
  std::vector<bool> needed_;   // By slab.
  std::vector<int> memories_;  // The previous values of those that are replayed.
};

}  // namespace

void CompileReplay(const Plan& plan, Program& program) { ReplayCompiler(plan, program).Compile(); }

}  // namespace lode::internal
