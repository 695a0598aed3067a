// One task's share of a loop: some lanes, through every wave, with no barrier between waves.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/graph/run/bridge.h"
#include "lode/graph/run/machine.h"

namespace lode::internal {

class Shard {
 public:
  // The lanes [first, last). Ops on tensors are recorded on a child of `tape`, if there is one.
  Shard(const LoopData& loop, int64_t first, int64_t last, Recording* tape);

  void Forward();
  // Frees what only `Forward` needs.
  void LetGo();
  // REQUIRES: the loop's program has a backward pass by now, and its slabs are there.
  void Backward();

  Bridge& bridge() { return bridge_; }

 private:
  // Makes the lanes from `first` on the current group, and returns the number of its waves.
  int64_t EnterGroup(int64_t first);
  // Runs the group's tokens of one wave, as `step` of a window, while fetching those of the next.
  void RunWave(Machine& machine, int64_t wave, int64_t next_wave, int64_t step = 0);
  // Pushes the group's wide memories as they are before `wave`, and pops them into a window.
  void SaveMemories(int64_t wave);
  void RestoreMemories(int64_t wave, std::byte* window);

  const LoopData& loop_;
  const Graph& graph_;
  const Waves& schedule_;
  int64_t first_lane_;
  int64_t last_lane_;
  int64_t tile_rows_ = 1;
  // The lanes go through the waves a group at a time. With wide memories a group is one tile, whose
  // memories then stay in cache from step to step. In a region it is one lane. Otherwise there is
  // only one.
  int64_t group_lanes_;
  int64_t group_first_ = 0;
  int64_t group_last_ = 0;
  int64_t begin_ = 0;  // The tokens of the current tile.
  int64_t end_ = 0;

  Buffer saved_;  // A stack of wide memories.
  int64_t saved_bytes_ = 0;

  std::optional<Machine> forward_;
  Bridge bridge_;
};

}  // namespace lode::internal
