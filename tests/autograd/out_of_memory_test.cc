// Each allocation of a training step fails in turn.
#include <optional>

#include "lode/lode.h"
#include "tests/allocations.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

struct Model {
  Tensor Loss() const {
    const Tensor x = lstm(embed(words)).output;
    const Tensor scores = out(x + Attention(x, x, x));
    return Mean(CrfLoss(scores, words)) + Mean(CtcLoss(scores, Ragged<int64_t>({{1}, {2}})));
  }

  const Tensor words = Ragged<int64_t>({{1, 2, 0}, {2, 2}});
  const Parameters parameters;
  const Embedding embed{parameters / "embed", 3, 2};
  const Lstm lstm{parameters / "lstm", 2, 2, {.bidirectional = true}};
  const Linear out{parameters / "out", 4, 3};
};

TEST(OutOfMemory, InTheForwardPassLeavesTheTapeUsable) {
  const Model model;
  for (const bool check_finite : {false, true}) {
    std::optional<Tensor> expected;
    for (int64_t fatal = 0;; ++fatal) {
      Tape tape({.check_finite = check_finite});
      const Tensor earlier = Sum(Tanh(model.parameters.Get("embed.weight")));
      const bool failed = WithFailedAllocation(fatal, [&] { model.Loss(); });
      const Tensor gradient =
          tape.Backward(earlier + model.Loss())[model.parameters.Get("embed.weight")];
      if (!expected) expected = gradient;
      ASSERT_TRUE(SameBits(gradient, *expected)) << fatal;
      if (failed) continue;
      EXPECT_GT(fatal, 100);
      break;
    }
  }
}

TEST(OutOfMemory, AnywhereInAStepChangesNothing) {
  const auto step = [](const Model& model, Adam& adam) {
    Gradients sum;
    for (int i = 0; i < 2; ++i) {
      Tape tape;
      sum += tape.Backward(model.Loss());
    }
    sum.ClipNorm(0.1);
    adam.Step(sum);
  };
  const auto after_failing = [&](int64_t fatal, bool& failed) {
    const Model model;
    Adam adam(model.parameters);
    bool done = false;
    failed = WithFailedAllocation(fatal, [&] {
      step(model, adam);
      done = true;
    });
    if (!done) step(model, adam);
    return SerializeTensors(model.parameters.ToTensors()).value();
  };
  bool failed = false;
  const std::string expected = after_failing(INT32_MAX, failed);
  int64_t fatal = 0;
  do {
    ASSERT_TRUE(after_failing(fatal, failed) == expected) << fatal;
    ++fatal;
  } while (failed);
  EXPECT_GT(fatal, 100);
}

}  // namespace
}  // namespace lode::testing
