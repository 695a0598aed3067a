#include "benchmarks/workload.h"

#include <memory>
#include <utility>

namespace lode::benchmarks {
namespace {

Tensor NoiseOn(const LoD& lod, int64_t width, uint64_t seed) {
  return init::Normal()({lod.rows(), width}, DType::kFloat32, Random(seed)).WithLoD(lod);
}

}  // namespace

Tensor Noise(const std::vector<int64_t>& lengths, int64_t width, uint64_t seed) {
  return NoiseOn(LoD::FromLengths({lengths}), width, seed);
}

void CountWeights(Workload& workload, const Parameters& scope, int64_t rows) {
  for (const Parameter& parameter : scope.All()) {
    if (parameter.shape().rank() > 1)
      workload.forward_flops += 2 * static_cast<double>(rows * parameter.shape().elements());
  }
}

Model Prepared(const Workload& workload, const Settings& settings, const Tensors& example,
               Model model) {
  if (!settings.compiled) return model;
  return [function = Compile(workload.parameters, model, example)](const Tensors& inputs) {
    return function.Call(inputs)[0];
  };
}

void AddBatches(Workload& workload, const Settings& settings, const std::vector<Tensors>& batches,
                Model model) {
  const auto shared =
      std::make_shared<Model>(Prepared(workload, settings, batches[0], std::move(model)));
  workload.batches.reserve(batches.size());
  for (const Tensors& inputs : batches)
    workload.batches.emplace_back([=] { return (*shared)(inputs); });
}

void AddRegression(Workload& workload, const Settings& settings, const Tensor& x, int64_t outputs,
                   const std::function<Tensor(const Tensor&)>& predict) {
  workload.tokens = x.dim(0);
  CountWeights(workload, workload.parameters, x.dim(0));
  AddBatches(workload, settings, {{x, NoiseOn(x.lod(), outputs, 2)}},
             [predict, trains = workload.trains](const Tensors& in) {
               const Tensor y = predict(in[0]);
               return trains ? Mean(MseLoss(y, in[1])) : y;
             });
}

}  // namespace lode::benchmarks
