#include "lode/ops/pairs.h"

#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/reduce.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/structured/operands.h"

namespace lode {
namespace {

using Offsets = absl::Span<const int64_t>;

// A pair has a row like those of the operands if it `keeps_rows`, and otherwise one number.
void InferPairs(Rule& rule, bool keeps_rows) {
  rule.AllowUnknown();
  rule.Takes(2, 2);
  rule.PerSequence({0, 1});
  rule.SameDType({0, 1});
  const LoD& a = rule.lod(0);
  const LoD& b = rule.lod(1);
  rule.Require(a.levels() > 0 && b.levels() > 0,
               "both operands must have a LoD, to say where sequences end");
  rule.Require(rule.Same(rule.shape(0).With(0, 0), rule.shape(1).With(0, 0)),
               "the rows differ: a is ", rule.shape(0), ", b is ", rule.shape(1));
  rule.Require(keeps_rows || rule.shape(0).rank() == 2, "needs matrices, but a is ", rule.shape(0));
  internal::RequirePaired(rule, a, b);
  const Shape pair = keeps_rows ? rule.shape(0) : Shape{0};
  if (!rule.has_lengths(0) || !rule.has_lengths(1))
    return rule.Output(pair.With(0, Rule::kUnknown), internal::EmptyLoD(a.levels() + 1));
  const Offsets rows = a.Offsets(-1);
  const Offsets others = b.Offsets(-1);
  std::vector<int64_t> offsets(a.rows() + 1);
  for (size_t s = 0; s + 1 < rows.size(); ++s) {
    for (int64_t r = rows[s]; r < rows[s + 1]; ++r) {
      offsets[r + 1] = offsets[r] + others[s + 1] - others[s];
    }
  }
  const LoD lod = a.Nest(LoD::FromOffsets({std::move(offsets)}));
  rule.Output(pair.With(0, lod.rows()), lod);
}

struct OuterAddOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceOuterAdd", .reads_inputs = {}, .reads_outputs = {}, .linear = true};

  void Infer(Rule& rule) const { InferPairs(rule, /*keeps_rows=*/true); }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Offsets rows = k.lod(0).Offsets(-1);
    const Offsets others = k.lod(1).Offsets(-1);
    const Offsets sums = k.out_lod().Offsets(-1);
    ParallelForEach(k.in(0).rows, k.out().size() / std::ssize(sums), [&](int64_t r) {
      const int64_t s = internal::SequenceOf(rows, r);
      internal::simd::Zip<T>(internal::simd::Binary::kAdd, {k.in(0)[r], 0},
                             k.in(1).Rows(others[s], others[s + 1]),
                             k.out().Rows(sums[r], sums[r + 1]), false);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const Offsets rows = k.lod(0).Offsets(-1);
    const Offsets others = k.lod(1).Offsets(-1);
    const Offsets sums = k.out_lod().Offsets(-1);
    const View<const T> dy = k.dout();
    if (const GradientView<T> da = k.din(0)) {
      ParallelForEach(da.rows, dy.size() / std::ssize(sums), [&](int64_t r) {
        internal::SumBlock(dy.Rows(sums[r], sums[r + 1]), da[r], da.add());
      });
    }
    // A sequence's part of dy is a matrix with a row for each row of a, as wide as all of its b.
    if (const GradientView<T> db = k.din(1)) {
      ParallelForEach(std::ssize(rows) - 1, dy.size() / std::ssize(rows), [&](int64_t s) {
        const int64_t width = (others[s + 1] - others[s]) * dy.cols;
        internal::SumBlock<T>({dy[sums[rows[s]]], rows[s + 1] - rows[s], width, width},
                              db[others[s]], db.add());
      });
    }
  }
};

// A sequence's part of the result is a matrix, a times the transpose of b.
struct OuterDotOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceOuterDot", .reads_outputs = {}, .allocates = true};

  void Infer(Rule& rule) const { InferPairs(rule, /*keeps_rows=*/false); }

  // Calls `body(own, matrix)` for each sequence, where `own(all, i)` is its rows of a tensor like
  // operand i, and `matrix` its part of `pairs`.
  template <class T, class U, class Body>
  static void ForSequences(const Kernel<T>& k, const View<U>& pairs, const Body& body) {
    const Offsets rows[] = {k.lod(0).Offsets(-1), k.lod(1).Offsets(-1)};
    const int64_t count = std::ssize(rows[0]) - 1;
    const int64_t cycles = pairs.rows / (count + 1) * (k.in(0).cols / 8 + 1) + 300;
    ParallelForEach(count, cycles, [&](int64_t s) {
      const int64_t width = rows[1][s + 1] - rows[1][s];
      body([&](const auto& all, int i) { return all.Rows(rows[i][s], rows[i][s + 1]); },
           View<U>{pairs[k.out_lod().Offsets(-1)[rows[0][s]]], rows[0][s + 1] - rows[0][s], width,
                   width});
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForSequences(k, k.out(), [&](const auto& own, View<T> dots) {
      internal::Multiply<T>(own(k.in(0), 0), {own(k.in(1), 1), /*transposed=*/true}, {}, dots);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    ForSequences(k, k.dout(), [&](const auto& own, View<const T> dy) {
      if (k.din(0)) {
        const View<T> da = own(k.din(0), 0);
        internal::Multiply<T>(dy, {own(k.in(1), 1)}, k.din(0).add() ? da : View<T>(), da);
      }
      if (k.din(1))
        internal::MultiplyTransposed<T>(dy, own(k.in(0), 0), own(k.din(1), 1), k.din(1).add());
    });
  }

  Tensor Tangent(const Tangents& t) const { return internal::ProductRule(t, 0, SequenceOuterDot); }
};

}  // namespace

Tensor SequenceOuterDot(const Tensor& a, const Tensor& b) { return Apply(OuterDotOp{}, {a, b}); }

Tensor SequenceOuterAdd(const Tensor& a, const Tensor& b) { return Apply(OuterAddOp{}, {a, b}); }

}  // namespace lode
