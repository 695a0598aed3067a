#include "lode/ops/matmul.h"

#include "lode/autograd/apply.h"
#include "lode/ops/dense/batch_product.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/repeats.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/kernel/weight.h"
#include "lode/ops/layout.h"

namespace lode {
namespace {

using internal::AsMatrix;

template <bool kTransposed>
struct MatrixProduct : internal::ProductForm {
  static constexpr OpTraits kTraits = {.name = kTransposed ? "Affine" : "MatMul",
                                       .reads_inputs = {0, 1},
                                       .reads_outputs = {},
                                       .scaled_by_rows = kTransposed ? Operands{1} : Operands{},
                                       .scaled_by_columns = kTransposed ? Operands{} : Operands{1}};

  explicit MatrixProduct(const ProductForm& form = {kTransposed}) : ProductForm(form) {}
  // Only the planner gives another form.
  void Fields(FieldVisitor& /*visit*/) {}

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 3);
    const bool by_row = rule.size() > 2 && rule.shape(2).rank() > 1;
    const LoD& lod = rule.Rowwise(by_row ? Operands{0, 2} : Operands{0});
    rule.SameDType(Operands::All());
    const Shape& a = rule.shape(0);
    const Shape& b = rule.shape(1);
    const char* first = kTransposed ? "x is " : "a is ";
    const char* second = kTransposed ? ", the weight is " : ", b is ";
    rule.Require(a.rank() >= 2 && b.rank() == 2, "needs matrices: ", first, a, second, b);
    const int64_t inner = b[kTransposed ? 1 : 0];
    rule.Require(offset < 0 ? rule.Same(a.back(), inner) : offset + a.back() <= inner,
                 "inner sizes differ: ", first, a, second, b);
    Shape out = a.With(a.rank() - 1, b[kTransposed ? 0 : 1]);
    if (rule.size() > 2) {
      rule.Require(rule.Same(rule.shape(2), by_row ? out : Shape{out.back()}), "the bias is ",
                   rule.shape(2), ", but there are ", out.back(), " outputs");
      if (out.back() == Rule::kUnknown) out = out.With(out.rank() - 1, rule.shape(2).back());
    }
    rule.Output(out, lod);
  }

  // They live as long as their storage or, failing that, `spare`.
  template <class T>
  internal::Factor<T> WeightsIn(const Kernel<T>& k, internal::Buffer& spare) const {
    internal::Factor<T> weights =
        internal::WeightFactor(k.call().in(1), k.in(1), gradient_of.value_or(kTransposed));
    if (gradient_of) weights = internal::StraightThrough(weights, spare);
    weights.transposed = kTransposed;
    weights.matrix = Used(weights.matrix, k.shape(0).back());
    return weights;
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = AsMatrix(k.in(0), k.shape(0));
    internal::simd::Source<T> start;
    if (k.size() > 2) {
      start = k.shape(2).rank() > 1 ? AsMatrix(k.in(2), k.shape(2)) : View<const T>{k.in(2).data};
    }
    internal::Buffer spare;
    const internal::Factor<T> weights = WeightsIn(k, spare);
    const View<T> y = AsMatrix(k.out(), k.out_shape());
    start.stride == 0 && internal::RowsRepeat(x, y.cols)
        ? internal::MultiplyRepeated(x, weights, start.data, y)
        : internal::Multiply<T>(x, weights, start, y);
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const T> dy = AsMatrix(k.dout(), k.out_shape());
    internal::Buffer spare;
    const internal::Factor<T> weights = WeightsIn(k, spare);
    if (const GradientView<T> dx = k.din(0))
      internal::InputGradient<T>(weights, dy, AsMatrix(View<T>(dx), k.shape(0)), dx.add());
    const bool by_row = k.size() > 2 && k.shape(2).rank() > 1;
    if (by_row && k.din(2)) internal::CopyRows<T>(k.dout(), k.din(2), k.din(2).add());
    const auto to_bias = [&](View<const T> terms) {
      if (k.size() > 2 && !by_row && k.din(2))
        internal::SumRows(terms, k.din(2).data, k.din(2).add());
    };
    const GradientView<T> dw = k.din(1);
    if (!dw) return to_bias(dy);
    const internal::MergedTerms<T> terms(AsMatrix(k.in(0), k.shape(0)), dy);
    to_bias(terms.dy);
    internal::WeightGradient(weights, terms.x, terms.dy,
                             Used<T>(offset < 0 ? View<T>(dw) : dw.Zeroed(), terms.x.cols),
                             dw.add());
  }

  Tensor Tangent(const Tangents& t) const {
    Tensor sum = t.changes(2) ? t.din(2) : Tensor();
    if (!t.changes(0) && !t.changes(1)) return internal::Spread(sum, t.out());
    if (t.changes(1))
      sum = sum.defined() ? t.Again({t.in(0), t.din(1), sum}) : t.Again({t.in(0), t.din(1)});
    return t.changes(0) ? internal::Plus(sum, t.Again({t.din(0), t.in(1)})) : sum;
  }
};

// `product` of `x`, which may be a vector.
template <class Function>
Tensor OnVectorsToo(std::string_view name, const Tensor& x, const Function& product) {
  if (x.rank() != 1) return product(x);
  internal::Require(!internal::Access::IsSymbol(x) && x.lod().levels() == 0, name,
                    "a vector with sequences along axis 0 cannot be a factor, since the product "
                    "would sum over that axis; make it a column with Reshape(x, {-1, 1})");
  return Squeeze(product(Unsqueeze(x, 0)), 0);
}

}  // namespace

Tensor MatMul(const Tensor& a, const Tensor& b) {
  if (b.rank() > 2) return internal::BatchMatMul(a, b);
  return OnVectorsToo("MatMul", a, [&](const Tensor& rows) {
    if (b.rank() != 1) return Apply(MatrixProduct<false>(), {rows, b});
    return Squeeze(Apply(MatrixProduct<false>(), {rows, Unsqueeze(b, 1)}), -1);
  });
}

Tensor Affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  internal::Require(!bias.defined() || bias.rank() == 1, "Affine",
                    "the bias must be a vector, not ", internal::ShapeOf(bias));
  return OnVectorsToo("Affine", x, [&](const Tensor& rows) {
    const MatrixProduct<true> op;
    return bias.defined() ? Apply(op, {rows, weight, bias}) : Apply(op, {rows, weight});
  });
}

internal::Op internal::ProductOp(ProductForm form) {
  return form.transposed ? Op::Of(MatrixProduct<true>(form)) : Op::Of(MatrixProduct<false>(form));
}

int64_t internal::PackedWeights(const Op& op, const TensorType& x, const TensorType& result) {
  const int64_t matrices = AsProduct(op) != nullptr ? 1 : WeightedHeads(op);
  return matrices == 0 ? 0 : matrices * x.shape.back() * result.shape.back();
}

const internal::ProductForm* internal::AsProduct(const Op& op) {
  if (const ProductForm* form = op.As<MatrixProduct<true>>()) return form;
  return op.As<MatrixProduct<false>>();
}

}  // namespace lode
