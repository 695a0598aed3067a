// Runs a routine on tiles of rows.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/framework/memory.h"
#include "lode/graph/plan/routine.h"
#include "lode/ops/kernel/loops.h"
#include "lode/ops/kernel/row_product.h"
#include "lode/ops/simd/lookahead.h"

namespace lode::internal {

// One thread's way through a routine. It owns the scratch space, and points the operands at each
// tile in turn.
class Machine {
 public:
  // Runs an instruction that is no kernel call, given its operands.
  using Host = absl::FunctionRef<void(const Instruction&, Operand*)>;

  // `slabs` has a tensor for each slab that is not scratch, and `tile_rows` the most rows of a tile
  // on each clock. The replay and the backward pass that follows it share a `window`, with room for
  // one tile more than it has steps. The program and the tensors must outlive the machine.
  Machine(const Graph& graph, const Program& program, const Routine& routine,
          const std::vector<Tensor>& slabs, absl::Span<const int64_t> tile_rows,
          std::byte* window = nullptr);

  // Moves to `rows` rows from this token and this state row on, at this step of the window.
  void Seek(int64_t token, int64_t state_row, int64_t rows, int64_t step = 0);
  // Stays where it is, with so many rows on each clock.
  void Resize(absl::Span<const int64_t> rows);
  // Has the kernels of this tile fetch the rows of the tokens [begin, end), which come next.
  void Expect(int64_t begin, int64_t end);

  // The operands of an instruction, on the current tile.
  Operand* operands(const Instruction& instruction) { return &operands_[instruction.first_ref]; }
  // Runs the whole routine, or one instruction. The caller holds a `FloatMode`.
  void Run(Host host = Unhosted);
  void Execute(const Instruction& instruction, Host host = Unhosted);
  // Runs it on values that are made up, and so goes on past a kernel that refuses them.
  void Rehearse(Host host = Unhosted);

 private:
  // How an operand follows the tile.
  struct Cursor {
    Operand* operand;
    std::byte* base;
    int64_t token_bytes;
    int64_t state_bytes;
    int64_t step_bytes;
    int clock;  // -1 if its rows are not the tile's.
  };
  // A contraction's loops, and the operand in each of its slots.
  struct Prepared {
    std::array<const Operand*, 5> slots;
    Loops loops;
  };

  static void Unhosted(const Instruction& instruction, Operand* operands);
  // Returns where each scratch slab lies in `scratch_`.
  std::vector<int64_t> AllocateScratch(const Program& program, bool has_window);
  void PrepareLoops(const Program& program, const Instruction& instruction);
  void PrepareChain(const Program& program, const Instruction& instruction);
  void PrepareProduct(const Instruction& instruction);
  void RunChain(const Instruction& instruction, int64_t begin, int64_t end) const;
  void RunKernel(const Instruction& instruction);

  const Graph& graph_;
  const Routine& routine_;
  absl::InlinedVector<int64_t, 1> rows_;  // By clock.
  int64_t first_row_ = 0;
  Buffer scratch_;
  int64_t scratch_bytes_ = 0;
  PoolVector<Operand> operands_;
  PoolVector<Cursor> cursors_;  // Those that move come first.
  size_t moving_ = 0;
  // The slabs with a row for each token, last used first.
  PoolVector<View<const std::byte>> streams_;
  simd::Lookahead* ahead_ = nullptr;             // That of the thread which last called `Expect`.
  PoolVector<Prepared> prepared_;                // By form.
  std::vector<std::vector<simd::Link>> chains_;  // By chain.
  // By instruction, if tiles have one row: the small products, which go round their op.
  std::vector<std::optional<RowProduct>> products_;
};

// Writes `from` to `to`, or adds it if that is the request.
void CopyOperand(const Operand& from, const Operand& to);

}  // namespace lode::internal
