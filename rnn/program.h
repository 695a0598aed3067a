// A plan's loop, compiled to a list of kernel calls on fixed buffers.
//
// The whole list runs on one tile of a wave's rows before the next tile starts, so what one op
// writes is still in cache when the next reads it. Nothing is looked up or allocated on the way.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/rnn/plan.h"

namespace lode::internal {

// The rows that a buffer has.
enum class Extent : uint8_t {
  kShared,  // A captured tensor, whole.
  kTokens,  // One for each token of the schedule.
  kStates,  // A memory's state array.
  kTile,    // Scratch, for the current tile.
};

struct Slab {
  Extent extent;
  DType dtype;
  int64_t cols;
  bool read_backward = false;  // By a gradient kernel.
};

// Some columns of a slab.
struct Ref {
  int slab = -1;
  int64_t column = 0;
  int64_t cols = 0;
  const TensorType* type = nullptr;
  Request request = Request::kSkip;  // For one that a gradient goes to.

  bool defined() const { return slab >= 0; }
};

struct Instruction {
  enum Code : uint8_t {
    kForward,  // A node's kernels; the refs are those of a `Call`.
    kBackward,
    kCopy,       // Refs: to, from.
    kZero,       // Refs: to.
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
};

struct Routine {
  std::vector<Instruction> instructions;
  std::vector<Ref> refs;

  void Add(Instruction::Code code, int subject, absl::Span<const Ref> operands) {
    instructions.push_back({code, subject, static_cast<int>(refs.size())});
    refs.insert(refs.end(), operands.begin(), operands.end());
  }
};

struct Program {
  // What is known of one value.
  struct Entry {
    Ref value;  // Undefined if the loop has it only as a tensor, or not at all.
    Ref gradient;
    Ref seed;               // The gradient that reaches it from outside the loop.
    bool wanted = false;    // It takes a gradient.
    bool exported = false;  // It is computed in the loop and read after it.
    bool is_view = false;
    bool lifted = false;
  };

  std::vector<Entry> entries;  // By value.
  std::vector<Slab> slabs;
  std::vector<Ref> states;  // By memory.
  std::vector<Ref> state_gradients;

  Routine forward;
  Routine backward;
  Routine deferred;  // The gradients of shared operands: each is one call over all tokens.

  bool uses_tensors = false;
  int64_t weight_bytes = 0;
  int64_t row_bytes = 0;   // What a row of a tile writes.
  int64_t row_cycles = 0;  // Roughly what it costs.

  // A new slab for a value, or for a gradient like it.
  Ref AddSlab(Extent extent, const TensorType& type) {
    slabs.push_back({extent, type.dtype, type.shape.cols()});
    return {static_cast<int>(slabs.size()) - 1, 0, type.shape.cols(), &type};
  }
};

// Compiles the forward pass. `wanted` has, for each value from outside the loop, whether it takes
// a gradient; if it is empty none does, and nothing is kept. The plan must outlive the program.
Program CompileForward(const Plan& plan, const std::vector<bool>& wanted);

// Adds the backward pass, given the exported values that have a gradient from outside.
void CompileBackward(const Plan& plan, const std::vector<int>& seeded, Program& program);

}  // namespace lode::internal
