// The rank-table ops, the planner's passes, and long sequences.
#include "lode/graph/plan/plan.h"

#include <gmock/gmock.h>

#include "lode/lode.h"
#include "lode/rnn/trace/step_tracer.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::Counting;
using ::testing::HasSubstr;
using testing::Holds;
using testing::Near;
using testing::RandomTensor;

TEST(TimeSteps, AreRowsInRankOrder) {
  const Tensor x = Counting(LoD::FromLengths({{3, 6, 0, 1}}));
  const LoDRankTable table(x.lod(), 0);
  const std::vector<Tensor> steps = ToTimeSteps(x, table);
  const std::vector<std::vector<double>> expected = {{3, 0, 9}, {4, 1}, {5, 2}, {6}, {7}, {8}};
  ASSERT_EQ(steps.size(), expected.size());
  for (size_t t = 0; t < steps.size(); ++t) EXPECT_TRUE(Holds(steps[t], expected[t]));
  EXPECT_TRUE(Near(FromTimeSteps(steps, table), x));
  EXPECT_EQ(table.max_length(), 6);
  EXPECT_TRUE(Holds(ToTimeSteps(x, table, {.reverse = true})[0], {8, 2, 9}));
  EXPECT_ERROR(FromTimeSteps({steps[0]}, table), "FromTimeSteps", "1 steps", "6");
  EXPECT_ERROR(ToTimeSteps(x.WithLoD(LoD::FromLengths({{10}})), table), "ToTimeSteps", "[[10]]");
}

TEST(TimeSteps, OfAnOuterLevelAreSubsequences) {
  const Tensor x = Counting(LoD::FromLengths({{2, 3}, {3, 6, 2, 6, 3}}));
  const LoDRankTable table(x.lod(), 0);
  const std::vector<Tensor> steps = ToTimeSteps(x, table);
  ASSERT_EQ(steps.size(), 3);
  EXPECT_TRUE(Near(steps[0], Ragged<float>({{9, 10}, {0, 1, 2}})));
  EXPECT_TRUE(Near(steps[1], Ragged<float>({{11, 12, 13, 14, 15, 16}, {3, 4, 5, 6, 7, 8}})));
  EXPECT_TRUE(Near(steps[2], Ragged<float>({{17, 18, 19}})));
  EXPECT_TRUE(Near(FromTimeSteps(steps, table), x));
}

TEST(RankOrder, ReordersShrinksAndRestores) {
  const LoDRankTable table(LoD::FromLengths({{1, 3, 0, 2}}), 0);
  const Tensor x = Ragged<float>({{1}, {}, {2, 3}, {4}});
  const Tensor ranked = ReorderByRank(x, table);
  EXPECT_TRUE(Near(ranked, Ragged<float>({{}, {4}, {1}, {2, 3}})));
  EXPECT_TRUE(Near(ShrinkMemory(ranked, 1, table), Ragged<float>({{}, {4}})));
  EXPECT_TRUE(Near(RestoreOrder(ranked, table), x));
  EXPECT_ERROR(ReorderByRank(Tensor::Zeros({3}), table), "ReorderByRank", "3 items", "4 sequences");

  const GradientCheck check = CheckGradient(
      [&](const std::vector<Tensor>& t) {
        std::vector<Tensor> steps = ToTimeSteps(t[0], table);
        for (int64_t s = 0; s < std::ssize(steps); ++s)
          steps[s] = steps[s] * ShrinkMemory(ReorderByRank(t[1], table), s, table);
        return FromTimeSteps(steps, table);
      },
      {RandomTensor({6}, 1, DType::kFloat64).WithLoD(table.lod()),
       RandomTensor({4}, 2, DType::kFloat64)});
  EXPECT_TRUE(check) << check.message;
}

class Passes : public ::testing::Test {
 protected:
  // A cell whose gate is one product of a `Concat`, with an output layer and an unused value.
  void Cell(Step& step) const {
    const StepMemory h = step.Memory(4);
    const Tensor x = Relu(step.Input(x_));
    const Tensor next =
        Tanh(MatMul(Concat({h.previous(), x}), RandomTensor({7, 4}, 2)) + RandomTensor({4}, 3));
    h.Update(next);
    Softmax(next);
    step.Output(Sigmoid(next));
  }
  internal::Graph Traced() const {
    return internal::StepTracer::Record({.carrier = x_}, [&](Step& step, auto&) { Cell(step); })
        .graph;
  }
  static std::string Ops(const std::vector<internal::Node>& nodes) {
    std::string text;
    for (const internal::Node& node : nodes)
      text += internal::Text(node.op.name(), '/', node.inputs.size(), ' ');
    return text;
  }

  const Tensor x_ = RandomTensor({5, 3}, 1).WithLoD(LoD::FromLengths({{2, 3}}));
};

TEST_F(Passes, PruneDropsWhatNothingReads) {
  EXPECT_EQ(Ops(Traced().nodes), "Relu/1 Concat/2 MatMul/2 Add/2 Tanh/1 Softmax/1 Sigmoid/1 ");
  EXPECT_EQ(Ops(Prune(Traced()).nodes), "Relu/1 Concat/2 MatMul/2 Add/2 Tanh/1 Sigmoid/1 ");
}

TEST_F(Passes, RegroupSplitsTheProductAndChainsTheSum) {
  EXPECT_EQ(Ops(Prune(ReorderSums(Traced())).nodes), "Relu/1 MatMul/3 MatMul/3 Tanh/1 Sigmoid/1 ");
}

TEST_F(Passes, RegroupKeepsOneProductOfPartsThatAreKnownTogether) {
  const auto cell = [&](Step& step, auto&) {
    const StepMemory h = step.Memory(4);
    h.Update(MatMul(Concat({h.previous(), Tanh(h.previous())}), RandomTensor({8, 4}, 2)));
  };
  const internal::Graph graph = internal::StepTracer::Record({.carrier = x_}, cell).graph;
  EXPECT_EQ(Ops(Prune(ReorderSums(graph)).nodes), "Tanh/1 Concat/2 MatMul/2 ");
}

TEST_F(Passes, HoistLeavesOnlyTheRecurrenceInTheLoop) {
  const internal::Plan plan = MakePlan(Traced());
  const auto stage = [&](internal::Stage which) {
    std::vector<internal::Node> nodes = plan.graph.nodes;
    std::erase_if(nodes, [&](const internal::Node& node) { return plan.StageOf(node) != which; });
    return Ops(nodes);
  };
  EXPECT_EQ(stage(internal::Stage::kBefore), "Relu/1 MatMul/3 ");
  EXPECT_EQ(stage(internal::Stage::kLoop), "MatMul/3 Tanh/1 ");
  EXPECT_EQ(stage(internal::Stage::kAfter), "Sigmoid/1 ");
}

TEST_F(Passes, ExplainShowsWhatWentWhere) {
  const Explanation plan = Explain(x_.lod(), [&](Step& step) { Cell(step); });
  EXPECT_THAT(plan.Text(), ::testing::ContainsRegex(
                               "before the loop:.*Relu.*in the loop:.*packed weights, "
                               "gradient deferred.*Tanh.*on the tile.*after the loop:.*Sigmoid"));
  EXPECT_THAT(plan.Text(), ::testing::Not(HasSubstr("fused")));
  // The Relu, the memory before and after, and the output.
  EXPECT_THAT(plan.Text(), HasSubstr(internal::Text(4 * (3 + 4 + 4 + 4), " bytes for each token")));
  EXPECT_THAT(plan.Graphviz(), HasSubstr("label=\"in the loop\""));
  EXPECT_THAT(plan.Graphviz(), HasSubstr(" -> "));
}

// The pool's peak while `action` runs, beyond what was in use before.
int64_t PeakBytes(const std::function<void()>& action) {
  TrimMemoryPool();
  const int64_t before = GetMemoryUse().in_use;
  action();
  return GetMemoryUse().peak - before;
}

Tensor OneSequence(int64_t steps, int64_t width) {
  return Tensor::Full({steps, width}, 0.25).WithLoD(LoD::FromLengths({{steps}}));
}

TEST(LongSequences, RecomputingTakesUnderAQuarterOfTheMemory) {
  const Tensor x = OneSequence(100'000, 16);
  std::vector<Tensor> gradients;
  const auto peak = [&](bool recompute) {
    const Parameters parameters;
    const Lstm lstm(parameters, 16, 16, {.recompute = recompute});
    return PeakBytes([&] {
      Tape tape;
      gradients.push_back(tape.Backward(Mean(lstm(x).output))[parameters.Get("weight_hh_l0")]);
    });
  };
  const int64_t stored = peak(false);
  EXPECT_LE(4 * peak(true), stored);
  EXPECT_TRUE(Near(gradients[1], gradients[0], 1e-4));
}

TEST(LongSequences, InferenceNeedsBoundedMemory) {
  const Parameters parameters;
  const Gru gru(parameters, 4, 4);
  const auto beyond_output = [&](int64_t steps) {
    const Tensor x = OneSequence(steps, 4);
    return PeakBytes([&] { gru(x); }) - PeakBytes([&] { Tensor::Zeros({steps, 4}); });
  };
  EXPECT_EQ(beyond_output(1'000'000), beyond_output(10'000));
}

TEST(ManySequences, InferenceNeedsBoundedMemory) {
  const Parameters parameters;
  const Linear gates(parameters, 8, 64);
  const auto beyond_results = [&](int64_t count) {
    const LoD lod = LoD::FromLengths({std::vector<int64_t>(count, 5)});
    const Tensor x = Tensor::Zeros({lod.rows(), 4}).WithLoD(lod);
    const auto cell = [&](Step& step) {
      const StepMemory h = step.Memory(4);
      const Tensor next = Slice(Tanh(gates(Concat({step.Input(x), h.previous()}))), 0, 4);
      h.Update(next);
      step.Output(next);
    };
    return PeakBytes([&] { DynamicRnn(lod, cell); }) - (lod.rows() + count) * 4 * 4;
  };
  EXPECT_LT(beyond_results(80'000), 2 * beyond_results(4'000));
}

TEST(LargeSteps, ASumOfVeryManyProductsIsPlannedWithoutRecursion) {
  constexpr int kTerms = 60'000;
  const Tensor x = OneSequence(2, 1);
  Tape tape;
  const Tensor w = tape.Watch(Tensor::Full({1, 1}, 0x1p-16));
  const RnnResult run = DynamicRnn(x.lod(), [&](Step& step) {
    const StepMemory h = step.Memory(1);
    Tensor sum = step.Input(x);
    for (int i = 0; i < kTerms; ++i) sum = sum + MatMul(h.previous(), w);
    h.Update(sum);
  });
  EXPECT_TRUE(Holds(run.finals[0], {0.25 + 0.25 * kTerms * 0x1p-16}));
  EXPECT_TRUE(Holds(tape.Backward(Sum(run.finals[0]))[w], {0.25 * kTerms}));
}

// Padding, or a whole gradient buffer for each step, would show in memory as well as in time.
TEST(LongSequences, OneLongAmongShortCostsWhatItsTokensDo) {
  for (const Executor executor : {Executor::kPlanned, Executor::kStepwise}) {
    const Parameters parameters;
    const Rnn rnn(parameters, 64, 64, {.executor = executor});
    const auto train = [&](int64_t longest) {
      std::vector<int64_t> lengths(500, 1);
      lengths[250] = longest;
      const LoD lod = LoD::FromLengths({lengths});
      return PeakBytes([&] {
        Tape tape;
        tape.Backward(Sum(rnn(tape.Watch(Tensor::Zeros({lod.rows(), 64}).WithLoD(lod))).output));
      });
    };
    EXPECT_LT(train(4000), 12 * train(400));
  }
}

}  // namespace
}  // namespace lode
