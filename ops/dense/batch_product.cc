#include "lode/ops/dense/batch_product.h"

#include <algorithm>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/kernel/weight.h"
#include "lode/ops/simd/gemm.h"

namespace lode::internal {
namespace {

constexpr std::string_view kBatchMatMul = "BatchMatMul";

// Matrices this large on every side repay being packed for one product.
constexpr int64_t kWorthPacking = 12;

template <class T>
View<T> Matrix(const View<T>& all, const Shape& shape, int64_t i) {
  const int64_t rows = shape[shape.rank() - 2];
  return {all.data + i * rows * shape.back(), rows, shape.back(), shape.back()};
}

// c = a b, for a `b` that is not worth keeping packed.
void MultiplyOnce(View<const float> a, View<const float> b, View<float> c) {
  simd::Multiply(a, {.matrix = b}, {}, c);
}

void MultiplyOnce(View<const double> a, View<const double> b, View<double> c) {
  Multiply<double>(a, {b}, {}, c);
}

// The three ways to run it. Which is taken depends on the shapes of rows alone.
enum class Way : uint8_t {
  kInPlace,  // As a contraction, which reads its operands where they lie.
  kPairs,    // Large matrices with the same leading sizes.
  kHeads,    // `b` is a weight, packed once, with a matrix for each head of a row of `a`.
};

struct BatchProduct;
void FindShape(const std::array<Tensor, 2>& operands, BatchProduct& op, const Rule* rule = nullptr);

struct BatchProduct {
  static constexpr OpTraits kTraits = {
      .name = kBatchMatMul, .reads_outputs = {}, .scaled_by_columns = {1}};
  Way way = Way::kInPlace;
  Contraction form;
  Operands lined_up;
  Shape out;

  // All of those follow from the shapes, so a kept graph holds none and finds them again.
  void Fields(FieldVisitor& /*visit*/) {}
  Tensor Compose(absl::Span<const Tensor> inputs) const {
    Require(inputs.size() == 2, kBatchMatMul, "cannot take ", inputs.size(), " operands");
    return BatchMatMul(inputs[0], inputs[1]);
  }
  Tensor Tangent(const Tangents& t) const { return ProductRule(t, 0, BatchMatMul); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    if (out.rank() == 0) {
      rule.Require(rule.tracing(), "the sizes of its operands are not known");
      BatchProduct shaped;
      FindShape({Placeholder(rule, 0), Placeholder(rule, 1)}, shaped, &rule);
      rule.SameDType({0, 1});
      return rule.Output(shaped.out, rule.Rowwise(shaped.lined_up));
    }
    const LoD& lod = rule.Rowwise(lined_up);
    rule.SameDType({0, 1});
    rule.Output(out.With(0, rule.shape(lined_up.Has(0) ? 0 : 1)[0]), lod);
  }

  bool AsContraction(absl::Span<const Shape> /*shapes*/, Contraction& own) const {
    own = form;
    return way == Way::kInPlace && out.rank() > 0;
  }

  template <class T>
  static View<const T> MatrixOf(const Kernel<T>& k, int operand, int64_t i) {
    return Matrix(k.in(operand), k.shape(operand), i);
  }

  template <class T, class Body>
  static void ForPairs(const Kernel<T>& k, const Body& body) {
    const Shape& a = k.shape(0);
    ParallelForEach(k.out().rows * a.Product(1, a.rank() - 2),
                    a.Product(a.rank() - 2, a.rank()) * k.shape(1).back() / 8 + 200, body);
  }

  // Calls `body(head, is_first, in, out)` for each row of each head's matrices, where `in` and
  // `out` give its columns of buffers shaped like `a` and like the result.
  template <class T, class Body>
  static void ForHeads(const Kernel<T>& k, const Body& body) {
    const Shape& a = k.shape(0);
    const int64_t height = a[a.rank() - 2];
    for (int64_t line = 0; line < a.Product(1, a.rank() - 1); ++line) {
      const auto part = [line](int64_t width) {
        return [=](const auto& all) { return all.Cols(line * width, (line + 1) * width); };
      };
      body(line / height, line % height == 0, part(a.back()), part(k.shape(1).back()));
    }
  }

  template <class T>
  static Factor<T> Weight(const Kernel<T>& k, int64_t head) {
    return WeightFactor(k.call().in(1), MatrixOf(k, 1, head), /*transposed=*/false);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    if (way == Way::kInPlace) return ContractForward(form, lined_up, k.call());
    if (way == Way::kPairs) {
      return ForPairs(k, [&](int64_t i) {
        MultiplyOnce(MatrixOf(k, 0, i), MatrixOf(k, 1, i), Matrix(k.out(), k.out_shape(), i));
      });
    }
    ForHeads(k, [&](int64_t head, bool /*is_first*/, auto in, auto result) {
      Multiply<T>(in(k.in(0)), Weight(k, head), {}, result(k.out()));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> da = k.din(0);
    const GradientView<T> db = k.din(1);
    if (way == Way::kInPlace) return ContractBackward(form, lined_up, k.call());
    if (way == Way::kPairs) {
      return ForPairs(k, [&](int64_t i) {
        const View<const T> dy = Matrix(k.dout(), k.out_shape(), i);
        if (da) {
          const View<T> to = Matrix<T>(da, k.shape(0), i);
          Multiply<T>(dy, {MatrixOf(k, 1, i), true}, da.add() ? to : View<T>(), to);
        }
        if (db) MultiplyTransposed(MatrixOf(k, 0, i), dy, Matrix<T>(db, k.shape(1), i), db.add());
      });
    }
    ForHeads(k, [&](int64_t head, bool is_first, auto in, auto result) {
      const View<const T> dy = result(k.dout());
      if (da) InputGradient<T>(Weight(k, head), dy, in(da), da.add());
      if (db) {
        WeightGradient<T>(Weight(k, head), in(k.in(0)), dy, Matrix<T>(db, k.shape(1), head),
                          db.add() || !is_first);
      }
    });
  }
};

bool HasSequences(const Tensor& x) { return Access::IsSymbol(x) || LoDOf(x).levels() > 0; }

// The result's shape, and which operands have its rows. With a `rule`, sizes may be unknown.
void FindShape(const std::array<Tensor, 2>& operands, BatchProduct& op, const Rule* rule) {
  const auto same = [&](int64_t x, int64_t y) {
    return rule != nullptr ? rule->Same(x, y) : x == y;
  };
  const Shape& a = ShapeOf(operands[0]);
  const Shape& b = ShapeOf(operands[1]);
  Require(a.rank() >= 2 && b.rank() > 2, kBatchMatMul, "needs matrices: a is ", a, ", b is ", b);
  Require(same(a.back(), b[b.rank() - 2]), kBatchMatMul, "inner sizes differ: a is ", a, ", b is ",
          b);
  const int rank = std::max(a.rank(), b.rank());
  const bool in_step = std::ranges::any_of(operands, Access::IsSymbol);
  op.out = (a.rank() < rank ? b : a).With(rank - 2, a[a.rank() - 2]).With(rank - 1, b.back());
  for (int i = 0; i < 2; ++i) {
    const Shape& own = ShapeOf(operands[i]);
    const bool ragged = HasSequences(operands[i]);
    Require(own.rank() == rank || !ragged, kBatchMatMul, "axis 0 of ", own,
            " has sequences and would move: a is ", a, ", b is ", b, "; add axes with Unsqueeze");
    if (own.rank() == rank && (ragged || own[0] != 1)) op.lined_up.Add(i);
    for (int axis = 0, to = rank - own.rank(); to < rank - 2; ++axis, ++to) {
      if (op.out[to] == 1) op.out = op.out.With(to, own[axis]);
      Require(own[axis] == 1 || same(own[axis], op.out[to]), kBatchMatMul,
              "the leading sizes differ: a is ", a, ", b is ", b,
              in_step ? " (axis 0 of a step tensor shows as 0)" : "",
              "; a weight [heads, K, N] meets rows shaped [rows, heads, 1, K]");
      if (op.out[to] == Rule::kUnknown && own[axis] != 1) op.out = op.out.With(to, own[axis]);
    }
  }
  if (!op.lined_up.Has(0) && !op.lined_up.Has(1)) op.lined_up.Add(a.rank() == rank ? 0 : 1);
}

}  // namespace

Tensor BatchMatMul(const Tensor& a, const Tensor& b) {
  Require(a.defined(), kBatchMatMul, "operand 0 is an undefined tensor");
  BatchProduct op;
  if (SizesMayChange({a, b}, kBatchMatMul)) return Apply(op, {a, b});
  FindShape({a, b}, op);
  const Shape& left = ShapeOf(a);
  const Shape& right = ShapeOf(b);
  const int last = op.out.rank() - 1;
  const int64_t inner = left.back();

  // Over the axes [..., M, K, N], `a` is [..., M, K, 1] and `b` is [..., 1, K, N].
  const Shape first = left.Inserting(left.rank(), 1);
  const Shape second = right.Inserting(right.rank() - 2, 1);
  op.form = BroadcastForm({&first, &second}, op.out.Inserting(last, inner));
  for (int axis = 1; axis <= last; ++axis) {
    op.form.axes[axis - 1].strides.back() = axis < last ? op.out.Product(axis + 1, last + 1) : 0;
  }

  const auto leads = [&](int from) {
    return left.rank() == last + 1 &&
           std::equal(left.begin() + from, left.end() - 2, right.begin(), right.end() - 2);
  };
  if (op.form.work() > 0 && op.lined_up.Has(0)) {
    if (leads(1) && std::min(inner, right.back()) > 1) op.way = Way::kHeads;
    if (leads(0) && std::min({op.out[last - 1], inner, right.back()}) >= kWorthPacking) {
      op.way = Way::kPairs;
      op.lined_up.Add(1);
    }
  }
  return Apply(std::move(op), {a, b});
}

int64_t WeightedHeads(const Op& op) {
  const BatchProduct* own = op.As<BatchProduct>();
  return own != nullptr && own->way == Way::kHeads ? own->out.Product(1, own->out.rank() - 2) : 0;
}

}  // namespace lode::internal
