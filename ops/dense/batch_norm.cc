#include "lode/ops/dense/batch_norm.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/autograd/tape.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/reduce.h"

namespace lode::internal {
namespace {

// `width` sums over `rows` rows, to which `add(row, sums)` adds one. Their order is fixed.
template <class T, class Add>
std::vector<double> SumsOverRows(int64_t rows, int64_t width, const Add& add) {
  constexpr int64_t kBlock = 64;
  const int64_t blocks = (rows + kBlock - 1) / kBlock;
  const Scratch<T> partial(blocks * width);
  ParallelForEach(blocks, kBlock * width / 2, [&](int64_t b) {
    T* const sums = partial.data() + b * width;
    std::fill_n(sums, width, T{0});
    for (int64_t r = b * kBlock; r < std::min(rows, (b + 1) * kBlock); ++r) add(r, sums);
  });
  std::vector<double> totals(width);
  for (int64_t b = 0; b < blocks; ++b) {
    for (int64_t c = 0; c < width; ++c) totals[c] += partial[b * width + c];
  }
  return totals;
}

// Operands: x, the gain, the bias, and the running mean and variance. It saves the next running
// mean and variance, and the batch's own mean and inverse deviation.
struct BatchNormOp {
  static constexpr OpTraits kTraits = {.name = "BatchNormalization",
                                       .reads_inputs = {0, 1},
                                       .reads_outputs = {3, 4},
                                       .constant = {3, 4}};
  double momentum = 0;
  double epsilon = 0;

  void Fields(FieldVisitor& visit) {
    visit("momentum", momentum);
    visit("epsilon", epsilon);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(5, 5);
    rule.SameDType(Operands::All());
    rule.Require(momentum >= 0 && momentum <= 1 && epsilon >= 0, "the momentum cannot be ",
                 momentum, " and epsilon ", epsilon);
    const Shape& x = rule.shape(0);
    for (int i = 1; i < 5; ++i) {
      rule.Require(x.rank() == 2 && rule.Same(rule.shape(i), Shape{x[1]}), "x is ", x,
                   ", but operand ", i, " is ", rule.shape(i));
    }
    rule.Output(x, rule.lod(0));
    for (int i = 0; i < 4; ++i) rule.Saved(rule.shape(3));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    const int64_t width = x.cols;
    const auto count = static_cast<double>(std::max<int64_t>(x.rows, 1));
    T* const mean = k.out(3).data;
    const std::vector<double> sums = SumsOverRows<T>(x.rows, width, [=](int64_t r, T* to) {
      for (int64_t c = 0; c < width; ++c) to[c] += x[r][c];
    });
    for (int64_t c = 0; c < width; ++c) mean[c] = static_cast<T>(sums[c] / count);
    const std::vector<double> squares = SumsOverRows<T>(x.rows, width, [=](int64_t r, T* to) {
      for (int64_t c = 0; c < width; ++c) to[c] += (x[r][c] - mean[c]) * (x[r][c] - mean[c]);
    });

    const Scratch<T> scales(width);
    for (int64_t c = 0; c < width; ++c) {
      k.out(4).data[c] = static_cast<T>(1 / std::sqrt(squares[c] / count + epsilon));
      scales[c] = k.out(4).data[c] * k.in(1).data[c];
      const auto move = [&](T running, double own) {
        if (x.rows < 2 || !std::isfinite(squares[c])) return running;
        return static_cast<T>((1 - momentum) * running + momentum * own);
      };
      k.out(1).data[c] = move(k.in(3).data[c], mean[c]);
      k.out(2).data[c] = move(k.in(4).data[c], squares[c] / std::max(count - 1, 1.0));
    }
    ParallelForEach(x.rows, width,
                    [=, y = k.out(), scale = scales.data(), bias = k.in(2).data](int64_t r) {
                      for (int64_t c = 0; c < width; ++c)
                        y[r][c] = (x[r][c] - mean[c]) * scale[c] + bias[c];
                    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    const View<const T> dy = k.dout();
    const int64_t width = x.cols;
    const auto count = static_cast<double>(std::max<int64_t>(x.rows, 1));
    const T* const mean = k.out(3).data;
    const std::vector<double> sums = SumsOverRows<T>(x.rows, 2 * width, [=](int64_t r, T* to) {
      for (int64_t c = 0; c < width; ++c) to[c] += dy[r][c];
      for (int64_t c = 0; c < width; ++c) to[width + c] += dy[r][c] * (x[r][c] - mean[c]);
    });

    const Scratch<T> room(3 * width);
    T* const scale = room.data();
    T* const shift = scale + width;
    T* const slope = shift + width;
    for (int64_t c = 0; c < width; ++c) {
      const double inverse = k.out(4).data[c];
      if (k.din(1)) k.din(1).Put(c, 0, static_cast<T>(sums[width + c] * inverse));
      if (k.din(2)) k.din(2).Put(c, 0, static_cast<T>(sums[c]));
      scale[c] = static_cast<T>(inverse * k.in(1).data[c]);
      shift[c] = static_cast<T>(sums[c] / count);
      slope[c] = static_cast<T>(sums[width + c] * inverse * inverse / count);
    }
    if (!k.din(0)) return;
    ParallelForEach(x.rows, width, [=, dx = k.din(0)](int64_t r) {
      const auto term = [&](int64_t c) {
        return (dy[r][c] - shift[c] - (x[r][c] - mean[c]) * slope[c]) * scale[c];
      };
      if (dx.add()) {
        for (int64_t c = 0; c < width; ++c) dx[r][c] += term(c);
      } else {
        for (int64_t c = 0; c < width; ++c) dx[r][c] = term(c);
      }
    });
  }

  Tensor Tangent(const Tangents& t) const {
    const Tensor centred = t.in(0) - Mean(t.in(0), 0);
    const Tensor deviation = Sqrt(Mean(centred * centred, 0) + epsilon);
    const Tensor unit = centred / deviation;
    const Tensor dx = t.din(0) - Mean(t.din(0), 0);
    return (dx - unit * Mean(unit * dx, 0)) * (t.in(1) / deviation) + unit * t.din(1) + t.din(2);
  }
};

}  // namespace

BatchNormed BatchNorm(const Tensor& x, const Tensor& gain, const Tensor& bias, const Tensor& mean,
                      const Tensor& variance, double momentum, double epsilon) {
  const std::vector<Tensor> all =
      ApplyAll(BatchNormOp{momentum, epsilon}, {x, gain, bias, mean, variance});
  return {all[0], Detach(all[1]), Detach(all[2])};
}

}  // namespace lode::internal
