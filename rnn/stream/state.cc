#include "lode/rnn/stream/state.h"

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

StateNames::StateNames(const Flow& flow)
    : pasts(flow.pasts.size()), memories(flow.memories.size()) {
  for (size_t i = 0; i < pasts.size(); ++i) pasts[i] = Text("past.", i);
  for (size_t i = 0; i < memories.size(); ++i) memories[i] = Text("memory.", i);
}

absl::Status StateNames::Check(const TensorMap& state, const Flow& flow, int64_t streams) const {
  absl::Status status = CheckOne(state, frames, streams, 1, {{0}, DType::kInt64});
  for (size_t i = 0; i < pasts.size(); ++i)
    status.Update(CheckOne(state, pasts[i], streams, 2, flow.type(flow.pasts[i].value)));
  for (size_t i = 0; i < memories.size(); ++i)
    status.Update(CheckOne(state, memories[i], streams, 1, Access::Type(flow.memories[i])));
  if (!status.ok()) return status;
  if (const size_t count = 1 + pasts.size() + memories.size(); state.size() != count)
    return Misfit("it has ", state.size(), " tensors, not ", count);

  for (const int64_t count : state.at(frames).data<int64_t>()) {
    if (count < 0 || count > int64_t{1} << 60) return Misfit("a stream has had ", count, " frames");
    for (size_t i = 0; i < pasts.size(); ++i) {
      const Past& past = flow.pasts[i];
      const int64_t rows = state.at(pasts[i]).dim(1);
      const bool all = past.rows == Reach::kAll;
      const int64_t wanted = all ? flow.Count(flow.clock_of[past.value], count) : past.rows;
      if (all ? rows < wanted : rows != wanted)
        return Misfit(pasts[i], " has ", rows, " rows, not ", wanted);
    }
  }
  return absl::OkStatus();
}

}  // namespace lode::internal
