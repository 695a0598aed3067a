#include "lode/graph/run/waves.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "lode/ops/index/take.h"

namespace lode::internal {

Waves Waves::OfSteps(const LoDRankTable& table, bool reverse, int64_t begin, int64_t end,
                     int64_t first, int64_t count) {
  Waves schedule = {.lane_count = count < 0 ? std::ssize(table.items()) : count};
  schedule.offsets.reserve(end - begin + 1);
  for (int64_t step = begin; step < end; ++step) {
    schedule.offsets.push_back(schedule.tokens() +
                               std::min(table.Alive(step) - first, schedule.lane_count));
  }
  schedule.items.resize(schedule.tokens());
  schedule.lanes.resize(schedule.tokens());
  const absl::Span<const int64_t> starts = table.lod().Offsets(table.level());
  for (int64_t step = begin, token = 0; step < end; ++step) {
    for (int64_t rank = 0; token < schedule.offsets[step - begin + 1]; ++rank, ++token) {
      const auto [index, length] = table.items()[first + rank];
      schedule.items[token] = starts[index] + (reverse ? length - 1 - step : step);
      schedule.lanes[token] = rank;
    }
  }
  return schedule;
}

Waves Waves::OfOne(int64_t tokens) {
  Waves wave = {
      .offsets = {0, tokens}, .lanes = std::vector<int64_t>(tokens), .lane_count = tokens};
  std::iota(wave.lanes.begin(), wave.lanes.end(), 0);
  return wave;
}

Waves Waves::OfRegion(int64_t tokens, int64_t tile_rows) {
  constexpr int64_t kBlocks = 16;
  constexpr int64_t kLongestSum = 2048;
  const int64_t block = (std::min(tokens / kBlocks, kLongestSum) / tile_rows + 1) * tile_rows;
  return {.offsets = {0, tokens}, .lane_count = (tokens + block - 1) / block, .block = block};
}

std::pair<absl::Span<const int64_t>, LoD> Waves::Children(int64_t begin, int64_t end) const {
  std::vector<int64_t> own(child_offsets.begin() + begin, child_offsets.begin() + end + 1);
  for (int64_t& offset : own) offset -= child_offsets[begin];
  return {absl::MakeConstSpan(children).subspan(child_offsets[begin], own.back()),
          LoD::FromOffsets({own})};
}

void Waves::KeepCallersOrder() {
  rows = items;
  std::iota(items.begin(), items.end(), 0);
  const std::vector<int64_t> by_token = lanes;
  for (int64_t token = 0; token < tokens(); ++token) lanes[rows[token]] = by_token[token];
}

int64_t Waves::WavesOf(int64_t lane) const {
  if (is_tree) return waves();
  const auto all = std::views::iota(int64_t{0}, waves());
  const auto alive = [&](int64_t wave) { return offsets[wave + 1] - offsets[wave] > lane; };
  return static_cast<int64_t>(std::ranges::partition_point(all, alive) - all.begin());
}

std::pair<int64_t, int64_t> Waves::Tokens(int64_t wave, int64_t first, int64_t last) const {
  const auto find = [&](int64_t lane) -> int64_t {
    if (!is_tree)
      return std::min(offsets[wave] + lane * std::max<int64_t>(block, 1), offsets[wave + 1]);
    return std::lower_bound(lanes.begin() + offsets[wave], lanes.begin() + offsets[wave + 1],
                            lane) -
           lanes.begin();
  };
  return {find(first), find(last)};
}

std::vector<int64_t> RankOrder(const LoDRankTable& table) {
  std::vector<int64_t> order(table.items().size());
  std::ranges::transform(table.items(), order.begin(), &LoDRankTable::Item::index);
  return order;
}

std::vector<int64_t> Inverse(const std::vector<int64_t>& order) {
  std::vector<int64_t> inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Tensor Arrange(const Tensor& x, int depth, const std::vector<int64_t>& order) {
  const LoD& lod = LoDOf(x);
  const int64_t count = depth < lod.levels() ? lod.sequences(depth) : x.dim(0);
  if (std::ssize(order) == count && std::ranges::is_sorted(order))
    return x.WithLoD(lod.Inner(depth));
  return TakeItems(x, depth, order, Repeats::kNone);
}

Tensor ArrangeUnder(const LoD& outer, const Tensor& x, const std::vector<int64_t>& order) {
  const Tensor arranged = Arrange(x, 0, order);
  return arranged.WithLoD(outer.Nest(arranged.lod()));
}

}  // namespace lode::internal
