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
      room_(kept.holds_all() ? 0
            : kept.clock < 0 ? 1
                             : 2 * kept.rows + slack_),
      lines_(Allocate(CheckedElements({streams, room_}))),
      growing_(kept.holds_all() ? streams : 0, {lines_, lines_}) {}

Tensor History::Allocate(int64_t rows) const {
  return Access::Allocate({kept_.row.shape.With(0, rows), kept_.row.dtype});
}

void History::Reserve(int64_t stream, int64_t count) {
  const int64_t needed = count - firsts_[stream] + slack_;
  if (!kept_.holds_all() || needed <= RoomOf(stream)) return;
  Tensor& line = growing_[stream].line;
  const Tensor larger = Allocate(std::max(needed, 2 * line.dim(0)));
  CopyOperand(Operand::Of(line), RowsOf(Operand::Of(larger), 0, line.dim(0)));
  line = larger;
}

Operand History::Rows(int64_t stream, int64_t begin, int64_t end) const {
  // A stream's line ends where the next one's starts, so no sanitizer would see this.
  if (begin < firsts_[stream] || end - firsts_[stream] > RoomOf(stream))
    throw std::logic_error("a stream reached beyond its history");
  const int64_t zero = stream * room_ - firsts_[stream];
  Operand all = Operand::Of(tensor(stream));
  all.storage = nullptr;  // Its values change, so nothing may be derived from them.
  return RowsOf(all, zero + begin, zero + end);
}

void History::StartFrom(int64_t stream, int64_t first, int64_t last) {
  const Operand from = Rows(stream, first, last);
  firsts_[stream] = first;
  if (from.rows * from.cols == 0) return;
  std::memmove(Rows(stream, first, last).data, from.data,
               from.rows * from.cols * SizeOf(kept_.row.dtype));
}

Operand History::Extend(int64_t stream, int64_t first, int64_t last) {
  Reserve(stream, first);
  if (last - firsts_[stream] > RoomOf(stream)) StartFrom(stream, first - kept_.rows, first);
  return Rows(stream, first, last);
}

void History::Append(int64_t stream, int64_t first, const Operand& rows, bool ended) {
  const Operand place = Extend(stream, first, first + rows.rows + (ended ? kept_.tail : 0));
  CopyOperand(rows, RowsOf(place, 0, rows.rows));
  if (ended) Fill(RowsOf(place, rows.rows, place.rows));
}

Operand History::Restart(int64_t stream, int64_t count) {
  firsts_[stream] = count - Live(count);
  if (kept_.holds_all()) growing_[stream].trunk = lines_;
  if (count > 0) Reserve(stream, count);
  return Rows(stream, firsts_[stream], count);
}

void History::Reset(int64_t stream, int64_t source) {
  const Operand rows = Restart(stream, 0);
  if (!start_.defined()) return Fill(rows);
  const int64_t own = start_.dim(0) == 1 ? 0 : source;
  CopyOperand(RowsOf(Operand::Of(start_), own, own + 1), rows);
}

void History::Copy(const History& from, int64_t source, int64_t stream, int64_t count) {
  firsts_[stream] = kept_.holds_all() ? from.firsts_[source] : count - kept_.rows;
  if (kept_.holds_all()) growing_[stream].trunk = from.growing_[source].trunk;
  Reserve(stream, count);
  CopyOperand(from.Rows(source, firsts_[stream], count), Rows(stream, firsts_[stream], count));
}

void History::Fill(const Operand& rows) const {
  WithElement(kept_.row.dtype, [&]<class T>() { rows.view<T>().Fill(static_cast<T>(kept_.fill)); });
}

Operand History::Trunk(int64_t stream) const {
  if (!kept_.holds_all()) return RowsOf(Operand::Of(lines_), 0, 0);
  return Operand::Of(growing_[stream].trunk);
}

void History::Share(absl::Span<const int64_t> streams, int64_t common, int64_t count) {
  const Operand old = Trunk(streams[0]);
  if (common <= old.rows) return;
  const Tensor trunk = Allocate(common);
  CopyOperand(old, RowsOf(Operand::Of(trunk), 0, old.rows));
  CopyOperand(Rows(streams[0], old.rows, common), RowsOf(Operand::Of(trunk), old.rows, common));
  for (const int64_t stream : streams) {
    const Operand rest = Rows(stream, common, count);
    const Tensor line = Allocate(rest.rows + slack_);
    CopyOperand(rest, RowsOf(Operand::Of(line), 0, rest.rows));
    growing_[stream] = {trunk, line};
    firsts_[stream] = common;
  }
}

}  // namespace lode::internal
