// The biases of a group's scores.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lode/framework/memory.h"
#include "lode/ops/attention/group.h"

namespace lode::internal::attention {

// A bias goes by the distance alone, so a line with an element for each distance has that of every
// query, as a run. There is one for each score and each head of a group.
template <class T>
class Lines {
 public:
  // The elements of all the lines.
  static int64_t Size(const Group<T>& group) {
    const Form& form = *group.form;
    return form.biases() > 0 ? (1 + form.factors) * group.sharing * DistancesOf(group).size() : 0;
  }

  Lines(const Group<T>& group, T* room)
      : group_(group), distances_(DistancesOf(group)), lines_(Size(group) > 0 ? room : nullptr) {}

  // Where a query's run starts, from a key that it sees on; null if there is no bias.
  T* At(int score, int64_t head, int64_t query, int64_t key) const {
    if (lines_ == nullptr) return nullptr;
    return Line(score, head) + (key - group_.lead - query - distances_.begin);
  }

  // Sets the lines from the slopes and the tables.
  void Draw() const {
    ForEach([&](const Form::Score& score, int64_t head, T* line) {
      const T slope = score.slopes >= 0 ? *group_.call().in(score.slopes)[head] : 0;
      const auto nearest = static_cast<T>(distances_.begin);
      const int count = static_cast<int>(distances_.size());
      for (int i = 0; i < count; ++i) line[i] = -slope * std::abs(nearest + static_cast<T>(i));
      if (score.table < 0) return;
      const View<const T> table = group_.call().in(score.table);
      for (int64_t i = 0; i < count; ++i) line[i] += table[head][EntryFor(i, table.cols)];
    });
  }

  // For lines of gradients: adds them to `of(operand)`, which is that of a slope or a table.
  template <class GradientOf>
  void Collect(const GradientOf& of) const {
    ForEach([&](const Form::Score& score, int64_t head, const T* line) {
      if (score.slopes >= 0) {
        double sum = 0;
        for (int64_t i = 0; i < distances_.size(); ++i)
          sum -= line[i] * static_cast<double>(std::abs(distances_.begin + i));
        *of(score.slopes)[head] += static_cast<T>(sum);
      }
      if (score.table < 0) return;
      const View<T> table = of(score.table);
      for (int64_t i = 0; i < distances_.size(); ++i)
        table[head][EntryFor(i, table.cols)] += line[i];
    });
  }

 private:
  // Those at which some query sees a key.
  static Range DistancesOf(const Group<T>& group) {
    const Form& form = *group.form;
    Range all = {1 - group.lead - group.queries(), group.keys - group.lead};
    if (form.window) all.begin = std::max(all.begin, 1 - *form.window);
    if (form.causal) all.end = std::min(all.end, form.lookahead + 1);
    return {all.begin, std::max(all.begin, all.end)};
  }

  int64_t EntryFor(int64_t i, int64_t entries) const {
    return std::clamp<int64_t>(distances_.begin + i + entries / 2, 0, entries - 1);
  }
  T* Line(int score, int64_t head) const {
    return lines_ + (score * group_.sharing + head) * distances_.size();
  }

  // Calls `body(score, head among all, line)`.
  template <class Body>
  void ForEach(const Body& body) const {
    const Form& form = *group_.form;
    for (int s = 0; lines_ != nullptr && s <= form.factors; ++s) {
      for (int64_t head = 0; head < group_.sharing; ++head)
        body(form.score(s), group_.head * group_.sharing + head, Line(s, head));
    }
  }

  const Group<T>& group_;
  const Range distances_;
  T* const lines_;
};

}  // namespace lode::internal::attention
