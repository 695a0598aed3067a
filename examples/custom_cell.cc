// A recurrent cell that no library ships: its plan, and its speed on both executors.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/peephole_cell.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, graphviz, "", "A file to write the plan to, for Graphviz's dot.");

namespace lode {
namespace {

constexpr int64_t kWidth = 128;

// Random rows, in 32 sequences of 1 to 40.
Tensor RandomBatch(Random random) {
  std::vector<int64_t> lengths(32);
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = 1 + random.Below(i, 40);
  const LoD lod = LoD::FromLengths({lengths});
  return init::Normal()({lod.rows(), kWidth}, DType::kFloat32, random.Split("rows")).WithLoD(lod);
}

// Tokens a second, forward and backward, in the best pass of half a second.
double Speed(const Tensor& x, const StepFunction& function, Executor executor) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  while (std::chrono::steady_clock::now() < until) {
    const auto start = std::chrono::steady_clock::now();
    Tape tape;
    tape.Backward(Mean(DynamicRnn(x.lod(), function, {.executor = executor}).outputs[0]));
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return static_cast<double>(x.dim(0)) / best.count();
}

void Run() {
  const uint64_t seed = absl::GetFlag(FLAGS_seed);
  const Recurrent<PeepholeCell> layer(Parameters({.seed = seed}), kWidth, kWidth);
  const Tensor x = RandomBatch(Random(seed));
  const StepFunction function = [&](Step& step) { step.Output(layer(step, step.Input(x))); };

  const Explanation plan = Explain(x.lod(), function);
  std::cout << plan << '\n';
  if (const std::string path = absl::GetFlag(FLAGS_graphviz); !path.empty()) {
    OrExit(WriteFile(path, plan.Graphviz()));
  }
  {
    const Profile profile;
    Speed(x, function, Executor::kPlanned);
    std::cout << profile << '\n';
  }

  const Tensor difference =
      DynamicRnn(x.lod(), function).outputs[0] -
      DynamicRnn(x.lod(), function, {.executor = Executor::kStepwise}).outputs[0];
  const double stepwise = Speed(x, function, Executor::kStepwise);
  const double planned = Speed(x, function, Executor::kPlanned);
  std::cout << absl::StrFormat("largest difference between the executors: %.1e\n",
                               Max(Max(Abs(difference), 1), 0).Item<float>())
            << absl::StrFormat("stepwise: %.0f tokens a second\n", stepwise)
            << absl::StrFormat("planned: %.0f tokens a second, %.1f times as many\n", planned,
                               planned / stepwise);
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Shows the plan and the speed of a cell of one's own.",
                          lode::Run);
}
