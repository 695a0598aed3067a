// The ops that look along a sequence: their sliding kernels, and their forward-mode rules.
#include <array>
#include <cmath>

#include "lode/autograd/tangent.h"
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using internal::Access;
using internal::FieldMap;
using internal::Op;
using Tensors = std::vector<Tensor>;

auto Draws(uint64_t seed) {
  return [random = Random(seed), i = 0](int64_t bound) mutable { return random.Below(i++, bound); };
}

Tensor Sequence(const Shape& shape, uint64_t seed, DType dtype = DType::kFloat32) {
  return RandomTensor(shape, seed, dtype).WithLoD(LoD::FromLengths({{shape[0]}}));
}

// Rows [begin, end) of `x`, with `fill` beyond its ends.
Tensor RowsOf(const Tensor& x, int64_t begin, int64_t end, double fill) {
  const int64_t before = std::max<int64_t>(-begin, 0);
  const auto outside = [&](int64_t n) {
    return Tensor::Full(x.shape().With(0, n), fill, x.dtype());
  };
  const Tensor all = Concat({outside(before), x.WithLoD({}), outside(std::abs(end))}, 0);
  return Slice(all, before + begin, before + end, 0);
}

// Computes the result for one sequence in random cuts, as a stream does, and compares its bits.
void ExpectSlides(const Op& op, const Tensors& operands, uint64_t seed) {
  const Tensor whole = internal::Run(op, operands)[0];
  std::vector<Shape> shapes;
  shapes.reserve(operands.size());
  for (const Tensor& operand : operands) shapes.push_back(operand.shape());
  const Reach reach = op.def().in_time(op.attributes(), shapes);
  ASSERT_EQ(reach.Count(operands[0].dim(0)), whole.dim(0));
  const Tensor out = Access::Zeros({whole.shape().With(0, whole.dim(0) + 1), whole.dtype()});
  auto draw = Draws(seed);
  for (int64_t first = 0, count = 0; first < whole.dim(0); first += count) {
    count = std::min(whole.dim(0) - first, 1 + draw(std::array{1, 9, 100}[draw(3)]));
    Tensors parts = operands;
    for (int i = 0; i < std::ssize(parts); ++i) {
      if (parts[i].lod().levels() == 0) continue;
      const bool all = reach.span == Reach::kAll;
      const int64_t begin = all ? 0 : first * reach.stride + reach.start;
      const int64_t end = all ? first + count : begin + (count - 1) * reach.stride + reach.span;
      const int64_t ahead = std::min(reach.ahead, whole.dim(0) - first - count);
      parts[i] = reach.current.Has(i) ? RowsOf(parts[i], first, first + count, 0)
                                      : RowsOf(parts[i], begin, end + ahead, reach.fill);
    }
    parts.push_back(Access::Alias(out, {whole.shape().With(0, count), whole.dtype()},
                                  (first + 1) * whole.shape().cols()));
    std::vector<internal::Operand> buffers;
    buffers.reserve(parts.size());
    for (const Tensor& part : parts) buffers.push_back(internal::Operand::Of(part));
    op.def().slide[static_cast<int>(operands[0].dtype())](
        op.attributes(), {op.name(), buffers.data(), static_cast<int>(operands.size()), 1}, first);
  }
  EXPECT_TRUE(SameBits(Slice(out, 1, out.dim(0), 0), whole));
}

TEST(Slide, GivesTheBitsOfAWholeConvolution) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(seed);
    auto draw = Draws(seed);
    FieldMap fields = {{"dilation", 1 + draw(4)}, {"stride", 1 + draw(3)}};
    if (seed % 4 == 1) fields["causal"] = true;
    if (seed % 4 == 2) fields["start"] = draw(9) - 6;
    if (seed % 4 == 3) fields["padding"] = draw(6);
    const int64_t size = 1 + draw(5);
    const int64_t length = 1 + draw(90);
    FieldMap windows = fields;
    windows.insert({{"size", size}, {"fill", int64_t{7}}});
    ExpectSlides(Op::Load("SequenceWindows", windows),
                 {Cast(9 * Sequence({length, 2}, seed), DType::kInt64)}, seed);

    const int64_t groups = std::array{1, 1, 3, 19}[draw(4)];
    const int64_t inputs = 1 + draw(2) * draw(17);
    const int64_t outputs = groups * (1 + draw(2) * draw(groups == 1 ? 120 : 5));
    const DType dtype = seed % 5 == 0 ? DType::kFloat64 : DType::kFloat32;
    fields["groups"] = groups;
    Tensors operands = {Sequence({length, groups * inputs}, 1, dtype),
                        RandomTensor({outputs, inputs, size}, 2, dtype)};
    if (draw(2) == 0) operands.push_back(RandomTensor({outputs}, 3, dtype));
    ExpectSlides(Op::Load("SequenceConv", fields), operands, seed);
  }
}

TEST(Slide, GivesTheBitsOfWholeCausalAttention) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    auto draw = Draws(seed);
    const int64_t kv_heads = 1 + draw(2);
    const int64_t heads = kv_heads * (1 + draw(2));
    const int64_t factors = seed % 7 == 0 ? 1 : 0;
    FieldMap fields = {
        {"causal", true}, {"heads", heads}, {"kv_heads", kv_heads}, {"factors", factors}};
    if (seed % 3 > 0) fields["window"] = 1 + draw(seed % 3 == 1 ? 8 : 150);
    if (seed % 4 == 2) fields["lookahead"] = 1 + draw(30);
    const DType dtype = seed % 5 == 0 ? DType::kFloat64 : DType::kFloat32;
    const int64_t length = seed == 1 ? 73 : 1 + draw(170);
    const int64_t width = 1 + draw(20);
    Tensors operands;
    for (const int64_t columns :
         {heads * width, kv_heads * width, kv_heads * (1 + draw(40)), heads * 3, kv_heads * 3}) {
      operands.push_back(Sequence({length, columns}, operands.size(), dtype));
    }
    operands.resize(3 + 2 * factors);
    ExpectSlides(Op::Load("Attention", fields), operands, seed);
  }
}

TEST(Slide, GivesTheBitsOfAWholeSpectrum) {
  for (const int64_t size : {1, 14, 40}) {
    const Op op = Op::Load("Spectrum", {{"size", size}, {"hop", int64_t{16}}});
    ExpectSlides(op, {Sequence({500}, size), RandomTensor({size}, 1)}, size);
  }
}

TEST(Slide, CarriesSumsAndPositionsOn) {
  for (const int64_t width : {1, 300}) {
    const Tensor x = Sequence({40, width}, 1);
    ExpectSlides(Op::Load("SequenceCumulativeSum", {}), {x}, 1);
    ExpectSlides(Op::Load("SequenceCumulativeSum", {}), {Cast(9 * x, DType::kInt64)}, 2);
    ExpectSlides(Op::Load("SequencePositions", {}), {x}, 3);
  }
}

// The result and its tangent; the queries' first and second derivatives; the other two gradients.
Tensors AttentionAndDerivatives(const Tensors& qkv, const AttentionOptions& options) {
  const auto f = [&](const Tensors& x) { return Attention(x[0], x[1], x[2], options); };
  const auto squared = [&](const Tensors& x) { return Pow(f(x), 2); };
  const Dual dual = Jvp(f, qkv, qkv);
  const Tensors gradients = Grad(squared, qkv);
  return {dual.value, dual.tangent, gradients[0], Hvp(f, qkv, qkv)[0], gradients[1], gradients[2]};
}

TEST(Attention, KeepsAnInfinityOrNanFromTheRowsThatDoNotSeeIt) {
  constexpr int64_t kLength = 170;
  for (uint64_t seed = 0; seed < 36; ++seed) {
    SCOPED_TRACE(seed);
    auto draw = Draws(seed);
    const DType dtype = seed % 5 == 0 ? DType::kFloat64 : DType::kFloat32;
    AttentionOptions options = {.heads = 2, .causal = true, .kv_heads = 1};
    if (seed % 2 == 1) options.window = 1 + draw(30);
    const int64_t width = seed % 4 == 0 ? 70 : 1 + draw(20);
    const Tensors clean = {Sequence({kLength, 2 * width}, 1, dtype),
                           Sequence({kLength, width}, 2, dtype),
                           Sequence({kLength, width}, 3, dtype)};
    const int64_t row = 1 + draw(kLength - 1);
    Tensors spoilt = clean;
    Tensor& operand = spoilt[seed % 3];
    std::vector<double> values = Values(operand);
    values[(row + 1) * operand.dim(1) - 1] = std::array{INFINITY, -INFINITY, NAN}[draw(3)];
    operand = Cast(Tensor::From<double>(values, operand.shape()), dtype).WithLoD(operand.lod());

    const Tensors expected = AttentionAndDerivatives(clean, options);
    const Tensors actual = AttentionAndDerivatives(spoilt, options);
    const int64_t reach = options.window.value_or(kLength);
    const auto same = [&](size_t i, int64_t begin, int64_t end) {
      return SameBits(Slice(actual[i], begin, end, 0), Slice(expected[i], begin, end, 0));
    };
    for (size_t i = 0; i < actual.size(); ++i) {
      // The rows that see the bad one also see earlier keys, whose gradients they spoil.
      EXPECT_TRUE(same(i, 0, i < 4 ? row : std::max<int64_t>(row + 1 - reach, 0))) << i;
      EXPECT_TRUE(same(i, std::min(row + reach, kLength), kLength)) << i;
    }
    EXPECT_FALSE(same(0, row, row + 1));

    const Tensor joined = Concat(spoilt);
    const auto model = [&](const Tensor& x) {
      const Tensors parts = Split(x, {2 * width, width, width});
      return Attention(parts[0], parts[1], parts[2], options);
    };
    const Tensor streamed = StreamSet(Compile(Parameters(), model, Concat(clean)), 1).Push(joined);
    for (const auto& [begin, end] :
         {std::pair<int64_t, int64_t>(0, row), {std::min(row + reach, kLength), kLength}})
      EXPECT_TRUE(SameBits(Slice(streamed, begin, end, 0), Slice(expected[0], begin, end, 0)));
  }
}

TEST(Attention, NamesWhatDoesNotFitItsWindowOrItsHeads) {
  const Tensor x = Sequence({3, 8}, 1);
  EXPECT_ERROR(Attention(x, x, x, {.window = 2}), "Attention", "window", ".causal = true");
  EXPECT_ERROR(Attention(x, x, x, {.causal = true, .window = 0}), "Attention", "window is 0");
  EXPECT_ERROR(Attention(x, x, x, {.heads = 4, .kv_heads = 3}), "kv_heads, 3", "4 heads");
  EXPECT_ERROR(Attention(x, x, x, {.heads = 4, .kv_heads = 2}), "Attention", "same width");
  EXPECT_ERROR(Attention(x, Slice(x, 0, 4), x, {.heads = 4}), "Attention", "give kv_heads");
  EXPECT_ERROR(Attention(x, x, x, {.lookahead = 2}), "Attention", ".causal = true");
  EXPECT_ERROR(Attention(x, x, x, {.causal = true, .lookahead = -1}), "lookahead is -1");
  EXPECT_ERROR(Attention(x, x, x, {.heads = 2, .slopes = Tensor::Zeros({3})}), "slopes", "[2]");
  EXPECT_ERROR(Attention(x, x, x, {.relative_bias = Tensor::Zeros({1, 4})}), "[1, 2 r + 1]");
  EXPECT_ERROR(Attention(SequencePool(x, Pool::kSum), x, x, {.slopes = Tensor::Zeros({1})}),
               "a bias", "positions");
}

// Checks the tangent of `op` by differences, and then the gradient of that tangent.
void ExpectTangent(const Op& op, const Tensors& operands) {
  const auto tangent = [&](const Tensors& at, internal::Tensors directions) {
    internal::RunWithTangents(op, at, directions);
    return directions[0];
  };
  const auto count = static_cast<int>(operands.size());
  // Each float operand alone, and then all of them.
  for (int only = 0; only <= count; ++only) {
    internal::Tensors directions(count);
    Tensors ahead = operands;
    Tensors behind = operands;
    for (int i = 0; i < count; ++i) {
      if (operands[i].dtype() == DType::kInt64 || (i != only && only < count)) continue;
      directions[i] = Sin(3 * operands[i]);
      ahead[i] = operands[i] + 1e-6 * directions[i];
      behind[i] = operands[i] - 1e-6 * directions[i];
    }
    if (only < count && !directions[only].defined()) continue;
    EXPECT_TRUE(Near(tangent(operands, directions),
                     (internal::Run(op, ahead)[0] - internal::Run(op, behind)[0]) / 2e-6, 1e-6))
        << only;
    if (only < count) continue;
    const GradientCheck check =
        CheckGradient([&](const Tensors& at) { return tangent(at, directions); }, operands);
    EXPECT_TRUE(check) << check.message;
  }
}

TEST(Tangent, OfConvolutionsAndAttentionMatchDifferences) {
  uint64_t seed = 0;
  const auto weights = [&](const Shape& shape) {
    return RandomTensor(shape, ++seed, DType::kFloat64);
  };
  const auto rows = [&](int64_t width) {
    return weights({7, width}).WithLoD(LoD::FromLengths({{5, 0, 2}}));
  };
  ExpectTangent(Op::Load("SequenceConv", {{"stride", int64_t{2}}, {"groups", int64_t{2}}}),
                {rows(4), weights({6, 2, 3}), weights({6})});
  ExpectTangent(Op::Load("ConvolveWindows", {}), {weights({3, 2, 4}), weights({2, 4})});
  ExpectTangent(Op::Load("Attention", {{"heads", int64_t{2}}}), {rows(4), rows(4), rows(2)});
  const Op all = Op::Load("Attention", {{"heads", int64_t{4}},
                                        {"kv_heads", int64_t{2}},
                                        {"causal", true},
                                        {"window", int64_t{3}},
                                        {"dropout", 0.3},
                                        {"factors", int64_t{1}}});
  ExpectTangent(all, {rows(8), rows(4), rows(6), rows(4), rows(2), Tensor::From<int64_t>({5}, {})});
}

}  // namespace
}  // namespace lode::testing
