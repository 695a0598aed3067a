#include "lode/rnn/stream/stepper.h"

#include <algorithm>
#include <array>
#include <functional>

namespace lode::internal {
namespace {

void CopyRow(const Tensor& from, int64_t row, const Tensor& to, int64_t place) {
  CopyOperand(RowsOf(Operand::Of(from), row, row + 1), RowsOf(Operand::Of(to), place, place + 1));
}

Tensor Borrowed(const Operand& rows) {
  return WithElement(rows.type->dtype, [&]<class T>() {
    const View<const T> view = rows.view<const T>();
    return Tensor::Borrow<T>(absl::MakeSpan(view.data, view.size()), {rows.rows, rows.cols});
  });
}

}  // namespace

Stepper::Stepper(const LiveLoop& loop, const Operand* operands, States& states, int64_t streams)
    : program_(loop.executable->Forward()),
      slabs_(program_.slabs.size()),
      bands_(std::max<int64_t>(loop.bands, 1)),
      tile_rows_(bands_ > 1 ? 1 : std::min(streams, program_.TileRows())) {
  const Graph& graph = loop.executable->graph();
  for (int v = 0; v < graph.value_count(); ++v) {
    const Ref& ref = program_.entries[v].value;
    if (ref.defined() && program_.slabs[ref.slab].extent == Extent::kShared)
      slabs_[ref.slab] = loop.constants[v];
  }
  for (int m = 0; m < std::ssize(program_.states); ++m)
    slabs_[program_.states[m].slab] = states.history(loop.first_memory + m).tensor();
  for (size_t i = 0; i < loop.values.size(); ++i) {
    if (loop.values[i] < 0) continue;
    const Program::Entry& entry = program_.entries[loop.values[i]];
    slabs_[entry.value.slab] = Borrowed(operands[i]);
    (entry.exported ? outputs_ : inputs_).push_back(entry.value.slab);
  }
  alone_.emplace(graph, program_, program_.forward, slabs_, std::array{bands_});
  if (tile_rows_ <= 1) return;

  tile_ = slabs_;
  for (size_t slab = 0; slab < tile_.size(); ++slab) {
    if (!tile_[slab].defined() || program_.slabs[slab].extent == Extent::kShared) continue;
    tile_[slab] = Access::Allocate({tile_[slab].shape().With(0, tile_rows_), tile_[slab].dtype()});
  }
  together_.emplace(graph, program_, program_.forward, tile_, std::array{tile_rows_});
}

void Stepper::Run(absl::Span<const Arrival> arrivals) {
  const int64_t count = std::ssize(arrivals);
  if (together_ && count > 1) {
    by_count_.assign(arrivals.begin(), arrivals.end());
    std::ranges::sort(by_count_, std::greater(), &Arrival::count);
    // Tiles of equal size, since a few rows left over would make a slow product.
    const int64_t tiles = (count + tile_rows_ - 1) / tile_rows_;
    for (int64_t i = 0; i < tiles; ++i) {
      const int64_t first = i * count / tiles;
      RunTogether(absl::MakeSpan(by_count_).subspan(first, (i + 1) * count / tiles - first));
    }
    return;
  }
  for (const Arrival& own : arrivals) {
    for (int64_t t = 0; t < own.count(); ++t) {
      alone_->Seek((own.row + t) * bands_, own.stream * bands_, bands_);
      alone_->Run();
    }
  }
}

void Stepper::RunTogether(absl::Span<const Arrival> arrivals) {
  for (const Ref& state : program_.states) {
    for (int64_t i = 0; i < std::ssize(arrivals); ++i)
      CopyRow(slabs_[state.slab], arrivals[i].stream, tile_[state.slab], i);
  }
  for (int64_t t = 0, live = std::ssize(arrivals); t < arrivals[0].count(); ++t) {
    while (arrivals[live - 1].count() <= t) --live;
    for (const int slab : inputs_) {
      for (int64_t i = 0; i < live; ++i) CopyRow(slabs_[slab], arrivals[i].row + t, tile_[slab], i);
    }
    together_->Seek(0, 0, live);
    together_->Run();
    for (const int slab : outputs_) {
      for (int64_t i = 0; i < live; ++i) CopyRow(tile_[slab], i, slabs_[slab], arrivals[i].row + t);
    }
  }
  for (const Ref& state : program_.states) {
    for (int64_t i = 0; i < std::ssize(arrivals); ++i)
      CopyRow(tile_[state.slab], i, slabs_[state.slab], arrivals[i].stream);
  }
}

}  // namespace lode::internal
