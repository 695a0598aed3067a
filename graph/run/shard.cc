#include "lode/graph/run/shard.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>

#include "lode/framework/float_mode.h"

namespace lode::internal {
namespace {

// Fetching more rows ahead than this would push the weights out of L2.
constexpr int64_t kRowsAhead = 24;

}  // namespace

Shard::Shard(const LoopData& loop, int64_t first, int64_t last, Recording* tape)
    : loop_(loop),
      graph_(loop.executable->graph()),
      schedule_(*loop.schedule),
      first_lane_(first),
      last_lane_(last),
      group_lanes_(std::max<int64_t>(last - first, 1)),
      bridge_(loop, tape) {
  for (int64_t wave = 0; wave < schedule_.waves() && (wave == 0 || schedule_.is_tree); ++wave) {
    const auto [begin, end] = schedule_.Tokens(wave, first, last);
    tile_rows_ = std::max(tile_rows_, end - begin);
  }
  if (loop.program->uses_tensors) return;
  tile_rows_ = std::min(tile_rows_, loop.program->TileRows());
  if (loop.program->wide_bytes > 0 && !schedule_.is_tree) group_lanes_ = tile_rows_;
  if (loop.program->is_region) group_lanes_ = 1;
}

int64_t Shard::EnterGroup(int64_t first) {
  group_first_ = first;
  group_last_ = std::min(first + group_lanes_, last_lane_);
  return schedule_.WavesOf(first);
}

void Shard::Forward() {
  const FloatMode mode;
  const RecordOn scope(bridge_.recording());
  const Program& program = *loop_.program;
  const int64_t steps = program.WindowSteps();
  if (!program.checkpoints.empty()) {
    int64_t rows = 0;
    for (int64_t lane = first_lane_; lane < last_lane_; ++lane)
      rows += (schedule_.WavesOf(lane) + steps - 1) / steps;
    saved_ = Buffer(rows * program.CheckpointBytes());
  }
  if (!forward_)
    forward_.emplace(graph_, program, program.forward, loop_.slabs, absl::MakeSpan(&tile_rows_, 1));
  for (int64_t lane = first_lane_; lane < last_lane_; lane += group_lanes_) {
    const int64_t waves = EnterGroup(lane);
    for (int64_t wave = 0; wave < waves; ++wave) {
      if (!program.checkpoints.empty() && wave % steps == 0) SaveMemories(wave);
      RunWave(*forward_, wave, std::min(wave + 1, waves - 1));
      if (begin_ < end_) bridge_.KeepPieces(wave);
    }
  }
}

void Shard::LetGo() {
  forward_.reset();
  bridge_.LetGo();
}

void Shard::Backward() {
  const Program& program = *loop_.program;
  const int64_t steps = program.WindowSteps();
  Buffer window;
  std::optional<Machine> replay;
  if (program.window_bytes > 0) {
    window = Buffer((steps + 1) * tile_rows_ * program.window_bytes);
    replay.emplace(graph_, program, program.replay, loop_.slabs, absl::MakeSpan(&tile_rows_, 1),
                   window.data());
  }
  Machine machine(graph_, program, program.backward, loop_.slabs, {tile_rows_}, window.data());
  for (int64_t group = (last_lane_ - first_lane_ + group_lanes_ - 1) / group_lanes_; group-- > 0;) {
    for (int64_t end = EnterGroup(first_lane_ + group * group_lanes_), first = 0; end > 0;
         end = first) {
      if (replay) {
        first = (end - 1) / steps * steps;
        RestoreMemories(first, window.data());
        for (int64_t wave = first; wave < end; ++wave)
          RunWave(*replay, wave, std::min(wave + 1, end - 1), wave - first);
      }
      for (int64_t wave = end - 1; wave >= first; --wave)
        RunWave(machine, wave, std::max<int64_t>(wave - 1, 0), wave - first);
    }
  }
  if (bridge_.recording() != nullptr) bridge_.recording()->Unwind();
}

void Shard::SaveMemories(int64_t wave) {
  const auto [begin, end] = schedule_.Tokens(wave, group_first_, group_last_);
  for (const Program::Checkpoint& memory : loop_.program->checkpoints) {
    const int64_t row_bytes = loop_.program->slabs[memory.state].row_bytes();
    std::memcpy(saved_.data() + saved_bytes_,
                Access::Data(loop_.slabs[memory.state]) + group_first_ * row_bytes,
                (end - begin) * row_bytes);
    saved_bytes_ += (end - begin) * row_bytes;
  }
}

void Shard::RestoreMemories(int64_t wave, std::byte* window) {
  const auto [begin, end] = schedule_.Tokens(wave, group_first_, group_last_);
  for (const Program::Checkpoint& memory : std::views::reverse(loop_.program->checkpoints)) {
    const Slab& previous = loop_.program->slabs[memory.previous];
    saved_bytes_ -= (end - begin) * previous.row_bytes();
    std::memcpy(window + tile_rows_ * previous.window_offset, saved_.data() + saved_bytes_,
                (end - begin) * previous.row_bytes());
  }
}

void Shard::RunWave(Machine& machine, int64_t wave, int64_t next_wave, int64_t step) {
  const auto host = [&](const Instruction& instruction, Operand* operands) {
    bridge_.Execute(instruction, operands, begin_, end_);
  };
  const auto [begin, end] = schedule_.Tokens(wave, group_first_, group_last_);
  for (begin_ = end_ = begin; end_ < end;) {
    begin_ = end_;
    // A few rows left over would make a slow product, so the last tiles share them.
    const int64_t left = end - begin_;
    end_ +=
        std::min(tile_rows_, left > tile_rows_ && left < tile_rows_ + 4 ? (left + 1) / 2 : left);
    machine.Seek(schedule_.Row(begin_), schedule_.StateRow(begin_), end_ - begin_, step);
    // One narrow row is done before the next could be fetched.
    if (tile_rows_ > 1 || loop_.program->wide_bytes > 0) {
      const auto [next, limit] = end_ < end
                                     ? std::pair(end_, end)
                                     : schedule_.Tokens(next_wave, group_first_, group_last_);
      const int64_t row = next < limit ? schedule_.Row(next) : 0;
      const int64_t most = loop_.program->is_region ? tile_rows_ : std::min(tile_rows_, kRowsAhead);
      machine.Expect(row, row + std::min(limit - next, most));
    }
    machine.Run(host);
  }
}

}  // namespace lode::internal
