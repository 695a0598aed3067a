// `Einsum`, and the broadcasts and batched products that share its kernels, against plain loops.
#include <map>

#include "lode/lode.h"
#include "tests/ops/cases.h"
#include "tests/ops/simd_targets.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
using Sizes = std::map<char, int64_t>;

Shape ShapeOf(const std::string& letters, const Sizes& sizes) {
  std::vector<int64_t> shape;
  for (const char letter : letters) shape.push_back(sizes.at(letter));
  return shape;
}

// The sum over every letter that `out` lacks of the product of `a` and `b`, element by element.
std::vector<double> ByHand(const Tensor& a, const std::string& first, const Tensor& b,
                           const std::string& second, const std::string& out, const Sizes& sizes) {
  const std::vector<double> x = Values(a);
  const std::vector<double> y = Values(b);
  std::vector<double> result(ShapeOf(out, sizes).elements());
  std::string used;
  for (const auto& [letter, size] : sizes) {
    if ((first + second).find(letter) != std::string::npos) used += letter;
  }
  const int64_t count = ShapeOf(used, sizes).elements();
  std::array<int64_t, 128> size = {};
  std::array<int64_t, 128> index = {};
  for (const char letter : used) size[letter] = sizes.at(letter);
  const auto place = [&](const std::string& letters) {
    int64_t offset = 0;
    for (const char letter : letters) offset = offset * size[letter] + index[letter];
    return offset;
  };
  for (int64_t i = 0; i < count; ++i) {
    result[place(out)] += x[place(first)] * y[place(second)];
    for (size_t j = 0; j < used.size() && ++index[used[j]] == size[used[j]]; ++j)
      index[used[j]] = 0;
  }
  return result;
}

// A product with random letters and sizes.
struct Drawn {
  explicit Drawn(uint64_t seed) {
    uint64_t draws = 0;
    const auto below = [&](int64_t bound) { return Random(seed).Below(draws++, bound); };
    const std::vector<int64_t> choices = {1, 2, 3, 5, 8, 13, 16, 24, 35, 64, seed % 9 == 0 ? 0 : 4};
    do {
      for (const char letter : {'a', 'b', 'c', 'd'}) sizes[letter] = choices[below(11)];
    } while (ShapeOf("abcd", sizes).elements() > 6000);
    const auto some = [&](std::string letters) {
      std::erase_if(letters, [&](char) { return below(4) == 0; });
      if (letters.size() > 1 && below(2) == 0)
        std::swap(letters.back(), letters[below(std::ssize(letters))]);
      return letters;
    };
    first = some("abcd");
    second = some("abcd");
    out = "abcd";
    std::erase_if(out, [&](char letter) { return (first + second).find(letter) == out.npos; });
    out = some(out);
  }
  std::string Equation() const { return first + "," + second + "->" + out; }
  Tensors Operands(DType dtype) const {
    return {RandomTensor(ShapeOf(first, sizes), 1, dtype),
            RandomTensor(ShapeOf(second, sizes), 2, dtype)};
  }
  Tensors Run(DType dtype) const {
    return ValueAndGradients([&](const Tensors& t) { return Einsum(Equation(), t[0], t[1]); },
                             Operands(dtype));
  }

  Sizes sizes;
  std::string first, second, out;
};

TEST(Einsum, MatchesPlainLoopsAndGivesTheGradientsThatTheyImply) {
  for (uint64_t seed = 0; seed < 500 && !HasFailure(); ++seed) {
    const Drawn p(seed);
    SCOPED_TRACE(p.Equation() + internal::Text(' ', ShapeOf("abcd", p.sizes), ' ', seed));
    const DType dtype = seed % 2 == 0 ? DType::kFloat32 : DType::kFloat64;
    const double tolerance = dtype == DType::kFloat32 ? 5e-4 : 1e-10;
    const Tensors t = p.Operands(dtype);
    const Tensors results = p.Run(dtype);
    ASSERT_EQ(results[0].shape(), ShapeOf(p.out, p.sizes));
    EXPECT_TRUE(
        Holds(results[0], ByHand(t[0], p.first, t[1], p.second, p.out, p.sizes), tolerance));
    // The result is linear in each operand, so a gradient times any direction is the seed times the
    // result for that direction.
    const Tensor seed_gradient =
        Tensor::From<double>(Formula(results[0].size(), 0), results[0].shape());
    for (const int i : {0, 1}) {
      Tensors moved = p.Operands(DType::kFloat64);
      moved[i] = RandomTensor(t[i].shape(), 3, DType::kFloat64);
      const Tensor change = Sum(seed_gradient * Einsum(p.Equation(), moved[0], moved[1]));
      EXPECT_TRUE(
          Near(Sum(Cast(results[1 + i], DType::kFloat64) * moved[i]), change, 10 * tolerance));
    }
  }
}

TEST(Einsum, GivesTheSameBitsOnEveryTargetWithFma) {
  std::vector<Tensors> first;
  ForEachSimdTarget([&](bool has_fma) {
    if (!has_fma) return;
    for (uint64_t seed = 0; seed < 300; ++seed) {
      const Tensors results = Drawn(seed).Run(DType::kFloat32);
      if (first.size() == seed) first.push_back(results);
      for (size_t i = 0; i < 3; ++i) EXPECT_TRUE(SameBits(results[i], first[seed][i])) << seed;
    }
  });
}

TEST(Einsum, HasNumPysShorthands) {
  const Tensor m = Tensor::From<float>({1, 2, 3, 4}, {2, 2});
  const Tensor v = Tensor::From<float>({1, 10});
  EXPECT_TRUE(Holds(Einsum("ij, j", m, v), {21, 43}));
  EXPECT_TRUE(Holds(Einsum("ji", m), {1, 3, 2, 4}));
  EXPECT_TRUE(Holds(Einsum("ii", m), {5}));
  EXPECT_TRUE(Holds(Einsum("ii,i->i", m, v), {1, 40}));
  EXPECT_TRUE(Holds(Einsum("...j,...j->...", m, v), {21, 43}));
  EXPECT_TRUE(Holds(Einsum("ij,ij->ij", m, Reshape(v, {2, 1})), {1, 2, 30, 40}));
  EXPECT_TRUE(Holds(Einsum("ij,ij->j", Reshape(v, {1, 2}), m), {4, 60}));
}

TEST(Einsum, KeepsTheLoDOfAxisZeroOrDropsItInASum) {
  const Tensor x = RandomTensor({3, 2}, 1).WithLoD(LoD::FromLengths({{2, 0, 1}}));
  EXPECT_EQ(Einsum("io,bi->bo", RandomTensor({2, 5}, 2), x).lod(), x.lod());
  EXPECT_EQ(Einsum("bi,bj->bij", x, x).lod(), x.lod());
  EXPECT_TRUE(Near(Einsum("bi,bj->ij", x, x), MatMul(Transpose(x.WithLoD({})), x.WithLoD({}))));
  EXPECT_ERROR(Einsum("bi->ib", x), "Einsum", "[3, 2]", "has sequences");
  const auto in_step = [&](const char* equation, const Tensor& other) {
    DynamicRnn(x.lod(), [&](Step& step) { step.Output(Einsum(equation, step.Input(x), other)); });
  };
  EXPECT_ERROR(in_step("bi,ij->j", x.WithLoD({})), "Einsum", "axis 0");
  EXPECT_ERROR(in_step("bi,bi->b", x.WithLoD({})), "Einsum", "step.Static");
}

TEST(Einsum, NamesWhatIsWrong) {
  const Tensor m = Tensor::Zeros({2, 3});
  EXPECT_ERROR(Einsum("ij,jk->ik", m, m), "Einsum", "sizes of j", "[2, 3]");
  EXPECT_ERROR(Einsum("ij,jk->ik", m), "Einsum", "2 operands");
  EXPECT_ERROR(Einsum("ijk", m), "Einsum", "ijk", "[2, 3]");
  EXPECT_ERROR(Einsum("ij->ik", m), "Einsum", "axis k");
  EXPECT_ERROR(Einsum("ij->ii", m), "Einsum", "twice");
  EXPECT_ERROR(Einsum("i2", m), "Einsum", "letter");
  EXPECT_ERROR(Einsum("ii", m), "Einsum", "diagonal");
  EXPECT_ERROR(Einsum("i", Tensor::Zeros({2}, DType::kInt64)), "Einsum", "int64");
  EXPECT_ERROR(Einsum("ij,jk", m, Tensor::Zeros({3, 2}, DType::kFloat64)), "dtypes differ");
}

// `x`, with a copy for each position that it would be broadcast to in `shape`.
Tensor Stretched(Tensor x, const Shape& shape, int axes) {
  while (x.rank() < shape.rank()) x = Unsqueeze(x, 0);
  for (int axis = 0; axis < axes; ++axis) {
    if (x.dim(axis) != shape[axis])
      x = Gather(x, Tensor::Zeros({shape[axis]}, DType::kInt64), axis);
  }
  return x;
}

// `shape` with some of its first `axes` sizes set to 1, and then some leading ones of those
// dropped.
Shape Thinned(Shape shape, int axes, const Random& random) {
  for (int axis = 0; axis < axes; ++axis) {
    if (random.Below(axis, 3) == 0) shape = shape.With(axis, 1);
  }
  for (; axes > 0 && shape[0] == 1 && random.Below(9 + axes, 2) == 0; --axes)
    shape = shape.Without(0);
  return shape;
}

void ExpectSame(const Tensors& actual, const Tensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(Near(actual[i], expected[i], 1e-3)) << i;
}

TEST(Broadcasts, MatchTheSameOpOnStretchedOperands) {
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> ops = {
      [](auto& a, auto& b) { return a + b; },
      [](auto& a, auto& b) { return a - b; },
      [](auto& a, auto& b) { return a * b; },
      [](auto& a, auto& b) { return a / (1 + Abs(b)); },
      [](auto& a, auto& b) { return Maximum(a, b); },
      [](auto& a, auto& b) { return Where(Less(a, b), a, b); },
      [](auto& a, auto& b) { return AddProduct(a, b, a, {.alpha = 2, .beta = 3}); }};
  for (uint64_t seed = 0; seed < 350 && !HasFailure(); ++seed) {
    const Random random(seed);
    const Shape full = {random.Below(0, 4) * (seed % 50 == 0 ? 100 : 1), 1 + random.Below(1, 3),
                        random.Below(2, 20), 1 + random.Below(3, 40)};
    const Tensors t = {RandomTensor(Thinned(full, 4, random.Split(1)), 1),
                       RandomTensor(Thinned(full, 4, random.Split(2)), 2)};
    SCOPED_TRACE(internal::Text(seed, ' ', t[0].shape(), ' ', t[1].shape()));
    const auto& op = ops[seed % ops.size()];
    const Shape out = op(t[0], t[1]).shape();
    const auto stretched = [&](const Tensors& v) {
      return op(Stretched(v[0], out, out.rank()), Stretched(v[1], out, out.rank()));
    };
    ExpectSame(ValueAndGradients([&](const Tensors& v) { return op(v[0], v[1]); }, t),
               ValueAndGradients(stretched, t));
  }
}

TEST(MatMul, BroadcastsItsLeadingAxes) {
  for (uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    const Random random(seed);
    const auto size = [&](int i) {
      return std::array{1, 1, 3, 13, 20, seed % 20 == 0 ? 150 : 0}[random.Below(i, 6)];
    };
    const Shape lead = {random.Below(0, 4), 1 + random.Below(1, 3)};
    const Tensors t = {
        RandomTensor(Thinned({lead[0], lead[1], size(2), size(3)}, 2, random.Split(1)), 1),
        RandomTensor(Thinned({lead[0], lead[1], size(3), size(4)}, 2, random.Split(2)), 2)};
    SCOPED_TRACE(internal::Text(seed, ' ', t[0].shape(), ' ', t[1].shape()));
    const auto summed = [](const Tensors& v) {
      return Sum(Unsqueeze(v[0], -1) * Unsqueeze(v[1], -3), -2);
    };
    ExpectSame(ValueAndGradients([](const Tensors& v) { return MatMul(v[0], v[1]); }, t),
               ValueAndGradients(summed, t));
  }
  const Tensor x = Tensor::Zeros({5, 4, 8}).WithLoD(LoD::FromLengths({{5}}));
  EXPECT_ERROR(MatMul(x, Tensor::Zeros({4, 8, 3})), "MatMul", "[5, 4, 8]", "[rows, heads, 1, K]");
  EXPECT_ERROR(MatMul(x, Tensor::Zeros({2, 5, 8, 3})), "MatMul", "has sequences and would move");
  EXPECT_EQ(MatMul(Unsqueeze(x, 2), Tensor::Zeros({4, 8, 3})).lod(), x.lod());
}

}  // namespace
}  // namespace lode::testing
