// Kernels choose their way by a tensor's shape. No way may show in the result.
#include <functional>
#include <map>
#include <string>

#include "lode/lode.h"
#include "lode/ops/index/take.h"
#include "tests/ops/simd_targets.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Call = std::function<Tensor(const Tensor&)>;

// The value, and the gradient when it is written and when it is added to another.
std::vector<Tensor> WithGradients(const Call& call, const Tensor& given) {
  std::vector<Tensor> results = {call(given)};
  for (const bool adds : {false, true}) {
    Tape tape;
    const Tensor x = tape.Watch(given);
    const Tensor y = call(x);
    const Tensor loss = Sum(y * Cos(Detach(y)));
    results.push_back(tape.Backward(adds ? loss + Sum(x * x) : loss)[x]);
  }
  return results;
}

// `call` treats the top-level items of `x` apart. Each alone is too small for the ways of a batch.
void ExpectItemsAsAlone(const Call& call, const Tensor& x) {
  const std::vector<Tensor> whole = WithGradients(call, x);
  const int64_t count = x.lod().levels() > 0 ? x.lod().sequences(0) : x.dim(0);
  for (const int64_t i : {int64_t{0}, int64_t{17}, count / 2, count - 1}) {
    const std::vector<Tensor> alone = WithGradients(call, internal::SliceItems(x, i, i + 1));
    EXPECT_TRUE(SameBits(internal::SliceItems(whole[0], i, i + 1), alone[0])) << i;
    for (const int way : {1, 2})
      EXPECT_TRUE(Near(internal::SliceItems(whole[way], i, i + 1), alone[way])) << i;
  }
  ExpectNear(WithGradients(call, Cast(x, DType::kFloat64)), whole, 2e-3);
  ForEachSimdTarget([&](bool has_fma) { EXPECT_TRUE(!has_fma || SameBits(call(x), whole[0])); });
}

std::map<std::string, Call> CallsAlong(int axis) {
  const auto half = [=](const Tensor& x) { return Slice(x, 0, x.dim(axis) / 2 + 1, axis); };
  const auto first = [=](const Tensor& x) { return Slice(x, 0, 1, axis); };
  return {
      {"Sum", [=](const Tensor& x) { return Sum(x, axis); }},
      {"Mean", [=](const Tensor& x) { return Mean(x, axis); }},
      {"Max", [=](const Tensor& x) { return Max(x, axis); }},
      {"Argmin", [=](const Tensor& x) { return Min(x, axis) + Cast(Argmin(x, axis), x.dtype()); }},
      {"LogSumExp", [=](const Tensor& x) { return LogSumExp(x, axis); }},
      {"Softmax", [=](const Tensor& x) { return Softmax(x, axis); }},
      {"LogSoftmax", [=](const Tensor& x) { return LogSoftmax(x, axis); }},
      {"CumulativeSum", [=](const Tensor& x) { return CumulativeSum(x, axis); }},
      {"UnitNormalize", [=](const Tensor& x) { return UnitNormalize(x, axis); }},
      {"Sort", [=](const Tensor& x) { return Sort(x, {.axis = axis}).values; }},
      {"Flip", [=](const Tensor& x) { return Flip(x, axis) * x; }},
      {"Step", [=](const Tensor& x) { return Slice(x, 0, x.dim(axis), axis, 2); }},
      {"Concat", [=](const Tensor& x) { return Concat({half(x), Sin(x), x}, axis); }},
      {"Broadcast", [=](const Tensor& x) { return Gelu(x * first(x)) - first(x); }},
      {"Where",
       [=](const Tensor& x) { return Where(Less(x, first(x)), Clamp(x, -1, 1), first(x)); }},
      {"Dot", [](const Tensor& x) { return Einsum("...i,...i->...", x, Sin(x)); }},
      {"Transpose", [=](const Tensor& x) { return Transpose(x, axis, x.rank() - 1); }},
      {"MatMul",
       [=](const Tensor& x) { return MatMul(x, Cast(RandomTensor({x.dim(-1)}, 1), x.dtype())); }}};
}

TEST(Shapes, DoNotChangeARowsResult) {
  for (const Shape& shape : {Shape{301, 1}, Shape{301, 2}, Shape{150, 3}, Shape{67, 4},
                             Shape{131, 19}, Shape{70, 251}, Shape{45, 5, 2}, Shape{45, 17, 3},
                             Shape{33, 3, 37}, Shape{20, 40, 2}, Shape{19, 2, 3, 4}}) {
    for (int axis = 1; axis < shape.rank(); ++axis) {
      for (const auto& [name, call] : CallsAlong(axis)) {
        SCOPED_TRACE(internal::Text(name, " along ", axis, " of ", shape));
        ExpectItemsAsAlone(call, RandomTensor(shape, axis));
      }
    }
  }
}

TEST(Shapes, DoNotChangeARowsLoss) {
  const auto share = [](const Tensor& x) { return Sigmoid(x * x - 1); };
  const std::map<std::string, Call> losses = {
      {"Mse", [](const Tensor& x) { return MseLoss(x, Cos(x)); }},
      {"L1", [](const Tensor& x) { return L1Loss(x, Cos(x) + 9) + L1Loss(x, x); }},
      {"Huber", [](const Tensor& x) { return HuberLoss(x, Cos(x), {.delta = 0.7}); }},
      {"Binary", [&](const Tensor& x) { return BinaryCrossEntropy(x * 3, share(x)); }},
      {"Weighted",
       [&](const Tensor& x) { return BinaryCrossEntropy(x, share(x), {.positive_weight = 2.5}); }}};
  for (const Shape& shape : {Shape{5001, 1}, Shape{3001, 3}, Shape{301, 19}, Shape{20, 7, 401}}) {
    for (const auto& [name, loss] : losses) {
      SCOPED_TRACE(internal::Text(name, " of ", shape));
      ExpectItemsAsAlone(loss, RandomTensor(shape, 1));
    }
  }
}

TEST(Shapes, DoNotChangeASequencesResult) {
  const std::map<std::string, Call> calls = {
      {"Reverse", [](const Tensor& x) { return SequenceReverse(x) * x; }},
      {"ConcatWithItself", [](const Tensor& x) { return SequenceConcat({x, Sin(x), x}); }},
      {"PadWithZeros", [](const Tensor& x) { return SequencePad(x, {.length = 9}); }},
      {"PadWithOnes", [](const Tensor& x) { return SequencePad(x, {.length = 9, .value = 1}); }},
      {"Unpad", [](const Tensor& x) { return SequenceUnpad(SequencePad(x), SequenceLengths(x)); }},
      {"Pool", [](const Tensor& x) { return SequencePool(x, Pool::kMean); }}};
  const LoD lod = RandomLoD(1, 3000, 9, 1);
  for (const int64_t width : {1, 2, 3, 19}) {
    for (const auto& [name, call] : calls) {
      SCOPED_TRACE(internal::Text(name, " of width ", width));
      const Tensor x = RandomTensor({lod.rows(), width}, width).WithLoD(lod);
      ExpectItemsAsAlone(call, x);
      EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return WithGradients(call, x); }));
    }
  }
}

TEST(Shapes, DoNotChangeAFramesSpectrum) {
  const LoD lod = RandomLoD(1, 40, 150, 2);
  for (const int64_t size : {1, 2, 16, 30, 31, 44, 49}) {
    SCOPED_TRACE(size);
    const auto power = [&](const Tensor& x) { return PowerSpectrum(x, {size, 7}) / 100; };
    const Tensor x = RandomTensor({lod.rows()}, size).WithLoD(lod);
    ExpectItemsAsAlone(power, x);
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return WithGradients(power, x); }));
  }
}

// The copies that join and cut hand on parts of one gradient, which must not be written through.
TEST(Shapes, LargeJoinedTensorsGetTheirOwnGradients) {
  Tape tape;
  const Tensor a = tape.Watch(RandomTensor({3000, 2}, 1));
  const Tensor b = tape.Watch(RandomTensor({2000, 2}, 2));
  const Tensor early = Sum(a * 2) + Sum(b * 3);
  const Tensor other = tape.Watch(Tensor::Zeros({8000, 2}));
  const Tensor weights = RandomTensor({8000, 2}, 3);
  const Gradients all = tape.Backward(Sum((Concat({a, b, a}, 0) + other) * weights) + early);
  EXPECT_TRUE(Near(all[a], Slice(weights, 0, 3000, 0) + Slice(weights, 5000, 8000, 0) + 2));
  EXPECT_TRUE(Near(all[b], Slice(weights, 3000, 5000, 0) + 3));
  EXPECT_TRUE(SameBits(all[other], weights));
}

}  // namespace
}  // namespace lode::testing
