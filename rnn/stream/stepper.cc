#include "lode/rnn/stream/stepper.h"

#include <algorithm>

#include "lode/rnn/stream/history.h"

namespace lode::internal {
namespace {

void CopyRow(const Tensor& from, int64_t row, const Tensor& to, int64_t place) {
  CopyOperand(RowsOf(Operand::Of(from), row, row + 1), RowsOf(Operand::Of(to), place, place + 1));
}

}  // namespace

Stepper::Stepper(const Station& station, const Frame& blocks, absl::Span<const Tensor> memories,
                 int64_t streams)
    : program_(station.loop->Forward()),
      slabs_(program_.slabs.size()),
      tile_rows_(std::min(streams, program_.TileRows())) {
  const Plan& plan = station.loop->plan();
  for (size_t m = 0; m < program_.states.size(); ++m)
    slabs_[program_.states[m].slab] = memories[station.memory + m];
  for (int v = 0; v < plan.graph.value_count(); ++v) {
    const Program::Entry& entry = program_.entries[v];
    if (!entry.value.defined() || (!entry.exported && plan.stages[v] >= Stage::kLoop)) continue;
    slabs_[entry.value.slab] = blocks[station.values[v]];
    if (plan.stages[v] != Stage::kConstant)
      (entry.exported ? outputs_ : inputs_).push_back(entry.value.slab);
  }
  alone_.emplace(plan.graph, program_, program_.forward, slabs_, std::array{int64_t{1}});
  order_.reserve(streams);
  if (tile_rows_ <= 1) return;

  tile_ = slabs_;
  for (size_t slab = 0; slab < tile_.size(); ++slab) {
    if (!tile_[slab].defined() || program_.slabs[slab].extent == Extent::kShared) continue;
    tile_[slab] = Access::Allocate({tile_[slab].shape().With(0, tile_rows_), tile_[slab].dtype()});
  }
  together_.emplace(plan.graph, program_, program_.forward, tile_, std::array{tile_rows_});
}

void Stepper::Run(absl::Span<const Arrival> arrivals) {
  order_.clear();
  for (int64_t stream = 0; stream < std::ssize(arrivals); ++stream) {
    if (arrivals[stream].count() > 0) order_.push_back(stream);
  }
  if (together_ && order_.size() > 1) {
    std::ranges::sort(order_, std::greater(), [&](int64_t s) { return arrivals[s].count(); });
    // Tiles of equal size, since a few rows left over would make a slow product.
    const int64_t count = std::ssize(order_);
    const int64_t tiles = (count + tile_rows_ - 1) / tile_rows_;
    for (int64_t i = 0; i < tiles; ++i) {
      const int64_t first = i * count / tiles;
      RunTogether(absl::MakeSpan(order_).subspan(first, (i + 1) * count / tiles - first), arrivals);
    }
    return;
  }
  for (const int64_t stream : order_) {
    for (int64_t t = 0; t < arrivals[stream].count(); ++t) {
      alone_->Seek(arrivals[stream].row + t, stream, 1);
      alone_->Run();
    }
  }
}

void Stepper::RunTogether(absl::Span<const int64_t> streams, absl::Span<const Arrival> arrivals) {
  for (const Ref& state : program_.states) {
    for (int64_t i = 0; i < std::ssize(streams); ++i)
      CopyRow(slabs_[state.slab], streams[i], tile_[state.slab], i);
  }
  for (int64_t t = 0, live = std::ssize(streams); t < arrivals[streams[0]].count(); ++t) {
    while (arrivals[streams[live - 1]].count() <= t) --live;
    for (const int slab : inputs_) {
      for (int64_t i = 0; i < live; ++i)
        CopyRow(slabs_[slab], arrivals[streams[i]].row + t, tile_[slab], i);
    }
    together_->Seek(0, 0, live);
    together_->Run();
    for (const int slab : outputs_) {
      for (int64_t i = 0; i < live; ++i)
        CopyRow(tile_[slab], i, slabs_[slab], arrivals[streams[i]].row + t);
    }
  }
  for (const Ref& state : program_.states) {
    for (int64_t i = 0; i < std::ssize(streams); ++i)
      CopyRow(tile_[state.slab], i, slabs_[state.slab], streams[i]);
  }
}

void Stepper::Rehearse() {
  alone_->Seek(0, 0, 1);
  alone_->Rehearse();
}

}  // namespace lode::internal
