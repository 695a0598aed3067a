#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/reduce.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/structured/operands.h"
#include "lode/ops/transducer.h"

namespace lode {
namespace {

using Offsets = absl::Span<const int64_t>;

struct OuterAddOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceOuterAdd", .reads_inputs = {}, .reads_outputs = {}, .linear = true};

  void Infer(Rule& rule) const {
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
    internal::RequirePaired(rule, a, b);
    if (!rule.has_lengths(0) || !rule.has_lengths(1))
      return rule.Output(rule.shape(0).With(0, Rule::kUnknown), internal::EmptyLoD(a.levels() + 1));
    const Offsets rows = a.Offsets(-1);
    const Offsets others = b.Offsets(-1);
    std::vector<int64_t> offsets(a.rows() + 1);
    for (size_t s = 0; s + 1 < rows.size(); ++s) {
      for (int64_t r = rows[s]; r < rows[s + 1]; ++r) {
        offsets[r + 1] = offsets[r] + others[s + 1] - others[s];
      }
    }
    const LoD lod = a.Nest(LoD::FromOffsets({std::move(offsets)}));
    rule.Output(rule.shape(0).With(0, lod.rows()), lod);
  }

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

}  // namespace

Tensor SequenceOuterAdd(const Tensor& a, const Tensor& b) { return Apply(OuterAddOp{}, {a, b}); }

}  // namespace lode
