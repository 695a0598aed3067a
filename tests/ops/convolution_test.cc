// Strides, groups and padding: random convolutions against the definition, and misuse.
#include <array>

#include "lode/lode.h"
#include "tests/ops/cases.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;

// The definition, with each window's rows taken by index, and one product for each group.
Tensor Defined(const Tensor& x, const Tensor& weight, const Tensor& bias, const WindowOptions& o) {
  const int64_t size = weight.dim(2);
  const int64_t span = (size - 1) * o.dilation;
  const int64_t before = o.padding  ? *o.padding
                         : o.start  ? -*o.start
                         : o.causal ? span
                                    : size / 2 * o.dilation;
  const int64_t after = o.padding.value_or(span - before);
  std::vector<int64_t> rows;
  std::vector<int64_t> lengths;
  int64_t offset = 0;
  for (const int64_t n : x.lod().Lengths(-1)) {
    lengths.push_back(0);
    for (int64_t first = -before; n > 0 && first + span < n + after; first += o.stride) {
      ++lengths.back();
      for (int64_t r = first; r <= first + span; r += o.dilation)
        rows.push_back(r >= 0 && r < n ? offset + r : x.dim(0));
    }
    offset += n;
  }
  const Tensor padded = Concat({x.WithLoD({}), Tensor::Zeros({1, x.dim(1)}, x.dtype())}, 0);
  const Tensor windows =
      Transpose(Gather(padded, Reshape(Tensor::From<int64_t>(rows), {rows.size() / size, size})));
  Tensors parts = Split(Reshape(windows, {-1, x.dim(1) * size}), o.groups);
  const Tensors weights = Split(Reshape(weight, {weight.dim(0), -1}), o.groups, 0);
  for (int64_t g = 0; g < o.groups; ++g) parts[g] = Affine(parts[g], weights[g]);
  return (Concat(parts) + bias).WithLoD(x.lod().Outer(-1).Nest(LoD::FromLengths({lengths})));
}

TEST(SequenceConv, FollowsTheDefinitionForRandomOptions) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    auto draw = [random = Random(seed), i = 0](int64_t bound) mutable {
      return random.Below(i++, bound);
    };
    WindowOptions options = {.dilation = 1 + draw(3), .stride = 1 + draw(3)};
    options.groups = std::array{1, 2, 3, 17, 35}[draw(5)];
    if (seed % 4 == 1) options.causal = true;
    if (seed % 4 == 2) options.start = draw(9) - 6;
    if (seed % 4 == 3) options.padding = draw(6);
    const int64_t inputs = 1 + draw(2) * draw(3);
    const int64_t outputs = options.groups * (1 + draw(2) * draw(5));
    const int levels = 1 + static_cast<int>(draw(2));
    const LoD lod = RandomLoD(levels, draw(6), levels == 1 && seed % 3 == 0 ? 200 : 9, seed);
    const DType dtype = seed % 5 < 2 ? DType::kFloat32 : DType::kFloat64;
    const Tensors operands = {
        RandomTensor({lod.rows(), options.groups * inputs}, 1, dtype).WithLoD(lod),
        RandomTensor({outputs, inputs, 1 + draw(12)}, 2, dtype), RandomTensor({outputs}, 3, dtype)};
    const Tensors actual = ValueAndGradients(
        [&](const Tensors& t) { return SequenceConv(t[0], t[1], t[2], options); }, operands);
    const Tensors expected = ValueAndGradients(
        [&](const Tensors& t) { return Defined(t[0], t[1], t[2], options); }, operands);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(Near(actual[i], expected[i], dtype == DType::kFloat32 ? 2e-4 : 1e-11)) << i;
  }
}

// Here whole chunks of windows meet no padding, and the weights' gradient has many blocks and
// parts.
TEST(SequenceConv, FollowsTheDefinitionOnLongSequences) {
  const LoD lod = LoD::FromLengths({{1100, 0, 3, 900}});
  for (const WindowOptions& options :
       {WindowOptions{.causal = true, .dilation = 70}, WindowOptions{.dilation = 2, .stride = 2},
        WindowOptions{.groups = 50, .padding = 4}}) {
    const Tensors operands = {RandomTensor({lod.rows(), 50}, 1).WithLoD(lod),
                              RandomTensor({50, 50 / options.groups, 3}, 2), RandomTensor({50}, 3)};
    const auto compute = [&] {
      return ValueAndGradients(
          [&](const Tensors& t) { return SequenceConv(t[0], t[1], t[2], options); }, operands);
    };
    const Tensors actual = compute();
    const Tensors expected = ValueAndGradients(
        [&](const Tensors& t) { return Defined(t[0], t[1], t[2], options); }, operands);
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(Near(actual[i], expected[i], 1e-3)) << i;
    EXPECT_TRUE(SameBitsOnAnyThreadCount(compute));
  }
}

TEST(SequenceWindows, TakeAStrideAndPadding) {
  const Tensor ids = Ragged<int64_t>({{1, 2, 3, 4, 5}, {}, {6}});
  EXPECT_TRUE(
      Holds(SequenceWindows(ids, 2, {.causal = true, .stride = 2}), {0, 1, 2, 3, 4, 5, 0, 6}));
  const Tensor whole = SequenceWindows(ids, 3, {.stride = 2, .padding = 0});
  EXPECT_TRUE(Holds(whole, {1, 2, 3, 3, 4, 5}));
  EXPECT_EQ(whole.lod(), LoD::FromLengths({{2, 0, 0}}));
  EXPECT_EQ(SequenceWindows(ids, 1, {.padding = 2}).lod(), LoD::FromLengths({{9, 0, 5}}));
  EXPECT_ERROR(SequenceWindows(ids, 2, {.groups = 2}), "SequenceWindows", "groups");
}

TEST(SequenceConv, NamesWhatDoesNotFit) {
  const Tensor x = Tensor::Zeros({3, 4}).WithLoD(LoD::FromLengths({{3}}));
  const Tensor w = Tensor::Zeros({4, 1, 3});
  EXPECT_ERROR(SequenceConv(x, w), "SequenceConv", "[3, 4]", "[4, 1, 3]", "groups is 1");
  EXPECT_ERROR(SequenceConv(x, w, {}, {.groups = 0}), "SequenceConv", "groups is 0");
  EXPECT_ERROR(SequenceConv(x, Tensor::Zeros({3, 2, 1}), {}, {.groups = 2}), "[3, 2, 1]",
               "2 groups");
  EXPECT_ERROR(SequenceConv(x, Tensor::Zeros({0, 1, 3}), {}, {.groups = 4}), "[0, 1, 3]", "empty");
  EXPECT_ERROR(SequenceConv(x, w, Tensor::Zeros({2}), {.groups = 4}), "SequenceConv", "bias",
               "[2]");
  EXPECT_ERROR(SequenceConv(x, Cast(w, DType::kFloat64), {}, {.groups = 4}), "SequenceConv",
               "float64");
  EXPECT_ERROR(SequenceConv(x, w, {}, {.stride = 0, .groups = 4}), "SequenceConv", "stride is 0");
  EXPECT_ERROR(SequenceConv(x, w, {}, {.groups = 4, .padding = -1}), "SequenceConv",
               "padding is -1");
  EXPECT_ERROR(SequenceConv(x, w, {}, {.causal = true, .groups = 4, .padding = 1}), "SequenceConv",
               "causal", "padding");
  EXPECT_ERROR(SequenceConv(x, Tensor::Zeros({1, 4, 3}), {}, {.stride = 0}), "SequenceConv",
               "stride is 0");
}

TEST(SequenceConv, MakesNoCopyOfDepthwiseWindows) {
  const Tensor values = RandomTensor({2000, 64}, 1).WithLoD(LoD::FromLengths({{2000}}));
  TrimMemoryPool();
  const int64_t before = GetMemoryUse().in_use;
  Tape tape;
  const Tensor weight = tape.Watch(RandomTensor({64, 1, 31}, 2));
  tape.Backward(Sum(SequenceConv(tape.Watch(values), weight, {}, {.groups = 64})));
  EXPECT_LT(GetMemoryUse().peak - before, 5 * values.size() * 4);
}

}  // namespace
}  // namespace lode::testing
