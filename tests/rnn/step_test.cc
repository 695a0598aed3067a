// What a step function may and may not do, on both executors.
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::Counting;
using testing::Holds;
using testing::Near;
using testing::RandomLoD;
using testing::RandomTensor;

constexpr DType kDouble = DType::kFloat64;

class Steps : public ::testing::TestWithParam<Executor> {
 protected:
  RnnResult Run(const LoD& lod, const StepFunction& function, RnnOptions options = {}) const {
    options.executor = GetParam();
    return DynamicRnn(lod, function, options);
  }
  // Runs `body` on the input, in a step that is otherwise in order.
  void OnInput(const std::function<void(Step&, const Tensor&)>& body) const {
    Run(lod_, [&](Step& step) {
      const Tensor x = step.Input(x_);
      body(step, x);
      step.Output(x);
    });
  }
  RnnResult RunningSum(const Tensor& x, const Tensor& initial,
                       const RnnOptions& options = {}) const {
    return Run(
        x.lod(),
        [&](Step& step) {
          const StepMemory sum = step.Memory(initial);
          step.Output(sum.previous());
          sum.Update(sum.previous() + step.Input(x));
        },
        options);
  }

  const LoD lod_ = LoD::FromLengths({{2, 0, 3}});
  const Tensor x_ = RandomTensor({5, 3}, 1).WithLoD(lod_);
};

INSTANTIATE_TEST_SUITE_P(Both, Steps, ::testing::Values(Executor::kPlanned, Executor::kStepwise));

#define EXPECT_STEP_ERROR(expression, ...)                                                  \
  EXPECT_ERROR(OnInput([&]([[maybe_unused]] Step& step, [[maybe_unused]] const Tensor& x) { \
                 static_cast<void>(expression);                                             \
               }),                                                                          \
               __VA_ARGS__)

TEST_P(Steps, InitialMemoriesReachTheirOwnSequences) {
  const Tensor x = Counting(LoD::FromLengths({{2, 2}, {1, 0, 3, 2}}));
  const Tensor initial = Tensor::From<float>({100, 200, 300, 400});
  const RnnResult ahead = RunningSum(x, initial);
  EXPECT_TRUE(Holds(ahead.outputs[0], {100, 300, 301, 303, 400, 404}));
  EXPECT_TRUE(Holds(ahead.finals[0], {100, 200, 306, 409}));
  EXPECT_EQ(ahead.outputs[0].lod(), x.lod());
  EXPECT_EQ(ahead.finals[0].lod(), LoD::FromLengths({{2, 2}}));
  EXPECT_TRUE(
      Holds(RunningSum(x, initial, {.reverse = true}).outputs[0], {100, 305, 303, 300, 405, 400}));
}

TEST_P(Steps, NoStepsAtAll) {
  for (const std::vector<int64_t>& lengths : {std::vector<int64_t>{}, {0, 0}}) {
    Tape tape;
    const Tensor x = tape.Watch(Tensor::Zeros({0, 3}).WithLoD(LoD::FromLengths({lengths})));
    const Tensor initial = tape.Watch(RandomTensor({lengths.size(), 3}, 2));
    int calls = 0;
    const RnnResult result = Run(x.lod(), [&](Step& step) {
      ++calls;
      const StepMemory h = step.Memory(initial);
      const Tensor next = Tanh(h.previous() + step.Input(x));
      h.Update(next);
      step.Output(next);
    });
    EXPECT_EQ(calls, 1);
    EXPECT_TRUE(Near(result.outputs[0], x));
    EXPECT_TRUE(Near(result.finals[0], initial));
    const Gradients gradients = tape.Backward(Sum(result.outputs[0]) + Sum(result.finals[0]));
    EXPECT_TRUE(Near(gradients[initial], Tensor::Full(initial.shape(), 1)));
    EXPECT_EQ(gradients[x].shape(), Shape(0, 3));
  }
}

TEST_P(Steps, AxisZeroIsOutOfReach) {
  const Tensor ids = Tensor::From<int64_t>({0});
  EXPECT_STEP_ERROR(Sum(x), "Sum", "live sequences", "step.Output");
  EXPECT_STEP_ERROR(Mean(x, 0), "Mean", "live sequences");
  EXPECT_STEP_ERROR(Softmax(x, 0), "Softmax", "live sequences");
  EXPECT_STEP_ERROR(Gather(x, ids), "Gather", "live sequences");
  EXPECT_STEP_ERROR(Slice(x, 0, 1, 0), "Slice", "live sequences");
  EXPECT_STEP_ERROR(Concat({x, x}, 0), "Concat", "live sequences");
  EXPECT_STEP_ERROR(Reshape(x, {-1}), "Reshape", "live sequences");
  EXPECT_STEP_ERROR(Reshape(x, {2, 3}), "Reshape", "live sequences");
  EXPECT_STEP_ERROR(MatMul(RandomTensor({3, 3}, 1), x), "MatMul", "live sequences");
  EXPECT_STEP_ERROR(x.dim(0), "live sequences", "dim(1)");
  EXPECT_STEP_ERROR(x.shape(), "live sequences");
  EXPECT_STEP_ERROR(x.ToVector<float>(), "cannot be read", "step.Output");
  EXPECT_STEP_ERROR(x.lod().Lengths(0), "cannot be read");
  EXPECT_STEP_ERROR(step.StaticSequence(x_).lod().Lengths(0), "cannot be read");
}

TEST_P(Steps, RefuseADrawThatEveryStepWouldShare) {
  const auto noisy = [](const Tensor& x) { return x * NextRandom().Uniform(0); };
  const DecoderCell uniform = [](Step&, const Tensor& previous) {
    return Lookup(Tensor::Zeros({2, 2}), previous);
  };
  const DecoderCell drawing = [&](Step& step, const Tensor& id) {
    return noisy(uniform(step, id));
  };
  EXPECT_STEP_ERROR(noisy(x), "NextRandom", "every step", "step.Input");
  EXPECT_STEP_ERROR(Grad(noisy, x), "NextRandom", "every step");
  EXPECT_STEP_ERROR(Fork({[&] { return std::vector{noisy(x)}; }}), "NextRandom", "every step");
  EXPECT_STEP_ERROR(Sample(1, uniform, {}), "every step");
  EXPECT_ERROR(GreedyDecode(1, drawing, {.executor = GetParam()}), "NextRandom", "every step");
  EXPECT_ERROR(Stream({3}, [&](Step& step, const Tensor& x) { step.Output(noisy(x)); }),
               "NextRandom", "every step");

  // Outside a step, `Grad` draws once, as its function does.
  SetRandomState({.seed = 1});
  const Tensor factors = noisy(Tensor::Full({3}, 1));
  SetRandomState({.seed = 1});
  EXPECT_TRUE(Near(Grad(noisy, Tensor::Zeros({3})), factors));
}

TEST_P(Steps, AStepTensorEndsWithItsStep) {
  Tensor leaked;
  OnInput([&](Step&, const Tensor& x) { leaked = x; });
  EXPECT_ERROR(Tanh(leaked), "Tanh", "after its step");
  EXPECT_ERROR(leaked.ToVector<float>(), "step tensor");
  EXPECT_STEP_ERROR(x + leaked, "after its step");
}

TEST_P(Steps, CapturedRowsNeedStatic) {
  const Tensor rows = RandomTensor({3, 3}, 2);
  EXPECT_STEP_ERROR(x + rows, "Add", "step.Static");
  EXPECT_STEP_ERROR(Concat({x, rows}), "Concat", "step.Static");
  EXPECT_STEP_ERROR(x * x_, "Multiply", "step.Input");
  EXPECT_STEP_ERROR(step.Output(rows), "Output", "step.Static");

  // As many rows as sequences, and still only weights and a table.
  const Tensor ids = Ragged<int64_t>({{0, 1}, {}, {2, 2, 0}});
  const Tensor row = Slice(rows, 0, 1, 0);
  const RnnResult result = Run(lod_, [&](Step& step) {
    step.Output(MatMul(step.Input(x_), rows) + Lookup(rows, step.Input(ids)) + row);
    step.Output(Concat({step.Input(x_), row}));
  });
  EXPECT_TRUE(Near(result.outputs[0], MatMul(x_, rows) + Lookup(rows, ids) + row));
  EXPECT_TRUE(Near(result.outputs[1], Concat({x_, x_ * 0 + row})));
}

TEST_P(Steps, MisusedMemoriesAndInputsThrowAndLeaveTheTapeUsable) {
  Tape tape;
  const Tensor w = tape.Watch(Tensor::From<float>({2}));
  const auto twice = [](const StepMemory& h, const Tensor& x) { h.Update(x), h.Update(x); };
  EXPECT_STEP_ERROR(step.Memory(3), "memory 0", "never updated");
  EXPECT_STEP_ERROR(twice(step.Memory(3), x), "updated twice");
  EXPECT_STEP_ERROR(step.Memory(4).Update(x), "Update", "[4]", "[3]");
  EXPECT_STEP_ERROR(step.Memory(Tensor::Zeros({2, 3})).Update(x), "Memory", "2 rows",
                    "3 sequences");
  EXPECT_STEP_ERROR(step.Memory(3).children(), "previous()");
  EXPECT_STEP_ERROR(step.Static(Tensor::Zeros({4, 3})), "Static", "4 rows", "3 sequences");
  EXPECT_STEP_ERROR(step.Input(x_.WithLoD(LoD::FromLengths({{3, 0, 2}}))), "Input", "[[3, 0, 2]]",
                    "[[2, 0, 3]]");
  EXPECT_STEP_ERROR(step.Input(x_.WithLoD({})), "Input", "0 levels");
  EXPECT_STEP_ERROR(Lookup(x_, Argmax(x), {.scale_grad_by_frequency = true}), "Lookup",
                    "inside a step");
  EXPECT_ERROR(Run(lod_, [](Step&) {}, {.level = 1}), "DynamicRnn", "level 1");
  EXPECT_ERROR(Run({}, [](Step&) {}), "DynamicRnn", "no levels");
  EXPECT_TRUE(Holds(tape.Backward(Sum(w * w))[w], {4}));
}

TEST_P(Steps, MatchAPlainLoopAndHaveTrueGradients) {
  const auto cell = [](const Tensor& x, const Tensor& h, const Tensor& w) {
    return Tanh(MatMul(Concat({h, x}), w)) * x;
  };
  const auto model = [&](const std::vector<Tensor>& t) {
    const RnnResult result = Run(lod_, [&](Step& step) {
      const StepMemory h = step.Memory(t[1]);
      const Tensor next = cell(step.Input(t[0]), h.previous(), Tanh(t[2]));
      h.Update(next);
      step.Output(next);
    });
    return Concat({result.outputs[0].WithLoD({}), result.finals[0]}, 0);
  };
  const std::vector<Tensor> t = {RandomTensor({5, 2}, 1, kDouble).WithLoD(lod_),
                                 RandomTensor({3, 2}, 2, kDouble),
                                 RandomTensor({4, 2}, 3, kDouble)};
  std::vector<Tensor> rows;
  std::vector<Tensor> finals;
  for (int64_t s = 0; s < 3; ++s) {
    Tensor h = Slice(t[1], s, s + 1, 0);
    for (int64_t r = lod_.Offsets(0)[s]; r < lod_.Offsets(0)[s + 1]; ++r)
      rows.push_back(h = cell(Slice(t[0], r, r + 1, 0), h, Tanh(t[2])));
    finals.push_back(h);
  }
  EXPECT_TRUE(Near(model(t), Concat({Concat(rows, 0), Concat(finals, 0)}, 0), 1e-12));
  const GradientCheck check = CheckGradient(model, t);
  EXPECT_TRUE(check) << check.message;
}

TEST_P(Steps, FeedTheirOwnChoicesBackThroughASparseTable) {
  const Parameter table("table", RandomTensor({50, 3}, 4));
  Tape tape;
  const RnnResult result = Run(lod_, [&](Step& step) {
    const StepMemory choice = step.Memory(Tensor::From<int64_t>({7, 8, 9}));
    const Tensor scores = Lookup(table, choice.previous()) + step.Input(x_);
    choice.Update(Argmax(scores));
    step.Output(scores);
    step.Output(choice.previous());
  });
  EXPECT_TRUE(Near(result.outputs[0], Lookup(table, result.outputs[1]) + x_));
  const Gradients gradients = tape.Backward(Sum(result.outputs[0]));
  EXPECT_TRUE(gradients.Find(table)->sparse());
  EXPECT_TRUE(Holds(Slice(Sum(gradients[table], 1), 7, 10, 0), {3, 0, 3}));
}

TEST_P(Steps, AnOuterLevelYieldsSubsequences) {
  const Tensor x = Counting(LoD::FromLengths({{2, 0, 1}, {2, 0, 3}}));
  const RnnResult result =
      Run(x.lod(),
          [&](Step& step) {
            const Tensor sentence = step.Input(x);
            const StepMemory total = step.Memory(Tensor::From<float>({10, 20, 30}));
            total.Update(total.previous() + SequencePool(sentence, Pool::kSum));
            step.Output((sentence.WithLoD({}) + SequenceExpandAs(total.previous(), sentence))
                            .WithLoD(sentence.lod()));
            step.Output(total.previous());
          },
          {.level = 0});
  EXPECT_TRUE(Near(result.outputs[0], Tensor::From<float>({10, 11, 32, 33, 34}).WithLoD(x.lod())));
  EXPECT_TRUE(Near(result.outputs[1], Ragged<float>({{10, 11}, {}, {30}})));
  EXPECT_TRUE(Holds(result.finals[0], {11, 20, 39}));
}

// The inner recurrence starts from the outer memory and hands its last state back, so together
// they are one recurrence over all of a document's words.
TEST_P(Steps, NestAndDependOnTheOuterMemory) {
  const auto cell = [](Step& step, const Tensor& x, const Tensor& initial, const Tensor& w) {
    const StepMemory h = step.Memory(initial);
    const Tensor next = Tanh(MatMul(h.previous(), w) + step.Input(x));
    h.Update(next);
    step.Output(next);
  };
  const auto nested = [&](const std::vector<Tensor>& t, Executor inner) {
    return Run(t[0].lod(),
               [&](Step& step) {
                 const StepMemory h = step.Memory(t[1]);
                 const Tensor words = step.Input(t[0]);
                 const RnnResult run = DynamicRnn(
                     words.lod(), [&](Step& word) { cell(word, words, h.previous(), t[2]); },
                     {.executor = inner});
                 h.Update(run.finals[0]);
                 step.Output(run.outputs[0]);
               },
               {.level = 0});
  };
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const LoD lod = RandomLoD(2, static_cast<int64_t>(seed % 5), 3, seed);
    const std::vector<Tensor> t = {RandomTensor({lod.rows(), 2}, 1, kDouble).WithLoD(lod),
                                   RandomTensor({lod.sequences(0), 2}, 2, kDouble),
                                   RandomTensor({2, 2}, 3, kDouble)};
    const Tensor flat = t[0].WithLoD(LoD::FromOffsets({internal::OffsetsAt(lod, 0, 2)}));
    const RnnResult expected = Run(flat.lod(), [&](Step& step) { cell(step, flat, t[1], t[2]); });
    const Executor inner = seed % 2 == 0 ? Executor::kPlanned : Executor::kStepwise;
    EXPECT_TRUE(Near(nested(t, inner).outputs[0], expected.outputs[0].WithLoD(lod), 1e-12));
    EXPECT_TRUE(Near(nested(t, inner).finals[0], expected.finals[0], 1e-12));
    const GradientCheck check = CheckGradient(
        [&](const std::vector<Tensor>& in) {
          const RnnResult run = nested(in, inner);
          return Concat({run.outputs[0].WithLoD({}), run.finals[0]}, 0);
        },
        t);
    EXPECT_TRUE(check) << check.message;
  }
}

TEST_P(Steps, RunALayerOnEachSubsequence) {
  const Parameters parameters({.dtype = kDouble});
  const Gru gru(parameters, 2, 2, {.bidirectional = true});
  const LoD lod = RandomLoD(3, 3, 3, 5);
  const Tensor x = RandomTensor({lod.rows(), 2}, 1, kDouble).WithLoD(lod);
  for (const int level : {0, 1}) {
    const auto model = [&](const std::vector<Tensor>& t) {
      return Run(lod, [&](Step& step) { step.Output(Dropout(gru(step.Input(t[0])).final, 0.25)); },
                 {.level = level})
          .outputs[0];
    };
    EXPECT_TRUE(Near(model({x}), gru(x).final, 1e-12));
    const GradientCheck check =
        CheckGradient(model, {x}, {.parameters = {parameters.Get("weight_hh_l0_reverse")}});
    EXPECT_TRUE(check) << check.message;
  }
}

TEST_P(Steps, VariationalDropoutKeepsOneMaskForEachSequence) {
  const Tensor ones = Tensor::Full({5, 64}, 1).WithLoD(lod_);
  const Tape tape;
  const RnnResult result = Run(lod_, [&](Step& step) {
    step.Output(Dropout(step.Input(ones), 0.5, {.per_sequence = true}));
    step.Output(Dropout(step.Input(ones), 0.5));
  });
  const auto same = [&](int output, int64_t a, int64_t b) -> bool {
    return Near(Slice(result.outputs[output], a, a + 1, 0),
                Slice(result.outputs[output], b, b + 1, 0));
  };
  EXPECT_TRUE(same(0, 0, 1) && same(0, 2, 3) && same(0, 2, 4));
  EXPECT_FALSE(same(0, 0, 2) || same(1, 0, 1) || same(1, 2, 3) || same(1, 0, 2));
}

TEST_P(Steps, TheFirstNanIsPlacedInTheCallersOrder) {
  const auto train = [&](const Tensor& values, bool reverse) {
    Tape tape({.check_finite = true});
    const Tensor x = tape.Watch(values);
    const RnnResult result = Run(x.lod(),
                                 [&](Step& step) {
                                   const StepMemory h = step.Memory(Tensor::Full({3}, 1));
                                   h.Update(h.previous() * 0 + 1e-30 / step.Input(x));
                                 },
                                 {.reverse = reverse});
    tape.Backward(Sum(result.finals[0]) * 1e30);
  };
  for (const bool reverse : {false, true}) {
    EXPECT_ERROR(train(Ragged<float>({{1}, {1, 1, 0}, {1, 1, 1, 1}}), reverse), "Divide", "forward",
                 "sequence 1, time step 2");
  }
  EXPECT_ERROR(train(Ragged<float>({{1}, {1, 1, 1e-25F}, {1, 1, 1, 1}}), false), "Divide",
               "backward", "sequence 1, time step 2");
  EXPECT_NO_THROW(train(Ragged<float>({{1}, {1, 1, 2}, {}}), false));
}

}  // namespace
}  // namespace lode
