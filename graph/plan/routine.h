// A plan's loop, compiled to a list of kernel calls on fixed buffers.
//
// The whole list runs on one tile of a wave's rows before the next tile starts, so what one op
// writes is still in cache when the next reads it. Nothing is looked up or allocated on the way.
//
// Wide values are not kept for the backward pass. The wide memories are saved once in a window of
// steps, and before it unwinds a window the backward pass replays the few calls that make the rest.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/graph/plan/plan.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/simd/chain.h"

namespace lode::internal {

// The rows that a buffer has.
enum class Extent : uint8_t {
  kShared,  // A captured tensor, whole.
  kTokens,  // One for each token of the schedule.
  kStates,  // A memory's state array.
  kLanes,   // The whole of a shared operand's gradient, for each lane of a region.
  kTile,    // Scratch, for the current tile.
};

// `bytes`, rounded up to whole cache lines.
constexpr int64_t WholeLines(int64_t bytes) { return (bytes + 63) / 64 * 64; }

struct Slab {
  Extent extent;
  DType dtype;
  int64_t cols;
  int clock = 0;  // See `Plan::clocks`.
  bool wide = false;
  bool read_backward = false;  // By a gradient kernel, or by the replay.
  // Where the replay puts one that is scratch to the forward pass: the bytes before it in a row of
  // the window, or -1. One that is `ahead` goes to the next step's row, as that step's memory.
  int64_t window_offset = -1;
  bool ahead = false;

  int64_t row_bytes() const { return cols * SizeOf(dtype); }
};

// Some columns of a slab.
struct Ref {
  int slab = -1;
  int64_t column = 0;
  int64_t cols = 0;
  const TensorType* type = nullptr;
  Request request = Request::kSkip;  // For one that a gradient goes to.

  bool defined() const { return slab >= 0; }
  bool Overlaps(const Ref& other) const {
    return slab == other.slab && column < other.column + other.cols && other.column < column + cols;
  }
};

struct Instruction {
  enum Code : uint8_t {
    kForward,  // A node's kernels; the refs are those of a `Call`.
    kBackward,
    kContract,   // Refs: the operands of its form, then the result.
    kCopy,       // Refs: to, from.
    kZero,       // Refs: to.
    kChain,      // Refs: the operands and the result of each link, where those are rows.
    kHosted,     // A node that has state. Refs: its operands, then its results.
    kFromChild,  // Refs: a `kChild` value, the state array.
    kToChild,    // The same for their gradients.
    // Nodes that are not row-wise run as ordinary ops, on tensors.
    kLift,  // Makes a tensor of a value. Refs: the value.
    kReplay,
    kLower,  // Puts a tensor's rows back. Refs: the value.
    kLiftGradient,
    kLowerGradient,
  };

  Code code;
  int subject;  // A node, or else a value.
  int first_ref;
  int ref_count;
  int form = -1;  // Its place in `Routine::forms` or `Routine::chains`.
};

// The links lack the places of their rows, which the machine fills in.
struct Chain {
  std::vector<simd::Link> links = {};
  int64_t cols;
  DType dtype;
  int clock;
};

struct Routine {
  std::vector<Instruction> instructions;
  std::vector<Ref> refs;
  std::vector<Contraction> forms;
  std::vector<Chain> chains;
  std::vector<int> hosts;  // As `PlaceBuffers` gives them.
  bool is_backward = false;

  absl::Span<const Ref> RefsOf(const Instruction& instruction) const {
    return absl::MakeConstSpan(refs).subspan(instruction.first_ref, instruction.ref_count);
  }
  void Add(Instruction::Code code, int subject, absl::Span<const Ref> operands) {
    instructions.push_back(
        {code, subject, static_cast<int>(refs.size()), static_cast<int>(operands.size())});
    refs.insert(refs.end(), operands.begin(), operands.end());
  }
  void Add(Contraction form, int node, absl::Span<const Ref> operands) {
    Add(Instruction::kContract, node, operands);
    instructions.back().form = static_cast<int>(forms.size());
    forms.push_back(std::move(form));
  }
};

struct Program {
  // What is known of one value.
  struct Entry {
    Ref value;  // Undefined if the loop has it only as a tensor, or not at all.
    Ref gradient;
    Ref seed;               // The gradient that reaches it from outside the loop.
    Ref lane_sums;          // Of a shared operand: its gradient, summed over each lane's steps.
    bool wanted = false;    // It takes a gradient.
    bool exported = false;  // It is computed in the loop and read after it.
    bool is_view = false;
    bool lifted = false;
    bool defers = false;  // Its node has a shared operand whose gradient is deferred.
  };

  // A wide memory that the replay starts from: its state array, and its slab in the window.
  struct Checkpoint {
    int state;
    int previous;
  };

  std::vector<Entry> entries;  // By value.
  std::vector<Slab> slabs;
  std::vector<Ref> states;  // By memory.
  std::vector<Ref> state_gradients;

  Routine calls;  // The forward pass, one op at a time. The others are ready to run.
  Routine forward;
  Routine replay;
  Routine backward;
  Routine deferred;  // The gradients of shared operands: each is one call over all tokens.

  std::vector<Checkpoint> checkpoints;
  int64_t window_bytes = 0;  // What the replay keeps of one step of one lane; 0 if there is none.

  bool uses_tensors = false;
  bool is_region = false;
  int64_t wide_bytes = 0;  // The part of `row_bytes` that is wide.
  int64_t weight_bytes = 0;
  int64_t row_bytes = 0;   // What a row of a tile writes.
  int64_t row_cycles = 0;  // Roughly what it costs.

  // The most rows of a tile, and the steps of a window.
  int64_t TileRows() const;
  int64_t WindowSteps() const;
  // What the saved memories of one lane take.
  int64_t CheckpointBytes() const;

  // A new slab for a value, or for a gradient like it.
  Ref AddSlab(Extent extent, const TensorType& type) {
    slabs.push_back({extent, type.dtype, type.shape.cols()});
    return {static_cast<int>(slabs.size()) - 1, 0, type.shape.cols(), &type};
  }
};

// Compiles `Program::calls`. `wanted` has, for each value from outside the loop, whether it takes
// a gradient; if it is empty none does, and nothing is kept. The plan must outlive the program.
Program CompileForward(const Plan& plan, const std::vector<bool>& wanted);

// The end of `CompileForward`: adds the replay of the scratch slabs that gradient kernels read, and
// keeps what that needs.
void CompileReplay(const Plan& plan, Program& program);

// Its end for a region: starts the backward pass with the elementwise calls whose results need not
// be kept.
void RecomputeElementwise(const Graph& graph, Program& program);

// `forward` with a backward pass, given the exported values that have a gradient from outside.
Program CompileBackward(const Plan& plan, const std::vector<int>& seeded, Program forward);

// `routine`, with its neighbouring elementwise calls and copies joined into chains.
Routine FormChains(const Graph& graph, const Program& program, const Routine& routine);

// For each slab, the one whose memory it has in `routine`. A scratch slab takes over that of a dead
// one or, if it is wide, that of a state array: so such a memory is updated in place. Slabs that
// lie in the window are left alone if the routine `has_window`.
std::vector<int> PlaceBuffers(const Graph& graph, const Program& program, const Routine& routine,
                              bool has_window);

// The forward pass for when every float from outside takes a gradient, and the bytes that the tape
// then holds for each token, in all stages. Ragged values are left out.
Program CompileForTraining(const Plan& plan);
int64_t KeptBytes(const Plan& plan, const Program& program);

}  // namespace lode::internal
