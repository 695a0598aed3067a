// Lode's side of torch_ops.py. It prints the registered ops, and then answers each line of its
// input,
//
//   CALL AXIS SECONDS OPERAND...
//
// with the least time of that call, and of the call with its gradient, or 0 if it has none. An
// operand is "KIND LENGTH RANK SIZE...". The kind is 0 for normal floats, -1 for positive ones, or
// a bound for int64s; the length is that of its sequences, or 0.
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "benchmarks/timing.h"
#include "lode/lode.h"
#include "lode/ops/dense/batch_norm.h"

namespace lode::benchmarks {
namespace {

using Tensors = std::vector<Tensor>;

Tensor Product(const Tensors& two) { return two[0] * two[1]; }

Tensor Unpooled(const Tensor& x) {
  const Pooled pooled = MaxPool3d(x);
  return MaxUnpool3d(pooled.values, pooled.indices, {x.dim(2), x.dim(3), x.dim(4)});
}

Tensor Remerged(const Tensor& x, const Tensor& mask) {
  const MaskSplit parts = SplitByMask(x, mask);
  return MergeByMask(parts.selected, parts.rest, mask);
}

// Four labels for each sequence.
Tensor Transcripts(const Tensor& x) {
  const LoD lod = LoD::FromLengths({std::vector<int64_t>(x.lod().sequences(0), 4)});
  return Tensor::Full({lod.rows()}, 1, DType::kInt64).WithLoD(lod);
}

Tensor Lattice(const Tensor& x) {
  const Tensor none = 0 * SequenceLengths(x);
  return SequenceOuterAdd(x, SequenceSlice(x, none, none + 5));
}

// The operands are a, b and c, in order.
#define CALL(...)                                                     \
  [](const Tensors& operands, [[maybe_unused]] int axis) {            \
    [[maybe_unused]] const Tensor& a = operands.front();              \
    [[maybe_unused]] const Tensor& b = operands[operands.size() / 2]; \
    [[maybe_unused]] const Tensor& c = operands.back();               \
    return __VA_ARGS__;                                               \
  }

const std::map<std::string, Tensor (*)(const Tensors&, int)> kCalls = {
    {"Add", CALL(a + b)},
    {"Subtract", CALL(a - b)},
    {"Multiply", CALL(a* b)},
    {"Add.row", CALL(a + b)},
    {"Multiply.column", CALL(a* b)},
    {"Multiply.row", CALL(a* b)},
    {"Multiply.number", CALL(a * 3)},
    {"Divide", CALL(a / b)},
    {"Divide.column", CALL(a / b)},
    {"Divide.int64", CALL(a / 3)},
    {"Add.int64", CALL(a + b)},
    {"AddProduct", CALL(AddProduct(a, b, c))},
    {"Pow", CALL(Pow(a, b))},
    {"Pow.0.5", CALL(Pow(a, 0.5))},
    {"Pow.-0.5", CALL(Pow(a, -0.5))},
    {"Pow.3", CALL(Pow(a, 3))},
    {"Pow.1.7", CALL(Pow(a, 1.7))},
    {"Atan2", CALL(Atan2(a, b))},
    {"Exp", CALL(Exp(a))},
    {"Expm1", CALL(Expm1(a))},
    {"Abs", CALL(Abs(a))},
    {"Sin", CALL(Sin(a))},
    {"Cos", CALL(Cos(a))},
    {"Tanh", CALL(Tanh(a))},
    {"Sigmoid", CALL(Sigmoid(a))},
    {"Relu", CALL(Relu(a))},
    {"LeakyRelu", CALL(LeakyRelu(a))},
    {"Elu", CALL(Elu(a))},
    {"Gelu", CALL(Gelu(a))},
    {"GeluTanh", CALL(GeluTanh(a))},
    {"Silu", CALL(Silu(a))},
    {"Softplus", CALL(Softplus(a))},
    {"LogSigmoid", CALL(LogSigmoid(a))},
    {"Erf", CALL(Erf(a))},
    {"Floor", CALL(Floor(a))},
    {"Round", CALL(Round(a))},
    {"Sign", CALL(Sign(a))},
    {"Log", CALL(Log(a))},
    {"Log1p", CALL(Log1p(a))},
    {"Sqrt", CALL(Sqrt(a))},
    {"Rsqrt", CALL(Rsqrt(a))},
    {"LogGamma", CALL(LogGamma(a))},
    {"Maximum", CALL(Maximum(a, b))},
    {"Minimum", CALL(Minimum(a, b))},
    {"Clamp", CALL(Clamp(a, -1, 1))},
    {"Equal", CALL(Equal(a, b))},
    {"NotEqual", CALL(NotEqual(a, b))},
    {"Less", CALL(Less(a, b))},
    {"LessEqual", CALL(LessEqual(a, b))},
    {"Greater", CALL(Greater(a, b))},
    {"GreaterEqual", CALL(GreaterEqual(a, b))},
    {"Where", CALL(Where(a, b, c))},
    {"Cast", CALL(Cast(a, DType::kFloat64))},
    {"Cast.int64", CALL(Cast(a, DType::kInt64))},
    {"Dropout", CALL(Dropout(a, 0.1))},
    {"RandomNormal", CALL(RandomNormal(a))},
    {"RandomUniform", CALL(RandomUniform(a))},
    {"MatMul", CALL(MatMul(a, b))},
    {"MatMul.vector", CALL(MatMul(a, b))},
    {"Affine", CALL(Affine(a, b, c))},
    {"BatchMatMul", CALL(MatMul(a, Transpose(b, 1, 2)))},
    {"Einsum", CALL(Einsum("bij,bik->bjk", a, b))},
    {"Einsum.three", CALL(Einsum("bi,ij,bj->b", a, b, c))},
    {"RoutedAffine", CALL(RoutedAffine(a, b, c))},
    {"Sum.all", CALL(Sum(a))},
    {"Mean.all", CALL(Mean(a))},
    {"LayerNorm", CALL(LayerNorm(a, b, c))},
    {"RmsNorm", CALL(RmsNorm(a, b))},
    {"GroupNorm", CALL(GroupNorm(a, 1, b, c))},
    {"BatchNormalization", CALL(internal::BatchNorm(a, b, c, Detach(b), Detach(c), 0.1, 1e-5).y)},
    {"MaxPool3d", CALL(MaxPool3d(a).values)},
    {"MaxUnpool3d", CALL(Unpooled(a))},
    {"Stack", CALL(Stack({a, b}, -1))},
    {"Stack.first", CALL(Stack({a, b}, 1))},
    {"Split", CALL(Product(Split(a, {1, a.dim(-1) - 1}, -1)))},
    {"Transpose", CALL(Transpose(a, -1, -2))},
    {"Permute", CALL(Permute(a, {2, 1, 0}))},
    {"Permute.rows", CALL(Permute(a, {1, 0, 2}))},
    {"Gather", CALL(Gather(a, b))},
    {"Gather.columns", CALL(Gather(a, b, -1))},
    {"GatherAlong", CALL(GatherAlong(a, b, -1))},
    {"Lookup", CALL(Lookup(a, b))},
    {"OneHot", CALL(OneHot(a, b.size()))},
    {"IndexCopy", CALL(IndexCopy(a, b, c))},
    {"IndexAdd", CALL(IndexAdd(a, b, c))},
    {"CrossEntropy", CALL(CrossEntropy(a, b))},
    {"CrossEntropy.soft", CALL(CrossEntropy(a, b))},
    {"BinaryCrossEntropy", CALL(Mean(BinaryCrossEntropy(a, b)))},
    {"MseLoss", CALL(Mean(MseLoss(a, b)))},
    {"L1Loss", CALL(Mean(L1Loss(a, b)))},
    {"HuberLoss", CALL(Mean(HuberLoss(a, b)))},
    {"CtcLoss", CALL(CtcLoss(a, Transcripts(a)))},
    {"Rotary", CALL(Rotary(a))},
    {"Attention", CALL(Attention(a, b, c))},
    {"Attention.causal", CALL(Attention(a, b, c, {.causal = true}))},
    {"SequenceConv", CALL(SequenceConv(a, b))},
    {"SequenceConv.depthwise", CALL(SequenceConv(a, b, {}, {.groups = a.dim(1)}))},
    {"SequenceWindows", CALL(SequenceWindows(a, 3, {.padding = 0}))},
    {"SequenceConv2d", CALL(SequenceConv2d(a, b, {}, {.padding = 1}))},
    {"SequenceConv2d.depthwise",
     CALL(SequenceConv2d(a, b, {}, {.groups = a.dim(2), .padding = 1}))},
    {"SequenceConvTransposed",
     CALL(SequenceConvTransposed(Slice(a, 0, b.dim(0)), b, {}, {.stride = 2}))},
    {"SequenceConvTransposed2d", CALL(SequenceConvTransposed2d(a, b, {}, {.stride = {1, 2}}))},
    {"MaxPool1d", CALL(MaxPool1d(a, 2))},
    {"MaxPool2d", CALL(MaxPool2d(a, 2))},
    {"MeanPool2d", CALL(MeanPool2d(a, 2))},
    {"Pad", CALL(Pad(a, 2, 3, {.axis = -1}))},
    {"SequenceTail", CALL(SequenceTail(a, 8))},
    {"SequenceExtend", CALL(SequenceExtend(a, 2, 3))},
    {"Spectrum", CALL(Spectrum(a, {.size = 512}))},
    {"InverseSpectrum", CALL(InverseSpectrum(a, {.size = 512, .hop = 256, .pad = true}))},
    {"PowerSpectrum.400", CALL(PowerSpectrum(a, {.size = 400}))},
    {"PowerSpectrum.512", CALL(PowerSpectrum(a, {.size = 512}))},
    {"PowerSpectrum.331", CALL(PowerSpectrum(a, {.size = 331}))},
    {"SequencePool.sum", CALL(SequencePool(a, Pool::kSum))},
    {"SequencePool.mean", CALL(SequencePool(a, Pool::kMean))},
    {"SequencePool.max", CALL(SequencePool(a, Pool::kMax))},
    {"SequencePool.last", CALL(SequencePool(a, Pool::kLast))},
    {"SequenceSoftmax", CALL(SequenceSoftmax(a))},
    {"SequenceLogSoftmax", CALL(SequenceLogSoftmax(a))},
    {"SequenceCumulativeSum", CALL(SequenceCumulativeSum(a))},
    {"SequenceArgmax", CALL(SequenceArgmax(a))},
    {"SequenceReverse", CALL(SequenceReverse(a))},
    {"SequenceGather", CALL(SequenceGather(a, b))},
    {"SequenceOuterDot", CALL(SequenceOuterDot(a, b))},
    {"SequenceOuterAdd", CALL(SequenceOuterAdd(a, b))},
    {"SequenceExpandAs", CALL(SequenceExpandAs(a, b))},
    {"SequenceExpand", CALL(SequenceExpand(a, b))},
    {"SequenceConcat", CALL(SequenceConcat({a, b}))},
    {"SequenceSlice", CALL(SequenceSlice(a, 0 * b + 1, 0 * b + 8))},
    {"SequencePad", CALL(SequencePad(a, {.length = 40}))},
    {"SequenceUnpad",
     CALL(SequenceUnpad(a, Tensor::Full({a.dim(0)}, a.dim(1) - 1, DType::kInt64)))},
    {"SequenceMask", CALL(SequenceMask(a, b.size()))},
    {"SelectSequences", CALL(SelectSequences(a, b / 4))},
    {"SequenceScatter", CALL(SequenceScatter(a, b, c))},
    {"SequencePositions", CALL(SequencePositions(a))},
    {"SequenceLengths", CALL(SequenceLengths(a))},
    {"SequenceEnumerate", CALL(SequenceEnumerate(a, 3))},
    {"SequenceErase", CALL(SequenceErase(a, {1}))},
    {"EditDistances", CALL(EditDistances(a, b))},
    {"SplitByMask", CALL(SplitByMask(a, Greater(b, 7)).rest)},
    {"MergeByMask", CALL(Remerged(a, Greater(b, 7)))},
    {"SpecAugment", CALL(SpecAugment(a))},
    {"CtcAlign", CALL(CtcAlign(a, Transcripts(a)))},
    {"CtcGreedyDecode", CALL(CtcGreedyDecode(a))},
    {"CtcBeamSearch", CALL(CtcBeamSearch(a, {.width = 2}).tokens)},
    {"TransducerLoss", CALL(TransducerLoss(Lattice(a), Transcripts(a)))},
    {"CrfLoss", CALL(CrfLoss(a, b))},
    {"CrfDecode", CALL(CrfDecode(a))},
    {"CrfMarginals", CALL(CrfMarginals(a))},
    {"CrfNBest", CALL(CrfNBest(a, 2).tokens)},
    {"Sum", CALL(Sum(a, axis))},
    {"Mean", CALL(Mean(a, axis))},
    {"Max", CALL(Max(a, axis))},
    {"Min", CALL(Min(a, axis))},
    {"Argmax", CALL(Argmax(a, axis))},
    {"Argmin", CALL(Argmin(a, axis))},
    {"LogSumExp", CALL(LogSumExp(a, axis))},
    {"Variance", CALL(Variance(a, axis))},
    {"EuclideanNorm", CALL(EuclideanNorm(a, axis))},
    {"UnitNormalize", CALL(UnitNormalize(a, axis))},
    {"CumulativeSum", CALL(CumulativeSum(a, axis))},
    {"Softmax", CALL(Softmax(a, axis))},
    {"LogSoftmax", CALL(LogSoftmax(a, axis))},
    {"TopK", CALL(TopK(a, 2, {.axis = axis}).values)},
    {"Sort", CALL(Sort(a, {.axis = axis}).values)},
    {"Flip", CALL(Flip(a, axis))},
    {"Concat", CALL(Concat({a, b}, axis))},
    {"Slice", CALL(Slice(a, 0, a.dim(axis) / 2, axis))},
    {"Slice.step", CALL(Slice(a, 0, a.dim(axis), axis, 2))},
};

Tensors ReadOperands(std::istream& line) {
  Tensors operands;
  for (int64_t kind = 0, length = 0, rank = 0; line >> kind >> length >> rank;) {
    std::vector<int64_t> shape(rank);
    for (int64_t& size : shape) line >> size;
    const Tensor like = Tensor::Zeros(shape);
    const Tensor values =
        kind == 0  ? RandomNormal(like)
        : kind < 0 ? RandomUniform(like) * 4 + 0.5
                   : Cast(RandomUniform(like) * 0.999 * static_cast<double>(kind), DType::kInt64);
    operands.push_back(length == 0 ? values
                                   : values.WithLoD(LoD::FromLengths(
                                         {std::vector<int64_t>(shape[0] / length, length)})));
  }
  return operands;
}

void Answer(std::istream& line) {
  std::string name;
  int axis = 0;
  double seconds = 0;
  line >> name >> axis >> seconds;
  const auto call = kCalls.at(name);
  const Tensors operands = ReadOperands(line);
  const Tensor result = call(operands, axis);
  const Tensor seed = Tensor::Full(result.shape(), 1, result.dtype());
  const auto with_gradient = [&] {
    Tape tape;
    Tensors watched = operands;
    for (Tensor& x : watched) x = x.dtype() == DType::kInt64 ? x : tape.Watch(x);
    tape.Backward(call(watched, axis), seed);
  };
  const bool has_gradient = result.dtype() != DType::kInt64 && !name.starts_with("Random") &&
                            name != "OneHot" && name != "CrfMarginals";
  std::cout << BestTime(seconds, [&] { call(operands, axis); }) << ' '
            << (has_gradient ? BestTime(seconds, with_gradient) : 0) << '\n';
}

}  // namespace
}  // namespace lode::benchmarks

int main() {
  try {
    lode::SetThreadCount(1);
    for (const lode::OpInfo& op : lode::RegisteredOps()) std::cout << op.name << ' ';
    std::cout << '\n';
    // Reading the input flushes the output.
    for (std::string text; std::getline(std::cin, text);) {
      std::istringstream line(text);
      lode::benchmarks::Answer(line);
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
