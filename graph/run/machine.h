// Runs a routine on tiles of rows.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/framework/memory.h"
#include "lode/graph/plan/routine.h"
#include "lode/graph/run/script.h"
#include "lode/ops/kernel/loops.h"

namespace lode::internal {

// One thread's way through a routine. It owns the scratch space, and points the operands at each
// tile in turn.
class Machine {
 public:
  // `slabs` has a tensor for each slab that is not scratch. The replay and the backward pass that
  // follows it share a `window`, with room for one tile more than it has steps. Everything must
  // outlive the machine.
  Machine(const Plan& plan, const Program& program, const Routine& routine,
          const std::vector<Tensor>& slabs, int64_t tile_rows, std::byte* window = nullptr);

  // Moves to `rows` rows from this token and this state row on, at this step of the window.
  void Seek(int64_t token, int64_t state_row, int64_t rows, int64_t step = 0);

  // Has the products of this tile fetch the rows of the tokens [begin, end), which come next.
  void Expect(int64_t begin, int64_t end) const;

  // The operands of an instruction, on the current tile.
  Operand* operands(const Instruction& instruction) { return &operands_[instruction.first_ref]; }

  // Runs a kernel, a copy or a zeroing. The caller holds a `FloatMode`.
  void Execute(const Instruction& instruction);
  // The same for the whole routine, which must have nothing else.
  void Run();
  // Whether `Run` is much faster than calling `Execute` in turn.
  bool scripted() const { return !script_.lines.empty(); }

 private:
  // How an operand follows the tile.
  struct Cursor {
    Operand* operand;
    std::byte* base;
    int64_t token_bytes;
    int64_t state_bytes;
    int64_t step_bytes;
  };

  // A contraction's loops, and the operand in each of its slots.
  struct Prepared {
    std::array<const Operand*, 5> slots;
    Loops loops;
  };

  // Returns where each scratch slab lies in `scratch_`.
  std::vector<int64_t> AllocateScratch(const Program& program, const Routine& routine,
                                       const std::vector<int>& hosts, int64_t tile_rows,
                                       bool has_window);
  void PrepareLoops(const Program& program, const Routine& routine);

  const Graph& graph_;
  const Routine& routine_;
  Buffer scratch_;
  PoolVector<Prepared> prepared_;  // By form.
  PoolVector<Operand> operands_;
  PoolVector<Cursor> cursors_;  // Those that move come first.
  size_t moving_ = 0;
  int64_t rows_ = -1;
  Script script_;
  PoolVector<View<const std::byte>>
      streams_;  // The slabs with a row for each token, last used first.
};

// Writes `from` to `to`, or adds it if that is the request.
void CopyOperand(const Operand& from, const Operand& to);

}  // namespace lode::internal
