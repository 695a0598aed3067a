#include "lode/ops/extend.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/sequence/windows.h"

namespace lode {
namespace {

struct ExtendOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceExtend", .integers = true, .reads_inputs = {}, .reads_outputs = {}};
  int64_t before = 0;
  int64_t after = 0;
  ExtendOptions options;

  void Fields(FieldVisitor& visit) {
    visit("before", before);
    visit("after", after);
    visit("mode", options.mode);
    visit("value", options.value);
  }

  Reach InTime(absl::Span<const Shape> /*operands*/ = {}) const {
    const bool copies = options.mode != PadMode::kConstant;
    // The last result lies as far beyond the end as the row that it reflects lies before it.
    const int64_t back = copies ? 2 * std::max<int64_t>(after, 0) : 0;
    const int64_t reflected = options.mode == PadMode::kReflect ? std::max<int64_t>(before, 0) : 0;
    return {.start = -before - back,
            .span = back + 1,
            .extra = before + after,
            .same_everywhere = true,
            .clipped = true,
            .warm_up = reflected + 1,
            .fills_empty = !copies};
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    constexpr int64_t kMost = internal::kWidestWindow;
    rule.Require(std::min(before, after) >= -kMost && std::max(before, after) <= kMost,
                 "cannot add ", before, " rows before and ", after, " after; the limit is ", kMost);
    rule.Require(options.mode <= PadMode::kEdge, "there is no such mode");
    const double value = options.value;
    rule.Require(
        rule.dtype(0) != DType::kInt64 || (value == std::trunc(value) && std::abs(value) < 0x1p63),
        "the value ", value, " does not fit an int64 tensor");
    const LoD lod = internal::InferReach(rule, InTime());
    rule.Output(rule.shape(0).With(0, lod.rows()), lod);
  }

  // The row that stands at `place`, outside a sequence of `length`; -1 for the constant.
  int64_t RowAt(int64_t place, int64_t length) const {
    if (options.mode == PadMode::kConstant) return -1;
    if (options.mode == PadMode::kEdge || length == 1) return place < 0 ? 0 : length - 1;
    const int64_t period = 2 * (length - 1);
    const int64_t phase = std::abs(place) % period;
    return std::min(phase, period - phase);
  }

  // Calls `body(result, row, count)` for runs of the results [first, last) of such a sequence.
  template <class Body>
  void ForRuns(int64_t length, int64_t first, int64_t last, const Body& body) const {
    for (int64_t count = 0; first < last; first += count) {
      const int64_t place = first - before;
      const bool inside = place >= 0 && place < length;
      count = inside ? std::min(length - place, last - first) : 1;
      body(first, inside ? place : RowAt(place, length), count);
    }
  }

  // Sets `y` to a sequence's results from `first` on, given all its rows from `top` on.
  template <class T>
  void Extend(View<const T> x, int64_t top, View<T> y, int64_t first) const {
    ForRuns(top + x.rows, first, first + y.rows, [&](int64_t result, int64_t row, int64_t count) {
      if (row < 0)
        return y.Rows(result - first, result - first + 1).Fill(static_cast<T>(options.value));
      internal::CopyRow(x[row - top], y[result - first], count * y.cols);
    });
  }

  // Calls `body(part of x, part of y)` for each sequence, in parallel.
  template <class T, class X, class Y, class Body>
  static void ForSequences(const Kernel<T>& k, View<X> x, View<Y> y, const Body& body) {
    const absl::Span<const int64_t> rows = k.lod(0).Offsets(-1);
    const absl::Span<const int64_t> results = k.out_lod().Offsets(-1);
    ParallelForEach(std::ssize(rows) - 1, 2 * y.size() / std::ssize(rows) + 50, [&](int64_t s) {
      body(x.Rows(rows[s], rows[s + 1]), y.Rows(results[s], results[s + 1]));
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForSequences(k, k.in(0), k.out(), [&](View<const T> x, View<T> y) { Extend(x, 0, y, 0); });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    ForSequences(k, k.din(0), k.dout(), [&](View<T> dx, View<const T> dy) {
      if (!k.din(0).add()) dx.Fill(0);
      ForRuns(dx.rows, 0, dy.rows, [&](int64_t result, int64_t row, int64_t count) {
        if (row >= 0) internal::CopyRow(dy[result], dx[row], count * dx.cols, /*add=*/true);
      });
    });
  }

  Tensor Tangent(const Tangents& t) const {
    return SequenceExtend(t.din(0), before, after, {.mode = options.mode});
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    Extend(k.in(0), std::max<int64_t>(InTime().FirstRow(first), 0), k.out(), first);
  }
};

}  // namespace

Tensor SequenceExtend(const Tensor& x, int64_t before, int64_t after,
                      const ExtendOptions& options) {
  return Apply(ExtendOp{before, after, options}, {x});
}

}  // namespace lode
