#include "lode/rnn/stream/history.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "lode/graph/run/machine.h"

namespace lode::internal {

// With room for the kept rows twice, each row moves once on average. A past of all rows never does.
History::History(const Kept& kept, Tensor start, int64_t streams, int64_t most)
    : kept_(kept),
      start_(std::move(start)),
      slack_(most + kept.tail),
      firsts_(streams),
      room_(kept.clock < 0 ? 1 : 2 * Live(0) + slack_),
      rows_(Allocate(room_)) {}

Tensor History::Allocate(int64_t room) const {
  return Access::Allocate(
      {kept_.row.shape.With(0, CheckedElements({firsts_.size(), room})), kept_.row.dtype});
}

void History::Reserve(int64_t count) {
  if (!kept_.holds_all() || count + slack_ <= room_) return;
  const int64_t room = std::max(count + slack_, 2 * room_);
  const Tensor larger = Allocate(room);
  for (int64_t s = 0; s < std::ssize(firsts_); ++s)
    CopyOperand(Rows(s, 0, room_), RowsOf(Operand::Of(larger), s * room, s * room + room_));
  rows_ = larger;
  room_ = room;
}

Operand History::Rows(int64_t stream, int64_t begin, int64_t end) const {
  // A stream's line ends where the next one's starts, so no sanitizer would see this.
  if (begin < firsts_[stream] || end - firsts_[stream] > room_)
    throw std::logic_error("a stream reached beyond its history");
  const int64_t zero = stream * room_ - firsts_[stream];
  Operand all = Operand::Of(rows_);
  all.storage = nullptr;  // Its values change, so nothing may be derived from them.
  return RowsOf(all, zero + begin, zero + end);
}

Operand History::Extend(int64_t stream, int64_t first, int64_t last) {
  Reserve(first);
  if (last - firsts_[stream] > room_) {
    const Operand from = Rows(stream, first - kept_.rows, first);
    std::memmove(Restart(stream, first).data, from.data,
                 from.rows * from.cols * SizeOf(rows_.dtype()));
  }
  return Rows(stream, first, last);
}

void History::Append(int64_t stream, int64_t first, const Operand& rows, bool ended) {
  const Operand place = Extend(stream, first, first + rows.rows + (ended ? kept_.tail : 0));
  CopyOperand(rows, RowsOf(place, 0, rows.rows));
  if (ended) Fill(RowsOf(place, rows.rows, place.rows));
}

Operand History::Restart(int64_t stream, int64_t count) {
  Reserve(count);
  firsts_[stream] = count - Live(count);
  return Rows(stream, firsts_[stream], count);
}

void History::Reset(int64_t stream) {
  const Operand rows = Restart(stream, 0);
  start_.defined() ? CopyOperand(Operand::Of(start_), rows) : Fill(rows);
}

void History::Fill(const Operand& rows) const {
  WithElement(rows_.dtype(), [&]<class T>() { rows.view<T>().Fill(static_cast<T>(kept_.fill)); });
}

}  // namespace lode::internal
