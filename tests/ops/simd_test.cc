// The vector loops on every target that the CPU has, and the bridge to Eigen, which is their
// oracle.
#include <bit>
#include <cmath>

#include "lode/framework/eigen.h"
#include "lode/lode.h"
#include "tests/ops/literals.h"
#include "tests/ops/simd_targets.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

// Runs `trial` on each target. Those that have FMA must return the same bits.
void OnEveryTarget(const std::function<std::vector<Tensor>()>& trial) {
  std::vector<Tensor> first;
  ForEachSimdTarget([&](bool has_fma) {
    const std::vector<Tensor> results = trial();
    if (first.empty()) first = results;
    for (size_t i = 0; has_fma && i < results.size(); ++i) {
      EXPECT_TRUE(SameBits(results[i], first[i]));
    }
  });
}

TEST(Product, MatchesEigenInEveryOrientation) {
  // Every tile height and panel count, then each side of each cache block.
  std::vector<Shape> sizes = {{0, 3, 5},    {3, 0, 5},     {3, 5, 0},      {7, 511, 17},
                              {2, 513, 15}, {1, 1025, 3},  {7, 257, 131},  {257, 17, 7},
                              {1025, 3, 5}, {13, 3, 1031}, {53, 300, 270}, {289, 70, 25}};
  for (int64_t rows = 1; rows <= 13; ++rows) {
    for (const int64_t cols : {1, 16, 33, 44, 241}) sizes.emplace_back(rows, 5, cols);
    sizes.emplace_back(rows, 35, 241);  // Too many weights to be read directly.
  }
  for (int64_t cols = 9; cols < 150; cols += 14) sizes.emplace_back(1, 7, cols);
  for (const Shape& size : sizes) {
    SCOPED_TRACE(internal::Text(size));
    const Tensor a = RandomTensor({size[0], size[1]}, 1);
    const Tensor b = RandomTensor({size[1], size[2]}, 2);
    const Tensor seed = RandomTensor({size[0], size[2]}, 3);
    const auto product = [](const Tensor& x, const Tensor& y) {
      return FromEigen(AsEigen<float>(x).lazyProduct(AsEigen<float>(y)));
    };
    const auto transposed = [](const Tensor& x) {
      return FromEigen(AsEigen<float>(x).transpose());
    };
    const Tensor weight = transposed(b);
    const std::vector<Tensor> expected = {product(a, b), product(seed, weight),
                                          product(transposed(a), seed)};
    OnEveryTarget([&] {
      Tape tape;
      const Tensor x = tape.Watch(a);
      const Tensor y = tape.Watch(b);
      // Twice, so that one gradient is written and the other added.
      const Tensor mean = (MatMul(x, y) + MatMul(x, y)) / 2;
      const Gradients gradients = tape.Backward(mean, seed);
      std::vector<Tensor> actual = {mean, gradients[x], gradients[y]};
      for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(Near(actual[i], expected[i], 2e-4));
      EXPECT_TRUE(Near(Affine(a, weight), mean, 0));
      return actual;
    });
  }
}

TEST(Product, GivesLargeWeightsTheSameBitsWhetherPackedWholeOrOnTheWay) {
  for (const Shape& size : {Shape{210, 130, 2050}, Shape{310, 1500, 177}, Shape{101, 515, 520}}) {
    const Tensor x = RandomTensor({size[0], size[1]}, 1);
    const Tensor weights = RandomTensor({size[1], size[2]}, 2);
    const Tensor transposed = Transpose(weights);
    std::vector<Tensor> few_rows;
    for (int64_t row = 0; row < size[0]; row += 40) {
      few_rows.push_back(MatMul(Slice(x, row, std::min(row + 40, size[0]), 0), weights));
    }
    const Tensor expected = Concat(few_rows, 0);
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
      const std::vector<Tensor> actual = {MatMul(x, weights), Affine(x, transposed)};
      for (const Tensor& product : actual) EXPECT_TRUE(SameBits(product, expected));
      return actual;
    }));
  }
}

TEST(Product, GivesOneRowTheBitsThatItHasAmongMany) {
  for (const Shape& size : {Shape{72, 24}, Shape{17, 256}, Shape{515, 130}, Shape{1500, 520}}) {
    const Tensor x = RandomTensor({9, size[1]}, 1);
    const Tensor weight = RandomTensor(size, 2);
    const Tensor bias = RandomTensor({size[0]}, 3);
    const Tensor all = Affine(x, weight, bias);
    for (const int64_t row : {0, 8}) {
      EXPECT_TRUE(
          SameBits(Affine(Slice(x, row, row + 1, 0), weight, bias), Slice(all, row, row + 1, 0)));
    }
  }
}

// Floats of both signs, evenly spread over the exponents, with sizes in [least, most].
Tensor Sweep(float least, float most) {
  std::vector<float> values;
  const auto end = std::bit_cast<uint32_t>(most);
  const auto begin = std::bit_cast<uint32_t>(least);
  for (uint32_t bits = begin; bits <= end; bits += (end - begin) / 20'011) {
    values.insert(values.end(), {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)});
  }
  return Tensor::From<float>(values);
}

TEST(Functions, AreAccurateToAFewUnitsInTheLastPlace) {
  struct Trial {
    const char* name;
    Tensor (*function)(const Tensor&);
    double (*exact)(double);
    Tensor x;
    double units;
  };
  const std::vector<Trial> trials = {
      {"Exp", Exp, std::exp, Sweep(1e-9, 86.8), 2},
      {"Log", Log, std::log, Abs(Sweep(1.2e-38, 3e38)), 3},
      {"Log near 1", Log, std::log, 1 + Sweep(2e-7, 0.5), 3},
      {"Tanh", Tanh, std::tanh, Sweep(1e-30, 100), 3},
      {"Sigmoid", Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, Sweep(1e-9, 86), 3},
      {"Softplus", Softplus, [](double x) { return std::log1p(std::exp(x)); }, Sweep(1e-9, 86), 4},
      // Its tail is e^(-x^2 / 2), which magnifies the rounding of that exponent.
      {"Gelu", Gelu, [](double x) { return x * std::erfc(-x * M_SQRT1_2) / 2; }, Sweep(1e-9, 4),
       12},
  };
  for (const Trial& trial : trials) {
    OnEveryTarget([&] {
      const Tensor y = trial.function(trial.x);
      const float* in = trial.x.data<float>().data();
      const float* out = y.data<float>().data();
      for (int64_t i = 0, count = y.size(); i < count; ++i) {
        const double error = std::abs(out[i] / trial.exact(in[i]) - 1) / 0x1p-23;
        if (error <= trial.units) continue;
        ADD_FAILURE() << trial.name << " of " << in[i] << " is off by " << error;
        break;
      }
      return std::vector{y};
    });
  }
}

TEST(Functions, HaveTheRightSpecialValues) {
  const Tensor x = Tensor::From<float>({0, kInf, -kInf, kNan, 1e30, -1e30, -1});
  OnEveryTarget([&] {
    EXPECT_TRUE(Holds(Exp(x), {1, kInf, 0, kNan, kInf, 0, 1 / M_E}));
    EXPECT_TRUE(Holds(Exp(Tensor::From<float>({88.7, 88.75})), {std::exp(88.7F), kInf}));
    EXPECT_TRUE(Holds(Log(x), {-kInf, kInf, kNan, kNan, 30 * M_LN10, kNan, kNan}));
    EXPECT_TRUE(Holds(Tanh(x), {0, 1, -1, kNan, 1, -1, std::tanh(-1)}));
    EXPECT_TRUE(Holds(Sigmoid(x), {0.5, 1, 0, kNan, 1, 0, 1 / (1 + M_E)}));
    EXPECT_TRUE(Holds(Relu(x), {0, kInf, 0, kNan, 1e30, 0, 0}));
    EXPECT_TRUE(Holds(Softplus(x), {M_LN2, kInf, 0, kNan, 1e30, 0, std::log1p(1 / M_E)}));
    EXPECT_TRUE(Holds(Sqrt(x), {0, kInf, kNan, kNan, 1e15, kNan, kNan}));
    for (const auto gated : {Gelu, GeluTanh, Silu}) {
      Tape tape;
      const Tensor far = tape.Watch(Tensor::From<float>({0, 1e30, -1e30, kNan}));
      const Tensor y = gated(far);
      EXPECT_TRUE(Holds(y, {0, 1e30, 0, kNan}));
      EXPECT_TRUE(Holds(tape.Backward(Sum(y))[far], {0.5, 1, 0, kNan}));
    }
    return std::vector<Tensor>();
  });
}

TEST(Eigen, SharesMemoryBothWays) {
  EigenMatrix<double> rows(2, 3);
  rows << 1, 2, 3, 4, 5, 6;
  const Tensor tensor = BorrowEigen(rows);
  EXPECT_EQ(tensor.shape(), Shape(2, 3));
  EXPECT_EQ(AsEigen<double>(tensor).data(), rows.data());
  EXPECT_EQ(AsEigen<double>(tensor)(1, 0), 4);
  EXPECT_ERROR(AsEigen<float>(tensor), "float64");

  const Eigen::MatrixXd columns = rows;
  EXPECT_ERROR(BorrowEigen(columns), "BorrowEigen", "row-major");
  EXPECT_ERROR(BorrowEigen(rows.leftCols(2)), "BorrowEigen", "contiguous");
  EXPECT_TRUE(Holds(BorrowEigen(columns.transpose()), {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(SameBits(FromEigen(columns), tensor));
  EXPECT_TRUE(Holds(FromEigen(rows.array().square()), {1, 4, 9, 16, 25, 36}));

  AsEigen(View<double>{rows.data(), 2, 3, 3}.Cols(1, 2)).setZero();
  EXPECT_TRUE(Holds(FromEigen(rows), {1, 0, 3, 4, 0, 6}));
}

}  // namespace
}  // namespace lode::testing
