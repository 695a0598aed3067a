// A stream's clocks, in an ONNX graph.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "lode/rnn/stream/layout.h"
#include "lode/serve/onnx/export/builder.h"

namespace lode::internal::onnx_export {

// A number of rows: known now, or a vector of one element in the graph.
struct Count {
  Count(int64_t known = 0) : fixed(known) {}
  explicit Count(Name computed) : name(std::move(computed)) {}

  std::optional<int64_t> fixed;
  Name name;
};

// How many rows each clock has before a call, and after it. The frames so far are a part of the
// state only if something asks for them. A clock whose pattern repeats from the very start needs
// only their phase, or nothing, and so the graph of a plain causal model has no counter.
class Ticks {
 public:
  // `signal` has the new frames.
  Ticks(const Builder& g, const Layout& layout, Name signal);

  Name NameOf(const Count& count) const {
    return count.fixed ? g_.Vector({*count.fixed}) : count.name;
  }
  Count Plus(const Count& a, const Count& b) const;
  Count Minus(const Count& a, const Count& b) const;
  Count Times(const Count& a, int64_t factor) const;
  Count AtLeast(const Count& a, int64_t least) const;

  // Whether each call has rows on it, given that it has a frame.
  bool AlwaysHasRows(int clock) const {
    return steady_[clock] && layout_.clocks[clock].period == 1;
  }
  bool steady(int clock) const { return steady_[clock]; }

  // Unless they are `absolute`, these count from the start of a period of the steady clocks.
  Count Before(int clock, bool absolute);
  Count After(int clock, bool absolute);

  // The counters that were asked for: each input, and its next value.
  std::vector<std::pair<Name, Name>> Counters();

 private:
  Count OnClock(int clock, const Count& given) const;

  const Builder& g_;
  const Layout& layout_;
  const Name signal_;
  std::vector<bool> steady_;
  int64_t period_ = 1;                            // Of all the steady clocks.
  std::map<std::pair<int, bool>, Count> before_;  // By clock, and whether it is absolute.
  std::map<std::pair<int, bool>, Count> after_;
};

}  // namespace lode::internal::onnx_export
