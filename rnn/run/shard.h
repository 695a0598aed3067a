// One task's share of a loop: some lanes, through every wave, with no barrier between waves.
#pragma once

#include <memory>
#include <vector>

#include "lode/autograd/recording.h"
#include "lode/rnn/run/machine.h"
#include "lode/rnn/run/waves.h"

namespace lode::internal {

// What the shards of a loop have in common. They write only their own rows of the slabs.
struct LoopData {
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const Waves> schedule;
  Program program;
  std::vector<Tensor> slabs;
  Frame frame;  // The values from outside the loop.
};

class Shard {
 public:
  // The lanes [first, last). Ops on tensors are recorded on a child of `tape`, if there is one.
  Shard(const LoopData& loop, int64_t first, int64_t last, Recording* tape);

  void Forward();
  void Backward();

  // A ragged exported value in one wave; undefined if the shard has no tokens there.
  Tensor& piece(int value, int64_t wave) { return pieces_[value][wave]; }
  // The recording of the ops on tensors, or null.
  Recording* recording() const { return recording_.get(); }

 private:
  // A tensor that was lifted or lowered, and the recording's mark at that moment.
  struct Crossing {
    Tensor tensor;
    size_t mark;
  };

  // Makes the lanes from `first` on the current group, and returns the number of its waves.
  int64_t EnterGroup(int64_t first);
  // Runs the group's tokens of one wave, as `step` of a window, while fetching those of the next.
  void RunWave(Machine& machine, const Routine& routine, int64_t wave, int64_t next_wave,
               int64_t step = 0);
  // Pushes the group's wide memories as they are before `wave`, and pops them into a window.
  void SaveMemories(int64_t wave);
  void RestoreMemories(int64_t wave, std::byte* window);
  void Execute(Machine& machine, const Instruction& instruction);
  void MoveChildren(const Value& value, const Operand& rows, const Operand& states,
                    bool to_states) const;
  Tensor Lift(int v, const Operand& rows);
  Tensor Cross(int v, Tensor tensor);
  Crossing CrossBack(int v);

  const LoopData& loop_;
  const Graph& graph_;
  const Waves& schedule_;
  int64_t first_lane_;
  int64_t last_lane_;
  int64_t tile_rows_ = 1;
  // The lanes go through the waves a group at a time. With wide memories a group is one tile, whose
  // memories then stay in cache from step to step. Otherwise there is only one.
  int64_t group_lanes_;
  int64_t group_first_ = 0;
  int64_t group_last_ = 0;
  int64_t begin_ = 0;  // The tokens of the current tile.
  int64_t end_ = 0;

  Buffer saved_;  // A stack of wide memories.
  int64_t saved_bytes_ = 0;

  std::unique_ptr<Recording> recording_;
  Frame frame_;
  std::vector<std::vector<Crossing>> crossings_;  // By value; a stack, by wave.
  std::vector<std::vector<Tensor>> pieces_;       // By value and wave.
};

}  // namespace lode::internal
