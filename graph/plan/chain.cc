// Joins neighbouring elementwise calls of a routine into chains; see ops/simd/chain.h.
#include <algorithm>
#include <array>
#include <ranges>
#include <tuple>
#include <utility>

#include "lode/graph/plan/routine.h"

namespace lode::internal {
namespace {

using simd::Formula;
using simd::Port;

// One formula on some slabs. An undefined ref is a result that only the next one reads.
struct Assignment {
  Formula formula;
  Ref a = {};
  Ref b = {};
  Ref out = {};
};
using Assignments = absl::InlinedVector<Assignment, 4>;

bool AreSame(const Ref& a, const Ref& b) {
  return a.slab == b.slab && a.column == b.column && a.cols == b.cols;
}

// The gradients of an elementwise op, given the refs of its `Call`; none if it has no such form.
Assignments GradientsOf(const Formula& formula, const Node& node, absl::Span<const Ref> refs) {
  if (formula.code == Formula::kMap) {
    const Ref& known = refs[node.op.traits().reads_inputs.Has(0) ? 0 : 1];
    return {{{Formula::kSlope, formula.unary, formula.parameter}, known, refs[3], refs[2]}};
  }
  if (formula.code > Formula::kDivide) return {};
  const auto& [a, b, y, da, db, dy] =
      std::tie(refs[0], refs[1], refs[2], refs[3], refs[4], refs[5]);
  Assignments all;
  const bool is_sum = formula.code <= Formula::kSubtract;
  if (da.defined())
    all.push_back(is_sum ? Assignment{{}, dy, {}, da} : Assignment{formula, dy, b, da});
  if (!db.defined()) return all;
  if (formula.code == Formula::kAdd) all.push_back({{}, dy, {}, db});
  if (formula.code == Formula::kSubtract) all.push_back({{Formula::kNegate}, dy, {}, db});
  if (formula.code == Formula::kMultiply) all.push_back({formula, dy, a, db});
  if (formula.code == Formula::kDivide) {
    all.insert(all.end(),
               {{formula, y, b}, {{Formula::kNegate}}, {{Formula::kMultiply}, dy, {}, db}});
  }
  return all;
}

class Chainer {
 public:
  Chainer(const Graph& graph, const Program& program, const Routine& routine)
      : graph_(graph), program_(program), routine_(routine), last_use_(program.slabs.size()) {
    for (int i = 0; i < std::ssize(routine.instructions); ++i) {
      for (const Ref& ref : routine.RefsOf(routine.instructions[i])) {
        if (ref.defined()) last_use_[ref.slab] = i;
      }
    }
    chained_.forms = routine.forms;
    chained_.refs.reserve(routine.refs.size());
  }

  Routine Run() && {
    for (const Instruction& instruction : routine_.instructions) {
      const Assignments own = AssignmentsOf(instruction);
      if (own.empty() || !Continues(own)) Close();
      open_.insert(open_.end(), own.begin(), own.end());
      if (own.empty()) {
        chained_.Add(instruction.code, instruction.subject, routine_.RefsOf(instruction));
        chained_.instructions.back().form = instruction.form;
        for (const Ref& ref : routine_.RefsOf(instruction)) NoteInMemory(ref);
      }
      ++done_;
    }
    Close();
    return std::move(chained_);
  }

 private:
  const Slab& slab(const Ref& ref) const { return program_.slabs[ref.slab]; }
  int64_t WidthOf(const Ref& ref) const {
    return slab(ref).extent == Extent::kShared ? ref.type->shape.elements() : ref.cols;
  }
  void NoteInMemory(const Ref& ref) {
    if (ref.defined()) in_memory_[ref.slab] = true;
  }

  // An instruction as links of a chain; none if it cannot be that.
  Assignments AssignmentsOf(const Instruction& instruction) const {
    const absl::Span<const Ref> refs = routine_.RefsOf(instruction);
    if (instruction.code == Instruction::kCopy)
      return Checked({{{}, refs[1], {}, refs[0]}}, refs[0]);
    if (instruction.code > Instruction::kBackward) return {};
    const Node& node = graph_.nodes[instruction.subject];
    if (node.op.def().formula == nullptr) return {};
    Formula formula;
    node.op.def().formula(node.op.attributes(), formula);
    const Ref& result = refs[node.inputs.size()];
    if (instruction.code == Instruction::kBackward)
      return Checked(GradientsOf(formula, node, refs), result);
    return Checked({{formula, refs[0], formula.takes_two() ? refs[1] : Ref(), result}}, result);
  }

  // None of `all` unless each result is as wide as `like`, and each operand too or of one element.
  // Wide values are left to `PlaceBuffers`, which updates them in place.
  Assignments Checked(const Assignments& all, const Ref& like) const {
    const auto fits = [&](const Ref& ref) {
      return !ref.defined() ||
             (!slab(ref).wide && (WidthOf(ref) == like.cols || WidthOf(ref) == 1));
    };
    const auto is_link = [&](const Assignment& own) {
      const bool sums = own.out.defined() &&
                        (own.out.cols != like.cols || slab(own.out).extent == Extent::kLanes);
      return fits(own.a) && fits(own.b) && fits(own.out) && !sums;
    };
    const bool plain = IsFloat(slab(like).dtype) && like.cols > 0;
    return plain && std::ranges::all_of(all, is_link) ? all : Assignments();
  }

  // Whether the open chain may take these in, though it runs them a few elements at a time.
  bool Continues(const Assignments& next) const {
    constexpr size_t kMostLinks = 64;
    if (open_.empty() || open_.size() >= kMostLinks) return false;
    const Ref& mine = open_.back().out;
    const Ref& theirs = next.back().out;
    if (mine.cols != theirs.cols || slab(mine).dtype != slab(theirs).dtype ||
        slab(mine).clock != slab(theirs).clock) {
      return false;
    }
    const auto clashes = [](const Assignment& writer, const Assignment& other) {
      return std::ranges::any_of(std::array{other.a, other.b, other.out}, [&](const Ref& ref) {
        return ref.defined() && ref.Overlaps(writer.out) && !AreSame(ref, writer.out);
      });
    };
    for (const Assignment& earlier : open_) {
      for (const Assignment& later : next) {
        if (clashes(earlier, later) || clashes(later, earlier)) return false;
      }
    }
    return true;
  }

  // Where a link finds `ref`, unless it is held. A value that lives and dies in the chain is local.
  Port PortOf(const Ref& ref, int64_t cols, std::vector<Ref>& locals) const {
    if (!ref.defined()) return {};
    const Slab& own = slab(ref);
    if (own.extent == Extent::kTile && own.window_offset < 0 && !in_memory_[ref.slab] &&
        last_use_[ref.slab] < done_) {
      const auto known =
          std::ranges::find_if(locals, [&](const Ref& local) { return AreSame(local, ref); });
      const int64_t place = known - locals.begin();
      if (known == locals.end() && place < simd::kMostLocals) locals.push_back(ref);
      if (place < simd::kMostLocals) return {Port::kLocal, place};
    }
    const bool repeats = WidthOf(ref) == 1 && (cols > 1 || own.extent == Extent::kShared);
    return {repeats ? Port::kSplat : Port::kRows};
  }

  void Close() {
    if (open_.empty()) return;
    const Ref& last = open_.back().out;
    Chain chain = {.cols = last.cols, .dtype = slab(last).dtype, .clock = slab(last).clock};
    std::vector<Ref> locals;
    std::vector<Ref> refs;
    const auto port = [&](const Ref& ref) {
      const Port own = PortOf(ref, chain.cols, locals);
      refs.push_back(own.way >= Port::kRows ? ref : Ref());
      return own;
    };
    Ref held;
    for (const auto& [formula, a, b, out] : open_) {
      chain.links.push_back({formula, port(AreSame(a, held) ? Ref() : a),
                             port(AreSame(b, held) ? Ref() : b), port(out),
                             out.request == Request::kAdd});
      held = out;
    }
    DropUnreadLocals(chain.links);
    for (const Ref& ref : refs) NoteInMemory(ref);
    chained_.Add(Instruction::kChain, -1, refs);
    chained_.instructions.back().form = static_cast<int>(chained_.chains.size());
    chained_.chains.push_back(std::move(chain));
    open_.clear();
  }

  static void DropUnreadLocals(std::vector<simd::Link>& links) {
    std::array<bool, simd::kMostLocals> read = {};
    for (simd::Link& link : std::views::reverse(links)) {
      if (link.out.way == Port::kLocal && !std::exchange(read[link.out.stride], link.add) &&
          !link.add)
        link.out = {};
      for (const Port& operand : {link.a, link.b}) {
        if (operand.way == Port::kLocal) read[operand.stride] = true;
      }
    }
  }

  const Graph& graph_;
  const Program& program_;
  const Routine& routine_;
  std::vector<int> last_use_;  // By slab: the last instruction that mentions it.
  std::vector<bool> in_memory_ = std::vector<bool>(program_.slabs.size());  // An earlier one does.
  int done_ = 0;  // The instructions before this one are in `chained_` or `open_`.
  std::vector<Assignment> open_;
  Routine chained_;
};

}  // namespace

Routine FormChains(const Graph& graph, const Program& program, const Routine& routine) {
  return Chainer(graph, program, routine).Run();
}

}  // namespace lode::internal
