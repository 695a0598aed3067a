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
#include "lode/ops/kernel/rows.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/reduce.h"
#include "lode/ops/simd/columns.h"

namespace lode::internal {
namespace {

// Fixed blocks of cells have figures of their own, so that no order depends on the threads. A block
// stays in L1 between its two passes.
template <class T>
class BlockFigures {
 public:
  // `find(begin, end, first, second)` writes two figures for each channel of those cells.
  template <class Find>
  BlockFigures(const View<const T>& x, const Find& find)
      : cells_(x.rows), figures_(2 * CeilingOf(x.rows, kBlock), x.cols) {
    ParallelForEach(count(), kBlock * x.cols, [&](int64_t b) {
      find(b * kBlock, b * kBlock + cells(b), figures_.view[2 * b], figures_.view[2 * b + 1]);
    });
  }

  // For each channel, the sum over the blocks of `term(channel, cells, first, second)`.
  template <class Term>
  std::vector<double> Sum(const Term& term) const {
    std::vector<double> totals(figures_.view.cols);
    for (int64_t b = 0; b < count(); ++b) {
      const T* first = figures_.view[2 * b];
      const T* second = figures_.view[2 * b + 1];
      for (size_t c = 0; c < totals.size(); ++c)
        totals[c] += term(c, static_cast<double>(cells(b)), first[c], second[c]);
    }
    return totals;
  }

 private:
  static constexpr int64_t kBlock = 64;

  int64_t count() const { return figures_.view.rows / 2; }
  int64_t cells(int64_t block) const { return std::min(kBlock, cells_ - block * kBlock); }

  int64_t cells_;
  ScratchMatrix<T> figures_;
};

// Operands: x, the gain, the bias, and the running mean and variance. It saves the next running
// mean and variance, and the batch's own mean and inverse deviation.
struct BatchNormOp {
  static constexpr OpTraits kTraits = {.name = "BatchNormalization",
                                       .reads_inputs = {0, 1},
                                       .reads_outputs = {3, 4},
                                       .constant = {3, 4},
                                       .in_place = true};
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
      rule.Require(x.rank() >= 2 && rule.Same(rule.shape(i), Shape{x.back()}), "x is ", x,
                   ", but operand ", i, " is ", rule.shape(i));
    }
    rule.Output(x, rule.lod(0));
    for (int i = 0; i < 4; ++i) rule.Saved(rule.shape(3));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = AsMatrix(k.in(0), k.shape(0));
    const auto count = static_cast<double>(std::max<int64_t>(x.rows, 1));
    const BlockFigures<T> blocks(x, [&](int64_t begin, int64_t end, T* means, T* squares) {
      simd::ColumnMoments(x.Rows(begin, end), means, squares);
    });
    const std::vector<double> means =
        blocks.Sum([&](size_t, double cells, double mean, double) { return cells / count * mean; });
    const std::vector<double> squares =
        blocks.Sum([&](size_t c, double cells, double mean, double own) {
          return own + cells * (mean - means[c]) * (mean - means[c]);
        });

    T* const mean = k.out(3).data;
    const Scratch<T> scales(x.cols);
    for (int64_t c = 0; c < x.cols; ++c) {
      mean[c] = static_cast<T>(means[c]);
      k.out(4).data[c] = static_cast<T>(1 / std::sqrt(squares[c] / count + epsilon));
      scales[c] = k.out(4).data[c] * k.in(1).data[c];
      const auto move = [&](T running, double own) {
        if (x.rows < 2 || !std::isfinite(squares[c])) return running;
        return static_cast<T>((1 - momentum) * running + momentum * own);
      };
      k.out(1).data[c] = move(k.in(3).data[c], mean[c]);
      k.out(2).data[c] = move(k.in(4).data[c], squares[c] / std::max(count - 1, 1.0));
    }
    const View<T> y = AsMatrix(k.out(), k.shape(0));
    ParallelFor(x.rows, x.cols, [&](int64_t begin, int64_t end) {
      simd::MapColumns<T>(x.Rows(begin, end), {mean, scales.data(), k.in(2).data},
                          y.Rows(begin, end));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const T> x = AsMatrix(k.in(0), k.shape(0));
    const View<const T> dy = AsMatrix(k.dout(), k.shape(0));
    const auto count = static_cast<double>(std::max<int64_t>(x.rows, 1));
    const T* const mean = k.out(3).data;
    const BlockFigures<T> blocks(x, [&](int64_t begin, int64_t end, T* sums, T* products) {
      simd::ColumnSlopes(x.Rows(begin, end), dy.Rows(begin, end), mean, sums, products);
    });
    const std::vector<double> sums = blocks.Sum([](size_t, double, T sum, T) { return sum; });
    const std::vector<double> products =
        blocks.Sum([](size_t, double, T, T product) { return product; });

    const Scratch<T> room(3 * x.cols);
    T* const gain = room.data();
    T* const scale = gain + x.cols;
    T* const shift = scale + x.cols;
    for (int64_t c = 0; c < x.cols; ++c) {
      const double inverse = k.out(4).data[c];
      if (k.din(1)) k.din(1).Put(c, 0, static_cast<T>(products[c] * inverse));
      if (k.din(2)) k.din(2).Put(c, 0, static_cast<T>(sums[c]));
      gain[c] = static_cast<T>(inverse * k.in(1).data[c]);
      scale[c] = static_cast<T>(-gain[c] * products[c] * inverse * inverse / count);
      shift[c] = static_cast<T>(-gain[c] * sums[c] / count);
    }
    const GradientView<T> dx = AsMatrix(k.din(0), k.shape(0));
    ParallelFor(dx ? x.rows : 0, x.cols, [&](int64_t begin, int64_t end) {
      simd::MapColumnsGradient<T>(x.Rows(begin, end), {mean, scale, shift}, gain,
                                  dy.Rows(begin, end), {dx.Rows(begin, end), dx.request});
    });
  }

  Tensor Tangent(const Tangents& t) const {
    const auto mean = [](Tensor x) {
      while (x.rank() > 1) x = Mean(x, 0);
      return x;
    };
    const Tensor centred = t.in(0) - mean(t.in(0));
    const Tensor deviation = Sqrt(mean(centred * centred) + epsilon);
    const Tensor unit = centred / deviation;
    const Tensor dx = t.din(0) - mean(t.din(0));
    return (dx - unit * mean(unit * dx)) * (t.in(1) / deviation) + unit * t.din(1) + t.din(2);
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
