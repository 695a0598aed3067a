#include "lode/ops/norm.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/compare.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/broadcast.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/layout.h"
#include "lode/ops/reduce.h"
#include "lode/ops/simd/norm.h"
#include "lode/ops/transpose.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::Require;
using internal::ShapeOf;
using simd::Unit;

// Operands: x, then the gain and the bias if they are given. It saves the moments.
template <Unit kUnit>
struct NormOp {
  static constexpr OpTraits kTraits = {.name = kUnit == Unit::kVariance     ? "LayerNorm"
                                               : kUnit == Unit::kMeanSquare ? "RmsNorm"
                                                                            : "UnitNormalize",
                                       .reads_outputs = {1}};
  double epsilon = 0;
  bool has_gain = false;

  void Fields(FieldVisitor& visit) {
    visit("epsilon", epsilon);
    visit("has_gain", has_gain);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1 + has_gain, 2 + has_gain);
    const Shape& x = rule.shape(0);
    const int first = x.rank() - (rule.size() > 1 ? rule.shape(1).rank() : 1);
    if (first > 0) rule.Rowwise({0});
    rule.SameDType(Operands::All());
    rule.Require(epsilon >= 0, "epsilon is ", epsilon, ", but must not be negative");
    const auto same = [&](int64_t a, int64_t b) { return rule.Same(a, b); };
    for (int i = 1; i < rule.size(); ++i) {
      const Shape& own = rule.shape(i);
      rule.Require(first >= 0 && first < x.rank() &&
                       std::equal(own.begin(), own.end(), x.begin() + first, x.end(), same),
                   i == 1 && has_gain ? "the gain, " : "the bias, ", own,
                   ", does not match the last axes of x, ", x);
    }
    rule.Require(first > 0 || (first == 0 && rule.lod(0).levels() == 0), "x, ", x,
                 ", has no axis to normalise within a row");
    rule.Output(x, rule.lod(0));
    const int64_t groups = internal::ProductOfSizes(x, 1, first);
    rule.Saved({first > 0 ? x[0] : 1, groups == Rule::kUnknown ? groups : 2 * groups});
  }

  // The same elements as rows of `cols`. Whatever needs cutting again is contiguous.
  template <class T>
  static View<T> AsRows(const View<T>& view, int64_t cols) {
    return view.cols == cols ? view : View<T>{view.data, view.size() / cols, cols, cols};
  }

  template <class T>
  static int64_t Width(const Kernel<T>& k) {
    return k.size() > 1 ? k.shape(1).elements() : k.shape(0).back();
  }

  template <class T>
  simd::Norm<T> NormOf(const Kernel<T>& k) const {
    return {AsRows(k.in(0), Width(k)), AsRows(k.out(1), 2), kUnit,
            has_gain ? k.in(1).data : nullptr};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    if (Width(k) == 0) return k.out(1).Fill(0);
    const simd::Norm<T> norm = NormOf(k);
    const View<T> y = AsRows(k.out(), norm.x.cols);
    const T* bias = k.size() > 1 + has_gain ? k.in(1 + has_gain).data : nullptr;
    ParallelFor(y.rows, y.cols + 40, [&](int64_t begin, int64_t end) {
      simd::Normalize(norm.Rows(begin, end), static_cast<T>(epsilon), bias, y.Rows(begin, end));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (Width(k) == 0) return;
    const simd::Norm<T> norm = NormOf(k);
    const View<const T> dy = AsRows(k.dout(), norm.x.cols);
    if (k.din(0)) {
      const View<T> dx = AsRows<T>(k.din(0), dy.cols);
      ParallelFor(dy.rows, dy.cols + 40, [&](int64_t begin, int64_t end) {
        simd::NormGradient(norm.Rows(begin, end), dy.Rows(begin, end),
                           {dx.Rows(begin, end), k.din(0).request});
      });
    }
    if (has_gain && k.din(1)) {
      constexpr int64_t kBlock = 128;  // Fixed, so that the order of the sum is.
      const int64_t blocks = (dy.rows + kBlock - 1) / kBlock;
      const internal::Scratch<T> sums(blocks * dy.cols);
      ParallelForEach(blocks, kBlock * dy.cols / 2, [&](int64_t i) {
        const int64_t end = std::min((i + 1) * kBlock, dy.rows);
        simd::GainGradient(norm.Rows(i * kBlock, end), dy.Rows(i * kBlock, end),
                           &sums[i * dy.cols]);
      });
      internal::SumRows<T>({sums.data(), blocks, dy.cols, dy.cols}, k.din(1).data, k.din(1).add());
    }
    if (const int bias = 1 + has_gain; bias < k.size() && k.din(bias)) {
      internal::SumRows(dy, k.din(bias).data, k.din(bias).add());
    }
  }

  // The moments are found again, since those that are saved carry no derivatives.
  Tensor Tangent(const Tangents& t) const {
    const auto mean = [axes = t.size() > 1 ? t.in(1).rank() : 1](Tensor x) {
      constexpr ReduceOptions kKeep = {.keep_axis = true};
      for (int i = 1; i <= axes; ++i)
        x = kUnit == Unit::kLength ? Sum(x, -i, kKeep) : Mean(x, -i, kKeep);
      return x;
    };
    const auto centred = [&](const Tensor& x) {
      return kUnit == Unit::kVariance ? x - mean(x) : x;
    };
    const Tensor x = centred(t.in(0));
    const Tensor square = mean(x * x) + epsilon;
    const Tensor scale =
        kUnit != Unit::kLength
            ? 1 / Sqrt(square)
            : Where(Equal(square, 0), 0, 1 / Sqrt(Where(Equal(square, 0), 1, square)));
    const Tensor unit = x * scale;
    Tensor sum;
    if (t.changes(0)) {
      const Tensor dx = centred(t.din(0));
      sum = (dx - unit * mean(unit * dx)) * scale;
      if (has_gain) sum = sum * t.in(1);
    }
    if (has_gain && t.changes(1)) sum = internal::Plus(sum, unit * t.din(1));
    const int bias = 1 + has_gain;
    if (!t.changes(bias)) return sum;
    return sum.defined() ? sum + t.din(bias) : internal::Spread(t.din(bias), t.out());
  }
};

// Along the last axis.
struct EuclideanNormOp {
  static constexpr OpTraits kTraits = {.name = "EuclideanNorm"};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    const Shape& x = rule.shape(0);
    rule.Output(x.Without(rule.Axis(0, -1)), x.rank() > 1 ? rule.Rowwise({0}) : LoD());
  }

  // The rows of `x` that go with those of the result: a vector is one row.
  template <class T, class U>
  static View<U> Rows(const Kernel<T>& k, const View<U>& x) {
    return k.shape(0).rank() > 1 ? x : View<U>{x.data, 1, x.rows, x.rows};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    if (k.out().size() == 0) return;
    const View<const T> x = Rows(k, k.in(0));
    ParallelFor(x.rows, x.cols + 20, [&](int64_t begin, int64_t end) {
      simd::Lengths(x.Rows(begin, end), k.out().Rows(begin, end));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const View<const T> x = Rows(k, k.in(0));
    const View<T> dx = Rows<T, T>(k, k.din(0));
    const int64_t width = k.shape(0).back();
    ParallelFor(x.rows, x.cols + 4, [&, y = k.out(), dy = k.dout()](int64_t begin, int64_t end) {
      const Scratch<T> factors((end - begin) * y.cols);
      internal::MapPlane<T>(
          {factors.data(), end - begin, y.cols, y.cols}, false,
          [](T slope, T norm) { return norm == 0 ? 0 : slope / norm; },
          simd::Source<T>(dy).From(begin), simd::Source<T>(y).From(begin));
      // A tensor with several vectors in a row is contiguous.
      const auto step = [&](int64_t stride) { return y.cols == 1 ? stride : width; };
      simd::Zip<T>(simd::Binary::kMultiply, {x[begin], step(x.stride)}, {factors.data(), 1, true},
                   {dx[begin], (end - begin) * y.cols, width, step(dx.stride)}, k.din(0).add());
    });
  }

  Tensor Tangent(const Tangents& t) const { return Sum(UnitNormalize(t.in(0)) * t.din(0), -1); }
};

// `x` with axis `from` moved to `to`, and the others in their order.
Tensor MoveAxis(const Tensor& x, int from, int to, std::string_view who) {
  const bool rows_move = from == 0 || to == 0;
  Require(!rows_move || !internal::Access::IsSymbol(x), who,
          "axis 0 of a step tensor is the live sequences; work along a later axis");
  if (from == to && !rows_move) return x;
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return Permute(rows_move ? x.WithLoD({}) : x, axes);
}

// The operands that are defined.
absl::InlinedVector<Tensor, 3> Given(const Tensor& x, const Tensor& gain, const Tensor& bias) {
  absl::InlinedVector<Tensor, 3> operands = {x};
  if (gain.defined()) operands.push_back(gain);
  if (bias.defined()) operands.push_back(bias);
  return operands;
}

template <Unit kUnit>
Tensor Normalize(const Tensor& x, const Tensor& gain, const Tensor& bias, double epsilon) {
  return Apply(NormOp<kUnit>{epsilon, gain.defined()}, Given(x, gain, bias));
}

struct GroupNormOp {
  static constexpr std::string_view kName = "GroupNorm";
  static constexpr OpTraits kTraits = {.name = kName};
  int64_t groups = 1;
  NormOptions options;
  bool has_gain = false;

  void Fields(FieldVisitor& visit) {
    visit("groups", groups);
    visit("epsilon", options.epsilon);
    visit("has_gain", has_gain);
  }

  Tensor Compose(absl::Span<const Tensor> inputs) const {
    const size_t bias = has_gain ? 2 : 1;
    Require(inputs.size() == bias || inputs.size() == bias + 1, kName, "cannot take ",
            inputs.size(), " operands");
    const Tensor& x = inputs[0];
    const Shape& shape = ShapeOf(x);
    Require(x.rank() > 1 && internal::IsFloat(x.dtype()), kName,
            "needs floats [N, channels, ...], but x is ", x.dtype(), " ", shape);
    Require(groups > 0 && shape[1] % groups == 0, kName, "the channels of x, ", shape,
            ", do not divide into ", groups, " groups");
    Require(options.epsilon >= 0, kName, "epsilon is ", options.epsilon,
            ", but must not be negative");
    const auto by_channel = [&](Tensor factor, const char* name) {
      const bool open = internal::Access::OriginOf(factor).open_axes != 0 ||
                        internal::SizesOf(x)[1] == Rule::kUnknown;
      Require((open ? factor.rank() == 1 : ShapeOf(factor) == Shape{shape[1]}) &&
                  factor.dtype() == x.dtype(),
              kName, name, " is ", factor.dtype(), " ", ShapeOf(factor),
              ", but must have an element for each channel of ", x.dtype(), " ", shape);
      while (factor.rank() < x.rank() - 1) factor = Unsqueeze(factor, -1);
      return factor;
    };
    Tensor y = x;
    if (!internal::HasUnknownWidth(x) || !internal::TypesOnly::Active()) {
      const Tensor grouped = Reshape(x, {-1, groups, internal::WidthOf(x) / groups});
      y = Reshape(LayerNorm(grouped, {}, {}, options), shape.With(0, -1));
    }
    if (has_gain) y = y * by_channel(inputs[1], "the gain");
    return inputs.size() > bias ? y + by_channel(inputs[bias], "the bias") : y;
  }
};

}  // namespace

Tensor LayerNorm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                 const NormOptions& options) {
  return Normalize<Unit::kVariance>(x, gain, bias, options.epsilon);
}

Tensor RmsNorm(const Tensor& x, const Tensor& gain, const NormOptions& options) {
  return Normalize<Unit::kMeanSquare>(x, gain, {}, options.epsilon);
}

Tensor GroupNorm(const Tensor& x, int64_t groups, const Tensor& gain, const Tensor& bias,
                 const NormOptions& options) {
  return Apply(GroupNormOp{groups, options, gain.defined()}, Given(x, gain, bias));
}

Tensor EuclideanNorm(const Tensor& x, int axis, const ReduceOptions& options) {
  constexpr std::string_view kName = EuclideanNormOp::kTraits.name;
  const int along = internal::AxisOf(x, axis, kName);
  const Tensor norm = Apply(EuclideanNormOp{}, {MoveAxis(x, along, x.rank() - 1, kName)});
  return options.keep_axis ? Unsqueeze(norm, along) : norm;
}

Tensor UnitNormalize(const Tensor& x, int axis) {
  constexpr std::string_view kName = NormOp<Unit::kLength>::kTraits.name;
  const int along = internal::AxisOf(x, axis, kName);
  const int last = x.rank() - 1;
  const Tensor unit = Normalize<Unit::kLength>(MoveAxis(x, along, last, kName), {}, {}, 0);
  const Tensor y = MoveAxis(unit, last, along, kName);
  return along == 0 ? y.WithLoD(x.lod()) : y;
}

}  // namespace lode
