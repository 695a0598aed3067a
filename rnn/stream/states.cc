#include "lode/rnn/stream/states.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "lode/graph/run/machine.h"

namespace lode::internal {
namespace {

// The last `like.rows` rows that a tensor of the state has for a stream.
Operand LastRowsIn(const Tensor& tensor, const Kept& kept, int64_t stream, Operand like) {
  const int64_t end = (stream + 1) * (kept.is_memory ? 1 : tensor.dim(1));
  like.data = Access::Data(tensor);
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

States::States(const Layout& layout, const Frame& constants, int64_t streams, int64_t sources,
               absl::Span<const int64_t> most, int64_t capacity, std::string_view who)
    : layout_(layout),
      capacity_(capacity),
      who_(who),
      frames_(streams),
      sources_(streams),
      sequences_(streams) {
  std::iota(sources_.begin(), sources_.begin() + sources, 0);
  std::iota(sequences_.begin(), sequences_.end(), 0);
  histories_.reserve(layout.kept.size());
  for (const Kept& kept : layout.kept) {
    histories_.emplace_back(kept, kept.start >= 0 ? constants[kept.start] : Tensor(), streams,
                            kept.clock >= 0 ? std::max(most[kept.clock], most[kept.reader]) : 0);
  }
  for (int64_t stream = 0; stream < streams; ++stream) Reset(stream);
}

void States::ReserveAll() {
  for (int64_t stream = 0; stream < streams(); ++stream) {
    for (History& history : histories_) {
      history.Reserve(stream, capacity_);
      history.Fill(Operand::Of(history.tensor(stream)));
    }
  }
  for (int64_t stream = 0; stream < streams(); ++stream) Reset(stream);
}

void States::CheckRoom(int64_t stream, int64_t count) const {
  Require(frames_[stream] != kBroken, who_, "an earlier push to stream ", stream,
          " failed half way; Reset or Restore it");
  for (const Kept& kept : layout_.kept) {
    if (!kept.holds_all()) continue;
    Require(layout_.clocks.Count(kept.clock, frames_[stream] + count, /*ended=*/true) <= capacity_,
            who_, "the model attends to all earlier rows, and the sequence would have more than ",
            capacity_, "; raise the capacity, or give the attention a .window");
  }
}

void States::CheckEnd(int64_t frames) const {
  constexpr std::string_view kAdvice = "; push more frames, such as zeros, or Reset to drop them";
  const auto rows = [&](int clock) { return layout_.clocks.Count(clock, frames, /*ended=*/true); };
  for (size_t c = 1; c < layout_.clocks.size(); ++c) {
    const Clock& clock = layout_.clocks[c];
    const int64_t rest = clock.reach.exact ? rows(clock.parent) % clock.reach.stride : 0;
    Require(rest == 0, who_, "the model reshapes each ", clock.reach.stride,
            " rows, but the sequence would end with ", rest, " left over", kAdvice);
  }
  for (const auto& [op, from, to] : layout_.meetings) {
    Require(rows(from) == rows(to), who_, "if the sequence ends after ", frames, " frames, ", op,
            " gets ", rows(from), " rows from one branch and ", rows(to), " from another", kAdvice);
  }
}

void States::FollowStatics() {
  for (History& history : histories_) {
    if (!history.kept().starts_from_static) continue;
    for (int64_t s = 0; s < streams(); ++s) {
      if (layout_.clocks.Count(history.kept().reader, frames_[s]) == 0)
        history.Reset(s, sources_[s]);
    }
  }
}

void States::Reset(int64_t stream) {
  if (std::exchange(frames_[stream], 0) != 0) sequences_[stream] += streams();
  for (History& history : histories_) history.Reset(stream, sources_[stream]);
}

bool States::Resembles(const States& other) const {
  return std::ranges::equal(layout_.kept, other.layout_.kept, [&](const Kept& a, const Kept& b) {
    return a.name == b.name && a.row.shape == b.row.shape && a.row.dtype == b.row.dtype &&
           a.rows == b.rows && a.clock == b.clock &&
           (!a.holds_all() || capacity_ == other.capacity_);
  });
}

void States::Copy(const States& from, int64_t source, int64_t stream) {
  if (&from == this && source == stream) return;
  frames_[stream] = from.frames_[source];
  if (frames_[stream] == kBroken) return;
  for (size_t i = 0; i < histories_.size(); ++i) {
    const int64_t count = from.CountOf(from.histories_[i], frames_[stream]);
    histories_[i].Copy(from.histories_[i], source, stream, count);
  }
}

void States::Share(absl::Span<const int64_t> streams, int64_t common) {
  for (History& history : histories_) {
    if (!history.kept().shares) continue;
    history.Share(streams, CountOf(history, common) / Reach::kShared * Reach::kShared,
                  CountOf(history, frames_[streams[0]]));
  }
}

void States::Read(const Identity& identity, TensorMap& state) const {
  for (int64_t s = 0; s < streams(); ++s) CheckRoom(s, 0);
  identity.Stamp(state.metadata);
  const Tensor& frames = Writable(state, layout_.frames_name, {streams()}, {{0}, DType::kInt64});
  std::ranges::copy(frames_, Access::Data<int64_t>(frames));
  for (const History& history : histories_) {
    const Kept& kept = history.kept();
    const Shape outer =
        kept.is_memory ? Shape{streams()} : Shape{streams(), history.Live(capacity_)};
    const Tensor& to = Writable(state, kept.name, outer, kept.row);
    if (kept.holds_all()) std::memset(Access::Data(to), 0, to.size() * SizeOf(to.dtype()));
    for (int64_t s = 0; s < streams(); ++s) {
      const int64_t count = CountOf(history, frames_[s]);
      const Operand rows = history.Rows(s, count - history.Live(count), count);
      CopyOperand(rows, LastRowsIn(to, kept, s, rows));
    }
  }
}

void States::Restore(const Identity& identity, const TensorMap& state) {
  layout_.Check(state, streams());
  identity.Check(state.metadata);
  const absl::Span<const int64_t> frames = state.at(layout_.frames_name).data<int64_t>();
  for (History& history : histories_) {
    const int64_t rows = CountOf(history, std::ranges::max(frames));
    if (history.kept().holds_all() && rows > capacity_) {
      throw Error(
          Text("the state holds ", rows, " rows for attention, but the capacity is ", capacity_));
    }
    for (int64_t s = 0; s < streams(); ++s) history.Reserve(s, CountOf(history, frames[s]));
  }

  std::ranges::copy(frames, frames_.begin());
  for (History& history : histories_) {
    const Tensor& from = state.at(layout_.NameIn(state, history.kept()));
    for (int64_t s = 0; s < streams(); ++s) {
      const Operand rows = history.Restart(s, CountOf(history, frames_[s]));
      CopyOperand(LastRowsIn(from, history.kept(), s, rows), rows);
    }
  }
}

}  // namespace lode::internal
