// Products in bfloat16 and in int8, against the arithmetic that the manual defines.
#include <cmath>
#include <csignal>
#include <limits>

#include "lode/framework/float_mode.h"
#include "lode/lode.h"
#include "lode/ops/simd/rounded/processor.h"
#include "lode/ops/simd/rounded/product.h"
#include "tests/ops/cases.h"
#include "tests/ops/engines.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

namespace simd = internal::simd;
using enum Precision;

float ToBfloat16(float value) {
  if (!std::isnormal(value)) return std::isfinite(value) ? std::copysign(0.0F, value) : value;
  int exponent = 0;
  const double fraction = std::frexp(static_cast<double>(value), &exponent);
  return static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(fraction, 8)), exponent - 8));
}

Tensor InBfloat16(const Tensor& x) {
  return Tensor::Generate<float>(x.shape(),
                                 [&](absl::Span<float> out) {
                                   std::ranges::transform(x.data<float>(), out.begin(), ToBfloat16);
                                 })
      .WithLoD(x.lod());
}

// The rows of a matrix in int8.
struct Int8Rows {
  explicit Int8Rows(const Tensor& x) : scales(x.dim(0)), numbers(x.size()) {
    const int64_t cols = x.dim(1);
    for (int64_t r = 0; r < x.dim(0); ++r) {
      const absl::Span<const float> row = x.data<float>().subspan(r * cols, cols);
      for (const float value : row) scales[r] = std::max(scales[r], std::abs(value));
      scales[r] /= 127;
      for (int64_t c = 0; c < cols && scales[r] > 0; ++c)
        numbers[r * cols + c] = std::nearbyint(row[c] * (1 / scales[r]));
    }
  }

  std::vector<float> scales;
  std::vector<float> numbers;
};

Tensor InInt8(const Tensor& x) {
  const Int8Rows rows(x);
  return Tensor::From<float>(rows.numbers, x.shape()) *
         Tensor::From<float>(rows.scales, {x.dim(0), 1});
}

// start + x transpose(w), as defined. `start` is a bias, or undefined.
Tensor Defined(Precision precision, const Tensor& x, const Tensor& w, const Tensor& start = {}) {
  const internal::FloatMode mode;
  const int64_t depth = x.dim(1);
  const bool int8 = precision == kInt8;
  const Int8Rows left(x), right(w);
  const Tensor rounded_x = InBfloat16(x), rounded_w = InBfloat16(w);
  return Tensor::Generate<float>({x.dim(0), w.dim(0)}, [&](absl::Span<float> out) {
    for (int64_t at = 0; at < std::ssize(out); ++at) {
      const int64_t i = at / w.dim(0), j = at % w.dim(0);
      const float* a = (int8 ? left.numbers.data() : rounded_x.data<float>().data()) + i * depth;
      const float* b = (int8 ? right.numbers.data() : rounded_w.data<float>().data()) + j * depth;
      float total = start.defined() ? start.data<float>()[j] : 0;
      double exact = 0;
      for (int64_t k = 0; int8 && k < depth; ++k) exact += a[k] * b[k];
      if (int8) total += static_cast<float>(exact) * (left.scales[i] * right.scales[j]);
      for (int64_t first = 0; !int8 && first < depth; first += 32) {
        float chains[2] = {0, 0};
        for (int64_t k = first; k < first + 32 && k < depth; ++k)
          chains[k % 2] = std::fma(a[k], b[k], chains[k % 2]);
        total += chains[0] + chains[1];
      }
      out[at] = total;
    }
  });
}

// NaNs differ from one processor to another.
::testing::AssertionResult SameNumbers(const Tensor& a, const Tensor& b) {
  const auto canonical = [](const Tensor& x) { return Where(Equal(x, x), x, 12345); };
  return SameBits(canonical(a), canonical(b));
}

Tensor AffineIn(Precision precision, const Tensor& x, const Tensor& w, const Tensor& bias = {}) {
  return Affine(x, WithPrecision(w, precision), bias);
}

// Rows, inputs and outputs that leave a part of every tile, line and block.
const std::vector<std::array<int64_t, 3>> kProductSizes = {
    {1, 17, 17},  {1, 70, 300}, {1, 1100, 33}, {2, 33, 150},  {3, 64, 64},  {4, 18, 47},
    {5, 31, 129}, {7, 96, 32},  {19, 45, 50},  {115, 35, 21}, {9, 600, 20}, {70, 19, 530}};

TEST(Precision, ProductsHaveTheDefinedBitsOnEveryEngine) {
  for (const Precision precision : {kBfloat16, kInt8}) {
    for (const auto& [rows, inputs, outputs] : kProductSizes) {
      SCOPED_TRACE(internal::Text(precision, ' ', Shape{rows, inputs, outputs}));
      const Tensor x = RandomTensor({rows, inputs}, 1) * Exp(RandomTensor({rows, inputs}, 2));
      const Tensor w = RandomTensor({outputs, inputs}, 3);
      const Tensor bias = RandomTensor({outputs}, 4);
      const Tensor biased = Defined(precision, x, w, bias);
      const Tensor plain = Defined(precision, x, w);
      ForEachEngine(precision, [&](bool /*has_fma*/) {
        EXPECT_TRUE(SameBits(AffineIn(precision, x, w, bias), biased));
        EXPECT_TRUE(SameBits(MatMul(x, WithPrecision(Transpose(w), precision)), plain));
      });
    }
  }
  EXPECT_TRUE(!HasAvx512Dots() || simd::EnginesOf(kInt8)[0]->usable() ||
              AmxEmulator::products() > 0);
}

TEST(Precision, LargeProductsHaveThemOnAnyThreadCount) {
  for (const Precision precision : {kBfloat16, kInt8}) {
    const Tensor x = RandomTensor({700, 1030}, 1);
    const Tensor w = RandomTensor({450, 1030}, 2);
    const Tensor picks = Tensor::From<int64_t>({0, 47, 48, 255, 383, 384, 699});
    EXPECT_TRUE(SameBits(Gather(AffineIn(precision, x, w), picks),
                         Defined(precision, Gather(x, picks), w)));
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
      return ValueAndGradients([&](const auto& in) { return AffineIn(precision, in[0], in[1]); },
                               {x, w});
    }));
  }
}

TEST(Precision, Bfloat16GradientsAreSuchProductsToo) {
  for (const auto& [rows, inputs, outputs] : kProductSizes) {
    SCOPED_TRACE((Shape{rows, inputs, outputs}));
    const Tensor dy = RandomTensor({rows, outputs}, 3);
    const Tensor values = RandomTensor({rows, inputs}, 1);
    const Parameter w("w", RandomTensor({outputs, inputs}, 2));
    const Tensor dx = Defined(kBfloat16, dy, Transpose(w));
    const Tensor dw = Defined(kBfloat16, Transpose(dy), Transpose(values));
    w.SetPrecision(kBfloat16);
    ForEachEngine(kBfloat16, [&](bool /*has_fma*/) {
      Tape tape;
      const Tensor x = tape.Watch(values);
      const Gradients gradients = tape.Backward(Affine(x, w), dy);
      EXPECT_TRUE(SameBits(gradients[x], dx));
      EXPECT_TRUE(SameBits(gradients[w], dw));
    });
  }
}

TEST(Precision, Int8GradientsPassStraightThroughTheRounding) {
  const Tensor x = RandomTensor({23, 40}, 1);
  const Tensor w = RandomTensor({30, 40}, 2) * Exp(RandomTensor({30, 1}, 3));
  const auto through = [](const Tensor& own) { return own + Detach(InInt8(Detach(own)) - own); };
  const std::vector<Tensor> expected = ValueAndGradients(
      [&](const auto& in) { return Affine(through(in[0]), through(in[1])); }, {x, w});
  ExpectNear(
      ValueAndGradients([](const auto& in) { return AffineIn(kInt8, in[0], in[1]); }, {x, w}),
      expected, 1e-4);
  const auto by_columns = [](const auto& in) {
    return MatMul(in[0], Transpose(WithPrecision(in[1], kInt8)));
  };
  ExpectNear(ValueAndGradients(by_columns, {x, w}), expected, 1e-4);
}

TEST(Precision, Bfloat16KeepsItsBitsAtTiesUnderflowAndOverflow) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> values(10 * 40);
  std::ranges::copy(RandomTensor({10, 40}, 1).data<float>(), values.begin());
  for (int k = 0; k < 40; ++k) {
    values[k] = 1 + static_cast<float>(2 * k + 1) / 256;  // Ties.
    values[40 + k] *= 0x1p-124F;
    values[80 + k] *= 0x1p126F;
    values[120 + k] = std::bit_cast<float>(0x007F'FFFF - k);  // They would round up to normal ones.
  }
  values[160] = kInfinity;
  values[239] = std::bit_cast<float>(0x7FFF'FFFF);  // A NaN that would round to zero.
  values[240] = std::numeric_limits<float>::max();
  const Tensor x = Tensor::From<float>(values, {10, 40});
  const Tensor w = RandomTensor({20, 40}, 2);
  const Tensor expected = Defined(kBfloat16, x, w);
  ForEachEngine(kBfloat16, [&](bool has_fma) {
    if (!has_fma) return;
    EXPECT_TRUE(SameNumbers(AffineIn(kBfloat16, x, w), expected));
    const Tensor tall = Concat({x, x}, 0);
    EXPECT_TRUE(SameNumbers(Slice(Transpose(AffineIn(kBfloat16, w, tall)), 0, 10, 0), expected));
  });
}

TEST(Precision, Int8NeitherSaturatesNorHidesWhatIsNotFinite) {
  const Tensor signs = Tensor::From<float>({1, -1, 0, 1e-38F, NAN, INFINITY}, {6, 1});
  const Tensor x = signs + Tensor::Zeros({6, 1000});
  const Tensor w = Tensor::Full({20, 1000}, -1);
  ForEachEngine(kInt8, [&](bool /*has_fma*/) {
    const Tensor y = AffineIn(kInt8, x, w);
    EXPECT_TRUE(Holds(Mean(Slice(y, 0, 4, 0), 1), {-1000, 1000, 0, 0}));
    EXPECT_TRUE(std::ranges::all_of(Values(Slice(y, 4, 6, 0)), [](double v) { return v != v; }));
    const Tensor back = AffineIn(kInt8, w, Concat({x, x, x}, 0));
    EXPECT_TRUE(SameNumbers(Slice(back, 0, 6), Transpose(y)));
  });
}

TEST(Precision, NarrowWeightsStayFloat32) {
  for (const Precision precision : {kBfloat16, kInt8}) {
    for (const Shape& shape : {Shape{16, 100}, Shape{100, 16}}) {
      const Tensor x = RandomTensor({50, shape[1]}, 1);
      const Tensor w = RandomTensor(shape, 2);
      EXPECT_TRUE(SameBits(AffineIn(precision, x, w), Affine(x, w)));
    }
    EXPECT_EQ(AffineIn(precision, Tensor::Zeros({0, 20}), Tensor::Zeros({30, 20})).shape(),
              (Shape{0, 30}));
  }
}

TEST(Precision, FollowsAWeightThatIsOnlyRearranged) {
  const Tensor x = RandomTensor({5, 24}, 1);
  const Tensor values = RandomTensor({40, 24}, 2);
  for (const Precision precision : {kBfloat16, kInt8}) {
    const Parameter w("w", values);
    const Tensor before = w;
    w.SetPrecision(precision);
    const Tensor expected = Defined(precision, x, values);
    EXPECT_TRUE(SameBits(MatMul(x, Transpose(w)), expected));
    EXPECT_TRUE(SameBits(Einsum("bi,oi->bo", x, w), expected));
    EXPECT_TRUE(SameBits(Affine(x, Concat(Split(w, 2), 1)), expected));
    EXPECT_TRUE(SameBits(Affine(x, Slice(w, 3, 33, 0)), Slice(expected, 3, 33)));
    const Tensor heads = Transpose(Reshape(w, {2, 20, 24}), 1, 2);
    EXPECT_TRUE(SameBits(Reshape(MatMul(Reshape(Concat({x, x}), {5, 2, 1, 24}), heads), {5, 40}),
                         expected));

    const Tensor exact = Affine(x, values);
    EXPECT_FALSE(SameBits(expected, exact));
    EXPECT_TRUE(SameBits(Affine(x, before), exact));
    EXPECT_TRUE(SameBits(Affine(x, w * 1), exact));
    EXPECT_TRUE(SameBits(Affine(x, Parameter("copy", w)), exact));
    w.Assign(values);
    EXPECT_TRUE(SameBits(Affine(x, w), expected));
    EXPECT_TRUE(SameBits(Affine(x, values), exact));
    w.SetPrecision(kFloat32);
    EXPECT_TRUE(SameBits(Affine(x, w), exact));
  }
}

TEST(Precision, IsRefusedForFloat64) {
  const Tensor wide = RandomTensor({20, 20}, 1, DType::kFloat64).WithLoD(LoD::FromLengths({{20}}));
  EXPECT_ERROR(Parameter("w", wide).SetPrecision(kInt8), "SetPrecision", "w is float64", "int8");
  EXPECT_ERROR(WithPrecision(wide, kBfloat16), "WithPrecision", "float64");
  EXPECT_ERROR(Attention(wide, wide, wide, {.precision = kBfloat16}), "Attention", "float64");
  EXPECT_ERROR(Parameters().SetPrecision(kInt8), "has no parameters");
}

TEST(Precision, AConvolutionIsTheProductOfItsWindows) {
  const LoD lod = LoD::FromLengths({{9, 0, 1, 700, 30}});
  const std::vector<WindowOptions> all = {
      {}, {.causal = true, .dilation = 3}, {.stride = 2, .padding = 2}, {.stride = 3, .groups = 2}};
  for (const Precision precision : {kBfloat16, kInt8}) {
    for (const WindowOptions& options : all) {
      const std::vector<Tensor> operands = {
          RandomTensor({lod.rows(), 18 * options.groups}, 1).WithLoD(lod),
          RandomTensor({40, 18, 3}, 2), RandomTensor({40}, 3)};
      const auto convolved = [&](const std::vector<Tensor>& in) {
        return SequenceConv(in[0], WithPrecision(in[1], precision), in[2], options);
      };
      const auto multiplied = [&](const std::vector<Tensor>& in) {
        WindowOptions windows = options;
        windows.groups = 1;
        const auto flat = [](const Tensor& x) { return Reshape(Transpose(x, 1, 2), {-1, 54}); };
        std::vector<Tensor> parts = Split(in[0], options.groups);
        for (int64_t g = 0; g < options.groups; ++g) {
          parts[g] = AffineIn(precision, flat(SequenceWindows(parts[g], 3, windows)),
                              flat(Split(in[1], options.groups, 0)[g]),
                              Split(in[2], options.groups, 0)[g]);
        }
        return Concat(parts);
      };
      EXPECT_TRUE(SameBits(convolved(operands), multiplied(operands)));
      ExpectNear(ValueAndGradients(convolved, operands), ValueAndGradients(multiplied, operands),
                 2e-4);
      EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return ValueAndGradients(convolved, operands); }));
    }
  }
}

TEST(Precision, AttentionRoundsItsProducts) {
  const LoD lod = LoD::FromLengths({{90}});
  const Tensor q = RandomTensor({90, 20}, 1), k = RandomTensor({90, 20}, 2);
  const Tensor v = RandomTensor({90, 24}, 3);
  const auto attend = [&](Precision precision) {
    return Attention(q.WithLoD(lod), k.WithLoD(lod), v.WithLoD(lod),
                     {.scale = 0.25, .precision = precision});
  };
  const Tensor weights = Softmax(Defined(kBfloat16, q, k) * 0.25);
  EXPECT_TRUE(SameBits(attend(kBfloat16), Defined(kBfloat16, weights, Transpose(v))));
  EXPECT_TRUE(SameBits(attend(kInt8), attend(kFloat32)));
}

TEST(Precision, AttentionsGradientsAreCloseAndHaveTheSameBitsEverywhere) {
  const LoD lod = LoD::FromLengths({{80, 0, 1, 7}});
  const auto rows = [&](int64_t width, uint64_t seed) {
    return RandomTensor({lod.rows(), width}, seed).WithLoD(lod);
  };
  const std::vector<Tensor> operands = {rows(40, 1), rows(20, 2), rows(18, 3)};
  for (AttentionOptions options :
       {AttentionOptions{}, {.causal = true}, {.causal = true, .window = 9}}) {
    options.heads = 2;
    options.kv_heads = 1;
    const auto all = [&] {
      return ValueAndGradients(
          [&](const auto& in) { return Attention(in[0], in[1], in[2], options); }, operands);
    };
    const std::vector<Tensor> exact = all();
    options.precision = kBfloat16;
    const std::vector<Tensor> rounded = all();
    ExpectNear(rounded, exact, 0.06);
    for (size_t i = 0; i < exact.size(); ++i) EXPECT_FALSE(Near(rounded[i], exact[i], 1e-4));
    EXPECT_TRUE(SameBitsOnAnyThreadCount(all));
    ForEachEngine(kBfloat16, [&](bool has_fma) {
      if (has_fma) ExpectNear(all(), rounded, 0);
    });
  }
}

TEST(Precision, ALaterNanDoesNotReachACausalQuery) {
  const Tensor x = RandomTensor({50, 20}, 1);
  const auto attend = [](const Tensor& rows) {
    const Tensor own = rows.WithLoD(LoD::FromLengths({{rows.dim(0)}}));
    return Attention(own, own, own, {.causal = true, .precision = kBfloat16}).WithLoD({});
  };
  EXPECT_TRUE(
      SameBits(Slice(attend(Concat({x, Tensor::Full({3, 20}, NAN)}, 0)), 0, 50, 0), attend(x)));
}

TEST(Engines, OneThatIsRefusedOrWrongIsPassedOver) {
  for (const Precision precision : {kBfloat16, kInt8}) {
    static const simd::Engine* plain = nullptr;
    plain = simd::EnginesOf(precision).back();
    const simd::Engine right = *plain;
    simd::Engine refused = *plain;
    refused.usable = [] { return false; };
    refused.multiply = [](const simd::Block& /*block*/) { FAIL() << "it was run"; };
    simd::Engine wrong = *plain;
    wrong.multiply = [](const simd::Block& block) {
      plain->multiply(block);
      float& last = block.c[block.c.rows - 1][block.c.cols - 1];
      last = std::nextafter(last, 0.0F);
    };
    EXPECT_EQ(&simd::ChooseEngine({&refused, &wrong, &right, plain}), &right);
    // The check must not cost a processor its fastest engine.
    const std::vector<const simd::Engine*> all = simd::EnginesOf(precision);
    EXPECT_EQ(&simd::EngineFor(precision),
              *std::ranges::find_if(all, [](const simd::Engine* own) { return own->usable(); }));
    ForEachEngine(precision, [&](bool has_fma) {
      simd::Engine granted = simd::EngineFor(precision);
      granted.usable = simd::Always;
      EXPECT_TRUE(!has_fma || &simd::ChooseEngine({&granted, plain}) == &granted);
    });
  }
}

#if defined(__x86_64__)
// Linux refuses AMX to a process that has so small a signal stack, as it does where there is none.
TEST(Engines, AHostThatIsRefusedAmxStillRuns) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto host = [] {
    static std::array<char, 8192> small;
    const stack_t stack = {.ss_sp = small.data(), .ss_size = small.size()};
    const bool refused = sigaltstack(&stack, nullptr) == 0 && !simd::LinuxGrantsAmx();
    const Tensor x = RandomTensor({20, 40}, 1);
    const bool right = SameBits(AffineIn(kBfloat16, x, x), Defined(kBfloat16, x, x)) &&
                       SameBits(AffineIn(kInt8, x, x), Defined(kInt8, x, x));
    std::_Exit(refused && right ? 0 : 1);
  };
  EXPECT_EXIT(host(), ::testing::ExitedWithCode(0), "");
}
#endif

}  // namespace
}  // namespace lode::testing
