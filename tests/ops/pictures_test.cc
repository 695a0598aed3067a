// Convolutions and poolings of random shapes against their definitions; and what they refuse.
#include <array>
#include <cmath>
#include <limits>

#include "lode/lode.h"
#include "tests/ops/cases.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;

// A convolution, and pictures that it takes to `results`.
struct DrawnConvolution {
  explicit DrawnConvolution(uint64_t seed) : random(seed) {
    options = {false,
               {1 + Below(3), 1 + Below(3)},
               {1 + Below(2), 1 + Below(3)},
               1 + Below(2) * Below(18),
               {Below(4), Below(3)}};
    inputs = 1 + Below(Below(2) == 0 ? 3 : 24 / options.groups + 1);
    outputs = 1 + Below(Below(2) == 0 ? 3 : 40 / options.groups + 1);
    height = (size.height - 1) * options.dilation.height + 1 + Below(Below(2) == 0 ? 2 : 12);
    lod = LoD::FromLengths({{Below(30), 0, 1, Below(5), Below(200 / height)}});
  }
  int64_t Below(int64_t bound) { return random.Below(draws++, bound); }

  Tensor Cells(const LoD& rows, int64_t cells, int64_t channels) {
    return RandomTensor({rows.rows(), cells, channels * options.groups}, draws++, DType::kFloat64)
        .WithLoD(rows);
  }
  Tensor Weight() {
    return RandomTensor({outputs * options.groups, inputs, size.time, size.height}, draws++,
                        DType::kFloat64);
  }

  // For each tap, the cell that each of `results` reads there, or one past the last for padding.
  std::vector<Tensor> Reads(const LoD& cells, int64_t cells_in_row, const Tensor& results) const {
    std::vector<Tensor> all;
    for (int64_t tap = 0; tap < size.time * size.height; ++tap) {
      std::vector<int64_t> read;
      for (int64_t s = 0; s < cells.sequences(0); ++s) {
        for (int64_t i = 0; i < results.lod().Lengths(0)[s] * results.dim(1); ++i) {
          const int64_t t = i / results.dim(1) * options.stride.time - options.padding.time +
                            tap / size.height * options.dilation.time;
          const int64_t h = i % results.dim(1) * options.stride.height - options.padding.height +
                            tap % size.height * options.dilation.height;
          const bool inside = t >= 0 && t < cells.Lengths(0)[s] && h >= 0 && h < cells_in_row;
          read.push_back(inside ? (cells.Offsets(0)[s] + t) * cells_in_row + h
                                : cells.rows() * cells_in_row);
        }
      }
      all.push_back(Tensor::From<int64_t>(read));
    }
    return all;
  }

  // What those cells of `x` hold, as [results, channels, taps].
  Tensor Windows(const Tensor& x, const Tensor& results, double fill) const {
    const Tensor cells =
        Pad(Reshape(x.WithLoD({}), {-1, x.dim(2)}), 0, 1, {.axis = 0, .value = fill});
    Tensors taps;
    for (const Tensor& read : Reads(x.lod(), x.dim(1), results))
      taps.push_back(Gather(cells, read));
    return Stack(taps, 2);
  }

  // The convolution of `x`, with the shape of `results`.
  Tensor ByDefinition(const Tensor& x, const Tensor& weight, const Tensor& results) const {
    const int64_t depth = weight.shape().cols();
    const Tensor sums =
        Einsum("ngd,god->ngo", Reshape(Windows(x, results, 0), {-1, options.groups, depth}),
               Reshape(weight, {options.groups, outputs, depth}));
    return Reshape(sums, results.shape()).WithLoD(results.lod());
  }

  Random random;
  uint64_t draws = 0;
  Size2d size = {1 + Below(4), 1 + Below(4)};
  Window2dOptions options;
  int64_t inputs, outputs;  // Of one group.
  int64_t height;
  LoD lod;
};

TEST(Pictures, ConvolveByTheDefinition) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    DrawnConvolution drawn(seed);
    const Tensors operands = {drawn.Cells(drawn.lod, drawn.height, drawn.inputs), drawn.Weight()};
    const Tensors actual = ValueAndGradients(
        [&](const Tensors& v) { return SequenceConv2d(v[0], v[1], {}, drawn.options); }, operands);
    const auto defined = [&](const Tensors& v) {
      return drawn.ByDefinition(v[0], v[1], actual[0]);
    };
    ExpectNear(actual, ValueAndGradients(defined, operands), 1e-9);
  }
}

// The transpose is the gradient by the picture.
TEST(Pictures, AreSpreadByTheTransposeOfThatDefinition) {
  for (uint64_t seed = 100; seed < 160; ++seed) {
    SCOPED_TRACE(seed);
    DrawnConvolution drawn(seed);
    const auto& [causal, stride, dilation, groups, padding] = drawn.options;
    const TransposedOptions<Size2d> options = {
        stride, dilation, groups, padding, {drawn.Below(stride.time), drawn.Below(stride.height)}};
    const Tensors operands = {drawn.Cells(drawn.lod, 5 + drawn.Below(3), drawn.outputs),
                              drawn.Weight()};
    const Tensors actual = ValueAndGradients(
        [&](const Tensors& v) { return SequenceConvTransposed2d(v[0], v[1], {}, options); },
        operands);
    const Tensor seeds = Tensor::From<double>(Formula(actual[0].size(), 0), actual[0].shape());
    Tape tape;
    const Tensor picture = tape.Watch(seeds.WithLoD(actual[0].lod()));
    const Tensor weight = tape.Watch(operands[1]);
    const Tensor results = drawn.ByDefinition(picture, weight, operands[0]);
    const Gradients gradients = tape.Backward(results, operands[0]);
    ExpectNear(actual, {gradients[picture], results, gradients[weight]}, 1e-9);
  }
}

TEST(Pictures, ArePooledByTheDefinition) {
  for (uint64_t seed = 200; seed < 240; ++seed) {
    SCOPED_TRACE(seed);
    DrawnConvolution drawn(seed);
    Window2dOptions& own = drawn.options;
    own.padding = {std::min(own.padding.time, drawn.size.time / 2),
                   std::min(own.padding.height, drawn.size.height / 2)};
    // Whole numbers make ties.
    const Tensors x = {Round(drawn.Cells(drawn.lod, drawn.height, drawn.inputs))};
    const Tensors actual = ValueAndGradients(
        [&](const Tensors& v) {
          return Maximum(
              MaxPool2d(v[0], drawn.size, {false, own.stride, own.dilation, own.padding}), -9);
        },
        x);
    const auto defined = [&](const Tensors& v) {
      return Reshape(Max(drawn.Windows(v[0], actual[0], -9), 2), actual[0].shape())
          .WithLoD(actual[0].lod());
    };
    ExpectNear(actual, ValueAndGradients(defined, x), 1e-12);
  }
}

TEST(Pictures, LetTheFirstNaNWinAPooling) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  Tape tape;
  const Tensor x = tape.Watch(Ragged<float>({{1, nan, nan, 9}}));
  const Tensor y = MaxPool1d(x, 4);
  EXPECT_TRUE(std::isnan(y.Item<float>()));
  EXPECT_TRUE(Holds(tape.Backward(y, Tensor::Full({1}, 1))[x], {0, 1, 0, 0}));
}

TEST(Pictures, AreConvolvedInTheWeightsPrecision) {
  const LoD lod = LoD::FromLengths({{40, 0, 9}});
  const Tensor x = RandomTensor({49, 6, 48}, 1).WithLoD(lod);
  const Tensor weight = RandomTensor({48, 24, 3, 2}, 2) / 12;
  const Tensor bias = RandomTensor({48}, 3);
  for (const bool transposed : {false, true}) {
    const auto in = [&](Precision precision) {
      return [=](const Tensors& v) {
        const Tensor own = WithPrecision(v[1], precision);
        return transposed
                   ? SequenceConvTransposed2d(v[0], own, v[2],
                                              {.stride = 2, .groups = 2, .padding = 1})
                   : SequenceConv2d(v[0], own, v[2], {.stride = {1, 2}, .groups = 2, .padding = 1});
      };
    };
    const Tensors exact = ValueAndGradients(in(Precision::kFloat32), {x, weight, bias});
    for (const Precision precision : {Precision::kBfloat16, Precision::kInt8}) {
      const auto rounded = [&] { return ValueAndGradients(in(precision), {x, weight, bias}); };
      const Tensors all = rounded();
      for (size_t i = 0; i < 3; ++i) {
        const double error =
            Values(Sqrt(Sum(Pow(all[i] - exact[i], 2)) / Sum(Pow(exact[i], 2))))[0];
        EXPECT_GT(error, 1e-4) << i;
        EXPECT_LT(error, 0.02) << i;
      }
      EXPECT_TRUE(SameBitsOnAnyThreadCount(rounded));
      const Function model = Compile(
          Parameters(), [&](const Tensor& rows) { return in(precision)({rows, weight, bias}); }, x);
      StreamSet set(model, 3);
      const Tensor first = set.Push(x);
      EXPECT_TRUE(SameBits(SequenceConcat({first, set.Finish(0), set.Finish(2)}), all[0]));
    }
  }
}

TEST(Pictures, RefuseShapesThatDoNotFit) {
  const Tensor x = RandomTensor({5, 4, 2}, 1).WithLoD(LoD::FromLengths({{5}}));
  const Tensor weight = Tensor::Zeros({2, 2, 3, 3});
  EXPECT_ERROR(SequenceConv2d(Transpose(x), weight), "SequenceConv2d", "[N, height, inputs]",
               "[5, 2, 4]");
  EXPECT_ERROR(SequenceConv2d(x.WithLoD({}), weight), "no LoD");
  EXPECT_ERROR(SequenceConv2d(x, weight, {}, {.dilation = 2}), "does not fit the height 4");
  EXPECT_ERROR(SequenceConv2d(x, weight, {}, {.causal = true, .padding = 1}), "padding in time");
  EXPECT_ERROR(SequenceConvTransposed2d(x, weight, {}, {.padding = 3}), "nothing of the height");
  EXPECT_ERROR(SequenceConvTransposed2d(x, weight, {}, {.output_padding = 1}), "output padding");
  EXPECT_ERROR(MaxPool2d(x, 3, {.padding = 2}), "MaxPool2d", "twice its padding");
  EXPECT_ERROR(MeanPool2d(Sum(x, 2), 2), "MeanPool2d", "[N, height, channels]");
  EXPECT_ERROR(Pad(x, 4, 0, {.mode = PadMode::kReflect}), "Pad", "too few positions");
  EXPECT_ERROR(Pad(x, -3, -2), "Pad", "cannot cut");
  EXPECT_ERROR(Pad(x, 1, 1, {.axis = 0}), "Pad", "SequenceExtend");
  EXPECT_ERROR(SequenceExtend(Ragged<int64_t>({{1}}), 1, 0, {.value = 0.5}), "0.5", "int64");
}

TEST(Extending, FillsAnEmptySequenceOnlyWithAConstant) {
  const Tensor ids = Ragged<int64_t>({{1, 2, 3}, {}, {4}});
  const Tensor started = SequenceExtend(ids, 1, 0, {.value = 9});
  EXPECT_TRUE(Holds(started, {9, 1, 2, 3, 9, 9, 4}));
  EXPECT_EQ(started.lod(), LoD::FromLengths({{4, 1, 2}}));
  const Tensor mirrored = SequenceExtend(ids, 3, 1, {.mode = PadMode::kReflect});
  EXPECT_TRUE(Holds(mirrored, {2, 3, 2, 1, 2, 3, 2, 4, 4, 4, 4, 4}));
  EXPECT_EQ(mirrored.lod(), LoD::FromLengths({{7, 0, 5}}));
}

TEST(MaxPool1d, HasNoSlopeInAWindowOfPaddingAlone) {
  const Tensor x = Ragged<float>({{5}});
  const auto pool = [](const Tensor& y) { return MaxPool1d(y, 2, {.dilation = 2, .padding = 1}); };
  EXPECT_TRUE(Holds(Jvp(pool, x, x).tangent, {0}));
  EXPECT_TRUE(Holds(Grad(pool, x), {0}));
}

}  // namespace
}  // namespace lode::testing
