// A small language model, for the decoders' hook.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "lode/lode.h"

namespace lode::speech {

// Trigrams with Witten and Bell's interpolation. Label 0 stands before and after a sentence.
class Trigrams {
 public:
  // The rows [count, 3] that the constructor takes: each word or end, after the two before it.
  static Tensor Of(std::vector<std::vector<int64_t>> sentences) {
    for (std::vector<int64_t>& sentence : sentences) sentence.push_back(0);
    return SequenceWindows(Ragged<int64_t>(sentences), 3, {.causal = true}).WithLoD({});
  }

  Trigrams(const Tensor& rows, int64_t labels) : uniform_(1 / static_cast<double>(labels)) {
    for (auto row = rows.data<int64_t>(); row.size() >= 3; row.remove_prefix(3)) {
      for (const Context& context : ContextsOf(row.first(2))) {
        Followers& followers = followers_[context];
        ++followers.total;
        ++followers.counts[row[2]];
      }
    }
  }

  double LogProbability(absl::Span<const int64_t> history, int64_t next) const {
    double probability = uniform_;
    for (const Context& context : ContextsOf(history)) {
      const auto found = followers_.find(context);
      if (found == followers_.end()) break;
      const auto& [total, counts] = found->second;
      const auto kinds = static_cast<double>(counts.size());
      const auto seen = counts.find(next);
      probability =
          ((seen != counts.end() ? seen->second : 0) + kinds * probability) / (total + kinds);
    }
    return std::log(probability);
  }

 private:
  using Context = std::array<int64_t, 2>;
  struct Followers {
    double total = 0;
    absl::flat_hash_map<int64_t, double> counts;
  };

  // The last none, one and two words.
  static std::array<Context, 3> ContextsOf(absl::Span<const int64_t> history) {
    const auto back = [&](size_t i) {
      return i <= history.size() ? history[history.size() - i] : 0;
    };
    return {{{-1, -1}, {-1, back(1)}, {back(2), back(1)}}};
  }

  double uniform_;
  absl::flat_hash_map<Context, Followers> followers_;
};

}  // namespace lode::speech
