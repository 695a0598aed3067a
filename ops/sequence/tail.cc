#include "lode/autograd/apply.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/sequence.h"
#include "lode/ops/sequence/windows.h"

namespace lode {
namespace {

struct TailOp {
  static constexpr OpTraits kTraits = {.name = "SequenceTail",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true};
  int64_t count = 1;

  void Fields(FieldVisitor& visit) { visit("count", count); }

  Reach InTime(absl::Span<const Shape> /*operands*/ = {}) const { return {.last = count}; }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.Require(count > 0, "the count is ", count, ", but must be positive");
    const LoD lod = internal::InferReach(rule, InTime());
    rule.Output(rule.shape(0).With(0, lod.rows()), lod);
  }

  // Calls `body(the end of a sequence of x, that sequence of y)` for each, in parallel.
  template <class T, class X, class Y, class Body>
  static void ForTails(const Kernel<T>& k, View<X> x, View<Y> y, const Body& body) {
    const absl::Span<const int64_t> rows = k.lod(0).Offsets(-1);
    const absl::Span<const int64_t> results = k.out_lod().Offsets(-1);
    ParallelForEach(std::ssize(rows) - 1, 2 * y.size() / std::ssize(rows) + 50, [&](int64_t s) {
      const View<Y> own = y.Rows(results[s], results[s + 1]);
      body(x.Rows(rows[s + 1] - own.rows, rows[s + 1]), own);
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForTails(k, k.in(0), k.out(), [](View<const T> x, View<T> y) { internal::CopyRows<T>(x, y); });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    ForTails(k, k.din(0).Zeroed(), k.dout(),
             [](View<T> dx, View<const T> dy) { internal::CopyRows<T>(dy, dx, /*add=*/true); });
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    internal::CopyRows<T>(k.in(0), k.out());
  }
};

}  // namespace

Tensor SequenceTail(const Tensor& x, int64_t count) { return Apply(TailOp{count}, {x}); }

}  // namespace lode
