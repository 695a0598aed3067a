// The pass that spares a region the keeping of elementwise results. To write one to memory and read
// it back takes longer than to compute it again from values that are kept anyway.
#include <algorithm>
#include <ranges>

#include "lode/graph/plan/routine.h"

namespace lode::internal {

void RecomputeElementwise(const Graph& graph, Program& program) {
  const Routine& calls = program.calls;
  // By slab: whether the backward pass can have its rows, and whether it must have all of them.
  std::vector<bool> known(program.slabs.size());
  std::vector<bool> pinned(program.slabs.size());
  for (size_t s = 0; s < known.size(); ++s)
    known[s] = program.slabs[s].read_backward || program.slabs[s].extent == Extent::kShared;
  for (const Program::Entry& entry : program.entries) {
    if (entry.exported) pinned[entry.value.slab] = true;
  }
  for (const Instruction& call : calls.instructions) {
    if (!program.entries[graph.nodes[call.subject].outputs[0]].defers) continue;
    for (const Ref& ref : calls.RefsOf(call)) pinned[ref.slab] = true;
  }

  std::vector<const Instruction*> candidates;
  for (const Instruction& call : calls.instructions) {
    const absl::Span<const Ref> refs = calls.RefsOf(call);
    const int result = refs.back().slab;
    if (graph.nodes[call.subject].op.def().formula == nullptr) continue;
    if (!std::ranges::all_of(refs.first(refs.size() - 1),
                             [&](const Ref& ref) { return known[ref.slab]; }))
      continue;
    if (program.slabs[result].extent == Extent::kTokens && pinned[result]) continue;
    known[result] = true;
    candidates.push_back(&call);
  }

  std::vector<const Instruction*> needed;
  for (const Instruction* call : std::views::reverse(candidates)) {
    Slab& result = program.slabs[calls.RefsOf(*call).back().slab];
    if (!result.read_backward) continue;
    result.extent = Extent::kTile;
    for (const Ref& ref : calls.RefsOf(*call)) program.slabs[ref.slab].read_backward = true;
    needed.push_back(call);
  }
  for (const Instruction* call : std::views::reverse(needed))
    program.backward.Add(call->code, call->subject, calls.RefsOf(*call));
}

}  // namespace lode::internal
