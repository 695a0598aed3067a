#include "lode/ops/reduce.h"

#include <cmath>
#include <limits>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/compare.h"
#include "lode/ops/cumulative.h"
#include "lode/ops/dense/reduction.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"
#include "lode/ops/simd/reduce.h"
#include "lode/ops/softmax.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::Blocks;
using internal::reduction::Divisor;
using internal::reduction::Mode;

// Which axis is reduced; none stands for all the elements.
struct Along {
  std::optional<int> axis;
  ReduceOptions options;

  void Fields(FieldVisitor& visit) {
    visit("axis", axis);
    visit("keep_axis", options.keep_axis);
  }

  void Declare(Rule& rule, std::optional<DType> dtype = {}) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    if (!axis) return rule.Output({}, {}, dtype);
    const int along = internal::InferAlong(rule, *axis);
    const Shape& shape = rule.shape(0);
    rule.Output(options.keep_axis ? shape.With(along, 1) : shape.Without(along),
                along > 0 ? rule.lod(0) : LoD(), dtype);
  }
  Blocks Cut(const internal::Call& call) const {
    return axis ? Blocks(call.in(0), *axis) : Blocks(call.in(0));
  }
};

template <Mode kMode>
struct Reduction : Along {
  void Infer(Rule& rule) const {
    rule.Require(axis || kMode <= Mode::kMean, "needs an axis");
    Declare(rule);
  }
  bool AsContraction(absl::Span<const Shape> shapes, internal::Contraction& form) const {
    if ((kMode != Mode::kSum && kMode != Mode::kMean) || !axis) return false;
    const Shape& x = shapes[0];
    const int along = *axis < 0 ? *axis + x.rank() : *axis;
    const Shape kept = x.With(along, 1);
    form = internal::BroadcastForm({&kept}, x).GradientOf(0);  // A sum undoes a broadcast.
    form.scales[0] = 1 / Divisor<double>(kMode, std::max<int64_t>(x[along], 1));
    return true;
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    ReduceForward(kMode, Cut(k.call()), k);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const Shape& x = k.shape(0);
    const bool many_blocks =
        axis && x.rank() > 2 && *axis % x.rank() != 0 && (*axis + 1) % x.rank() != 0;
    if (internal::Contraction form; many_blocks && AsContraction({&x, 1}, form))
      return ContractBackward(form, {0}, k.call());
    ReduceBackward(kMode, Cut(k.call()), k);
  }

  Tensor Tangent(const Tangents& t) const {
    if (kMode <= Mode::kMean) return t.Again({t.din(0)});
    const int along = axis.value_or(0);
    const Tensor kept = options.keep_axis ? t.out() : Unsqueeze(t.out(), along);
    if (kMode == Mode::kLogSumExp) {
      // A sum of nothing but zeros does not move.
      const Tensor nothing = Equal(kept, -std::numeric_limits<double>::infinity());
      return Sum(Softmax(Where(nothing, 0, t.in(0)), along) * Where(nothing, 0, t.din(0)), along,
                 options);
    }
    const auto count = [&](const Tensor& hits) { return CumulativeSum(hits, along); };
    return Sum(internal::reduction::AtWinners(t, kept, count), along, options);
  }
};

struct SumOp : Reduction<Mode::kSum> {
  static constexpr OpTraits kTraits = {
      .name = "Sum", .integers = true, .reads_inputs = {}, .reads_outputs = {}, .sums = true};
};
struct MeanOp : Reduction<Mode::kMean> {
  static constexpr OpTraits kTraits = {.name = "Mean", .reads_inputs = {}, .reads_outputs = {}};
};
struct MaxOp : Reduction<Mode::kMax> {
  static constexpr OpTraits kTraits = {.name = "Max", .integers = true};
};
struct MinOp : Reduction<Mode::kMin> {
  static constexpr OpTraits kTraits = {.name = "Min", .integers = true};
};
struct LogSumExpOp : Reduction<Mode::kLogSumExp> {
  static constexpr OpTraits kTraits = {.name = "LogSumExp", .reads_outputs = {}};
};

template <bool kLeast>
struct ArgOp : Along {
  static constexpr OpTraits kTraits = {.name = kLeast ? "Argmin" : "Argmax", .integers = true};

  void Infer(Rule& rule) const { Declare(rule, DType::kInt64); }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    internal::reduction::FindExtremes(kLeast, Cut(k.call()), k);
  }
};

template <class Definition>
Tensor Reduce(const Tensor& x, std::optional<int> axis = {}, const ReduceOptions& options = {}) {
  Definition op;
  static_cast<Along&>(op) = {axis, options};
  return Apply(op, {x});
}

}  // namespace

Tensor Sum(const Tensor& x) { return Reduce<SumOp>(x); }
Tensor Mean(const Tensor& x) { return Reduce<MeanOp>(x); }

Tensor Sum(const Tensor& x, int axis, const ReduceOptions& options) {
  return Reduce<SumOp>(x, axis, options);
}
Tensor Mean(const Tensor& x, int axis, const ReduceOptions& options) {
  return Reduce<MeanOp>(x, axis, options);
}
Tensor Max(const Tensor& x, int axis, const ReduceOptions& options) {
  return Reduce<MaxOp>(x, axis, options);
}
Tensor Min(const Tensor& x, int axis, const ReduceOptions& options) {
  return Reduce<MinOp>(x, axis, options);
}
Tensor LogSumExp(const Tensor& x, int axis, const ReduceOptions& options) {
  return Reduce<LogSumExpOp>(x, axis, options);
}
Tensor Argmax(const Tensor& x, int axis, const ReduceOptions& options) {
  return Reduce<ArgOp<false>>(x, axis, options);
}
Tensor Argmin(const Tensor& x, int axis, const ReduceOptions& options) {
  return Reduce<ArgOp<true>>(x, axis, options);
}

template <class T>
void internal::SumBlock(View<const T> block, T* out, bool add) {
  if (block.cols == 0) return;  // `out` may then be another task's.
  if constexpr (std::is_integral_v<T>) {
    for (int64_t r = 0; r < block.rows; ++r)
      simd::Copy<T>({block[r], 0}, {out, 1, block.cols}, add || r > 0);
  } else if (block.cols > 1) {
    SumRows(block, out, add);
  } else {
    const auto part = [&](int64_t begin, int64_t end) {
      constexpr int64_t kRun = reduction::kLongestRun;
      double sum = 0;
      for (T sums[4]; begin + 4 * kRun <= end; begin += 4 * kRun) {
        simd::SumEachRow<T>({block[begin], 4, kRun, kRun}, 1, {sums, 4, 1, 1});
        for (const T own : sums) sum += own;
      }
      for (; begin < end; begin += kRun)
        sum += simd::Sum(block[begin], std::min(kRun, end - begin));
      return sum;
    };
    // `ParallelSum` allocates, which a stream must not.
    const bool alone = block.rows < 2 * kTaskCycles || ThreadCount() == 1;
    const double sum = alone ? part(0, block.rows) : ParallelSum(block.rows, 1, part);
    *out = static_cast<T>(add ? *out + sum : sum);
  }
}
template void internal::SumBlock(View<const float>, float*, bool);
template void internal::SumBlock(View<const double>, double*, bool);
template void internal::SumBlock(View<const int64_t>, int64_t*, bool);

}  // namespace lode
