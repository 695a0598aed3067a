// Gives each value its buffer: in a loop, a region or a stream.
#include <algorithm>
#include <limits>
#include <numeric>

#include "lode/graph/plan/routine.h"

namespace lode::internal {
namespace {

// The instructions that mention a slab.
struct Life {
  int first = -1;
  int last = -1;
  int mentions = 0;
};

// Memory that scratch slabs can have in turn: that of `slab`.
struct Host {
  int slab;
  int tenant;                                      // The latest.
  int free_after;                                  // The last instruction that needs the tenant.
  int deadline = std::numeric_limits<int>::max();  // Where a state array gets its next value.
};

class BufferPlacer {
 public:
  BufferPlacer(const Graph& graph, const Program& program, const Routine& routine)
      : graph_(graph), program_(program), routine_(routine), lives_(program.slabs.size()) {
    for (int i = 0; i < std::ssize(routine.instructions); ++i) {
      for (const Ref& ref : routine.RefsOf(routine.instructions[i])) {
        if (!ref.defined()) continue;
        Life& life = lives_[ref.slab];
        if (life.mentions++ == 0) order_.push_back(ref.slab);
        life = {life.first < 0 ? i : life.first, i, life.mentions};
      }
    }
  }

  std::vector<int> Run(bool has_window) && {
    std::vector<int> host_of(program_.slabs.size());
    std::iota(host_of.begin(), host_of.end(), 0);
    for (const int s : order_) {
      // Between the copy out of it and the copy back, a state array's rows are free.
      const auto [first, last, mentions] = lives_[s];
      if (program_.slabs[s].extent == Extent::kStates && mentions == 2 && Copied(first, 1) == s &&
          Copied(last, 0) == s) {
        hosts_.push_back({s, s, first, last});
      }
    }
    for (const int s : order_) {
      const Slab& slab = program_.slabs[s];
      if (slab.extent != Extent::kTile || (has_window && slab.window_offset >= 0)) continue;
      auto host = std::ranges::max_element(hosts_, {}, [&](const Host& h) { return Fit(h, s); });
      if (host == hosts_.end() || Fit(*host, s) == 0) host = hosts_.insert(hosts_.end(), {s});
      host->tenant = s;
      host->free_after = lives_[s].last;
      host_of[s] = host->slab;
    }
    return host_of;
  }

 private:
  // The slab that is ref `side` of an instruction, if that copies one whole slab to another; or -1.
  int Copied(int instruction, int side) const {
    const Instruction& step = routine_.instructions[instruction];
    if (step.code != Instruction::kCopy) return -1;
    const Ref& ref = routine_.RefsOf(step)[side];
    return IsWhole(ref) && ref.request != Request::kAdd ? ref.slab : -1;
  }
  bool IsWhole(const Ref& ref) const { return ref.cols == program_.slabs[ref.slab].cols; }

  // Whether the instruction that first writes `to` may do so over `from`, which it reads.
  bool CanOverwrite(int from, int to) const {
    const Instruction& step = routine_.instructions[lives_[to].first];
    const absl::Span<const Ref> refs = routine_.RefsOf(step);
    const auto is = [&](int i, int slab) { return refs[i].slab == slab && IsWhole(refs[i]); };
    if (step.code == Instruction::kCopy) return is(0, to) && is(1, from);
    if (step.code == Instruction::kContract) {
      const Contraction& form = routine_.forms[step.form];
      for (int slot = 0; slot < 4; ++slot) {
        const int i = form.operands[slot];
        if (i >= 0 && refs[i].slab == from && !(is(i, from) && form.Aligned(slot))) return false;
      }
      return is(step.ref_count - 1, to);
    }
    if (step.code > Instruction::kBackward || !graph_.nodes[step.subject].op.traits().in_place)
      return false;
    return step.code == Instruction::kForward ? is(0, from) && is(1, to) : is(3, from) && is(2, to);
  }

  // How well `host` would do for slab `s`, or 0 if it cannot.
  int Fit(const Host& host, int s) const {
    const Slab& own = program_.slabs[s];
    const Slab& other = program_.slabs[host.slab];
    const Life& life = lives_[s];
    const bool in_place = host.free_after == life.first && CanOverwrite(host.tenant, s);
    if (own.cols != other.cols || own.dtype != other.dtype || own.clock != other.clock ||
        (host.free_after >= life.first && !in_place)) {
      return 0;
    }
    if (other.extent == Extent::kTile) return in_place ? 2 : 1;
    if (life.last == host.deadline && Copied(host.deadline, 1) == s) return 4;
    return in_place && life.last < host.deadline ? 3 : 0;
  }

  const Graph& graph_;
  const Program& program_;
  const Routine& routine_;
  std::vector<Life> lives_;  // By slab.
  std::vector<int> order_;   // The slabs, by first mention.
  std::vector<Host> hosts_;
};

}  // namespace

std::vector<int> PlaceBuffers(const Graph& graph, const Program& program, const Routine& routine,
                              bool has_window) {
  return BufferPlacer(graph, program, routine).Run(has_window);
}

}  // namespace lode::internal
