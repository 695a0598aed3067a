#include "lode/train/internal/run_state.h"

#include <string>

#include "lode/data/internal/input.h"

namespace lode::internal {
namespace {

constexpr std::string_view kBest = "best/";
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
  for (const auto& [name, values] : state.best) extra[Text(kBest, name)] = values;
  return extra;
}

RunState Unpack(const Checkpoint& checkpoint) {
  const TensorMap& extra = checkpoint.extra;
  RunState state = {.batch = checkpoint.batch,
                    .loss = extra.at("loss").Item<double>(),
                    .weight = extra.at("weight").Item<double>()};
  const Tensor& epochs = extra.at("epochs");
  if (epochs.shape() != Shape{checkpoint.epoch, kFigures}) Refuse("its history is malformed");
  for (int64_t i = 0; i < checkpoint.epoch; ++i) {
    const double* row = &epochs.data<double>()[i * kFigures];
    state.epochs.push_back({row[0], row[1], row[2], row[3]});
  }
  for (const auto& [name, values] : extra) {
    if (!name.starts_with(kBest)) continue;
    const std::string own = name.substr(kBest.size());
    if (values.shape() != checkpoint.parameters.at(own).shape())
      Refuse(Quoted(name), " is misshapen");
    state.best[own] = values;
  }
  return state;
}

}  // namespace lode::internal
