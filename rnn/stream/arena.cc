#include "lode/rnn/stream/arena.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

namespace lode::internal {
namespace {

// The values that a station reads from their blocks.
absl::InlinedVector<int, 4> ReadBy(const Station& station) {
  absl::InlinedVector<int, 4> read;
  for (size_t i = 0; i < station.node.inputs.size(); ++i) {
    if (station.kind == Station::kKeep || station.pasts.empty() || station.pasts[i] < 0)
      read.push_back(station.node.inputs[i]);
  }
  return read;
}

}  // namespace

Arena::Arena(const Flow& flow, const std::vector<int64_t>& rows)
    : hosts_(flow.tensors.size()), columns_(hosts_.size()), tensors_(flow.tensors) {
  FindViews(flow);
  Place(flow, rows);
  operands_.reserve(hosts_.size());
  for (int v = 0; v < std::ssize(hosts_); ++v) {
    const TensorType& type = flow.type(v);
    const TensorType& host = flow.type(hosts_[v]);
    if (flow.clock_of[v] < 0) {
      operands_.push_back(Operand::Of(flow.tensors[v]));
      continue;
    }
    if (IsView(v)) {
      tensors_[v] =
          Access::Alias(tensors_[hosts_[v]],
                        {type.shape.With(0, rows[flow.clock_of[v]]), type.dtype}, columns_[v]);
    }
    operands_.push_back(
        {Access::Data(tensors_[v]), 0, type.shape.cols(), host.shape.cols(), &type});
  }
}

void Arena::FindViews(const Flow& flow) {
  std::iota(hosts_.begin(), hosts_.end(), 0);
  // Only row-wise kernels take gaps between rows, and only those of matrices and vectors.
  std::vector<bool> no_gaps(hosts_.size());
  for (const int output : flow.outputs) no_gaps[output] = true;
  for (const Station& station : flow.stations) {
    if (station.kind != Station::kWindow && station.kind != Station::kLoop) continue;
    for (const int input : ReadBy(station)) no_gaps[input] = true;
  }
  for (const Station& station : flow.stations) {
    if (station.kind != Station::kRows || station.node.view_offset < 0) continue;
    const int from = station.node.inputs[0];
    const int to = station.node.outputs[0];
    const Shape& shape = flow.type(to).shape;
    if (shape.cols() != flow.type(hosts_[from]).shape.cols() && (no_gaps[to] || shape.rank() > 2))
      continue;
    hosts_[to] = hosts_[from];
    columns_[to] = columns_[from] + station.node.view_offset;
  }
}

void Arena::Place(const Flow& flow, const std::vector<int64_t>& rows) {
  std::vector<int> readers(hosts_.size());
  for (const int output : flow.outputs) ++readers[hosts_[output]];
  for (const Station& station : flow.stations) {
    for (const int input : ReadBy(station)) ++readers[hosts_[input]];
  }
  std::multimap<int64_t, Tensor> free;  // By size.
  Frame held(hosts_.size());
  const auto take = [&](int v) {
    const TensorType type = {flow.type(v).shape.With(0, rows[flow.clock_of[v]]),
                             flow.type(v).dtype};
    // From 1 KiB on, the pool's blocks start on a cache line.
    const int64_t size = std::max<int64_t>(
        CheckedElements({CheckedElements(type.shape), SizeOf(type.dtype) / 4}), 256);
    const auto fit = free.lower_bound(size);
    held[v] = fit != free.end()
                  ? std::move(free.extract(fit).mapped())
                  : buffers_.emplace_back(Access::Allocate({{size}, DType::kFloat32}));
    tensors_[v] = Access::Alias(held[v], type);
  };
  const auto let_go = [&](int v) {
    if (readers[v] == 0 && held[v].defined()) free.emplace(held[v].size(), std::move(held[v]));
    if (readers[v] == 0) held[v] = {};
  };
  take(Flow::kInput);
  for (const Station& station : flow.stations) {
    for (const int output : station.node.outputs) {
      if (!IsView(output)) take(output);
    }
    for (const int input : ReadBy(station)) {
      --readers[hosts_[input]];
      let_go(hosts_[input]);
    }
    std::ranges::for_each(station.node.outputs, let_go);
  }
}

void Arena::Clear() const {
  for (const Tensor& buffer : buffers_)
    std::memset(Access::Data(buffer), 0, buffer.size() * sizeof(float));
}

}  // namespace lode::internal
