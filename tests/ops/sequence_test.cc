// Sequence ops: worked values, edges and misuse.
#include "lode/lode.h"
#include "tests/ops/literals.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Lengths = std::vector<std::vector<int64_t>>;

Tensor Over(const Lengths& lengths) { return Counting(LoD::FromLengths(lengths)); }

TEST(SequenceOps, PoolWorkedValues) {
  const Tensor x = Ragged<float>({{1, 3}, {2, 4, 6}, {5, 1}, {}});
  EXPECT_TRUE(Holds(SequencePool(x, Pool::kMean), {2, 4, 3, 0}));
  EXPECT_TRUE(Holds(SequencePool(x, Pool::kSum), {4, 12, 6, 0}));
  EXPECT_TRUE(Holds(SequencePool(x, Pool::kMax), {3, 6, 5, 0}));
  EXPECT_TRUE(Holds(SequencePool(x, Pool::kFirst), {1, 2, 5, 0}));
  EXPECT_TRUE(Holds(SequencePool(x, Pool::kLast), {3, 6, 1, 0}));
  EXPECT_TRUE(Holds(SequencePool(x, Pool::kSqrt), {2.828427, 6.928203, 4.242641, 0}));
  const Tensor nested = x.WithLoD(LoD::FromOffsets({{0, 2, 2, 5}, {0, 1, 3, 4, 4, 7}}));
  EXPECT_TRUE(Near(SequencePool(nested, Pool::kSum), Ragged<float>({{1, 5}, {}, {4, 0, 12}})));
}

TEST(SequenceOps, OtherWorkedValues) {
  EXPECT_TRUE(Near(SequenceExpand(Ragged<float>({{1, 2}, {3, 4}}), Over({{2, 2}, {3, 3, 1, 1}}), 0),
                   Ragged<float>({{1, 2}, {1, 2}, {3, 4}, {3, 4}})));
  EXPECT_TRUE(Holds(SequenceSoftmax(Ragged<float>({{0.7, 1, 0.6}, {1000, 999.5}, {3.1}})),
                    {0.30724832, 0.41474187, 0.2780098, 0.62245933, 0.37754067, 1}));
  const Tensor ids = Ragged<int64_t>({{1, 2, 3}, {4, 5}});
  EXPECT_TRUE(Near(SequenceConcat({ids, Ragged<int64_t>({{6, 7}, {8, 9}})}),
                   Ragged<int64_t>({{1, 2, 3, 6, 7}, {4, 5, 8, 9}})));
  EXPECT_TRUE(Near(SequenceSlice(ids, Ids({0, 1}), Ids({2, 1})), Ragged<int64_t>({{1, 2}, {5}})));
  EXPECT_TRUE(Holds(SequenceEnumerate(ids, 2, -1), {1, 2, 2, 3, 3, -1, 4, 5, 5, -1}));
  EXPECT_TRUE(Holds(SequenceWindows(ids, 3), {0, 1, 2, 1, 2, 3, 2, 3, 0, 0, 4, 5, 4, 5, 0}));
  EXPECT_TRUE(Near(SequenceErase(Ragged<int64_t>({{2, 2, 6}, {1, 3, 9}, {5}}), {5, 2, 3}),
                   Ragged<int64_t>({{6}, {1, 9}, {}})));
  EXPECT_TRUE(Holds(SequencePad(ids, {.value = -1}), {1, 2, 3, 4, 5, -1}));
  EXPECT_TRUE(Holds(SequenceMask(SequenceLengths(ids)), {1, 1, 1, 1, 1, 0}));
}

TEST(SequenceOps, AnUnexpandedRowGetsNoGradient) {
  for (const auto expand : {SequenceExpand, SequenceExpandAs}) {
    Tape tape;
    const Tensor x = tape.Watch(Tensor::From<float>({7, 8, 9}));
    const Tensor y = expand(x, Over({{2, 0, 3}}), -1);
    EXPECT_TRUE(Holds(y, {7, 7, 9, 9, 9}));
    EXPECT_TRUE(Holds(tape.Backward(Sum(y))[x], {2, 0, 3}));
  }
}

TEST(SequenceOps, NameTheSequenceAtFault) {
  const Tensor x = Over({{2, 3}});
  EXPECT_ERROR(SequencePool(x.WithLoD({}), Pool::kSum), "SequencePool", "no LoD");
  EXPECT_ERROR(SequenceReverse(x, 1), "SequenceReverse", "no level 1");
  EXPECT_ERROR(SequenceSlice(x, Ids({0, 2}), Ids({2, 2})), "SequenceSlice", "sequence 1");
  EXPECT_ERROR(SequenceReshape(x, 2), "SequenceReshape", "sequence 1");
  EXPECT_ERROR(SequencePad(x, {.length = 2}), "SequencePad", "sequence 1");
  EXPECT_ERROR(SequenceUnpad(Tensor::Zeros({2, 2}), Ids({1, 3})), "SequenceUnpad", "sequence 1");
  EXPECT_ERROR(SequenceMask(Ids({1, -1})), "SequenceMask", "sequence 1");
  EXPECT_ERROR(SequenceScatter(Tensor::Zeros({2, 4}), Cast(x, DType::kInt64), x), "sequence 1");
  EXPECT_ERROR(SequenceConcat({x, Over({{5}})}), "SequenceConcat", "[[2, 3]]", "[[5]]");
  EXPECT_ERROR(SequenceExpandAs(Tensor::Zeros({3}), x), "SequenceExpandAs", "[3]", "2 sequences");
  EXPECT_ERROR(SequenceExpand(Tensor::Zeros({3}), x), "SequenceExpand", "3 items");
  EXPECT_ERROR(SelectSequences(x, Ids({0, 2})), "SelectSequences", "index 2");
  EXPECT_ERROR(SplitByMask(x, Ids({1})), "SplitByMask", "2 items");
  EXPECT_ERROR(MergeByMask(x, x, Ids({1, 0, 0, 0})), "MergeByMask", "selects 1");
  EXPECT_ERROR(AddLevel(x, Ids({1})), "AddLevel", "has 2");
  EXPECT_ERROR(SequenceWindows(x, 0), "SequenceWindows", "size is 0");
  EXPECT_ERROR(SequenceConv(x, Tensor::Zeros({1, 1, 3})), "SequenceConv", "[5]");
  const Tensor rows = Reshape(x, {-1, 1});
  EXPECT_ERROR(Attention(rows, rows, rows, {.heads = 2}), "Attention", "2 heads");
  EXPECT_ERROR(Attention(rows.WithLoD({}), rows, rows), "Attention", "5 sequences", "for 2");
}

TEST(Attention, GivesZerosToAQueryWithNoKeys) {
  Tape tape;
  const Tensor q = tape.Watch(RandomTensor({3, 2}, 1).WithLoD(LoD::FromLengths({{2, 1, 0}})));
  const Tensor k = tape.Watch(RandomTensor({2, 2}, 2).WithLoD(LoD::FromLengths({{0, 0, 2}})));
  const Tensor y = Attention(q, k, k);
  EXPECT_TRUE(Holds(y, {0, 0, 0, 0, 0, 0}, 0));
  const Gradients gradients = tape.Backward(Sum(y));
  EXPECT_TRUE(Holds(gradients[q], {0, 0, 0, 0, 0, 0}, 0));
  EXPECT_TRUE(Holds(gradients[k], {0, 0, 0, 0}, 0));
}

TEST(Attention, TakesMemoryLinearInTheLength) {
  const auto peak = [](int64_t length) {
    const Tensor start = RandomTensor({length, 8}, 1).WithLoD(LoD::FromLengths({{length}}));
    const ThreadLimit one(1);  // Each thread has room of its own.
    TrimMemoryPool();
    Tape tape;
    const Tensor x = tape.Watch(start);
    const Tensor table = tape.Watch(RandomTensor({1, 9}, 2));
    tape.Backward(Sum(Attention(x, x, x, {.causal = true, .relative_bias = table})));
    return GetMemoryUse().peak;
  };
  EXPECT_LT(peak(4000), 6 * peak(1000));
}

}  // namespace
}  // namespace lode::testing
