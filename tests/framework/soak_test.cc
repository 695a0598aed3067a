// Long runs keep their memory flat.
#include <malloc.h>
#include <sys/resource.h>

#include "lode/framework/sanitizers.h"
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

// A sanitizer has a heap of its own, and finds leaks itself.
constexpr int64_t kShare = internal::kAddressSanitizer || internal::kThreadSanitizer ? 100 : 1;

// How much the heap and the pool's blocks grow over the last nine tenths of `rounds`. It checks too
// that gaps between blocks do not add to the process's resident memory.
int64_t Growth(int64_t rounds, const std::function<void(int64_t)>& round) {
  const auto heap = [] {
    const MemoryUse pool = GetMemoryUse();
    return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd) + pool.in_use;
  };
  const auto resident_kilobytes = [] {
    rusage usage = {};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  int64_t i = 0;
  for (; i < rounds / 10; ++i) round(i);
  const int64_t settled = heap();
  const int64_t resident = resident_kilobytes();
  for (; i < rounds; ++i) round(i);
  EXPECT_TRUE(kShare > 1 || resident_kilobytes() - resident <= 4096) << "two huge pages";
  return heap() - settled;
}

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
