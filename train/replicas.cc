#include "lode/train/replicas.h"

#include <algorithm>
#include <numeric>

namespace lode {

using internal::Require;

std::vector<int64_t> Replicas::Share(absl::Span<const int64_t> batch,
                                     absl::Span<const int64_t> lengths) const {
  for (const int64_t index : batch) {
    Require(index >= 0 && index < std::ssize(lengths), "Share", "there is no example ", index,
            " among ", lengths.size());
  }
  // The longest example that is left goes to the rank that has least.
  std::vector<size_t> order(batch.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lengths[batch[i]]; });
  std::vector<int64_t> loads(size());
  std::vector<bool> mine(batch.size());
  for (const size_t i : order) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += std::max<int64_t>(lengths[batch[i]], 1);
    mine[i] = lightest - loads.begin() == rank();
  }
  std::vector<int64_t> share;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (mine[i]) share.push_back(batch[i]);
  }
  return share;
}

void Replicas::Synchronize(const Parameters& parameters) {
  if (size() == 1) return;
  const absl::StatusOr<std::string> own =
      rank() == 0 ? SerializeTensors(parameters.ToTensors()) : std::string();
  Require(own.ok(), "Synchronize", own.status().message());
  const absl::Status status = parameters.LoadFromMemory(Broadcast(*own));
  Require(status.ok(), "Synchronize", "the ranks have different models: ", status.message());
}

}  // namespace lode
