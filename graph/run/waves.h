// The order in which a recurrence takes its items.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "lode/framework/rank_table.h"
#include "lode/framework/tensor.h"

namespace lode::internal {

// Tokens, the items that a step function is run on, laid out in waves. The tokens of a wave depend
// only on earlier waves. For sequences a wave is a time step; for trees, the nodes of one height.
//
// Each token lies in a lane, which is a sequence's rank or a tree's number. Lanes are independent,
// and ascend within a wave, so a range of lanes is a range of tokens in every wave.
//
// Memories lie in a state array. A sequence's lane is its row there; each node of a tree has a row.
struct Waves {
  std::vector<int64_t> offsets = {0};  // Where each wave starts, and the last one ends.
  std::vector<int64_t> items;          // Each row's number in the caller's order.
  std::vector<int64_t> lanes;          // Each row's lane.
  int64_t lane_count = 0;
  // The row of the buffers that each token has; its own number if this is empty.
  std::vector<int64_t> rows = {};

  // For a region: each lane is a block of so many tokens of the one wave, and the lists are empty.
  int64_t block = 0;

  // For trees: the state row of token 0, and the state rows of each token's children.
  bool is_tree = false;
  int64_t first_state = 0;
  std::vector<int64_t> child_offsets = {0};
  std::vector<int64_t> children;

  // The time steps [begin, end) of the ranked sequences, or of `count` of them from rank `first`
  // on.
  static Waves OfSteps(const LoDRankTable& table, bool reverse, int64_t begin, int64_t end,
                       int64_t first = 0, int64_t count = -1);

  // One wave, with a lane for each token.
  static Waves OfOne(int64_t tokens);
  // One wave, in blocks of whole tiles. Each block sums the gradients of weights by itself, so the
  // blocks depend on nothing but the two numbers.
  static Waves OfRegion(int64_t tokens, int64_t tile_rows);

  // Lays the rows out as the caller has them, so that nothing needs rearranging. The tokens of a
  // wave are then apart, and must be run one by one. The schedule must cover a whole batch of
  // sequences.
  void KeepCallersOrder();

  int64_t waves() const { return std::ssize(offsets) - 1; }
  int64_t tokens() const { return offsets.back(); }
  int64_t state_rows() const { return is_tree ? first_state + tokens() : lane_count; }
  int64_t Row(int64_t token) const { return rows.empty() ? token : rows[token]; }
  int64_t StateRow(int64_t token) const {
    if (block > 0) return token / block;
    return is_tree ? first_state + token : lanes[Row(token)];
  }
  // The state row of a token's child number `index`, or -1.
  int64_t Child(int64_t token, int index) const {
    const int64_t place = child_offsets[token] + index;
    return place < child_offsets[token + 1] ? children[place] : -1;
  }
  // The children of the tokens [begin, end): their state rows, and a sequence for each token.
  std::pair<absl::Span<const int64_t>, LoD> Children(int64_t begin, int64_t end) const;
  // How many waves there are until the last that may have a token in `lane` or a later one.
  int64_t WavesOf(int64_t lane) const;
  // The tokens of `wave` in the lanes [first, last).
  std::pair<int64_t, int64_t> Tokens(int64_t wave, int64_t first, int64_t last) const;
};

// Each rank's sequence.
std::vector<int64_t> RankOrder(const LoDRankTable& table);

// The permutation that undoes `order`.
std::vector<int64_t> Inverse(const std::vector<int64_t>& order);

// The distinct items `order` at `depth` of `x`; with no copy if that is all of them as they stand.
Tensor Arrange(const Tensor& x, int depth, const std::vector<int64_t>& order);

// The same at the top level, with the levels of `outer` put above the result's own.
Tensor ArrangeUnder(const LoD& outer, const Tensor& x, const std::vector<int64_t>& order);

}  // namespace lode::internal
