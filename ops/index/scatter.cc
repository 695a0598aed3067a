#include "lode/ops/scatter.h"

#include <array>
#include <functional>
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
    const int64_t bound = any_rows ? INT64_MAX : original[0];
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] >= 0 && ids[i] < bound) continue;
      rule.Fail("index ", ids[i], " at position ", +i, " is out of range for ", original[0],
                " rows");
    }
    rule.Output(original, rule.lod(0));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    CopyRows<T>(k.in(0), k.out());
    const View<T> out = k.out();
    const auto id = [ids = k.ids(1)](int64_t i) { return *ids[i]; };
    const auto row = [rows = k.in(2)](int64_t i) { return rows[i]; };
    const int64_t count = k.ids(1).rows;
    if (kAdd && internal::SuitsAddingInOrder(out, count))
      return internal::AddNarrowRows<T>(count, id, row, {out, Request::kAdd});
    if (!kAdd && out.cols <= simd::kNarrowest) {
      for (int64_t i = 0; i < count; ++i) internal::CopyRow(row(i), out[id(i)], out.cols);
      return;
    }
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
    const View<const T> dy = k.dout();
    const GradientView<T> original = k.din(0);
    // For each row of the result, the position that replaced it, or -1.
    const Scratch<int64_t> winners(kAdd ? 0 : dy.rows);
    std::fill_n(winners.data(), kAdd ? 0 : dy.rows, -1);
    for (int64_t i = 0; !kAdd && i < ids.rows; ++i) winners[*ids[i]] = i;
    const Scratch<T> zeros(dy.cols);
    std::fill_n(zeros.data(), dy.cols, T{0});
    // Gives row r of `to` the gradient `dy[source(r)]` if it `counts`, and otherwise zeros.
    const auto give = [&](const GradientView<T> to, const auto& source, const auto& counts) {
      ParallelForEach(to ? to.rows : 0, to.cols / 2 + 6, [&](int64_t r) {
        const std::array<const T*, 2> choices = {zeros.data(), dy[source(r)]};
        internal::CopyRow(choices[kAdd || counts(r)], to[r], to.cols, to.add());
      });
    };
    if (kAdd && original) CopyRows<T>(dy, original, original.add());
    if (!kAdd) give(original, std::identity(), [&](int64_t r) { return winners[r] < 0; });
    give(
        k.din(2), [&](int64_t i) { return *ids[i]; },
        [&](int64_t i) { return winners[*ids[i]] == i; });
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
