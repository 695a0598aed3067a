// Products whose rows repeat, against the same rows taken one at a time.
#include "lode/ops/kernel/repeats.h"

#include <random>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

Tensor Normal(const Shape& shape, int seed) {
  return init::Normal()(shape, DType::kFloat32, Random(seed));
}

// `rows` draws from `words` vectors, the first ones most often. Half of those differ from another
// only in their last element.
Tensor Text(int64_t rows, int64_t words, int64_t width) {
  const Tensor heads = Normal({words / 2, width - 1}, 1);
  const Tensor table = Concat({Concat({heads, heads}, 0), Normal({words, 1}, 2)});
  std::mt19937 random(3);
  std::vector<int64_t> ids(rows);
  for (int64_t& id : ids) {
    const int64_t bound = 1 + static_cast<int64_t>(random() % words);
    id = random() % 3 == 0 ? 0 : static_cast<int64_t>(random() % bound);
  }
  return Gather(table, Tensor::From<int64_t>(ids));
}

bool Repeats(const Tensor& x, int64_t outputs) {
  return internal::RowsRepeat<float>({x.data<float>().data(), x.dim(0), x.dim(1), x.dim(1)},
                                     outputs);
}

struct Size {
  int64_t rows, words, inputs, outputs;
};
constexpr Size kSizes[] = {
    {64, 2, 32, 32}, {531, 400, 128, 100}, {1500, 6, 33, 257}, {1300, 5000, 170, 1000}};

TEST(RepeatedRows, AreLookedForOnlyWhereTheyAreLikely) {
  EXPECT_TRUE(Repeats(Text(500, 400, 64), 64));
  EXPECT_FALSE(Repeats(Text(500, 400, 64), 8));
  EXPECT_FALSE(Repeats(Normal({500, 64}, 1), 64));
  EXPECT_FALSE(Repeats(Concat({Tensor::Zeros({500, 63}), Normal({500, 1}, 1)}), 64));
}

TEST(RepeatedRows, HaveTheBitsOfEachRowAlone) {
  for (const auto& [rows, words, inputs, outputs] : kSizes) {
    const Tensor x = Text(rows, words, inputs);
    ASSERT_TRUE(Repeats(x, outputs));
    const Tensor w = Normal({outputs, inputs}, 4);
    const Tensor bias = Normal({outputs}, 5);
    std::vector<Tensor> alone;
    alone.reserve(rows);
    for (int64_t r = 0; r < rows; ++r) alone.push_back(Affine(Slice(x, r, r + 1, 0), w, bias));
    EXPECT_TRUE(SameBits(Affine(x, w, bias), Concat(alone, 0))) << rows;
    EXPECT_TRUE(SameBits(MatMul(x, Transpose(w)), Affine(x, w))) << rows;
  }
}

TEST(RepeatedRows, HaveTheGradientsOfShortBatchesOnAnyNumberOfThreads) {
  for (const Size& size : kSizes) {
    const Tensor dy = Normal({size.rows, size.outputs}, 6) / 30;
    const auto gradients = [&](int64_t batch) {
      Tape tape;
      const Tensor x = tape.Watch(Text(size.rows, size.words, size.inputs));
      const Tensor w = tape.Watch(Normal({size.outputs, size.inputs}, 4));
      const Tensor bias = tape.Watch(Normal({size.outputs}, 5));
      const Tensor other = tape.Watch(Normal({size.inputs, size.outputs}, 7));
      Tensor loss = Tensor::Zeros({});
      for (int64_t begin = 0; begin < size.rows; begin += batch) {
        const int64_t end = std::min(begin + batch, size.rows);
        const Tensor part = Slice(x, begin, end, 0);
        const Tensor y = Affine(part, w, bias) + MatMul(part, other) + Affine(2 * part, w, bias);
        loss = loss + Sum(y * Slice(dy, begin, end, 0));
      }
      const Gradients found = tape.Backward(loss);
      return std::vector{found[x], found[w], found[bias], found[other]};
    };
    std::vector<Tensor> merged;
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return merged = gradients(size.rows); }));
    const std::vector<Tensor> apart = gradients(63);
    for (size_t i = 0; i < apart.size(); ++i)
      EXPECT_TRUE(Near(merged[i], apart[i], 1e-4)) << size.rows << " rows, operand " << i;
  }
}

TEST(RepeatedRows, SumAccuratelyHoweverMany) {
  constexpr int64_t kRows = 200'000;
  Tape tape;
  const Tensor w = tape.Watch(Tensor::Zeros({32, 32}));
  const Tensor loss = Sum(MatMul(Tensor::Full({kRows, 32}, 1), w)) / kRows;
  EXPECT_TRUE(Near(tape.Backward(loss)[w], Tensor::Full({32, 32}, 1), 0.5e-4));
}

}  // namespace
}  // namespace lode::testing
