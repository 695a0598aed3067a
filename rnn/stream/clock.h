// How the values of a stream keep time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lode/framework/reach.h"

namespace lode::internal {

// No reach goes beyond this, so that sums and products of two do not overflow.
inline constexpr int64_t kFarthest = int64_t{1} << 30;

// Says how many rows of a value exist, given those of the value that it is a window onto.
struct Clock {
  // Row j exists once the parent's rows, each counted `reach.spread` times, come to
  // `j * reach.stride + need`; or once it has ended.
  int parent = -1;
  Reach reach = {};
  int64_t need = 1;
  // In a steady stream, each `period` frames of the input add so many `rows`, in the same pattern.
  int64_t period = 1;
  int64_t rows = 1;
  // Row j exists once frame `j * period / rows + latency` has come.
  int64_t latency = 0;
  // Once it has a row, the end of the sequence brings at least so many more.
  int64_t spare = 0;

  // Its rows, given the parent's.
  int64_t Count(int64_t given, bool ended) const {
    if (ended) return reach.Count(given);
    if (reach.last > 0) return 0;
    const int64_t beyond = given * reach.spread - need;
    return given < reach.warm_up || beyond < 0 ? 0 : beyond / reach.stride + 1;
  }
  // The most new rows for so many of the parent's, at the end too.
  int64_t Most(int64_t given) const {
    if (reach.last > 0) return reach.last;
    const int64_t waiting = std::max<int64_t>(reach.extra + need - 1, 0);
    const int64_t steady = CeilingOf(given * reach.spread + waiting, reach.stride);
    return reach.warm_up > 0 ? std::max(steady, reach.Count(reach.warm_up - 1 + given)) : steady;
  }
};

// All the clocks of a model, each after its parent. The first is the input's.
class Clocks {
 public:
  size_t size() const { return all_.size(); }
  const Clock& operator[](size_t clock) const { return all_[clock]; }

  // The clock of a window onto `parent`, which it adds if it is new. Throws in the name of `who`
  // for rates or delays beyond all reason.
  int After(int parent, const Reach& reach, int64_t need, std::string_view who);

  // The rows of a clock, given the frames. Clock -1 has none.
  int64_t Count(int clock, int64_t frames, bool ended = false) const {
    if (clock <= 0) return clock == 0 ? frames : 0;
    return all_[clock].Count(Count(all_[clock].parent, frames, ended), ended);
  }
  // The most frames that can be counted so.
  int64_t MostFrames() const;

  // The most rows by which `clock` is ever ahead of `other`. There is no such number unless they
  // have the same rate, and some sequences end with as many rows on both.
  std::optional<int64_t> Lead(int clock, int other) const;

 private:
  // The fewest frames that give `count` rows: while more may come, or in all.
  int64_t FramesFor(int clock, int64_t count, bool ended = false) const;

  std::vector<Clock> all_ = {{}};
};

}  // namespace lode::internal
