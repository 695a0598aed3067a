// Long runs keep their memory flat.
#include <malloc.h>

#include "lode/framework/sanitizers.h"
#include "tests/testing.h"

namespace lode {
namespace {

// How much the heap, the pool's cache included, grows over the last nine tenths of `rounds`.
int64_t Growth(int64_t rounds, const std::function<void(int64_t)>& round) {
  const auto heap = [] { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  int64_t settled = 0;
  for (int64_t i = 0; i < rounds; ++i) {
    if (i == rounds / 10) settled = heap();
    round(i);
  }
  return heap() - settled;
}

// A sanitizer has a heap of its own, and finds leaks itself.
constexpr int64_t kShare = internal::kAddressSanitizer || internal::kThreadSanitizer ? 100 : 1;

TEST(Soak, TrainingOnEverChangingBatches) {
  const Parameters parameters;
  const Embedding embed(parameters / "embed", 100, 16);
  const Lstm lstm(parameters / "lstm", 16, 16);
  Adam adam(parameters);
  const int64_t growth = Growth(100'000 / kShare, [&](int64_t i) {
    const LoD lod = testing::RandomLoD(1, Random(0).Below(i, 8), 9, i);
    const Tensor ids =
        Tensor::Full({lod.rows()}, static_cast<double>(i % 100), DType::kInt64).WithLoD(lod);
    Tape tape;
    adam.Step(tape.Backward(Mean(lstm(embed(ids)).output)));
  });
  EXPECT_LT(growth, 90'000) << "a byte a step";
}

TEST(Soak, ProductsWithEverOtherSlicesOfOneTable) {
  const Tensor table = Tensor::Full({1010, 64}, 1);
  const auto product = [&](int64_t i) {
    return Affine(Tensor::Full({1, 64}, 1), Slice(table, i, i + 10, 0));
  };
  EXPECT_LT(Growth(1000, product), 10'000);
  EXPECT_EQ(Sum(product(999)).Item<float>(), 640);
}

TEST(Soak, AMillionForwardCalls) {
  const Parameter w("w", Tensor::Full({4}, 0.5));
  Tensor y = w;
  EXPECT_LT(Growth(1'000'000 / kShare, [&](int64_t) { y = y * w + w; }), 10'000);
  EXPECT_TRUE(testing::Holds(y, {1, 1, 1, 1}));
}

}  // namespace
}  // namespace lode
