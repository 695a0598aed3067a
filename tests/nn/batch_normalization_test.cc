// The layer and its running figures. The table of cases in tests/ops has the gradient.
#include <cmath>
#include <filesystem>
#include <string>
#include <utility>

#include "lode/lode.h"
#include "tests/data/files.h"

namespace lode::testing {
namespace {

// The layer is fed PyTorch's batches through what `wrap` makes of it.
template <class Wrap>
void ExpectPyTorch(const Wrap& wrap) {
  const TensorMap file = LoadTensors("tests/nn/testdata/batch_normalization.safetensors").value();
  const Parameters own;
  const auto [parameters, norm] =
      wrap(own, BatchNormalization(own, 5, {.epsilon = 1e-3, .momentum = 0.3}));
  ASSERT_OK(parameters.Load(file, {.prefix = "before"}));
  const auto cut = [&](const std::string& name) {
    return file.at(name).WithLoD(LoD::FromLengths({{1, 0, file.at(name).dim(0) - 1}}));
  };
  for (const std::string batch : {"0", "1", "2"}) {
    const Tape tape;
    EXPECT_TRUE(Near(norm(cut("x" + batch)), cut("y" + batch), 1e-4));
  }
  EXPECT_TRUE(Near(norm(cut("x2")), cut("evaluated")));
  const Tape tape({.training = false});
  EXPECT_TRUE(Near(norm(cut("x2")), cut("evaluated")));
  for (const auto& [name, values] : parameters.ToTensors()) {
    EXPECT_EQ(values.dtype(), file.at("after." + name).dtype());
    EXPECT_TRUE(Near(values, file.at("after." + name))) << name;
  }
}

TEST(BatchNormalization, LoadsPyTorchsStateAndFollowsIt) {
  ExpectPyTorch([](const Parameters& p, const auto& norm) { return std::pair(p, norm); });
}

TEST(BatchNormalization, DoesSoInAFunctionFromAFile) {
  ExpectPyTorch([](const Parameters& p, const auto& norm) {
    const Tensor example = Tensor::Zeros({1, 5}).WithLoD(LoD::FromLengths({{1}}));
    EXPECT_TRUE(Compile(p, norm, example).Save(TempPath("norm")).ok());
    const Function loaded = LoadFunction(TempPath("norm")).value();
    return std::pair(loaded.parameters(), loaded);
  });
}

TEST(BatchNormalization, KeepsItsFiguresThroughBatchesThatHaveNone) {
  const Parameters p;
  const BatchNormalization norm(p, 2, {.affine = false});
  const Tape tape;
  EXPECT_EQ(norm(Tensor::Zeros({0, 2})).shape(), (Shape{0, 2}));
  EXPECT_TRUE(Holds(norm(Tensor::Full({1, 2}, 7)), {0, 0}));
  norm(Tensor::From<float>({NAN, 10, 1, 30}, {2, 2}));
  EXPECT_TRUE(Holds(p.Get("running_mean"), {0, 2}));
  EXPECT_TRUE(Holds(p.Get("running_var"), {1, 20.9}));
  EXPECT_ERROR(norm(Tensor::Zeros({4, 3})), "BatchNormalization", "[4, 3]", "[N, 2]");
  EXPECT_ERROR(BatchNormalization(p / "other", 2, {.momentum = 2}), "momentum 2");
}

TEST(BatchNormalization, WorksInAStepUnlessItIsTraining) {
  const BatchNormalization norm(Parameters(), 3);
  const Tensor x = RandomTensor({5, 3}, 1).WithLoD(LoD::FromLengths({{2, 3}}));
  const auto stepped = [&] {
    return DynamicRnn(x.lod(), [&](Step& step) { step.Output(norm(step.Input(x))); }).outputs[0];
  };
  EXPECT_TRUE(SameBits(stepped(), norm(x)));
  const Tape tape;
  EXPECT_ERROR(stepped(), "BatchNormalization");
}

// Trains with weight decay, from where the last run on this file stopped. The second epoch is best.
Parameters Train(const std::string& file, int64_t epochs) {
  Parameters p;
  const BatchNormalization norm(p, 1, {.momentum = 0.5});
  AdamW adam(p, {.learning_rate = 0.1, .weight_decay = 1});
  Trainer trainer(adam, {2},
                  {.epochs = epochs,
                   .model = TempPath(file),
                   .resume = true,
                   .function = Compile(p, norm, Tensor::Zeros({1, 1}))});
  int64_t epoch = 0;
  trainer.Validate("score", Better::kHigher, [&] { return epoch == 1 ? 1 : 0; });
  const auto loss = [&](const Batch& batch) {
    epoch = batch.epoch;
    return Sum(Exp(norm(Tensor::From<float>({6, 10}, {2, 1}))));
  };
  EXPECT_TRUE(trainer.Run(loss).ok());
  return p;
}

TEST(BatchNormalization, HasTheFiguresOfTheBestEpochAfterTrainingAndResuming) {
  std::filesystem::remove(TempPath("whole.checkpoint"));
  std::filesystem::remove(TempPath("resumed.checkpoint"));
  Train("resumed", 1);
  Train("resumed", 3);
  for (const Parameters& p : {Train("whole", 4), Train("resumed", 4),
                              Parameters(LoadFunction(TempPath("whole"))->parameters())}) {
    EXPECT_TRUE(Holds(p.Get("running_mean"), {6}));
    EXPECT_TRUE(Holds(p.Get("running_var"), {6.25}));
    EXPECT_TRUE(Holds(p.Get("num_batches_tracked"), {2}, 0));
  }
  EXPECT_EQ(ReadFile(TempPath("whole")), ReadFile(TempPath("resumed")));

  const Parameters p;
  Adam adam(p);
  const BatchNormalization norm(p, 1);
  const Function stranger = LoadFunction(TempPath("whole")).value();
  EXPECT_ERROR(Trainer(adam, {2}, {.function = stranger}), "not compiled with", "weight");
}

TEST(BatchNormalization, RefusesToRaceInTwoBranches) {
  const Parameters parameters;
  const BatchNormalization norm(parameters, 1);
  const auto branch = [&] { return std::vector{norm(Tensor::From<float>({1, 2}, {2, 1}))}; };
  EXPECT_EQ(Fork({branch, branch}).size(), 2);
  const Tape tape;
  EXPECT_ERROR(Fork({branch, branch}), "Fork", "two branches change");
}

}  // namespace
}  // namespace lode::testing
