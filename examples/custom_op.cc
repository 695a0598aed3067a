// Defines an op outside the library, checks its gradient, and uses it in a step function, where the
// planner treats it as it does a built-in one.
//
//   bazel run //examples:custom_op
#include <cmath>
#include <iostream>
#include <vector>

#include "lode/lode.h"

namespace {

using namespace lode;

// x / (1 + |x| / limit): a cheap squashing function that tends to the limit.
struct SoftsignOp {
  // The gradient needs x, so the tape need not keep the result.
  static constexpr OpTraits kTraits = {.name = "Softsign", .reads_outputs = {}};
  double limit;

  // With this, a model that uses the op can be saved.
  void Fields(FieldVisitor& visit) { visit("limit", limit); }

  void Infer(Rule& rule) const {
    rule.Elementwise();
    rule.Require(limit > 0, "the limit is ", limit, ", but must be positive");
  }

  template <class T>
  T Factor(T x) const {
    return 1 / (1 + std::abs(x) / static_cast<T>(limit));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    const View<T> y = k.out();
    ParallelForEach(x.rows, /*cycles=*/4 * x.cols, [&](int64_t r) {
      for (int64_t c = 0; c < x.cols; ++c) y[r][c] = x[r][c] * Factor(x[r][c]);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    const View<const T> dy = k.dout();
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    ParallelForEach(x.rows, /*cycles=*/4 * x.cols, [&](int64_t r) {
      for (int64_t c = 0; c < x.cols; ++c) {
        const T factor = Factor(x[r][c]);
        dx.Put(r, c, dy[r][c] * factor * factor);
      }
    });
  }

  // With this, it has `Jvp` and derivatives of any order.
  Tensor Tangent(const Tangents& t) const { return t.din(0) / Pow(1 + Abs(t.in(0)) / limit, 2); }
};

Tensor Softsign(const Tensor& x, double limit = 1) { return Apply(SoftsignOp{limit}, {x}); }

bool Report(const char* what, const GradientCheck& check) {
  std::cout << what << ": " << (check ? "the gradient is right" : check.message) << '\n';
  return check.passed;
}

}  // namespace

int main() {
  // Finite differences need float64.
  const Tensor x = Tensor::From<double>({0.5, -1, 2, 0.25, -3, 1.5, 0.75, -0.5, 1, 4}, {5, 2})
                       .WithLoD(LoD::FromLengths({{3, 0, 2}}));
  const auto alone = [](const std::vector<Tensor>& inputs) { return Softsign(inputs[0], 2); };
  if (!Report("alone", CheckGradient(alone, {x}, {.tangents = true, .second_derivatives = true})))
    return 1;

  // The first use depends on no memory, so it runs once over all rows, before the loop.
  const Parameters parameters({.dtype = DType::kFloat64});
  const Linear input(parameters / "input", 2, 4);
  const Linear recurrent(parameters / "recurrent", 4, 4);
  const auto cell = [&](const Tensor& rows) {
    return [&, rows](Step& step) {
      const StepMemory h = step.Memory(4);
      const Tensor next = Softsign(input(Softsign(step.Input(rows), 2)) + recurrent(h.previous()));
      h.Update(next);
      step.Output(next);
    };
  };
  std::cout << '\n' << Explain(x.lod(), cell(x)) << '\n';

  const auto in_a_cell = [&](const std::vector<Tensor>& inputs) {
    return DynamicRnn(x.lod(), cell(inputs[0])).outputs[0];
  };
  return Report("in a cell", CheckGradient(in_a_cell, {x}, {.parameters = parameters.All()})) ? 0
                                                                                              : 1;
}
