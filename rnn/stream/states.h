// All that some live streams remember.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "lode/graph/graph.h"
#include "lode/rnn/stream/history.h"
#include "lode/rnn/stream/identity.h"

namespace lode::internal {

// What one run adds to one stream on one clock: the rows [before, after) of its sequence, which lie
// among those of all streams from `row` on.
struct Arrival {
  int64_t stream = 0;
  int64_t before = 0;
  int64_t after = 0;
  int64_t row = 0;
  bool ends = false;

  int64_t count() const { return after - before; }
};

// After `ReserveAll`, only errors allocate, and `Read` into tensors that it cannot write over.
class States {
 public:
  // `constants` has the rows that memories start from, and `most` the rows that one run adds to a
  // stream on each clock. A past of all rows holds no more than `capacity`.
  States(const Layout& layout, const Frame& constants, int64_t streams, int64_t sources,
         absl::Span<const int64_t> most, int64_t capacity, std::string_view who);

  int64_t streams() const { return std::ssize(frames_); }
  int64_t capacity() const { return capacity_; }
  int64_t frames(int64_t stream) const { return frames_[stream]; }
  // Which item of the statics a stream reads. At first that is its own number, or else item 0.
  int64_t source(int64_t stream) const { return sources_[stream]; }
  void SetSource(int64_t stream, int64_t source) { sources_[stream] = source; }
  // The number of a stream's sequence, among all that these streams have had or will have.
  int64_t sequence(int64_t stream) const { return sequences_[stream]; }
  History& history(int kept) { return histories_[kept]; }

  // Sets memory aside for the whole capacity, and touches all of it. It resets the streams.
  void ReserveAll();
  // Throws unless the stream can take `count` more frames.
  void CheckRoom(int64_t stream, int64_t count) const;
  // Throws unless a sequence can end after so many frames.
  void CheckEnd(int64_t frames) const;
  void Advance(int64_t stream, int64_t count) { frames_[stream] += count; }
  // The stream's state is lost, and it refuses to go on.
  void Break(int64_t stream) { frames_[stream] = kBroken; }
  void Reset(int64_t stream);
  // After a control has changed: a recurrence that has had no row yet starts from its new value.
  void FollowStatics();

  bool Resembles(const States& other) const;
  // `from` may be this. REQUIRES: `Resembles(from)`.
  void Copy(const States& from, int64_t source, int64_t stream);
  // Has `streams`, which have had equally many frames and the first `common` alike, share those.
  // Their state can then be copied, but not read.
  void Share(absl::Span<const int64_t> streams, int64_t common);
  void Read(const Identity& identity, TensorMap& state) const;
  // Throws, and changes nothing, if the state does not fit.
  void Restore(const Identity& identity, const TensorMap& state);

 private:
  static constexpr int64_t kBroken = -1;

  int64_t CountOf(const History& history, int64_t frames) const {
    return layout_.clocks.Count(history.kept().clock, frames);
  }

  const Layout& layout_;
  const int64_t capacity_;
  const std::string_view who_;
  std::vector<int64_t> frames_;
  std::vector<int64_t> sources_;
  std::vector<int64_t> sequences_;
  std::vector<History> histories_;
};

// The `Error` that `restore` throws, if any, as a status.
template <class Restore>
absl::Status StatusOf(const Restore& restore) {
  try {
    restore();
    return absl::OkStatus();
  } catch (const Error& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

}  // namespace lode::internal
