// Lookup, AddProduct, IndexCopy, MaxPool3d and MaxUnpool3d, at their edges.
#include <cmath>

#include "lode/lode.h"
#include "tests/ops/literals.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

// The gradient of a table of four rows under an upstream gradient of 1, for `copies` of the ids.
Tensor TableGradient(int64_t copies, const LookupOptions& options) {
  std::vector<int64_t> ids;
  for (int64_t i = 0; i < copies; ++i) ids.insert(ids.end(), {1, 1, 3, 0});
  const Parameter table("table", RandomTensor({4, 1}, 1));
  Tape tape;
  return tape.Backward(Sum(Lookup(table, Ids(ids), options)))[table];
}

TEST(Lookup, FollowsOneRuleForFewIdsAndForMany) {
  for (const int64_t copies : {1, 3, 25'000}) {
    const auto n = static_cast<double>(copies);
    EXPECT_TRUE(Holds(TableGradient(copies, {}), {n, 2 * n, 0, n}));
    EXPECT_TRUE(Holds(TableGradient(copies, {.padding_index = 0}), {0, 2 * n, 0, n}));
    EXPECT_TRUE(Holds(TableGradient(copies, {0, true}), {0, 1, 0, 1}));
    EXPECT_TRUE(Holds(TableGradient(copies, {0, true, 0.5}), {0, 0.5, 0, 0.5}));
    EXPECT_TRUE(Holds(TableGradient(copies, {.grad_scale = 3}), {3 * n, 6 * n, 0, 3 * n}));
  }
}

TEST(Lookup, CountsFrequencyPerCallAndReturnsTheStoredPaddingRow) {
  const Parameter table("table", Tensor::From<float>({5, 6}, {2, 1}));
  const LookupOptions options = {.padding_index = 0, .scale_grad_by_frequency = true};
  Tape tape;
  const Tensor first = Lookup(table, Ids({1, 0, 1}), options);
  EXPECT_TRUE(Holds(first, {6, 5, 6}));
  EXPECT_TRUE(
      Holds(tape.Backward(Sum(first) + Sum(Lookup(table, Ids({1}), options)))[table], {0, 2}));
}

TEST(Lookup, KeepsOnlyTheRowsThatWereUsed) {
  const Parameter table("table", Tensor::Zeros({200'000, 8}));
  TrimMemoryPool();
  const int64_t before = GetMemoryUse().peak;
  Tape tape;
  const Gradients gradients =
      tape.Backward(Sum(Lookup(table, Ids({199'999, 7, 3, 7}), {3, true, 2})));
  const Gradient* gradient = gradients.Find(table);
  ASSERT_TRUE(gradient->sparse());
  EXPECT_TRUE(Holds(gradient->rows, {7, 199'999}));
  EXPECT_TRUE(Near(gradient->values, Tensor::Full({2, 8}, 2)));
  EXPECT_LT(GetMemoryUse().peak - before, 100'000);
}

TEST(Lookup, RefusesMisuse) {
  const Tensor table = Tensor::Zeros({4, 2});
  std::vector<int64_t> many(100'000);
  many[41'000] = 4;
  many[99'000] = -1;
  for (const int threads : {1, 2, 3, 7}) {
    SetThreadCount(threads);
    EXPECT_ERROR(Lookup(table, Ids(many)), "Lookup", "index 4 at position 41000", "4 rows");
  }
  SetThreadCount(0);
  EXPECT_ERROR(Lookup(table, Ids({0}), {.padding_index = 4}), "Lookup", "padding_index 4");
  const Tensor ids = Ragged<int64_t>({{1, 1}});
  const auto cell = [&](Step& step) {
    step.Output(Lookup(table, step.Input(ids), {.scale_grad_by_frequency = true}));
  };
  for (const Executor executor : {Executor::kPlanned, Executor::kStepwise}) {
    EXPECT_ERROR(DynamicRnn(ids.lod(), cell, {.executor = executor}), "Lookup", "inside a step");
  }
}

TEST(Lookup, NoOptimiserMovesAnEmbeddingsPaddingRow) {
  const Parameters parameters;
  const Embedding embedding(parameters, 3, 2, {.padding_index = 1});
  const Tensor before = embedding.weight();
  AdamW optimizer(parameters, {.learning_rate = 0.1});
  Tape tape;
  optimizer.Step(tape.Backward(Sum(embedding(Ids({0, 1})))));
  EXPECT_TRUE(Holds(embedding(Ids({1})), {0, 0}, 0));
  EXPECT_FALSE(Near(embedding.weight(), before));
}

TEST(RenormalizeRows, ShrinksOnlyTheNamedRowsThatAreTooLong) {
  const Tensor start = Tensor::From<float>({3, -4, 0.3, 0.4, 6, 8}, {3, 2});
  const Parameter table("table", start);
  EXPECT_ERROR(RenormalizeRows(table, Ids({0, 3})), "RenormalizeRows", "index 3");
  EXPECT_TRUE(SameBits(table, start));
  RenormalizeRows(table, Ids({0, 1, 0}), {.max_norm = 2.5});
  EXPECT_TRUE(Holds(table, {1.5, -2, 0.3, 0.4, 6, 8}));
  RenormalizeRows(table, Ids({2}), {.max_norm = 7, .norm_type = 1});
  RenormalizeRows(table, Ids({0}), {.norm_type = INFINITY});
  EXPECT_TRUE(Holds(table, {0.75, -1, 0.3, 0.4, 3, 4}));
  EXPECT_TRUE(Holds(start, {3, -4, 0.3, 0.4, 6, 8}));
}

TEST(AddProduct, NeverReadsCWhenBetaIsZero) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Shape& shape : {Shape{}, Shape{3, 5}, Shape{999, 201}}) {
      Tape tape;
      const Tensor c = tape.Watch(Tensor::Full(shape, kNan, dtype));
      const Tensor a = tape.Watch(Tensor::Full(shape, 3, dtype));
      const Tensor y = AddProduct(c, a, Tensor::Full(shape, 5, dtype), {.alpha = 2, .beta = 0});
      EXPECT_TRUE(SameBits(y, Tensor::Full(shape, 30, dtype)));
      const Gradients gradients = tape.Backward(Sum(y));
      EXPECT_TRUE(SameBits(gradients[c], Tensor::Zeros(shape, dtype)));
      EXPECT_TRUE(SameBits(gradients[a], Tensor::Full(shape, 10, dtype)));
    }
  }
  EXPECT_ERROR(AddProduct(Ids({1}), Ids({1}), Ids({1})), "AddProduct", "int64");
}

TEST(IndexCopy, ReplacesRowsAndGivesThemNoGradientEvenWhenAdding) {
  for (const bool adds : {false, true}) {
    Tape tape;
    const Tensor original = tape.Watch(Tensor::From<float>({1, 2, 3, 4, 5}));
    const Tensor rows = tape.Watch(Tensor::From<float>({10, 20, 30}));
    const Tensor y = IndexCopy(original, Ids({0, 4, 2}), rows);
    EXPECT_TRUE(Holds(y, {10, 2, 30, 4, 20}));
    // Adding a huge gradient and then taking it away again would lose the small one.
    Tensor loss = Sum(y * Tensor::From<float>({0x1p60, 2, 0x1p61, 4, 0x1p62}));
    if (adds) loss = loss + Sum(original);
    const Gradients gradients = tape.Backward(loss);
    const double more = adds ? 1 : 0;
    EXPECT_TRUE(Holds(gradients[original], {more, 2 + more, more, 4 + more, more}, 0));
    EXPECT_TRUE(Holds(gradients[rows], {0x1p60, 0x1p62, 0x1p61}, 0));
  }
}

TEST(IndexCopy, TheLastOfARepeatedIndexWins) {
  const auto copy = [](const std::vector<Tensor>& v) {
    return IndexCopy(v[0], Ids({1, 2, 1}), v[1]);
  };
  const std::vector<Tensor> operands = {Tensor::From<double>({1, 2, 3}),
                                        Tensor::From<double>({4, 5, 6})};
  EXPECT_TRUE(Holds(copy(operands), {1, 6, 5}));
  EXPECT_TRUE(CheckGradient(copy, operands));
  EXPECT_TRUE(CheckGradient([&](const std::vector<Tensor>& v) { return copy({v[0], v[0]}); },
                            {operands[0]}));
}

TEST(IndexCopy, HasAMessageForEachFault) {
  const Tensor x = RandomTensor({3, 2}, 1);
  const auto zeros = [](const Shape& shape) { return Tensor::Zeros(shape); };
  EXPECT_ERROR(IndexCopy(x, Reshape(Ids({0}), {1, 1}), zeros({1, 2})), "IndexCopy", "not a vector");
  EXPECT_ERROR(IndexCopy(x, Ids({0}), zeros({1})), "IndexCopy", "ranks differ");
  EXPECT_ERROR(IndexCopy(x, Ids({0}), zeros({1, 3})), "IndexCopy", "trailing sizes", "[1, 3]");
  EXPECT_ERROR(IndexCopy(x, Ids({0, 1, 2, 0}), zeros({4, 2})), "IndexCopy", "more rows");
  EXPECT_ERROR(IndexCopy(x, Ids({0}), zeros({2, 2})), "IndexCopy", "length differs");
  EXPECT_ERROR(IndexCopy(x, Ids({0, 3}), zeros({2, 2})), "IndexCopy", "index 3 at position 1");
  EXPECT_ERROR(IndexCopy(x, Ids({-1}), zeros({1, 2})), "IndexCopy", "index -1");
  EXPECT_TRUE(SameBits(IndexCopy(x, Ids({}), zeros({0, 2})), x));
}

TEST(MaxUnpool3d, TheLastOfARepeatedIndexWins) {
  Tape tape;
  const Tensor x = tape.Watch(Tensor::From<float>({1, 5, 2}, {1, 1, 1, 3}));
  const Pooled pooled = MaxPool3d(x, {.kernel = {1, 1, 2}, .stride = 1});
  const Tensor y = MaxUnpool3d(pooled.values, pooled.indices, {1, 1, 3});
  EXPECT_TRUE(Holds(y, {0, 5, 0}));
  EXPECT_TRUE(Holds(MaxUnpool3d(Slice(x, 0, 2, 3), pooled.indices, {1, 1, 3}), {0, 5, 0}));
  EXPECT_TRUE(Holds(tape.Backward(Sum(y))[x], {0, 1, 0}));
}

TEST(MaxPool3d, CountsIndicesWithinAChannelAndRoundTripsOddSizes) {
  const Tensor rising = Reshape(Counting(LoD::FromLengths({{2 * 45}})).WithLoD({}), {2, 3, 5, 3});
  const Pooled pooled = MaxPool3d(rising, {.kernel = {2, 2, 2}});
  EXPECT_TRUE(Holds(pooled.indices, {19, 25, 19, 25}));
  EXPECT_TRUE(Holds(pooled.values, {19, 25, 64, 70}));
  const Tensor back = MaxUnpool3d(pooled.values, pooled.indices, {3, 5, 3});
  EXPECT_EQ(back.shape(), rising.shape());
  EXPECT_TRUE(Holds(Sum(NotEqual(back, 0)), {4}));
  EXPECT_TRUE(SameBits(MaxPool3d(back).values, pooled.values));
  const Pooled batched = MaxPool3d(Stack({rising, rising}, 0), {.kernel = 2});
  EXPECT_TRUE(SameBits(batched.indices, Stack({pooled.indices, pooled.indices}, 0)));
}

TEST(MaxPool3d, RefusesWindowsThatDoNotFit) {
  const Tensor x = Tensor::Zeros({1, 2, 4, 4});
  EXPECT_ERROR(MaxPool3d(Tensor::Zeros({2, 4, 4})), "MaxPool3d", "[2, 4, 4]");
  EXPECT_ERROR(MaxPool3d(x, {.kernel = 3}), "MaxPool3d", "[3, 3, 3]", "[1, 2, 4, 4]");
  EXPECT_ERROR(MaxPool3d(x, {.stride = 0}), "MaxPool3d", "stride");
  EXPECT_ERROR(MaxPool3d(x, {.padding = 2}), "MaxPool3d", "half the kernel");
}

TEST(MaxUnpool3d, ReportsTheFirstBadIndexOnAnyThreadCount) {
  const Shape shape = {64, 8, 8, 8};
  std::vector<int64_t> indices(shape.elements());
  indices[9'000] = 4080;
  indices[9'001] = indices[30'000] = -7;
  for (const int threads : {1, 2, 3, 7}) {
    SetThreadCount(threads);
    EXPECT_ERROR(MaxUnpool3d(Tensor::Zeros(shape), Reshape(Ids(indices), shape), {15, 16, 17}),
                 "MaxUnpool3d", "index 4080 at position 9000", "[15, 16, 17]");
  }
  SetThreadCount(0);
}

TEST(MaxUnpool3d, AnAutoencoderLearnsVolumesThatItHasNotSeen) {
  // Each 2 x 2 x 2 cell has one voxel that is lit, so only the indices can say which.
  const auto volumes = [](uint64_t seed) {
    const Pooled lit = MaxPool3d(RandomTensor({8, 1, 4, 6, 4}, seed));
    return MaxUnpool3d(Abs(lit.values) + 0.5, lit.indices, {4, 6, 4});
  };
  const Parameters parameters({.seed = 1});
  const Linear encode(parameters / "encode", 1, 6);
  const Linear decode(parameters / "decode", 6, 1);
  const auto per_voxel = [](const Linear& layer, const Tensor& x) {
    return Permute(layer(Permute(x, {0, 2, 3, 4, 1})), {0, 4, 1, 2, 3});
  };
  const auto loss = [&](const Tensor& x) {
    const Pooled code = MaxPool3d(Tanh(per_voxel(encode, x)));
    return Mean(MseLoss(per_voxel(decode, MaxUnpool3d(code.values, code.indices, {4, 6, 4})), x));
  };
  const Tensor unseen = volumes(1000);
  const float silence = Mean(unseen * unseen).Item<float>();
  EXPECT_GT(loss(unseen).Item<float>(), silence / 2);
  Adam adam(parameters, {.learning_rate = 0.03});
  for (uint64_t step = 0; step < 400; ++step) {
    Tape tape;
    adam.Step(tape.Backward(loss(volumes(step))));
  }
  EXPECT_LT(loss(unseen).Item<float>(), silence / 50);
}

}  // namespace
}  // namespace lode::testing
