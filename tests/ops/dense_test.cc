// Dense ops at their edges: shapes, dtypes, ties, special values and misuse.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "lode/lode.h"
#include "tests/ops/literals.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

Tensor Floats(const std::vector<float>& values) { return Tensor::From<float>(values); }
Tensor Floats(const std::vector<float>& values, const Shape& shape) {
  return Tensor::From<float>(values, shape);
}

TEST(Broadcasting, RefusesToMoveOrStretchSequences) {
  const Tensor x = Ragged<float>({{1, 2}, {3}});
  EXPECT_ERROR(x * Reshape(x, {-1, 1}), "Multiply", "would move", "[3]", "[3, 1]");
  EXPECT_ERROR(Ragged<float>({{1}}) + Floats({1, 2, 3}), "Add", "would stretch");
  EXPECT_ERROR(Where(Less(x, 2), Tensor::Zeros({3, 3}), 0), "Where", "would move");
  EXPECT_ERROR(Transpose(Reshape(x, {-1, 1})), "would move");
  EXPECT_ERROR(Stack({x, x}, 0), "Stack", "would move");
  EXPECT_ERROR(Floats({1, 2}) + Floats({1, 2, 3}), "Add", "[2]", "[3]");
  EXPECT_EQ((x.WithLoD({}) * Tensor::Zeros({3, 1})).shape(), Shape(3, 3));
}

TEST(Broadcasting, ComparesLoDsByValueAndRefusesMixedDTypes) {
  const Tensor x = Ragged<float>({{1, 2}, {3}});
  EXPECT_TRUE(Near(x + Ragged<float>({{1, 1}, {1}}), Ragged<float>({{2, 3}, {4}})));
  EXPECT_EQ((Floats({1, 1, 1}) - x).lod(), x.lod());
  EXPECT_ERROR(x + Ragged<float>({{1}, {2, 3}}), "Add", "[[2, 1]]", "[[1, 2]]");
  EXPECT_ERROR(x + Ragged<double>({{1, 2}, {3}}), "Add", "float32", "float64");
  EXPECT_EQ((Tensor::From<double>({1}) * 0.1).Item<double>(), 0.1);
  EXPECT_EQ((Ids({4}) * 2).Item<int64_t>(), 8);
  EXPECT_ERROR(Ids({4}) * 0.5, "Multiply", "0.5", "int64");
}

TEST(Ops, NameADTypeThatTheyHaveNoKernelFor) {
  const Tensor ids = Ragged<int64_t>({{1, 2}});
  EXPECT_ERROR(Tanh(ids), "Tanh", "int64");
  EXPECT_ERROR(Mean(ids), "Mean", "int64");
  EXPECT_ERROR(Atan2(ids, ids), "Atan2", "int64");
  EXPECT_ERROR(Pow(ids, 2), "Pow", "int64");
  EXPECT_ERROR(MseLoss(ids, ids), "MseLoss", "int64");
  EXPECT_ERROR(SequencePool(ids, Pool::kMean), "SequencePool", "int64");
  EXPECT_ERROR(Gather(Floats({1}), Floats({0})), "Gather", "float32");
}

TEST(Ops, RefuseSizesThatOverflow) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_ERROR(Tensor::Zeros({kHuge, kHuge}), "overflow");
  EXPECT_ERROR(Reshape(Floats({1}), {kHuge, kHuge}), "overflow");
  EXPECT_ERROR(OneHot(Ids({0, 0, 0}), int64_t{1} << 62), "overflow");
  EXPECT_ERROR(MatMul(Tensor::Zeros({kHuge, 0}), Tensor::Zeros({0, kHuge})), "overflow");
  EXPECT_EQ(Tensor::Zeros({kHuge, 0}).dim(0), kHuge);
}

TEST(Ops, LeaveTheTapeUsableAfterAnError) {
  Tape tape;
  const Tensor x = tape.Watch(Floats({1, 2, 3, 4, 5, 6}, {2, 3}));
  EXPECT_ERROR(MatMul(x, x), "MatMul: inner sizes differ: a is [2, 3], b is [2, 3]");
  EXPECT_ERROR(CrossEntropy(x, Ids({0, 3})), "CrossEntropy");
  EXPECT_TRUE(Holds(tape.Backward(Sum(x * x))[x], {2, 4, 6, 8, 10, 12}));
}

TEST(Ops, NameBadShapesAndIndices) {
  const Tensor x = Tensor::Zeros({2, 3});
  EXPECT_ERROR(Sum(x, 2), "Sum", "axis 2", "[2, 3]");
  EXPECT_ERROR(Softmax(x, -3), "Softmax", "axis -3");
  EXPECT_ERROR(Concat({x, Tensor::Zeros({2, 4})}, 0), "Concat", "[2, 3]", "[2, 4]");
  EXPECT_ERROR(Stack({x, Tensor::Zeros({2, 4})}), "Stack", "[2, 3]", "[2, 4]");
  EXPECT_ERROR(Slice(x, 2, 5), "Slice", "[2, 5)");
  EXPECT_ERROR(Split(x, 2), "Split", "2 equal parts");
  EXPECT_ERROR(Reshape(x, {4, -1}), "Reshape", "[2, 3]");
  EXPECT_ERROR(Permute(x, {0, 0}), "Permute", "[0, 0]");
  EXPECT_ERROR(Gather(x, Ids({1, -1, 2})), "Gather", "index -1 at position 1");
  EXPECT_ERROR(Gather(x, Ids({3}), 1), "Gather", "index 3");
  EXPECT_ERROR(GatherAlong(x, Ids({0, 0})), "GatherAlong", "[2, 3]", "[2]");
  EXPECT_ERROR(TopK(x, 4), "TopK", "4", "[2, 3]");
  EXPECT_ERROR(OneHot(Ids({0, 3}), 3), "OneHot", "id 3 in row 1");
  EXPECT_ERROR(LayerNorm(x, Tensor::Zeros({2})), "LayerNorm", "gain", "[2]");
  EXPECT_ERROR(LayerNorm(Ragged<float>({{1, 2}})), "LayerNorm", "no axis");
  EXPECT_ERROR(MseLoss(Floats({1, 2}), Tensor::Zeros({2, 1})), "MseLoss", "[2]", "[2, 1]");
  EXPECT_ERROR(MatMul(Tensor::Zeros({2, 1, 3}), Tensor::Zeros({4, 3, 1})), "MatMul", "[4, 3, 1]");
  EXPECT_ERROR(Clamp(x, 1, 0), "Clamp", "empty");
  EXPECT_ERROR(Cast(Floats({1, kNan}), DType::kInt64), "Cast", "row 1");
  EXPECT_ERROR(Relu(Tensor()), "Relu", "undefined");
}

TEST(Reductions, OfNothing) {
  const Tensor none = Tensor::Zeros({0, 2});
  EXPECT_EQ(Mean(none).Item<float>(), 0);
  EXPECT_TRUE(Holds(Mean(none, 0), {0, 0}));
  EXPECT_TRUE(Holds(Max(none, 0), {0, 0}));
  EXPECT_TRUE(Holds(Argmax(none, 0), {-1, -1}));
  EXPECT_TRUE(Holds(LogSumExp(none, 0), {-kInf, -kInf}));
  EXPECT_TRUE(Holds(Sum(Tensor::Zeros({2, 0}), 1), {0, 0}));
}

TEST(Reductions, StayAccurateOverMillions) {
  EXPECT_NEAR(Mean(Tensor::Full({3'000'000}, 0.1)).Item<float>(), 0.1, 1e-6);
  EXPECT_TRUE(Holds(Mean(Tensor::Full({1'000'000, 2}, 0.1), 0), {0.1, 0.1}, 1e-6));
}

TEST(Maxima, TheFirstOfEqualsWinsAndNanPropagates) {
  // Along a run, down columns, along sequences and in a volume; at lengths within and over a
  // vector.
  for (const int64_t length : {4, 37}) {
    for (const float top : {5.0F, kNan}) {
      std::vector<float> values(length, 1);
      values[1] = values[length - 1] = top;
      std::vector<double> first(length);
      first[1] = 1;
      const LoD lod = LoD::FromLengths({{length}});
      const auto columns = [](const Tensor& x) { return Stack({x, x * 0}); };
      const std::vector<std::function<Tensor(const Tensor&)>> maxima = {
          [](const Tensor& x) { return Max(x, 0); },
          [](const Tensor& x) { return -Min(-x, 0); },
          [&](const Tensor& x) { return Slice(Max(columns(x), 0), 0, 1, 0); },
          [&](const Tensor& x) { return SequencePool(x.WithLoD(lod), Pool::kMax); },
          [](const Tensor& x) { return TopK(x, 1).values; },
          [&](const Tensor& x) {
            return MaxPool3d(Reshape(x, {1, 1, 1, length}), {.kernel = {1, 1, length}}).values;
          }};
      for (const auto& maximum : maxima) {
        Tape tape;
        const Tensor x = tape.Watch(Floats(values));
        const Tensor y = maximum(x);
        EXPECT_TRUE(Holds(y, {top}));
        EXPECT_TRUE(Holds(tape.Backward(y)[x], first));
      }
      EXPECT_TRUE(Holds(Argmax(Floats(values)), {1}));
      EXPECT_TRUE(Holds(Argmin(Stack({-Floats(values), -Floats(values)}), 0), {1, 1}));
    }
  }
}

TEST(Maxima, OfTwoTensors) {
  Tape tape;
  const Tensor a = tape.Watch(Floats({1, kNan, 1, 0}));
  const Tensor b = tape.Watch(Floats({1, 1, kNan, 2}));
  const Tensor y = Maximum(a, b);
  EXPECT_TRUE(Holds(y, {1, kNan, kNan, 2}));
  EXPECT_TRUE(Holds(Minimum(a, b), {1, kNan, kNan, 0}));
  EXPECT_TRUE(Holds(NotEqual(a, b), {0, 1, 1, 1}));
  const Gradients gradients = tape.Backward(Sum(y));
  EXPECT_TRUE(Holds(gradients[a], {1, 1, 0, 0}));
  EXPECT_TRUE(Holds(gradients[b], {0, 0, 1, 1}));
}

TEST(Where, IgnoresWhatItDoesNotChoose) {
  EXPECT_TRUE(Holds(Where(Ids({7, 0}), Floats({1, kNan}), Floats({kInf, 2})), {1, 2}));
}

TEST(Softmax, TakesLargeAndMaskedScores) {
  const Tensor x = Floats({1000, 1000, -kInf, -1000}, {1, 4});
  EXPECT_TRUE(Holds(Softmax(x), {0.5, 0.5, 0, 0}));
  EXPECT_TRUE(Holds(LogSoftmax(x), {-M_LN2, -M_LN2, -kInf, -2000 - M_LN2}, 1e-7));
  EXPECT_TRUE(Holds(LogSumExp(x, 1), {1000 + M_LN2}, 1e-7));
  EXPECT_TRUE(Holds(Softmax(Floats({1, kNan})), {kNan, kNan}));
  Tape tape;
  const Tensor logits = tape.Watch(x);
  const Tensor loss = CrossEntropy(logits, Ids({1}));
  EXPECT_TRUE(Holds(loss, {M_LN2}, 1e-7));
  EXPECT_TRUE(Holds(tape.Backward(loss)[logits], {0.5, -0.5, 0, 0}, 1e-7));
}

TEST(CrossEntropy, RefusesALabelOutOfRangeUnlessItIsIgnored) {
  Tape tape;
  const Tensor logits = tape.Watch(Floats({0, 0, kNan, 0}, {2, 2}));
  EXPECT_ERROR(CrossEntropy(logits, Ids({0, -100})), "CrossEntropy", "-100", "row 1", "2 classes");
  EXPECT_ERROR(CrossEntropy(logits, Ids({2, -100}), {.ignore_index = -100}), "label 2", "row 0");
  EXPECT_ERROR(CrossEntropy(logits, Ids({0})), "CrossEntropy", "[2, 2]", "[1]");
  const Tensor loss = CrossEntropy(logits, Ids({0, -100}), {.ignore_index = -100});
  EXPECT_TRUE(Holds(loss, {M_LN2, 0}));
  EXPECT_TRUE(Holds(tape.Backward(Sum(loss))[logits], {-0.5, 0.5, 0, 0}));
}

TEST(BinaryCrossEntropy, IsFiniteForLargeLogits) {
  EXPECT_TRUE(
      Holds(BinaryCrossEntropy(Floats({1000, -1000, 1000}), Floats({1, 1, 0})), {0, 1000, 1000}));
}

TEST(LayerNorm, KeepsItsPrecisionFarFromZero) {
  const double end = std::sqrt(1.5);
  EXPECT_TRUE(Holds(LayerNorm(Floats({10'000, 10'001, 10'002})), {-end, 0, end}));
}

TEST(Layout, AddsAndRemovesAxesOfSizeOne) {
  const Tensor x = Ragged<float>({{1}});
  EXPECT_EQ(Unsqueeze(Floats({1, 2}), 0).shape(), Shape(1, 2));
  EXPECT_EQ(Unsqueeze(Tensor::Zeros({}), -1).shape(), Shape{1});
  EXPECT_EQ(Unsqueeze(Tensor::Zeros({2, 0}), 1).shape(), Shape(2, 1, 0));
  EXPECT_EQ(Squeeze(Floats({1}), 0).shape(), Shape{});
  EXPECT_EQ(Squeeze(Tensor::Zeros({1, 0}), 0).shape(), Shape{0});
  EXPECT_TRUE(Near(Squeeze(Unsqueeze(x, 1), -1), x));
  EXPECT_ERROR(Unsqueeze(x, 2), "Unsqueeze", "axis 2", "[1]");
  EXPECT_ERROR(Unsqueeze(x, -2), "Unsqueeze", "has sequences");
  EXPECT_ERROR(Squeeze(x, 0), "Squeeze", "has sequences");
  EXPECT_ERROR(Squeeze(x, 1), "Squeeze", "no axis 1", "[1]");
  EXPECT_ERROR(Squeeze(Tensor::Zeros({1, 2}), -1), "Squeeze", "[1, 2]", "size 1");
  for (const auto op : {Unsqueeze, Squeeze, UnitNormalize, CumulativeSum}) {
    EXPECT_ERROR(DynamicRnn(x.lod(), [&](Step& step) { step.Output(op(step.Input(x), 0)); }),
                 "live sequences");
  }
}

TEST(Layout, SplitsByACountOrBySizes) {
  const Tensor x = Floats({1, 2, 3, 4}, {1, 4});
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Wbraced-scalar-init"
#endif
  EXPECT_EQ(Split(x, {2}).size(), 2);
#pragma GCC diagnostic pop
  EXPECT_TRUE(Holds(Split(x, {0, 4})[1], {1, 2, 3, 4}));
  EXPECT_TRUE(Holds(Split(x, std::vector<int64_t>{1, 2, 1})[1], {2, 3}));
  EXPECT_ERROR(Split(x, {1, 2}), "Split", "[1, 4]", "[1, 2]");
  EXPECT_ERROR(Split(x, {4, 1}), "Split", "[4, 1]");
  EXPECT_ERROR(Split(x, {-1, 5}), "Split", "[-1, 5]");
  EXPECT_ERROR(Split(x, {1, 3}, 2), "Split", "no axis 2");
}

TEST(LogSigmoid, IsExactFarFromZero) {
  EXPECT_TRUE(Holds(LogSigmoid(Floats({-1000, -kInf, kInf, kNan})), {-1000, -kInf, 0, kNan}));
  EXPECT_NEAR(LogSigmoid(Floats({30})).Item<float>() / std::exp(-30.0), -1, 1e-5);
}

TEST(Norms, HaveGradientZeroAtZero) {
  Tape tape;
  const Tensor x = tape.Watch(Floats({0, 0, 3, 4}, {2, 2}));
  const Tensor y = tape.Watch(Floats({0, 0, 3, 4}, {2, 2}));
  EXPECT_TRUE(Holds(EuclideanNorm(x), {0, 5}));
  EXPECT_TRUE(Holds(UnitNormalize(y), {0, 0, 0.6, 0.8}));
  const Gradients gradients = tape.Backward(Sum(EuclideanNorm(x)) + Sum(UnitNormalize(y)));
  EXPECT_TRUE(Holds(gradients[x], {0, 0, 0.6, 0.8}));
  EXPECT_TRUE(Holds(gradients[y], {0, 0, 0.032, -0.024}));
  EXPECT_TRUE(Holds(EuclideanNorm(Floats({3, 4})), {5}));
  EXPECT_TRUE(Holds(EuclideanNorm(Tensor::Zeros({2, 0})), {0, 0}));
  EXPECT_TRUE(Holds(UnitNormalize(Floats({kNan, 1})), {kNan, kNan}));
}

TEST(Norms, NameWhatDoesNotFit) {
  const Tensor x = Tensor::Zeros({2, 6});
  EXPECT_ERROR(EuclideanNorm(x, 2), "EuclideanNorm", "no axis 2", "[2, 6]");
  EXPECT_ERROR(EuclideanNorm(Ids({1})), "EuclideanNorm", "int64");
  EXPECT_ERROR(UnitNormalize(Tensor::Zeros({})), "UnitNormalize", "no axis");
  EXPECT_ERROR(GroupNorm(x, 4), "GroupNorm", "[2, 6]", "4 groups");
  EXPECT_ERROR(GroupNorm(Floats({1, 2}), 1), "GroupNorm", "[2]");
  EXPECT_ERROR(GroupNorm(x, 2, Floats({1, 2})), "GroupNorm", "gain", "[2]", "[2, 6]");
  EXPECT_ERROR(GroupNorm(x, 2, {}, {}, {-1}), "GroupNorm", "epsilon");
}

TEST(GroupNorm, ScalesEachChannelOfAnyRank) {
  const Tensor x = Floats({1, 3, 5, 9}, {1, 2, 2});
  EXPECT_TRUE(Holds(GroupNorm(x, 2, Floats({1, 2}), Floats({0, 10}), {0}), {-1, 1, 8, 12}));
}

TEST(CumulativeSum, NamesWhatDoesNotFit) {
  EXPECT_ERROR(CumulativeSum(Floats({1}), 1), "CumulativeSum", "no axis 1", "[1]");
  EXPECT_ERROR(SequenceCumulativeSum(Floats({1})), "SequenceCumulativeSum", "no LoD");
}

TEST(TopK, SortsAnyShareOfAnEarlierAxisStably) {
  const Tensor x = Cast(RandomTensor({200, 3}, 1) * 5, DType::kInt64);
  for (const int64_t k : {0, 1, 2, 77, 200}) {
    const Tensor indices = Transpose(TopK(x, k, {.axis = 0}).indices);
    std::vector<double> expected;
    for (int64_t c = 0; c < 3; ++c) {
      std::vector<int64_t> order(200);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](int64_t r) { return -x.data<int64_t>()[3 * r + c]; });
      expected.insert(expected.end(), order.begin(), order.begin() + k);
    }
    EXPECT_TRUE(Holds(indices, expected, 0)) << k;
  }
}

TEST(Reductions, OfLongAxesHaveTheSameBitsOnAnyThreadCount) {
  for (const Shape& shape : {Shape{300, 700}, Shape{16'500, 6}, Shape{90'000, 1}}) {
    const Tensor x = RandomTensor(shape, 1);
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return std::vector{Sum(x, 0)}; })) << shape;
  }
}

TEST(Dropout, KeepsTheMeanWhileTrainingAndIsOffOtherwise) {
  const Tensor x = Tensor::Full({400, 101}, 1).WithLoD(LoD::FromLengths({{150, 0, 250}}));
  EXPECT_TRUE(SameBits(Dropout(x, 0.25), x));
  EXPECT_ERROR(Dropout(x, 1.5), "Dropout", "1.5");
  const Tape tape;
  const Tensor y = Dropout(x, 0.25);
  EXPECT_NEAR(Mean(y).Item<float>(), 1, 0.01);
  EXPECT_NEAR(Mean(Cast(Equal(y, 0), DType::kFloat32)).Item<float>(), 0.25, 0.01);
  EXPECT_FALSE(SameBits(Dropout(x, 0.25), y));
  const Tensor shared = Dropout(x, 0.5, {.per_sequence = true});
  EXPECT_TRUE(SameBits(SequenceExpandAs(SequencePool(shared, Pool::kFirst), x), shared));
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
    SetRandomState({.seed = 3});
    return std::vector{Dropout(Concat({x, x, x}), 0.25), Attention(x, x, x, {.dropout = 0.25})};
  }));
  // With equal scores and values of 1, attention gives the sum of the weights that were kept.
  const Tensor kept = Attention(x, x, x, {.dropout = 0.25});
  EXPECT_NEAR(Mean(kept).Item<float>(), 1, 0.01);
  EXPECT_GT(Mean(Abs(kept - 1)).Item<float>(), 0.01);
}

TEST(Steps, RefuseWhatWorksAcrossTheLiveSequences) {
  const Tensor x = Tensor::Zeros({3, 2}).WithLoD(LoD::FromLengths({{2, 1}}));
  const auto in_step = [&](const std::function<Tensor(const Tensor&)>& function) {
    DynamicRnn(x.lod(), [&](Step& step) { step.Output(function(step.Input(x))); });
  };
  EXPECT_ERROR(in_step([](const Tensor& row) { return Sum(row); }), "Sum", "live sequences");
  EXPECT_ERROR(in_step([](const Tensor& row) { return Max(row, 0); }), "Max", "live sequences");
  EXPECT_ERROR(in_step([](const Tensor& row) { return Softmax(row, 0); }), "Softmax", "live");
  EXPECT_ERROR(in_step([](const Tensor& row) { return Transpose(row); }), "live sequences");
  EXPECT_ERROR(in_step([&](const Tensor& row) { return MseLoss(row, x); }), "step.Static");
  EXPECT_ERROR(in_step([&](const Tensor& row) { return Attention(row, x, x); }), "StaticSequence");
}

}  // namespace
}  // namespace lode::testing
