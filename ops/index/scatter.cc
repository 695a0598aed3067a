#include "lode/ops/scatter.h"

#include "lode/autograd/apply.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rows.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::CopyRows;
using internal::RowGroups;

template <class T>
View<T> Row(const View<T>& all, int64_t row) {
  return all.Rows(row, row + 1);
}

// Operands: the original, the index and the rows.
template <bool kAdd>
struct ScatterOp {
  static constexpr OpTraits kTraits = {.name = kAdd ? "IndexAdd" : "IndexCopy",
                                       .integers = true,
                                       .reads_inputs = {1},
                                       .reads_outputs = {},
                                       .linear = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    rule.SameDType({0, 2});
    rule.RequireIds(1, "the index");
    const Shape& original = rule.shape(0);
    const Shape& index = rule.shape(1);
    const Shape& rows = rule.shape(2);
    const auto require = [&](bool condition, const char* fault) {
      rule.Require(condition, fault, ": the original is ", original, ", the index ", index,
                   ", the rows ", rows);
    };
    require(index.rank() == 1, "the index is not a vector");
    require(original.rank() == rows.rank(), "the ranks differ");
    require(original.rank() > 0, "a scalar has no rows");
    require(rule.Same(original.Without(0), rows.Without(0)), "the trailing sizes differ");
    const bool any_rows = !rule.has_lengths(0);
    require(kAdd || any_rows || rows[0] <= original[0],
            "there are more rows than the original has");
    require(rule.Same(index[0], rows[0]), "the index's length differs from the number of rows");
    const absl::Span<const int64_t> ids = rule.values<int64_t>(1);
    for (size_t i = 0; i < ids.size(); ++i) {
      rule.Require(ids[i] >= 0 && (any_rows || ids[i] < original[0]), "index ", ids[i],
                   " at position ", i, " is out of range for ", original[0], " rows");
    }
    rule.Output(original, rule.lod(0));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    CopyRows<T>(k.in(0), k.out());
    const RowGroups groups(k.ids(1));
    const int64_t cycles = (k.out().cols / 2 + 20) * k.ids(1).rows / (groups.size() + 1);
    ParallelForEach(groups.size(), cycles, [&](int64_t group) {
      internal::SumPicked<T>(
          kAdd ? groups[group] : groups[group].last(1),
          [&](int64_t position) { return Row(k.in(2), position); }, Row(k.out(), groups.ids[group]),
          kAdd);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const int64_t> ids = k.ids(1);
    // For each row of the result, the position that replaced it, or -1.
    std::vector<int64_t> winners(kAdd ? 0 : k.dout().rows, -1);
    for (int64_t i = 0; !kAdd && i < ids.rows; ++i) winners[*ids[i]] = i;
    // Gives row r of `to` the gradient of row `source(r)` of the result, or zeros for -1.
    const auto give = [&](const GradientView<T>& to, const auto& source) {
      ParallelForEach(to ? to.rows : 0, to.cols / 2 + 20, [&](int64_t r) {
        if (const int64_t from = source(r); from >= 0) {
          simd::Copy<T>(Row(k.dout(), from), Row<T>(to, r), to.add());
        } else if (!to.add()) {
          Row<T>(to, r).Fill(0);
        }
      });
    };
    give(k.din(0), [&](int64_t r) { return kAdd || winners[r] < 0 ? r : -1; });
    give(k.din(2), [&](int64_t i) { return kAdd || winners[*ids[i]] == i ? *ids[i] : -1; });
  }
};

}  // namespace

Tensor IndexCopy(const Tensor& original, const Tensor& index, const Tensor& rows) {
  return Apply(ScatterOp<false>{}, {original, index, rows});
}

Tensor IndexAdd(const Tensor& original, const Tensor& index, const Tensor& rows) {
  return Apply(ScatterOp<true>{}, {original, index, rows});
}

}  // namespace lode
