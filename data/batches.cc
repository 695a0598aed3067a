#include "lode/data/batches.h"

#include <algorithm>
#include <numeric>

#include "lode/framework/random.h"

namespace lode {
namespace {

using Batches = std::vector<std::vector<int64_t>>;

constexpr int64_t kDefaultBatchSize = 32;
constexpr size_t kBatchesInPool = 50;

Batches Cut(absl::Span<const int64_t> order, absl::Span<const int64_t> lengths,
            const BatchOptions& options) {
  const int64_t budget = options.max_tokens;
  const int64_t most =
      options.batch_size > 0 || budget > 0 ? options.batch_size : kDefaultBatchSize;
  Batches batches;
  int64_t room = 0;
  for (const int64_t index : order) {
    const int64_t tokens = budget > 0 ? lengths[index] : 0;
    if (batches.empty() || std::ssize(batches.back()) == most || tokens > room) {
      batches.emplace_back();
      room = budget;
    }
    batches.back().push_back(index);
    room -= tokens;
  }
  return batches;
}

// The examples of `batches`, sorted by length within each pool of that many batches.
std::vector<int64_t> SortedInPools(const Batches& batches, size_t pool,
                                   absl::Span<const int64_t> lengths) {
  std::vector<int64_t> order;
  for (size_t first = 0; first < batches.size(); first += pool) {
    const int64_t start = std::ssize(order);
    for (const auto& batch : absl::MakeSpan(batches).subspan(first, pool)) {
      order.insert(order.end(), batch.begin(), batch.end());
    }
    std::stable_sort(order.begin() + start, order.end(),
                     [&](int64_t a, int64_t b) { return lengths[a] < lengths[b]; });
  }
  return order;
}

}  // namespace

Batches MakeBatches(absl::Span<const int64_t> lengths, const BatchOptions& options) {
  constexpr std::string_view kWho = "MakeBatches";
  internal::Require(options.batch_size >= 0 && options.max_tokens >= 0, kWho, "batch_size ",
                    options.batch_size, " or max_tokens ", options.max_tokens, " is negative");
  for (size_t i = 0; i < lengths.size(); ++i) {
    internal::Require(lengths[i] >= 0, kWho, "example ", i, " has the length ", lengths[i]);
  }
  const Random random = Random(options.seed).Split("batches").Split(options.epoch);
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  if (options.shuffle) order = random.Split(0).Permutation(std::ssize(order));

  Batches batches = Cut(order, lengths, options);
  if (!options.bucket) return batches;
  const size_t pool = options.shuffle ? kBatchesInPool : batches.size();
  batches = Cut(SortedInPools(batches, pool, lengths), lengths, options);
  if (!options.shuffle) return batches;
  return Pick(batches, random.Split(1).Permutation(std::ssize(batches)));
}

}  // namespace lode
