#include "lode/train/checkpoint.h"

#include <array>
#include <bit>
#include <utility>

#include "lode/data/internal/input.h"
#include "lode/train/internal/optimizer_access.h"
#include "lode/train/internal/parts.h"
#include "lode/train/internal/side_effects.h"

namespace lode {
namespace {

using internal::OptimizerAccess;
using internal::Refuse;

constexpr const char* kVersionKey = "checkpoint_version";
constexpr const char* kVersion = "1";

constexpr std::array<std::pair<std::string_view, TensorMap Checkpoint::*>, 4> kParts = {{
    {"parameters/", &Checkpoint::parameters},
    {"optimizer/", &Checkpoint::optimizer},
    {"extra/", &Checkpoint::extra},
    {"statistics/", &Checkpoint::statistics},
}};

absl::StatusOr<Checkpoint> Parse(std::string_view source, const TensorMap& tensors) {
  Checkpoint checkpoint;
  const absl::Status status = internal::Guard(source, [&] {
    const auto version = tensors.metadata.find(kVersionKey);
    if (version == tensors.metadata.end()) Refuse("it is not a checkpoint");
    if (version->second != kVersion) {
      Refuse("it has checkpoint version ", internal::Quoted(version->second),
             ", but this release reads version ", kVersion);
    }
    for (const auto& [prefix, part] : kParts) checkpoint.*part = internal::PartOf(prefix, tensors);
    const absl::Span<const int64_t> random = tensors.at("random").data<int64_t>();
    const absl::Span<const int64_t> position = tensors.at("position").data<int64_t>();
    if (random.size() != 2 || position.size() != 2 || position[0] < 0 || position[1] < 0) {
      Refuse("its random state or position is malformed");
    }
    checkpoint.random = {std::bit_cast<uint64_t>(random[0]), std::bit_cast<uint64_t>(random[1])};
    checkpoint.epoch = position[0];
    checkpoint.batch = position[1];
  });
  if (!status.ok()) return status;
  return checkpoint;
}

}  // namespace

Checkpoint Checkpoint::Of(const Optimizer& optimizer, int64_t epoch, int64_t batch) {
  TensorMap state = optimizer.ToTensors();
  state.metadata.merge(OptimizerAccess::Rates(optimizer));
  Checkpoint checkpoint = {optimizer.parameters().ToTensors(), std::move(state), GetRandomState(),
                           epoch, batch};
  for (const Parameter& statistic : internal::OuterStatistics(optimizer.parameters())) {
    checkpoint.statistics[statistic.name()] = statistic;
  }
  return checkpoint;
}

absl::Status Checkpoint::Restore(Optimizer& to) const {
  const Parameters all = to.parameters().root();
  const TensorMap before = all.ToTensors();
  absl::Status status = to.parameters().Load(parameters);
  if (status.ok() && !statistics.empty()) status = all.Load(statistics, {.strict = false});
  if (status.ok()) status = OptimizerAccess::LoadWithRates(to, optimizer);
  if (status.ok()) {
    SetRandomState(random);
  } else {
    status.Update(all.Load(before));
  }
  return status;
}

absl::Status Checkpoint::Save(const std::string& path) const {
  return SaveTensors(path, ToTensors());
}

absl::StatusOr<Checkpoint> Checkpoint::Load(const std::string& path) {
  const absl::StatusOr<TensorMap> tensors = LoadTensors(path);
  return tensors.ok() ? Parse(path, *tensors) : tensors.status();
}

TensorMap Checkpoint::ToTensors() const {
  TensorMap tensors;
  tensors.metadata[kVersionKey] = kVersion;
  for (const auto& [prefix, part] : kParts) internal::PutPart(prefix, this->*part, tensors);
  tensors["random"] = Tensor::From<int64_t>(
      {std::bit_cast<int64_t>(random.seed), std::bit_cast<int64_t>(random.calls)});
  tensors["position"] = Tensor::From<int64_t>({epoch, batch});
  return tensors;
}

absl::StatusOr<Checkpoint> Checkpoint::FromTensors(const TensorMap& tensors) {
  return Parse("Checkpoint", tensors);
}

}  // namespace lode
