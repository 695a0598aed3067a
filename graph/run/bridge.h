// Where a loop's rows meet the ops that are not row-wise, which run on tensors.
#pragma once

#include <memory>
#include <vector>

#include "lode/autograd/recording.h"
#include "lode/graph/plan/executable.h"
#include "lode/graph/run/waves.h"

namespace lode::internal {

// What the shards of a loop have in common. They write only their own rows of the slabs.
struct LoopData {
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<const Waves> schedule;
  const Program* program;
  std::vector<Tensor> slabs;
  Frame frame;  // The values from outside the loop.
};

// One shard's instructions that are no kernel calls: those on tensors, and those on children.
class Bridge {
 public:
  // Ops on tensors are recorded on a child of `tape`, if there is one.
  Bridge(const LoopData& loop, Recording* tape);

  // For the tile of the tokens [begin, end). REQUIRES: the backward pass comes to the tiles in the
  // reverse order of the forward pass.
  void Execute(const Instruction& instruction, const Operand* operands, int64_t begin, int64_t end);
  // Keeps the ragged exported values, as the last tile left them, for this wave.
  void KeepPieces(int64_t wave);
  void LetGo() { frame_.clear(); }

  // Undefined if the shard has no tokens in that wave.
  const Tensor& piece(int value, int64_t wave) const { return pieces_[value][wave]; }
  // The recording of the ops on tensors, or null.
  Recording* recording() const { return recording_.get(); }

 private:
  // A tensor that was lifted or lowered, and the recording's mark at that moment.
  struct Crossing {
    Tensor tensor;
    size_t mark;
  };

  // Copies the tile's children from the state array to `rows`, or adds `rows` to it.
  void MoveChildren(const Value& value, const Operand& rows, const Operand& states,
                    bool to_states) const;
  Tensor Lift(int v, const Operand& rows);
  Tensor Cross(int v, Tensor tensor);
  Crossing CrossBack(int v);

  const LoopData& loop_;
  const Graph& graph_;
  const Waves& schedule_;
  int64_t begin_ = 0;  // The tokens of the current tile.
  int64_t end_ = 0;
  std::unique_ptr<Recording> recording_;
  Frame frame_;
  std::vector<std::vector<Crossing>> crossings_;  // By value; a stack, by wave.
  std::vector<std::vector<Tensor>> pieces_;       // By value and wave.
};

}  // namespace lode::internal
