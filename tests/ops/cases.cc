#include "tests/ops/cases.h"

#include <cmath>
#include <numeric>
#include <sstream>

#include "lode/ops/dense/batch_norm.h"
#include "lode/ops/sequence/depthwise.h"

namespace lode::testing {
namespace {

Tensor AsTensor(const std::vector<double>& values, const Shape& shape, DType dtype) {
  return Cast(Tensor::From<double>(values, shape), dtype);
}

// `count` distinct positions, out of order.
Tensor Scattered(int64_t count) {
  std::vector<int64_t> index(count);
  for (int64_t i = 0; i < count; ++i) index[i] = 2 * (count - 1 - i);
  return Tensor::From<int64_t>(index);
}

Tensor Half(const Tensor& x) { return Slice(x, 0, x.dim(0) / 2, 0); }

// The product of a row's first elements with themselves, as a matrix.
Tensor Outer(const Tensor& x, int64_t size) {
  return Unsqueeze(Slice(x, 0, size), 2) * Unsqueeze(Slice(x, 1, size + 1), 1);
}

Tensor Unpooled(const Tensor& volume) {
  const Pooled pooled = MaxPool3d(volume, {.kernel = {1, 2, 2}});
  return MaxUnpool3d(pooled.values, pooled.indices, {3, 4, 5});
}

Tensor MiddleOfEach(const Tensor& x) {
  const Tensor lengths = SequenceLengths(x);
  const Tensor starts = Minimum(lengths, 1);
  return SequenceSlice(x, starts, Maximum(lengths - 2, 0));
}

// A path's tokens and its score, in one tensor.
Tensor Joined(const Hypotheses& paths) {
  return SequencePool(Cast(paths.tokens, paths.scores.dtype()), Pool::kSum) + paths.scores;
}

// A label for every other row, never the blank nor the one before it.
Tensor Transcript(const Tensor& x) {
  const Tensor positions = SequencePositions(x);
  return SequenceErase(positions, {0, 2, 4});
}

CrfOptions Chain(const Tensor& weights) {
  return {Unsqueeze(weights, 1) * Sin(weights), weights, Cos(weights)};
}

Tensor Regrouped(const Tensor& x) {
  const Tensor ones = 0 * SequenceLengths(x) + 1;
  const Tensor nested = AddLevel(x, ones);
  const Tensor pooled = SequencePool(nested, Pool::kSum).WithLoD(nested.lod().Outer(1));
  return DropLevel(nested, 0) * SequenceExpandAs(pooled.WithLoD({}), x);
}

Tensor ByMask(const Tensor& x) {
  const Tensor mask = Greater(SequenceLengths(x), 2);
  const MaskSplit parts = SplitByMask(x, mask);
  return MergeByMask(Tanh(parts.selected), parts.rest, mask);
}

Tensor Recurrence(const Tensor& x, const Tensor& gain) {
  const auto function = [&](Step& step) {
    const StepMemory h = step.Memory(2 * x.dim(1), x.dtype());
    const Tensor next = Tanh(h.previous() + Concat({step.Input(x), Unsqueeze(gain, 0)}));
    h.Update(Dropout(next, 0.3));
    step.Output(Grad([](const Tensor& y) { return Sin(y) * y; }, next));
  };
  return DynamicRnn(x.lod(), function).outputs[0];
}

// Each sequence as a chain whose root is its first row.
Tensor Trees(const Tensor& x) {
  const Forest forest(SequencePositions(x) - 1);
  const Tensor leaves = Gather(x.WithLoD({}), forest.leaves());
  const auto leaf = [&](Step& step) { step.Memory(x.dim(1)).Update(Sin(step.Input(leaves))); };
  const auto branch = [&](Step& step) {
    const StepMemory h = step.Memory(x.dim(1));
    h.Update(Tanh(h.child(0) * step.Input(x)) + SequencePool(h.children(), Pool::kMean));
  };
  return TreeRnn(forest, leaf, branch).finals[0];
}

// The log-probability that each row of `a` gives to the row of `b` that it suits best.
Tensor LikeliestHeads(const Tensor& a, const Tensor& b) {
  const Tensor scores = SequenceOuterDot(a, b) / 8;
  return SequenceGather(SequenceLogSoftmax(scores), SequenceArgmax(scores));
}

Tensor NormOfPicture(const Tensor& x, const Tensor& table) {
  const std::vector<Tensor> columns = Split(table, table.dim(1));
  const Tensor gain = Squeeze(columns[0], 1);
  return internal::BatchNorm(x, gain, Squeeze(columns[1], 1), Detach(gain), Detach(gain), 0.1, 1e-5)
      .y;
}

// A strided convolution from the bottom of each row to its top, and a recurrence back down.
Tensor AcrossTheHeight(const Tensor& x, const Tensor& filter) {
  return WithinRows(x, [&](const Tensor& cells) {
    const Tensor fewer = SequenceConv(cells, Slice(filter, 0, 6), {}, {.stride = 2, .padding = 1});
    const auto function = [&](Step& step) {
      const StepMemory h = step.Memory(13);
      const Tensor next = Tanh(h.previous() / 2 + step.Input(fewer) / 8);
      h.Update(next);
      step.Output(next);
    };
    return DynamicRnn(fewer.lod(), function, {.reverse = true}).outputs[0];
  });
}

Tensor Biased(const std::vector<Tensor>& x) {
  return Attention(x[0], Split(x[1], 3)[1], x[2],
                   {.heads = 3, .kv_heads = 1, .slopes = x[3] / 32, .relative_bias = x[4]});
}

}  // namespace

// The operands are a, b and c, in order.
#define CALL(...)                                                     \
  [](const std::vector<Tensor>& operands) {                           \
    [[maybe_unused]] const Tensor& a = operands.front();              \
    [[maybe_unused]] const Tensor& b = operands[operands.size() / 2]; \
    [[maybe_unused]] const Tensor& c = operands.back();               \
    return __VA_ARGS__;                                               \
  }

const std::vector<Case>& Cases() {
  using enum Case::Scope;
  static const std::vector<Case> cases = {
      {"Add", kRow, "x y", CALL(a + b)},
      {"AddRow", kRow, "x gain", CALL(a + b)},
      {"AddColumn", kRow, "column x", CALL(a + b)},
      {"Subtract", kRow, "x y", CALL(a - b)},
      {"SubtractScalar", kRow, "x scalar", CALL(a - b)},
      {"Multiply", kRow, "x y", CALL(a * b)},
      {"Square", kRow, "x", CALL(a * a)},
      {"MultiplyMiddle", kRow, "cube middle", CALL(a * b)},
      {"MultiplyPlane", kRow, "middle plane", CALL(a * b)},
      {"Divide", kRow, "x positive", CALL(a / b)},
      {"DivideByRow", kRow, "x weights", CALL(a / b)},
      {"Numbers", kRow, "positive", CALL(2 / a - (3 - a) * 0.5 + -a / 4)},
      {"Pow", kRow, "positive y", CALL(Pow(a, b))},
      {"PowNumber", kRow, "x", CALL(Pow(a, 3) + Pow(a, 2))},
      {"AddProduct", kRow, "x y z", CALL(AddProduct(a, b, c, {.alpha = 2, .beta = -0.5}))},
      {"AddProductBroadcast", kRow, "gain y scalar", CALL(AddProduct(a, b, c))},
      {"Tanh", kRow, "x", CALL(Tanh(a))},
      {"Sigmoid", kRow, "x", CALL(Sigmoid(a))},
      {"Relu", kRow, "x", CALL(Relu(a))},
      {"LeakyRelu", kRow, "x", CALL(LeakyRelu(a, 0.2))},
      {"Gelu", kRow, "x", CALL(Gelu(3 * a))},
      {"GeluTanh", kRow, "x", CALL(GeluTanh(3 * a))},
      {"Silu", kRow, "x", CALL(Silu(a))},
      {"Softplus", kRow, "x", CALL(Softplus(5 * a))},
      {"LogSigmoid", kRow, "x", CALL(LogSigmoid(5 * a))},
      {"Exp", kRow, "x", CALL(Exp(a))},
      {"Log", kRow, "positive", CALL(Log(a))},
      {"Sqrt", kRow, "positive", CALL(Sqrt(a))},
      {"Abs", kRow, "x", CALL(Abs(a))},
      {"Sin", kRow, "x", CALL(Sin(a))},
      {"Cos", kRow, "x", CALL(Cos(a))},
      {"Elu", kRow, "x", CALL(Elu(a, 0.7))},
      {"Log1p", kRow, "positive", CALL(Log1p(a - 1.25))},
      {"Expm1", kRow, "x", CALL(Expm1(a))},
      {"Erf", kRow, "x", CALL(Erf(a))},
      {"Rsqrt", kRow, "positive", CALL(Rsqrt(a))},
      {"LogGamma", kRow, "positive", CALL(LogGamma(a * a))},
      {"Steps", kRow, "x", CALL(Floor(2 * a) + 8 * Round(4 * a) + Sign(a) / 2)},
      {"Atan2", kRow, "x weights", CALL(Atan2(a, b) - 2 * Atan2(b, a))},
      {"PowRoots", kRow, "positive", CALL(Pow(a, 0.5) + Pow(a, -0.5) + Pow(a, -2) + Pow(a, 0.3))},
      {"DivideIds", kRow, "picks", CALL((a - 9) / 4 + 100 * ((a - 9) % 4))},
      {"Clamp", kRow, "x", CALL(Clamp(a, -0.5, 1))},
      {"Maximum", kRow, "x y", CALL(Maximum(a, b))},
      {"Minimum", kRow, "x gain", CALL(Minimum(a, b))},
      {"Where", kRow, "truth x y", CALL(Where(a, b, c))},
      {"WhereByRow", kRow, "column x gain", CALL(Where(Less(a, 0), b, c))},
      {"Order", kRow, "x y", CALL(Less(a, b) + 2 * GreaterEqual(a, 0.5) + 4 * Greater(b, a * a))},
      {"Equality", kRow, "picks", CALL(Equal(a, 3) + 2 * NotEqual(a, 5) + 4 * LessEqual(a, 7))},
      {"CastToInt", kRow, "x", CALL(Cast(a * 4, DType::kInt64))},
      {"OneHot", kRow, "ids", CALL(OneHot(a, 13, DType::kInt64))},
      {"MatMul", kRow, "x matrix", CALL(MatMul(a, b))},
      {"MatVec", kRow, "x gain", CALL(MatMul(a, b))},
      {"BatchMatMul", kRow, "cube matrices", CALL(MatMul(a, b))},
      {"MatMulHeads", kRow, "cube plane", CALL(MatMul(Unsqueeze(a, 2), Stack({b, b * b}, -1)))},
      {"MatMulLarge", kRow, "x", CALL(MatMul(Outer(a, 13), Outer(Tanh(a), 13)))},
      {"EinsumOuter", kRow, "cube middle", CALL(Einsum("bhk,bgv->bhkgv", a, b))},
      {"EinsumRead", kRow, "cube x", CALL(Einsum("bhk,bk->bh", a, Slice(b, 0, a.dim(2))))},
      {"EinsumWeight", kRow, "cube plane", CALL(Einsum("bhk,hk->bk", a, b))},
      {"EinsumThree", kRow, "cube plane middle", CALL(Einsum("bhk,gk,bgv->bhv", a, b, c))},
      {"RoutedAffine", kRow, "x experts route", CALL(RoutedAffine(a, b, c))},
      {"RoutedAffineEach", kRow, "x experts route",
       CALL(RoutedAffine(Stack({a, Sin(a)}, 1), b, c))},
      {"Affine", kRow, "x table bias", CALL(Affine(a, b, c))},
      {"Concat", kRow, "x column y", CALL(Concat({a, b, c}))},
      {"ConcatInner", kRow, "cube middle", CALL(Concat({a, b}, -1))},
      {"ConcatRows", kBatch, "x y", CALL(Concat({a, b}, 0))},
      {"Stack", kRow, "x y", CALL(Stack({a, b}, -1))},
      {"Slice", kRow, "x", CALL(Slice(a, 2, -3))},
      {"SliceInner", kRow, "cube", CALL(Slice(a, 1, 4, 2))},
      {"SliceStep", kRow, "x", CALL(Slice(a, 1, -2, 1, 3))},
      {"SliceStepInner", kRow, "volume", CALL(Slice(a, 0, 4, 3, 2))},
      {"Flip", kRow, "cube", CALL(Flip(a) * Flip(a, 1))},
      {"FlipRows", kBatch, "table", CALL(Flip(a, 0))},
      {"SliceRows", kBatch, "x", CALL(Half(a))},
      {"Split", kRow, "x", CALL(Split(a, 3)[0] * Split(a, 3)[2])},
      {"SplitSizes", kRow, "cube", CALL(Split(a, {2, 0, a.dim(2) - 3, 1}, -1)[2])},
      {"Reshape", kRow, "cube", CALL(Reshape(a, {-1, a.dim(2), 3}))},
      {"Unsqueeze", kRow, "x", CALL(Unsqueeze(Unsqueeze(a, 1), -1))},
      {"Squeeze", kRow, "middle", CALL(Squeeze(a, -1))},
      {"Transpose", kBatch, "x", CALL(Transpose(a.WithLoD({})))},
      {"Permute", kRow, "volume", CALL(Permute(a, {0, 3, 1, -1, 2}))},
      {"Gather", kRow, "table ids", CALL(Gather(a, b))},
      {"GatherColumns", kRow, "x columns", CALL(Gather(a, b, 1))},
      {"GatherAlong", kRow, "x picks", CALL(GatherAlong(a, b))},
      {"Lookup", kRow, "table ids", CALL(Lookup(a, b))},
      {"TopK", kRow, "x", CALL(TopK(a, 4).values)},
      {"BottomK", kRow, "cube", CALL(TopK(a, 2, {.axis = 1, .largest = false}).indices)},
      {"Sort", kRow, "x", CALL(Sort(a).values)},
      {"SortDown", kRow, "cube", CALL(Sort(a, {.axis = 1, .descending = true}).indices)},
      {"IndexCopy", kBatch, "x y", CALL(IndexCopy(a, Scattered(a.dim(0) / 2), Half(b)))},
      {"IndexAdd", kBatch, "table ids x", CALL(IndexAdd(a, b, c))},
      {"SumAll", kBatch, "positive", CALL(Sum(a))},
      {"MeanAll", kBatch, "positive", CALL(Mean(a))},
      {"SumRows", kBatch, "x", CALL(Sum(a, 0))},
      {"Sum", kRow, "x", CALL(Sum(a, 1))},
      {"SumIds", kRow, "picks", CALL(Sum(a, 1) + Max(a, 1) - Min(a, 1) * Argmax(a))},
      {"Mean", kRow, "cube", CALL(Mean(a, 1, {.keep_axis = true}))},
      {"Variance", kRow, "cube", CALL(Variance(a, -1))},
      {"VarianceAll", kBatch, "x", CALL(Variance(a, {.correction = 0}))},
      {"Max", kRow, "x", CALL(Max(a, -1))},
      {"MaxRows", kBatch, "x", CALL(Max(a, 0))},
      {"Min", kRow, "cube", CALL(Min(a, 1))},
      {"Argmax", kRow, "x", CALL(Argmax(a))},
      {"Argmin", kRow, "cube", CALL(Argmin(a, 1))},
      {"LogSumExp", kRow, "x", CALL(LogSumExp(a, 1))},
      {"LogSumExpMiddle", kRow, "cube", CALL(LogSumExp(a, 1))},
      {"Softmax", kRow, "x", CALL(Softmax(a))},
      {"SoftmaxRows", kBatch, "x", CALL(Softmax(a, 0))},
      {"LogSoftmax", kRow, "cube", CALL(LogSoftmax(a))},
      {"LogSoftmaxMiddle", kRow, "cube", CALL(LogSoftmax(a, 1))},
      {"LayerNorm", kRow, "x gain weights", CALL(LayerNorm(a, b, c))},
      {"LayerNormBare", kRow, "cube", CALL(LayerNorm(a, {}, {}, {.epsilon = 0.1}))},
      {"LayerNormBias", kRow, "cube plane", CALL(LayerNorm(a, {}, b))},
      {"RmsNorm", kRow, "x gain", CALL(RmsNorm(a, b))},
      {"GroupNorm", kRow, "x gain weights", CALL(GroupNorm(a, 3, b, c))},
      {"GroupNormBare", kRow, "volume", CALL(GroupNorm(a, 2, {}, {}, {.epsilon = 0.1}))},
      {"BatchNormalization", kBatch, "x gain weights",
       CALL(internal::BatchNorm(a, b, c, Detach(b), Detach(c), 0.1, 1e-5).y + a)},
      {"BatchNormalization2d", kBatch, "picture single",
       CALL(NormOfPicture(a, Reshape(b, {6, 9})))},
      {"EuclideanNorm", kRow, "cube", CALL(EuclideanNorm(a))},
      {"EuclideanNormMiddle", kRow, "volume", CALL(EuclideanNorm(a, 2, {.keep_axis = true}))},
      {"EuclideanNormOfRow", kRow, "x", CALL(EuclideanNorm(a))},
      {"EuclideanNormRows", kBatch, "x", CALL(EuclideanNorm(a, 0))},
      {"UnitNormalize", kRow, "x", CALL(UnitNormalize(a))},
      {"UnitNormalizeMiddle", kRow, "volume", CALL(UnitNormalize(a, 2))},
      {"UnitNormalizeRows", kBatch, "vector", CALL(UnitNormalize(a))},
      {"CumulativeSum", kRow, "x", CALL(CumulativeSum(a) + a)},
      {"CumulativeSumMiddle", kRow, "cube", CALL(CumulativeSum(a, 1))},
      {"CumulativeSumIds", kBatch, "picks", CALL(CumulativeSum(a, 0))},
      {"CrossEntropy", kRow, "x labels", CALL(CrossEntropy(a, b))},
      {"CrossEntropySmooth", kRow, "x labels", CALL(CrossEntropy(a, b, {.label_smoothing = 0.1}))},
      {"CrossEntropyFull", kRow, "x ids weights", CALL(CrossEntropy(a, b, {4, c, 0.2}))},
      {"CrossEntropySoft", kRow, "x y gain", CALL(CrossEntropy(a, Softmax(b), {{}, Abs(c), 0.1}))},
      {"MseLoss", kRow, "x y", CALL(MseLoss(a, b))},
      {"L1Loss", kRow, "cube", CALL(L1Loss(a, a * a))},
      {"HuberLoss", kRow, "x y", CALL(HuberLoss(a, b, {.delta = 0.7}))},
      {"BinaryCrossEntropy", kRow, "x positive", CALL(BinaryCrossEntropy(4 * a, b / 3, {2.5}))},
      {"MaxPool3d", kRow, "volume", CALL(MaxPool3d(a, {3, {1, 2, 2}, 1}).values)},
      {"MaxPool3dIndices", kRow, "volume", CALL(MaxPool3d(a, {2, {}, 0, {1, 1, 2}, true}).indices)},
      {"MaxUnpool3d", kRow, "volume", CALL(Unpooled(a))},
      {"PoolSum", kSequence, "x", CALL(SequencePool(a, Pool::kSum))},
      {"PoolMean", kSequence, "cube", CALL(SequencePool(a, Pool::kMean))},
      {"PoolSqrt", kSequence, "column", CALL(SequencePool(a, Pool::kSqrt))},
      {"PoolMax", kSequence, "x", CALL(SequencePool(a, Pool::kMax))},
      {"PoolFirst", kSequence, "x", CALL(SequencePool(a, Pool::kFirst))},
      {"PoolLast", kSequence, "x", CALL(SequencePool(a, Pool::kLast))},
      {"SequenceSoftmax", kSequence, "x", CALL(SequenceSoftmax(a))},
      {"SequenceSoftmaxColumn", kSequence, "column", CALL(SequenceSoftmax(a))},
      {"SequenceLogSoftmax", kSequence, "x", CALL(SequenceLogSoftmax(a))},
      {"SequenceArgmax", kSequence, "x", CALL(SequenceArgmax(a))},
      {"SequenceGather", kSequence, "x vector", CALL(SequenceGather(a, SequenceArgmax(b)))},
      {"Rotary", kSequence, "x", CALL(Rotary(Concat({a, a * a}), {.heads = 3}))},
      {"RotaryInterleaved", kSequence, "x", CALL(Rotary(Slice(a, 0, 20), {2, 50, true}))},
      {"SequenceCumulativeSum", kSequence, "x", CALL(SequenceCumulativeSum(a) + a)},
      {"ExpandAs", kSequence, "each ids", CALL(SequenceExpandAs(a, b))},
      {"Reverse", kSequence, "x", CALL(SequenceReverse(a))},
      {"SequenceConcat", kSequence, "x keys", CALL(SequenceConcat({a, b}))},
      {"SequenceSlice", kSequence, "x", CALL(MiddleOfEach(a))},
      {"SequenceReshape", kSequence, "x", CALL(SequenceReshape(a, 3))},
      {"SequenceErase", kSequence, "ids", CALL(SequenceErase(a, {4, 2, 9}))},
      {"SequenceScatter", kSequence, "each labels vector", CALL(SequenceScatter(a, b, c))},
      {"Positions", kSequence, "ids", CALL(SequencePositions(a))},
      {"Pad", kSequence, "vector scalar", CALL(SequencePad(a, {.length = 151, .row = b}))},
      {"Unpad", kSequence, "vector",
       CALL(SequenceUnpad(SequencePad(a, {.length = 151}), SequenceLengths(a)))},
      {"Mask", kRow, "ids", CALL(SequenceMask(a, 15))},
      {"Windows", kSequence, "x", CALL(SequenceWindows(a, 3, {.causal = true, .stride = 2}))},
      {"Conv", kSequence, "x filter bias", CALL(SequenceConv(a, b, c))},
      {"ConvCausal", kSequence, "x filter", CALL(SequenceConv(a, b, {}, {true, 2}))},
      {"ConvStrided", kSequence, "x filter bias",
       CALL(SequenceConv(a, b, c, {.dilation = 2, .stride = 2, .padding = 1}))},
      {"ConvGrouped", kSequence, "x thirds offsets",
       CALL(SequenceConv(a, b, c, {.causal = true, .stride = 3, .groups = 3}))},
      {"ConvNarrowGroups", kSequence, "x narrow",
       CALL(SequenceConv(a, b, {}, {.stride = 2, .groups = a.dim(1) / 3, .padding = 3}))},
      {"ConvDepthwise", kSequence, "x taps gain",
       CALL(SequenceConv(a, b, c, {.causal = true, .groups = a.dim(1)}) + a)},
      {"ConvolveWindows", kRow, "cube plane",
       CALL(internal::ConvolveWindows(a, Unsqueeze(Transpose(b), 1), Sum(b, 0)))},
      {"Conv2d", kSequence, "picture stencil halves",
       CALL(SequenceConv2d(a, b, c, {.stride = {1, 2}, .padding = 1}))},
      {"Conv2dValid", kSequence, "picture stencil",
       CALL(SequenceConv2d(a, b, {}, {.stride = {2, 1}, .dilation = {1, 2}}))},
      {"Conv2dCausal", kSequence, "picture paired halves",
       CALL(SequenceConv2d(a, b, c, {true, 1, {2, 1}, 2, {0, 2}}))},
      {"Conv2dDepthwise", kSequence, "picture single",
       CALL(SequenceConv2d(a, b, {}, {.groups = 6, .padding = 1}) + a)},
      {"Conv2dPointwise", kSequence, "picture stencil",
       CALL(SequenceConv2d(a, Slice(b, 0, 1, 3), {}, {.causal = true}))},
      {"Conv2dOfOneChannel", kSequence, "x single",
       CALL(SequenceConv2d(Unsqueeze(a, 2), b, {}, {.stride = 2, .padding = 1}))},
      {"Transposed", kSequence, "x filter gain",
       CALL(SequenceConvTransposed(Slice(a, 0, 13), b, c, {.stride = 2, .padding = 2}))},
      {"TransposedNarrow", kSequence, "x taps",
       CALL(SequenceConvTransposed(a, b, {}, {.stride = 3, .padding = 1, .output_padding = 2}))},
      {"TransposedGrouped", kSequence, "x thirds gain",
       CALL(SequenceConvTransposed(Slice(a, 0, 12), b, c, {2, 3, 3, 1, 2}))},
      {"TransposedDepthwise", kSequence, "x taps gain",
       CALL(SequenceConvTransposed(a, b, c, {.stride = 7, .groups = a.dim(1)}))},
      {"Transposed2d", kSequence, "picture paired",
       CALL(SequenceConvTransposed2d(Slice(a, 0, 4, 2), b, {}, {{2, 3}, 1, 1, {0, 1}, {1, 2}}))},
      {"Transposed2dGrouped", kSequence, "picture single halves",
       CALL(SequenceConvTransposed2d(a, Concat({b, Sin(b)}), c, {{1, 2}, {2, 1}, 2, {2, 1}}))},
      {"Transposed2dUnstrided", kSequence, "picture single",
       CALL(SequenceConvTransposed2d(a, b, {}, {.dilation = 2, .groups = 6, .padding = {3, 1}}))},
      {"MaxPool1d", kSequence, "cube", CALL(MaxPool1d(a, 2))},
      {"MaxPool1dCausal", kSequence, "x", CALL(MaxPool1d(a, 3, {true, 1, 2}))},
      {"MaxPool2d", kSequence, "cube", CALL(MaxPool2d(a, 2))},
      {"MaxPool2dOverlapping", kSequence, "picture",
       CALL(MaxPool2d(a, {3, 2}, {.stride = {2, 1}, .dilation = {1, 2}, .padding = 1}))},
      {"MeanPool1d", kSequence, "cube", CALL(MeanPool1d(a, 3, {.stride = 2, .padding = 1}))},
      {"MeanPool2d", kSequence, "picture", CALL(MeanPool2d(a, {2, 3}, {.padding = {0, 1}}))},
      {"Extend", kSequence, "x", CALL(SequenceExtend(a, 2, 1, {.value = 1.5}))},
      {"Tail", kSequence, "x", CALL(SequenceTail(a, 2))},
      {"ExtendReflecting", kSequence, "cube", CALL(SequenceExtend(a, 2, 3, {PadMode::kReflect}))},
      {"ExtendEdge", kSequence, "x", CALL(SequenceExtend(a, -1, 2, {PadMode::kEdge}))},
      {"PadConstant", kRow, "cube", CALL(Pad(a, 2, -1, {.axis = -1, .value = 1.5}))},
      {"PadReflecting", kRow, "picture", CALL(Pad(a, 2, 3, {.mode = PadMode::kReflect}))},
      {"PadEdge", kRow, "x", CALL(Pad(a, 3, 1, {.mode = PadMode::kEdge}))},
      {"Spectrum", kSequence, "x gain",
       CALL(Spectrum(SequenceReshape(a, 1), {.size = b.dim(0), .hop = 8, .taper = b}))},
      {"SpectrumPadded", kSequence, "vector",
       CALL(Spectrum(a, {.size = 4, .hop = 1, .pad = true}))},
      {"InverseSpectrum", kSequence, "matrices weights",
       CALL(InverseSpectrum(Slice(a, 0, 7), {.size = 12, .hop = 5, .taper = Slice(b, 0, 12, 0)}))},
      {"InverseSpectrumPadded", kSequence, "matrices",
       CALL(InverseSpectrum(Slice(a, 0, 5), {.size = 9, .hop = 3, .pad = true}))},
      {"WithinRows", kRow, "picture filter", CALL(AcrossTheHeight(a, b))},
      {"PowerSpectrum", kSequence, "vector", CALL(PowerSpectrum(a, {.size = 3, .hop = 2}))},
      {"OuterAdd", kSequence, "x keys",
       CALL(SequencePool(Tanh(SequenceOuterAdd(Slice(a, 0, 19), Slice(b, 1, 20))), Pool::kSum))},
      {"OuterDot", kSequence, "x keys",
       CALL(SequencePool(Tanh(SequenceOuterDot(a, b) / 8), Pool::kSum))},
      {"Parse", kSequence, "x y", CALL(LikeliestHeads(a, b))},
      {"SelfAttention", kSequence, "x y z", CALL(Attention(a, b, c, {.heads = 3}))},
      {"CausalAttention", kSequence, "x", CALL(Attention(a, a, a, {1, true, 0.05}))},
      {"CrossAttention", kSequence, "x keys values", CALL(Attention(a, b, c, {3, true}))},
      {"WindowedAttention", kSequence, "x y z",
       CALL(Attention(a, b, c, {.heads = 3, .causal = true, .window = 3}))},
      {"GroupedAttention", kSequence, "x keys values",
       CALL(Attention(a, Split(b, 3)[1], c,
                      {.heads = 3, .causal = true, .window = 40, .kv_heads = 1}))},
      {"LookaheadAttention", kSequence, "x y z",
       CALL(Attention(a, b, c, {.heads = 3, .causal = true, .window = 3, .lookahead = 2}))},
      {"AlibiAttention", kSequence, "x slopes",
       CALL(Attention(a, a, a, {.heads = 3, .causal = true, .slopes = b / 8}))},
      {"BiasedAttention", kSequence, "x keys values slopes distances", Biased},
      {"DecoderAttention", kSequence, "each keys values", CALL(Attention(a, b, c))},
  };
  return cases;
}

const std::vector<Case>& OtherCases() {
  using enum Case::Scope;
  const auto bent = [](const Tensor& x) { return Tanh(x) + Sigmoid(x) + Gelu(x); };
  static const std::vector<Case> cases = {
      {"Cast", kRow, "x", CALL(Cast(Cast(Cast(a, DType::kFloat32), DType::kFloat64), a.dtype()))},
      {"WithPrecision", kBatch, "table",
       CALL(WithPrecision(a, Precision::kFloat32) + internal::PrecisionOf(a))},
      {"Huber", kRow, "x", CALL(internal::Huber(a, 0.7))},
      {"Dropout", kBatch, "x", CALL(Dropout(a, 0.3) * Dropout(a, 0.5, {.per_sequence = true}))},
      {"AttentionDropout", kBatch, "x y", CALL(Attention(a, b, a, {.heads = 3, .dropout = 0.4}))},
      {"Noise", kBatch, "x", CALL(a * RandomNormal(a) + RandomUniform(a))},
      {"Polygamma", kRow, "positive",
       CALL(Jvp([](const Tensor& x) { return LogGamma(x); }, a, a).tangent)},
      {"SpecAugment", kBatch, "x", CALL(SpecAugment(a, {1, 2, 1, 1, 1}))},
      {"Slopes", kRow, "x y", [=](const auto& x) { return Jvp(bent, x[0], x[1]).tangent; }},
      {"Grad", kRow, "x y", [=](const auto& x) { return Grad(bent, x[0]) * x[1]; }},
      {"ZerosLike", kRow, "x", CALL(a + internal::ZerosLike(a) + Detach(0 * a))},
      {"SliceFirstRow", kBatch, "table", CALL(Slice(a, 0, 1, 0))},
      {"IndexCopyRows", kBatch, "table", CALL(IndexCopy(a, Scattered(3), Sin(Slice(a, 1, 4, 0))))},
      {"SplitRows", kBatch, "x", CALL(Split(Concat({a, a * a}, 0), 2, 0)[1])},
      {"Windows", kSequence, "x", CALL(SequenceWindows(a, 3, {.dilation = 2}))},
      {"Enumerate", kSequence, "ids", CALL(SequenceEnumerate(a, 3))},
      {"Expand", kBatch, "each x", CALL(SequenceExpand(a, b))},
      {"Select", kBatch, "x", CALL(SelectSequences(a, 0 * SequenceLengths(a)))},
      {"Regroup", kBatch, "x", CALL(Regrouped(a))},
      {"ByMask", kBatch, "x", CALL(ByMask(a))},
      {"Recurrence", kBatch, "x gain", CALL(Recurrence(a, b))},
      {"Trees", kSequence, "x", CALL(Trees(a))},
      {"CrfLoss", kSequence, "x labels gain", CALL(CrfLoss(a, b, Chain(c)))},
      {"CrfDecode", kSequence, "x gain", CALL(CrfDecode(a, Chain(b)))},
      {"CrfMarginals", kSequence, "x gain", CALL(CrfMarginals(a, Chain(b)))},
      {"CrfNBest", kSequence, "x gain", CALL(Joined(CrfNBest(a, 3, Chain(b))))},
      {"CtcLoss", kSequence, "x", CALL(CtcLoss(a, Transcript(a)))},
      {"CtcAlign", kSequence, "x", CALL(CtcAlign(a, Transcript(a)))},
      {"CtcGreedyDecode", kSequence, "x", CALL(CtcGreedyDecode(a, 2))},
      {"CtcBeamSearch", kSequence, "x", CALL(Joined(CtcBeamSearch(a, {1, 4, 2})))},
      {"TransducerLoss", kSequence, "x",
       CALL(TransducerLoss(SequenceOuterAdd(a, Sin(a)), SequenceErase(SequencePositions(a), {0})))},
      {"EditDistances", kSequence, "ids labels", CALL(EditDistances(a, b))},
  };
  return cases;
}

std::vector<double> Formula(int64_t count, int64_t seed) {
  constexpr int64_t kPrime = 1'000'037;  // Cubing is one to one, since it is 2 modulo 3.
  std::vector<double> values(count);
  double* value = values.data();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t n = (i * 7919 + seed * 104'729 + 12'345) % kPrime;
    value[i] = (static_cast<double>(n * n * n % kPrime) - 500'018.5) / 0x1p18;
  }
  return values;
}

Workload::Workload(Size size, DType dtype) {
  std::vector<int64_t> lengths = {3, 0, 1, 5, 2};
  if (size < kSmall) lengths.assign(size == kOnlyEmpties ? 3 : 0, 0);
  for (int64_t i = 0; size == kLarge && i < 240; ++i) lengths.push_back(i == 9 ? 151 : i * 7 % 13);
  lod_ = LoD::FromLengths({lengths});
  // Among others, this gives queries with no keys and keys with no queries.
  if (!lengths.empty()) std::rotate(lengths.begin(), lengths.begin() + 1, lengths.end());
  if (size == kLarge) lengths[14] = 101;
  const LoD other = LoD::FromLengths({lengths});
  const int64_t n = lod_.rows();
  const int64_t d = size == kLarge ? 111 : 21;

  // `bound` makes ids below it or, if it is negative, positive numbers.
  const auto add = [&](const std::string& name, Role role, const Shape& shape, int64_t bound = 0) {
    std::vector<double> values = Formula(shape.elements(), std::ssize(operands_) + 1);
    for (size_t i = 0; bound != 0 && i < values.size(); ++i) {
      values[i] = bound < 0 ? std::abs(values[i]) + 0.5
                            : std::floor((values[i] + 2) / 4 * static_cast<double>(bound));
    }
    const LoD lod = role != kRows ? LoD() : name == "keys" || name == "values" ? other : lod_;
    operands_[name] = {AsTensor(values, shape, bound > 0 ? DType::kInt64 : dtype).WithLoD(lod),
                       role};
  };
  for (const char* name : {"x", "y", "z"}) add(name, kRows, {n, d});
  add("positive", kRows, {n, d}, -1);
  add("column", kRows, {n, 1});
  add("vector", kRows, {n});
  add("cube", kRows, {n, 3, d / 3});
  add("middle", kRows, {n, 3, 1});
  add("matrices", kRows, {n, d / 3, 2});
  add("volume", kRows, {n, 2, 3, 4, 5});
  add("labels", kRows, {n}, d);
  add("ids", kRows, {n}, 13);
  add("picks", kRows, {n, 9}, d);
  add("truth", kRows, {n, d}, 2);
  add("keys", kRows, {other.rows(), d});
  add("values", kRows, {other.rows(), 15});
  add("each", kSequences, {lengths.size(), d});
  add("scalar", kShared, {});
  add("gain", kShared, {d});
  add("weights", kShared, {d}, -1);
  add("plane", kShared, {3, d / 3});
  add("table", kShared, {13, d});
  add("matrix", kShared, {d, 35});
  add("bias", kShared, {13});
  add("filter", kShared, {13, d, 3});
  add("columns", kShared, {2, 9}, d);
  add("thirds", kShared, {12, d / 3, 2});
  add("offsets", kShared, {12});
  add("narrow", kShared, {2 * d / 3, 3, 2});
  add("taps", kShared, {d, 1, 5});
  add("experts", kShared, {4, 19, d});
  add("route", kRows, {n, 2}, 4);
  add("slopes", kShared, {3});
  add("distances", kShared, {3, 5});
  add("picture", kRows, {n, 7, 6});
  add("stencil", kShared, {4, 6, 2, 3});
  add("halves", kShared, {4});
  add("paired", kShared, {4, 3, 3, 2});
  add("single", kShared, {6, 1, 3, 3});
}

std::vector<Workload::Operand> Workload::Operands(const Case& c) const {
  std::vector<Operand> operands;
  std::istringstream names(c.operands);
  for (std::string name; names >> name;) operands.push_back(operands_.at(name));
  return operands;
}

std::vector<Tensor> Workload::Tensors(const Case& c) const {
  std::vector<Tensor> tensors;
  for (const Operand& operand : Operands(c)) tensors.push_back(operand.tensor);
  return tensors;
}

std::vector<Tensor> ValueAndGradients(
    const std::function<Tensor(const std::vector<Tensor>&)>& function,
    std::vector<Tensor> operands) {
  static const Tensor seeds = Tensor::From<double>(Formula(kLargestResult, 0));
  Tape tape;
  for (Tensor& operand : operands) {
    if (operand.dtype() != DType::kInt64) operand = tape.Watch(operand);
  }
  const Tensor result = function(operands);
  std::vector<Tensor> all = {result};
  if (result.dtype() == DType::kInt64) return all;
  const Tensor seed = Reshape(Slice(seeds, 0, result.size(), 0), result.shape());
  const Gradients gradients = tape.Backward(result, Cast(seed, result.dtype()));
  for (const Tensor& operand : operands) {
    if (operand.dtype() != DType::kInt64) all.push_back(gradients[operand]);
  }
  return all;
}

}  // namespace lode::testing
