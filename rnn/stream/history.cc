#include "lode/rnn/stream/history.h"

#include <cstring>
#include <stdexcept>

#include "lode/graph/run/machine.h"

namespace lode::internal {

// With room for the kept rows twice, each row moves once on average. A past of all rows never does.
History::History(const Past& past, const TensorType& type, int64_t streams, int64_t most,
                 int64_t capacity)
    : past_(past),
      kept_(holds_all() ? capacity : past.rows),
      room_(2 * kept_ + most + past.tail),
      rows_(Access::Allocate({type.shape.With(0, CheckedElements({streams, room_})), type.dtype})),
      firsts_(streams, -kept_) {}

Operand History::Rows(int64_t stream, int64_t begin, int64_t end) const {
  // A stream's line ends where the next one's starts, so no sanitizer would see this.
  if (begin < firsts_[stream] || end - firsts_[stream] > room_)
    throw std::logic_error("a stream reached beyond its history");
  const int64_t zero = stream * room_ - firsts_[stream];
  Operand all = Operand::Of(rows_);
  all.storage = nullptr;  // Its values change, so nothing may be derived from them.
  return RowsOf(all, zero + begin, zero + end);
}

void History::Append(int64_t stream, int64_t first, const Operand& rows, bool ended) {
  const int64_t last = first + rows.rows;
  const int64_t end = ended ? last + past_.tail : last;
  if (end - firsts_[stream] > room_) {
    const Operand from = Rows(stream, first - kept_, first);
    std::memmove(Restart(stream, first).data, from.data, kept_ * from.cols * SizeOf(rows_.dtype()));
  }
  CopyOperand(rows, Rows(stream, first, last));
  if (ended) Fill(Rows(stream, last, end));
}

Operand History::Restart(int64_t stream, int64_t count) {
  firsts_[stream] = holds_all() ? -kept_ : count - kept_;
  return Rows(stream, count - Live(count), count);
}

void History::Fill(const Operand& rows) const {
  WithElement(rows_.dtype(), [&]<class T>() { rows.view<T>().Fill(static_cast<T>(past_.fill)); });
}

}  // namespace lode::internal
