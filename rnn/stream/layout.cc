#include "lode/rnn/stream/layout.h"

#include <algorithm>

namespace lode::internal {
namespace {

template <class... Parts>
absl::Status Misfit(const Parts&... parts) {
  return absl::InvalidArgumentError(Text("the state does not fit the model: ", parts...));
}

// `row` stands for the axes from `skipped` on.
absl::Status CheckOne(const TensorMap& state, const std::string& name, int64_t streams, int skipped,
                      const TensorType& row) {
  const auto found = state.find(name);
  if (found == state.end() || !found->second.defined()) return Misfit("it has no ", name);
  const Shape& shape = found->second.shape();
  if (!HasRowsOf(found->second, skipped, row)) {
    return Misfit(name, " is ", found->second.dtype(), " ", shape, ", but must have ", row.dtype,
                  " rows of ", row.shape.Without(0));
  }
  if (shape[0] != streams) return Misfit(name, " is for ", shape[0], " streams, not ", streams);
  return absl::OkStatus();
}

}  // namespace

bool HasRowsOf(const Tensor& tensor, int skipped, const TensorType& type) {
  const Shape& shape = tensor.shape();
  return tensor.dtype() == type.dtype && shape.rank() == skipped + type.shape.rank() - 1 &&
         std::equal(shape.begin() + skipped, shape.end(), type.shape.begin() + 1);
}

absl::Status Layout::Check(const TensorMap& state, int64_t streams) const {
  absl::Status status = CheckOne(state, frames_name, streams, 1, {{0}, DType::kInt64});
  for (const Kept& one : kept)
    status.Update(CheckOne(state, NameIn(state, one), streams, one.is_memory ? 1 : 2, one.row));
  if (!status.ok()) return status;
  if (state.size() > 1 + kept.size())
    return Misfit("it has ", state.size(), " tensors, not ", 1 + kept.size());

  for (const int64_t frames : state.at(frames_name).data<int64_t>()) {
    if (frames < 0 || frames > clocks.MostFrames())
      return Misfit("a stream has had ", frames, " frames");
    for (const Kept& one : kept) {
      if (one.is_memory) continue;
      const int64_t rows = state.at(NameIn(state, one)).dim(1);
      const int64_t wanted = one.holds_all() ? clocks.Count(one.clock, frames) : one.rows;
      if (one.holds_all() ? rows < wanted : rows != wanted)
        return Misfit(NameIn(state, one), " has ", rows, " rows, not ", wanted);
    }
  }
  return absl::OkStatus();
}

}  // namespace lode::internal
