#include "lode/rnn/stream/layout.h"

#include <algorithm>

namespace lode::internal {
namespace {

template <class... Parts>
[[noreturn]] void Misfit(const Parts&... parts) {
  Fail("the state does not fit the model", parts...);
}

// `row` stands for the axes from `skipped` on.
void CheckOne(const TensorMap& state, const std::string& name, int64_t streams, int skipped,
              const TensorType& row) {
  const auto found = state.find(name);
  if (found == state.end() || !found->second.defined()) Misfit("it has no ", name);
  const Shape& shape = found->second.shape();
  if (!HasRowsOf(found->second, skipped, row)) {
    Misfit(name, " is ", found->second.dtype(), " ", shape, ", but must have ", row.dtype,
           " rows of ", row.shape.Without(0));
  }
  if (shape[0] != streams) Misfit(name, " is for ", shape[0], " streams, not ", streams);
}

}  // namespace

bool HasRowsOf(const Tensor& tensor, int skipped, const TensorType& type) {
  const Shape& shape = tensor.shape();
  return tensor.dtype() == type.dtype && shape.rank() == skipped + type.shape.rank() - 1 &&
         std::equal(shape.begin() + skipped, shape.end(), type.shape.begin() + 1);
}

void Layout::Check(const TensorMap& state, int64_t streams) const {
  CheckOne(state, frames_name, streams, 1, {{0}, DType::kInt64});
  for (const Kept& one : kept)
    CheckOne(state, NameIn(state, one), streams, one.is_memory ? 1 : 2, one.row);
  if (state.size() > 1 + kept.size())
    Misfit("it has ", state.size(), " tensors, not ", 1 + kept.size());

  for (const int64_t frames : state.at(frames_name).data<int64_t>()) {
    if (frames < 0 || frames > clocks.MostFrames()) Misfit("a stream has had ", frames, " frames");
    for (const Kept& one : kept) {
      if (one.is_memory) continue;
      const int64_t rows = state.at(NameIn(state, one)).dim(1);
      const int64_t wanted = one.holds_all() ? clocks.Count(one.clock, frames) : one.rows;
      if (one.holds_all() ? rows < wanted : rows != wanted)
        Misfit(NameIn(state, one), " has ", rows, " rows, not ", wanted);
    }
  }
}

}  // namespace lode::internal
