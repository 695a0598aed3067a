#include "lode/train/internal/run_state.h"

#include <string>

#include "lode/data/internal/input.h"
#include "lode/train/internal/parts.h"

namespace lode::internal {
namespace {

constexpr std::string_view kBest = "best/";
constexpr std::string_view kSideEffects = "changed/";
constexpr std::string_view kBestSideEffects = "best changed/";
constexpr std::string_view kCarried = "carried/";
constexpr int64_t kMostRanks = 1 << 20;
constexpr int64_t kFigures = 4;  // In an `EpochSummary`.

}  // namespace

TensorMap Pack(const RunState& state) {
  TensorMap extra;
  std::vector<double> figures;
  for (const EpochSummary& epoch : state.epochs) {
    figures.insert(figures.end(),
                   {epoch.loss, epoch.score, epoch.learning_rate, epoch.tokens_per_second});
  }
  extra["epochs"] = Tensor::From<double>(figures, {state.epochs.size(), kFigures});
  extra["loss"] = Tensor::From<double>({state.loss});
  extra["weight"] = Tensor::From<double>({state.weight});
  if (state.finished) extra["finished"] = Tensor::Zeros({0});
  PutPart(kBest, state.best, extra);
  PutPart(kSideEffects, state.side_effects, extra);
  PutPart(kBestSideEffects, state.best_side_effects, extra);
  extra["carriers"] = Tensor::From<int64_t>({std::ssize(state.carried)});
  for (size_t rank = 0; rank < state.carried.size(); ++rank) {
    PutPart(Text(kCarried, rank, '/'), state.carried[rank], extra);
  }
  return extra;
}

RunState Unpack(const Checkpoint& checkpoint) {
  const TensorMap& extra = checkpoint.extra;
  RunState state = {.batch = checkpoint.batch,
                    .loss = extra.at("loss").Item<double>(),
                    .weight = extra.at("weight").Item<double>(),
                    .best = PartOf(kBest, extra),
                    .random = checkpoint.random,
                    .side_effects = PartOf(kSideEffects, extra),
                    .best_side_effects = PartOf(kBestSideEffects, extra)};
  const Tensor& epochs = extra.at("epochs");
  if (epochs.shape() != Shape{checkpoint.epoch, kFigures}) Refuse("its history is malformed");
  for (int64_t i = 0; i < checkpoint.epoch; ++i) {
    const double* row = &epochs.data<double>()[i * kFigures];
    state.epochs.push_back({row[0], row[1], row[2], row[3]});
  }
  for (const auto& [name, values] : state.best) {
    if (values.shape() != checkpoint.parameters.at(name).shape()) {
      Refuse(Quoted(Text(kBest, name)), " is misshapen");
    }
  }
  const int64_t ranks = extra.contains("carriers") ? extra.at("carriers").Item<int64_t>() : 0;
  if (ranks < 0 || ranks > kMostRanks) Refuse("it cannot be from ", ranks, " ranks");
  for (int64_t rank = 0; rank < ranks; ++rank) {
    state.carried.push_back(PartOf(Text(kCarried, rank, '/'), extra));
  }
  return state;
}

Metadata SettingsIn(const Checkpoint& checkpoint) {
  Metadata settings = checkpoint.extra.metadata;
  std::erase_if(settings, [](const auto& entry) { return entry.first.starts_with(kCarried); });
  return settings;
}

}  // namespace lode::internal
