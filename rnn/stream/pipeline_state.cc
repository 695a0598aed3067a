// The members of `Pipeline` that reset, copy, read and restore streams.
#include <algorithm>
#include <cstring>

#include "lode/rnn/stream/pipeline.h"

namespace lode::internal {
namespace {

Operand RowOf(const Tensor& tensor, int64_t row) {
  return RowsOf(Operand::Of(tensor), row, row + 1);
}

// The last `like.rows` rows that a state's past, [streams, rows, ...], has for a stream.
Operand LastRows(const Tensor& past, int64_t stream, Operand like) {
  const int64_t end = (stream + 1) * past.dim(1);
  like.data = Access::Data(past);
  return RowsOf(like, end - like.rows, end);
}

// The state's tensor of this name, ready to be written: the axes `outer`, then a row of `type`.
const Tensor& Writable(TensorMap& state, const std::string& name, const Shape& outer,
                       const TensorType& type) {
  Tensor& tensor = state[name];
  if (!tensor.defined() || !HasRowsOf(tensor, outer.rank(), type) ||
      !std::equal(outer.begin(), outer.end(), tensor.shape().begin())) {
    const Shape shape = type.shape.With(0, outer.back());
    tensor =
        Access::Allocate({outer.rank() > 1 ? shape.Inserting(0, outer[0]) : shape, type.dtype});
  }
  Access::Own(tensor);
  return tensor;
}

}  // namespace

void Pipeline::Reset(int64_t stream) {
  frames_[stream] = 0;
  for (History& history : histories_) history.Fill(history.Restart(stream, 0));
  for (size_t m = 0; m < memories_.size(); ++m)
    CopyOperand(Operand::Of(flow_.memories[m]), RowOf(memories_[m], stream));
}

bool Pipeline::Resembles(const Pipeline& other) const {
  const auto alike = [](const Tensor& a, const Tensor& b) {
    return HasRowsOf(a, 1, Access::Type(b));
  };
  return flow_.pasts == other.flow_.pasts &&
         std::ranges::equal(memories_, other.memories_, alike) &&
         std::ranges::equal(histories_, other.histories_, [&](const History& a, const History& b) {
           return a.kept() == b.kept() && alike(a.tensor(), b.tensor());
         });
}

void Pipeline::Copy(const Pipeline& from, int64_t source, int64_t stream) {
  if (&from == this && source == stream) return;
  frames_[stream] = from.frames_[source];
  if (frames_[stream] == kBroken) return;
  for (int i = 0; i < std::ssize(histories_); ++i) {
    const int64_t count = from.CountOf(i, frames_[stream]);
    const Operand rows = histories_[i].Restart(stream, count);
    CopyOperand(from.histories_[i].Rows(source, count - rows.rows, count), rows);
  }
  for (size_t m = 0; m < memories_.size(); ++m)
    CopyOperand(RowOf(from.memories_[m], source), RowOf(memories_[m], stream));
}

void Pipeline::Read(const Identity& identity, TensorMap& state) const {
  for (int64_t s = 0; s < streams(); ++s) CheckRoom(s, 0);
  identity.Stamp(state.metadata);
  std::ranges::copy(frames_, Access::Data<int64_t>(Writable(state, names_.frames, {streams()},
                                                            {{0}, DType::kInt64})));
  for (int i = 0; i < std::ssize(histories_); ++i) {
    const History& history = histories_[i];
    const Shape leading = {streams(), history.kept()};
    const Tensor& to = Writable(state, names_.pasts[i], leading, Access::Type(history.tensor()));
    if (history.holds_all()) std::memset(Access::Data(to), 0, to.size() * SizeOf(to.dtype()));
    for (int64_t s = 0; s < streams(); ++s) {
      const int64_t count = CountOf(i, frames_[s]);
      const Operand rows = history.Rows(s, count - history.Live(count), count);
      CopyOperand(rows, LastRows(to, s, rows));
    }
  }
  for (size_t m = 0; m < memories_.size(); ++m) {
    CopyOperand(
        Operand::Of(memories_[m]),
        Operand::Of(Writable(state, names_.memories[m], {streams()}, Access::Type(memories_[m]))));
  }
}

absl::Status Pipeline::Restore(const Identity& identity, const TensorMap& state) {
  if (absl::Status status = names_.Check(state, flow_, streams()); !status.ok()) return status;
  if (absl::Status status = identity.Check(state.metadata); !status.ok()) return status;
  const absl::Span<const int64_t> frames = state.at(names_.frames).data<int64_t>();
  for (int i = 0; i < std::ssize(histories_); ++i) {
    const int64_t rows = histories_[i].Live(CountOf(i, std::ranges::max(frames)));
    if (rows <= histories_[i].kept()) continue;
    return absl::InvalidArgumentError(Text("the state holds ", rows,
                                           " rows for attention, but the ", "capacity is ",
                                           histories_[i].kept()));
  }
  std::ranges::copy(frames, frames_.begin());
  for (int i = 0; i < std::ssize(histories_); ++i) {
    for (int64_t s = 0; s < streams(); ++s) {
      const Operand rows = histories_[i].Restart(s, CountOf(i, frames_[s]));
      CopyOperand(LastRows(state.at(names_.pasts[i]), s, rows), rows);
    }
  }
  for (size_t m = 0; m < memories_.size(); ++m)
    CopyOperand(Operand::Of(state.at(names_.memories[m])), Operand::Of(memories_[m]));
  return absl::OkStatus();
}

}  // namespace lode::internal
