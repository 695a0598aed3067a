// Memories of any shape, and those that start from one learnt row, under every driver.
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

class Memories : public ::testing::TestWithParam<Executor> {
 protected:
  RnnResult Run(const LoD& lod, const StepFunction& function, int level = -1) const {
    return DynamicRnn(lod, function, {.level = level, .executor = GetParam()});
  }
  // The running sum of `x`, from `initial`.
  static Tensor Add(Step& step, const Tensor& x, const Tensor& initial) {
    const StepMemory sum = step.Memory(initial);
    const Tensor next = sum.previous() + x;
    sum.Update(next);
    return next;
  }
  RnnResult Sums(const Tensor& x, const Tensor& initial) const {
    return Run(x.lod(), [&](Step& step) { step.Output(Add(step, step.Input(x), initial)); });
  }

  const Parameter start_{"start", Tensor::From<float>({100})};
};

INSTANTIATE_TEST_SUITE_P(Both, Memories,
                         ::testing::Values(Executor::kPlanned, Executor::kStepwise));

TEST_P(Memories, HaveAnyShape) {
  const Tensor x = RandomTensor({5, 2}, 1, DType::kFloat64).WithLoD(LoD::FromLengths({{2, 0, 3}}));
  const RnnResult result = Run(x.lod(), [&](Step& step) {
    const Tensor row = step.Input(x);
    const auto add = [](const StepMemory& sum, const Tensor& term) {
      sum.Update(sum.previous() + term);
    };
    add(step.Memory({2, 1, 2}), Unsqueeze(Unsqueeze(row, -1), 3) * Unsqueeze(Unsqueeze(row, 1), 1));
    add(step.Memory(2), row);
    add(step.Memory({2}), row);
    add(step.Memory(Shape{}), Squeeze(Slice(row, 0, 1), 1));
    add(step.Memory({1, 1}, DType::kInt64), Unsqueeze(Less(Slice(row, 0, 1), 99), 1));
  });
  const Tensor outer = Reshape(x, {-1, 2, 1, 1}) * Reshape(x, {-1, 1, 1, 2});
  EXPECT_TRUE(Near(result.finals[0], SequencePool(outer, Pool::kSum)));
  EXPECT_TRUE(Near(result.finals[1], SequencePool(x, Pool::kSum)));
  EXPECT_TRUE(Near(result.finals[2], result.finals[1]));
  EXPECT_EQ(result.finals[3].shape(), Shape{3});
  EXPECT_TRUE(Holds(result.finals[4], {2, 0, 3}));
  EXPECT_ERROR(Run(x.lod(), [](Step& step) { step.Memory({-1, 4}); }), "Memory", "[-1, 4]",
               "one row");
  EXPECT_ERROR(Run(x.lod(), [&](Step& step) { step.Memory({2, 2}).Update(step.Input(x)); }),
               "Update", "[2, 2]");
}

TEST_P(Memories, HaveAnyShapeInTrees) {
  const Forest forest(Ragged<int64_t>({{-1, 0, 0, 1, 1}, {}, {1, -1}}));
  const Tensor values = RandomTensor({7, 2, 3}, 1).WithLoD(forest.lod());
  for (const bool by_index : {false, true}) {
    Tape tape;
    const Tensor x = tape.Watch(values);
    const auto function = [&](Step& step) {
      const StepMemory sum = step.Memory({2, 3});
      sum.Update(step.Input(x) + (by_index ? sum.child(0) + sum.child(1)
                                           : SequencePool(sum.children(), Pool::kSum)));
    };
    const Tensor roots = TreeRnn(forest, function, {GetParam()}).finals[0];
    EXPECT_TRUE(Near(roots, SequencePool(values, Pool::kSum)));
    EXPECT_TRUE(Holds(tape.Backward(Sum(roots))[x], std::vector<double>(x.size(), 1)));
  }
}

TEST_P(Memories, StartFromOneRowWhichGetsTheSummedGradient) {
  Tape tape;
  const RnnResult result = Sums(Counting(LoD::FromLengths({{1, 2}, {2, 0, 3}})), start_);
  EXPECT_TRUE(Holds(result.outputs[0], {100, 101, 102, 105, 109}));
  EXPECT_TRUE(Near(result.finals[0], Ragged<float>({{101}, {100, 109}})));
  EXPECT_TRUE(Holds(tape.Backward(Sum(result.outputs[0]) + Sum(result.finals[0]))[start_], {8}));
}

TEST_P(Memories, StartFromOneRowInAnyBatch) {
  EXPECT_EQ(Sums(Counting(LoD::FromLengths({{}})), start_).finals[0].shape(), Shape{0});
  EXPECT_TRUE(Holds(Sums(Counting(LoD::FromLengths({{3}})), start_).finals[0], {103}));
  const Tensor x = Counting(LoD::FromLengths({{1, 1, 1}}));
  EXPECT_ERROR(Sums(x, Tensor::Zeros({2})), "Memory", "2 rows", "3 sequences");
  EXPECT_ERROR(Sums(x, Ragged<float>({{1}})), "Memory", "1 rows", "3 sequences");
}

TEST_P(Memories, StartFromOneRowInANestedStep) {
  for (const int levels : {2, 3}) {
    const Tensor x = Counting(RandomLoD(levels, 4, 3, 2));
    Tape tape;
    const Tensor nested =
        Run(
            x.lod(),
            [&](Step& step) { step.Output(Sums(step.Input(x), 2 * start_.value()).outputs[0]); }, 0)
            .outputs[0];
    EXPECT_TRUE(Near(nested, SequenceCumulativeSum(x) + 200));
    EXPECT_TRUE(Holds(tape.Backward(Sum(nested))[start_], {2.0 * x.size()}));
  }
}

TEST_P(Memories, StartFromOneRowInDecodersAndStreams) {
  const Parameter scores("scores", Tensor::From<float>({1, 2.5, 0}, {1, 3}));
  const DecoderCell cell = [&](Step& step, const Tensor& previous) {
    return Add(step, -2 * OneHot(previous, 3), scores);
  };
  const Hypotheses best =
      GreedyDecode(2, cell, {.start = 2, .max_length = 3, .executor = GetParam()});
  EXPECT_TRUE(Holds(best.tokens, {1, 0, 1, 1, 0, 1}));

  Stream stream({}, [&](Step& step, const Tensor& x) { step.Output(Add(step, x, start_)); });
  for (int round = 0; round < 2; ++round, stream.Reset()) {
    stream.Push<float>({5});
    EXPECT_EQ(stream.output<float>()[0], 105);
  }
}

TEST_P(Memories, AddUpToTheBitsOfACumulativeSum) {
  const LoD lod = RandomLoD(1, 4, 50, 1);
  const Tensor x = RandomTensor({lod.rows(), 300}, 1).WithLoD(lod);
  EXPECT_TRUE(SameBits(Sums(x, Tensor::Zeros({1, 300})).outputs[0], SequenceCumulativeSum(x)));
}

}  // namespace
}  // namespace lode::testing
