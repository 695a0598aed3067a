// LoDs, rank tables, tensors and parameters.
#include <limits>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

using internal::Text;
using testing::Holds;

TEST(LoD, IsTheSameFromLengthsAndFromOffsets) {
  const LoD lod = LoD::FromLengths({{2, 1}, {3, 2, 4}});
  EXPECT_EQ(lod, LoD::FromOffsets({{0, 2, 3}, {0, 3, 5, 9}}));
  EXPECT_NE(lod, LoD::FromLengths({{1, 2}, {3, 2, 4}}));
  EXPECT_NE(LoD::FromLengths({{}}), LoD{});
  EXPECT_EQ(lod.levels(), 2);
  EXPECT_EQ(lod.Lengths(1), (std::vector<int64_t>{3, 2, 4}));
  EXPECT_EQ(lod.rows(), 9);
  EXPECT_EQ(lod.Outer(1).Nest(lod.Inner(1)), lod);
  EXPECT_EQ(Text(lod), "[[2, 1], [3, 2, 4]]");
}

TEST(LoD, CountsNegativeLevelsFromTheInnermost) {
  const LoD lod = LoD::FromLengths({{2}, {2, 1}, {3, 2, 4}});
  EXPECT_EQ(lod.Offsets(-1), lod.Offsets(2));
  EXPECT_EQ(lod.Lengths(-2), lod.Lengths(1));
  EXPECT_EQ(lod.sequences(-3), 1);
  EXPECT_EQ(lod.Outer(-1), lod.Outer(2));
  EXPECT_EQ(lod.Inner(-1), lod.Inner(2));
  EXPECT_EQ(lod.Outer(-3), LoD{});
  EXPECT_ERROR(lod.Lengths(-4), "level -4", "3 levels");
  EXPECT_ERROR(lod.Outer(-4), "-4", "3 levels");
  EXPECT_ERROR(lod.Inner(-4), "-4", "3 levels");
  EXPECT_ERROR(LoD().rows(), "0 levels");
}

TEST(LoD, ThrowsWhereItIsBuiltWithBothNumbers) {
  EXPECT_ERROR(LoD::FromOffsets({{1, 2}}), "start at 1, not 0");
  EXPECT_ERROR(LoD::FromOffsets({{0, 3, 2}}), "from 3 to 2");
  EXPECT_ERROR(LoD::FromOffsets({{0, 3}, {0, 1, 2}}), "covers 3", "has 2");
  EXPECT_ERROR(LoD::FromOffsets({{}}), "no offsets");
  EXPECT_ERROR(LoD::FromLengths({{2, -1}}), "sequence 1", "-1");
  EXPECT_ERROR(LoD::FromLengths({{std::numeric_limits<int64_t>::max(), 1}}), "overflows");
  EXPECT_ERROR(Tensor::Zeros({4, 2}).WithLoD(LoD::FromLengths({{2, 3}})), "covers 5", "has 4");
  EXPECT_ERROR(LoD::FromLengths({{1}}).Lengths(1), "level 1", "1 levels");
}

TEST(LoDRankTable, RanksDirectChildrenAndKeepsTies) {
  const LoD lod = LoD::FromLengths({{1, 2}, {5, 1, 1}, {3, 1, 5, 1, 3, 3, 1}});
  LoDRankTable table;
  EXPECT_TRUE(table.items().empty());
  table.Reset(lod, 1);
  const std::vector<LoDRankTable::Item> expected = {{0, 5}, {1, 1}, {2, 1}};
  EXPECT_EQ(table.items(), expected);
  EXPECT_EQ(table.coarse_lod(), LoD::FromLengths({{1, 2}}));
  EXPECT_EQ(table.level(), 1);
  EXPECT_ERROR(table.Reset(lod, 3), "LoDRankTable", "level 3", "3 levels");
  EXPECT_EQ(table.items(), expected);
  EXPECT_EQ(LoDRankTable(lod, 0).items()[0].index, 1);
}

TEST(Tensor, HoldsWhatItWasGiven) {
  const std::vector<double> values = {1, 2, 3, 4, 5, 6};
  const Tensor t =
      Tensor::From<double>(values, {values.size() / 2, 2}).WithLoD(LoD::FromLengths({{2, 1}}));
  EXPECT_EQ(t.ToVector<double>(), values);
  EXPECT_EQ(t.dim(0), 3);
  EXPECT_EQ(t.dim(-1), 2);
  EXPECT_EQ(t.WithLoD(LoD{}).lod().levels(), 0);
  EXPECT_EQ(t.WithLoD(LoD{}).data<double>().data(), t.data<double>().data());
  EXPECT_EQ(Tensor::Borrow<double>(values, {6}).data<double>().data(), values.data());
  const std::vector<std::vector<std::vector<int64_t>>> nested = {{{1, 2}, {}}, {}, {{3}}};
  EXPECT_EQ(Ragged<int64_t>(nested).lod(), LoD::FromLengths({{2, 0, 1}, {2, 0, 1}}));
}

TEST(Tensor, RefusesMistakes) {
  EXPECT_ERROR(Tensor::From<float>({1, 2, 3}, {2, 2}), "3 values", "[2, 2]");
  EXPECT_ERROR(Tensor::Zeros({2}).data<double>(), "float32", "float64");
  EXPECT_ERROR(Tensor::Zeros({2}).Item<float>(), "one element", "[2]");
  EXPECT_ERROR(Tensor::Zeros({2}).dim(1), "axis 1");
  EXPECT_ERROR(Tensor::Zeros({-1}), "negative");
  EXPECT_ERROR(Tensor::Zeros({int64_t{1} << 32, int64_t{1} << 32}), "overflows");
  EXPECT_ERROR(Tensor::Zeros({0, int64_t{1} << 32, int64_t{1} << 32}), "overflows");
  EXPECT_ERROR(Tensor::Zeros(std::vector<int64_t>(17, 1)), "17 axes", "16");
  EXPECT_ERROR(Tanh(Tensor()), "Tanh", "undefined");
  EXPECT_EQ(Tensor::Zeros({int64_t{1} << 33, 0}).dim(0), int64_t{1} << 33);
}

TEST(Tensor, PrintsBySequence) {
  EXPECT_EQ(Text(Ragged<int64_t>({{4, 8}, {}, {15}})),
            "int64 [3] lengths [[2, 0, 1]]\n[[4, 8],\n [],\n [15]]");
  EXPECT_EQ(Text(Tensor::From<float>({1, 2, 3, 4.5}, {2, 2})),
            "float32 [2, 2]\n[[1, 2],\n [3, 4.5]]");
  EXPECT_EQ(Text(Tensor::Full({}, 2)), "float32 [] 2");
  EXPECT_EQ(Text(Tensor::Zeros({1000})), "float32 [1000]\n[0, 0, 0, 0, 0, ..., 0, 0, 0, 0, 0]");
}

TEST(Parameter, ChangesInPlaceUnlessASnapshotIsAlive) {
  const Parameter p("p", Tensor::From<float>({1, 2}));
  const float* first = internal::ParameterWriter(p).data<float>();
  EXPECT_EQ(internal::ParameterWriter(p).data<float>(), first);
  const Tensor snapshot = p;
  internal::ParameterWriter(p).data<float>()[0] = 9;
  EXPECT_TRUE(Holds(snapshot, {1, 2}));
  EXPECT_TRUE(Holds(p, {9, 2}));
  EXPECT_ERROR(p.Assign(Tensor::Zeros({3})), "p is", "[2]", "[3]");
}

TEST(Parameter, ForgetsItsPackedFormWhenItChanges) {
  const Parameter w("w", Tensor::Full({1, 1}, 2));
  const Tensor x = Tensor::Full({1, 1}, 3);
  EXPECT_TRUE(Holds(MatMul(x, w), {6}));
  internal::ParameterWriter(w).data<float>()[0] = 5;
  EXPECT_TRUE(Holds(MatMul(x, w), {15}));
}

}  // namespace
}  // namespace lode
