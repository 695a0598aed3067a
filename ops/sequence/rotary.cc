#include "lode/ops/rotary.h"

#include <cmath>
#include <numbers>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/sequence.h"
#include "lode/ops/simd/rotate.h"

namespace lode {
namespace {

// Operands: x, and the position of each row.
struct RotaryOp {
  static constexpr OpTraits kTraits = {
      .name = "Rotary", .reads_inputs = {1}, .reads_outputs = {}, .linear = true};
  RotaryOptions options;

  void Fields(FieldVisitor& visit) {
    visit("heads", options.heads);
    visit("base", options.base);
    visit("interleaved", options.interleaved);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const LoD& lod = rule.Rowwise({0, 1});
    const Shape& x = rule.shape(0);
    rule.RequireIds(1, "the positions");
    rule.Require(x.rank() == 2 && rule.shape(1).rank() == 1, "needs rows [N, heads * width], not ",
                 x);
    rule.Require(options.base >= 1 && std::isfinite(options.base), "the base is ", options.base,
                 ", but must be a number from 1 up");
    rule.Require(options.heads > 0 && (x[1] == Rule::kUnknown || (x[1] % options.heads == 0 &&
                                                                  x[1] / options.heads % 2 == 0)),
                 "the width ", x[1], " is not ", options.heads, " heads of an even width");
    rule.Output(x, lod);
  }

  // `way` is 1, or -1 to turn back.
  template <class T>
  void Turn(const Kernel<T>& k, double way, View<const T> from, View<T> to, bool add) const {
    if (to.size() == 0) return;
    const int64_t pairs = to.cols / options.heads / 2;
    const Scratch<double> rates(pairs);
    const double ratio = std::pow(options.base, -1 / static_cast<double>(pairs));
    rates[0] = way / (2 * std::numbers::pi);
    for (int64_t i = 1; i < pairs; ++i) rates[i] = rates[i - 1] * ratio;
    ParallelFor(to.rows, to.cols + 4 * pairs, [&](int64_t begin, int64_t end) {
      internal::simd::Rotate<T>(
          {k.ids(1).Rows(begin, end), rates.data(), pairs, options.interleaved},
          from.Rows(begin, end), to.Rows(begin, end), add);
    });
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    Turn(k, 1, k.in(0), k.out(), false);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    Turn<T>(k, -1, k.dout(), k.din(0), k.din(0).add());
  }
};

}  // namespace

Tensor Rotary(const Tensor& x, const RotaryOptions& options) {
  internal::Require(internal::LoDOf(x).levels() > 0, RotaryOp::kTraits.name,
                    "needs sequences, whose rows have positions; ", internal::kAboutPadding);
  return Apply(RotaryOp{options}, {x, SequencePositions(x)});
}

}  // namespace lode
