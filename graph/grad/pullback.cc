#include "lode/graph/grad/pullback.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/reads.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/memory.h"
#include "lode/graph/grad/grad_op.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

// Writes `from` to `to`, or adds it if that is the request.
void Give(const Operand& from, const Operand& to) {
  WithElement(from.type->dtype, [&]<class T>() {
    CopyRows<T>(from.view<const T>(), to.view<T>(), to.request == Request::kAdd);
  });
}

// The gradient of one operand of a row-wise op, by that op's gradient kernel. Operands: the
// gradient of its result, what the kernel reads and, if it `adds`, the sum so far.
struct PullbackOp {
  static constexpr OpTraits kTraits = {.name = "Pullback", .reads_outputs = {}};

  // An operand or an output of the op.
  struct Part {
    TensorType type;
    bool has_rows;
    int operand = -1;  // Unless the kernel does not read it.
  };

  Op op;
  DType dtype;
  int inputs;
  int target;
  std::vector<Part> parts = {};
  Operands lined_up = {0};
  bool adds = false;

  void Infer(Rule& rule) const {
    const TensorType& type = parts[target].type;
    rule.Output(type.shape.With(0, rule.shape(0).rows()), rule.Rowwise(lined_up), type.dtype);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Call& call = k.call();
    const size_t count = parts.size();
    const Scratch<Operand> room(2 * std::ssize(parts));
    Operand* all = room.data();
    std::uninitialized_fill_n(all, 2 * count, Operand());
    const auto place = [&](size_t at, const Part& part, const Operand& buffer) {
      all[at] = buffer;
      all[at].type = &part.type;
    };
    for (size_t i = 0; i < count; ++i) place(i, parts[i], BufferOf(parts[i], call));
    place(count + inputs, parts[inputs], call.in(0));
    place(count + target, parts[target], call.out(0));
    if (adds) Give(call.in(call.inputs - 1), call.out(0));
    all[count + target].request = adds ? Request::kAdd : Request::kWrite;
    op.def().backward[static_cast<size_t>(dtype)](
        op.attributes(), {op.name(), all, inputs, static_cast<int>(count) - inputs});
  }

  // With u the gradient of the result, and J the op's Jacobian, u . transpose(J) dy is dy . J u.
  // So the gradient of dy is the op's tangent, and the others are gradients of that.
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const Call& call = k.call();
    PassToSum(call);
    const Tracer::Hide hide;
    Recording tape({});
    const RecordOn scope(&tape);
    const auto wanted = [&](int i) { return i >= 0 && call.din(i).request != Request::kSkip; };
    Tensors operands(inputs);
    for (int i = 0; i < inputs; ++i) {
      operands[i] = Lift(parts[i], BufferOf(parts[i], call));
      if (wanted(parts[i].operand)) operands[i] = tape.Watch(operands[i]);
    }
    Tensors tangents(inputs);
    tangents[target] = Lift(parts[target], call.dout(0));
    RunWithTangents(op, operands, tangents);
    if (wanted(0)) Give(Operand::Of(tangents[0]), call.din(0));
    if (tape.Made(tangents[0]))
      tape.GradientOf(tangents[0]).Add(Gradient{Lift(parts[inputs], call.in(0))});
    tape.Unwind();
    for (int i = 0; i < inputs; ++i) {
      if (!wanted(parts[i].operand)) continue;
      const Tensor gradient = tape.GradientOf(operands[i]).TakeDense(Access::Type(operands[i]));
      Give(Operand::Of(gradient), call.din(parts[i].operand));
    }
  }

  void PassToSum(const Call& call) const {
    const Operand& to = call.din(call.inputs - 1);
    if (adds && to.request != Request::kSkip) Give(call.dout(0), to);
  }

  static Operand BufferOf(const Part& part, const Call& call) {
    if (part.operand >= 0) return call.in(part.operand);
    const int64_t cols = part.type.shape.cols();
    return {nullptr, part.has_rows ? call.out(0).rows : part.type.shape.rows(), cols, cols};
  }

  // A buffer as a tensor. What the gradient does not depend on may as well be zeros.
  static Tensor Lift(const Part& part, const Operand& buffer) {
    const Shape& shape = part.type.shape;
    const TensorType type = {part.has_rows ? shape.With(0, buffer.rows) : shape, part.type.dtype};
    if (buffer.data == nullptr) return Access::Zeros(type);
    Tensor tensor = Access::Allocate(type);
    Give(buffer, Operand::Of(tensor));
    Access::SetPrecision(tensor, part.has_rows ? Precision::kFloat32 : buffer.precision());
    return tensor;
  }
};

// The same for an op that is a contraction. Its gradient is one too, which the planner may fuse.
struct EinsumPullbackOp : PullbackOp {
  static constexpr OpTraits kTraits = {.name = "EinsumPullback", .reads_outputs = {}};
  Contraction form;  // Without the sum so far.

  bool AsContraction(absl::Span<const Shape> shapes, Contraction& own) const {
    own = form;
    if (!adds) return true;
    own.terms = 2;
    own.operands[2] = static_cast<int>(shapes.size()) - 2;
    for (Contraction::Axis& axis : own.axes) axis.strides[2] = axis.strides[Contraction::kResult];
    return !form.sums();
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    PassToSum(k.call());
    ContractBackward(form, lined_up, k.call());
  }
};

class Sweep {
 public:
  Sweep(absl::FunctionRef<Tensor(int)> tensor_of, absl::Span<const Tensor> variables)
      : tensor_of_(tensor_of) {
    for (const Tensor& variable : variables) active_.insert(ValueOf(variable));
  }

  // Notes which of a call's outputs depend on the variables. False if it cannot be pulled back.
  bool Follow(const Node& call) {
    bool active = false;
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      if (Takes(call, i) && call.op.traits().sparse.Has(i)) return false;
      active |= Takes(call, i);
    }
    if (!IsRowwise(call)) return false;
    const bool nested = call.op.As<GradOp>() != nullptr;
    if (!active || (!nested && !call.op.def().differentiable())) return true;
    for (int i = 0; i < call.results; ++i) {
      if (!IsFloat(tensor_of_(call.outputs[i]).dtype())) continue;
      if (i > 0 && !nested) return false;
      active_.insert(call.outputs[i]);
    }
    return true;
  }

  // The ones depend on the result, so each forward kernel checks its operands before the gradient
  // kernel trusts them.
  void Seed(const Tensor& result) {
    if (Access::IsSymbol(result) && active_.contains(ValueOf(result)))
      Add(ValueOf(result), ZerosLike(result) + 1);
  }

  void PullBack(const Node& call) {
    if (std::ranges::none_of(call.outputs, [&](int v) { return sums_.contains(v); })) return;
    const int count = static_cast<int>(call.inputs.size());
    std::vector<int> wanted;
    std::ranges::copy_if(std::views::iota(0, count), std::back_inserter(wanted),
                         [&](int i) { return Takes(call, i); });
    if (const GradOp* grad = call.op.As<GradOp>()) return PullBackGrad(*grad, call, wanted);
    for (const int i : wanted) {
      Tensor& sum = sums_[call.inputs[i]];
      const auto same = [&](int j) { return Takes(call, j) && call.inputs[j] == call.inputs[i]; };
      if (!sum.defined() && SharesGradient(count, same)) sum = ZerosLike(Input(call, i));
      sum = WithTerm(sum, call, i);
    }
  }

  Tensor GradientOf(const Tensor& variable) const {
    const auto found = sums_.find(ValueOf(variable));
    return found != sums_.end() ? found->second : ZerosLike(variable);
  }

 private:
  static int ValueOf(const Tensor& symbol) { return Access::OriginOf(symbol).slot; }
  Tensor Input(const Node& call, int i) const { return tensor_of_(call.inputs[i]); }
  bool Takes(const Node& call, int i) const {
    return active_.contains(call.inputs[i]) && !call.op.traits().constant.Has(i);
  }
  void Add(int value, const Tensor& term) { sums_[value] = Plus(sums_[value], term); }

  Tensors Inputs(const Node& call) const {
    Tensors inputs(call.inputs.size());
    std::ranges::transform(call.inputs, inputs.begin(), tensor_of_);
    return inputs;
  }

  // Its rows may lie in sequences, as a stream's do.
  bool IsRowwise(const Node& call) const {
    if (call.rowwise || call.op.def().expand != nullptr) return call.rowwise;
    Verdict verdict;
    call.op.Infer(Inputs(call), verdict);
    return verdict.kind == Verdict::kRowwise;
  }

  void PullBackGrad(const GradOp& op, const Node& call, absl::Span<const int> wanted) {
    Tensors of_outputs(call.outputs.size());
    // Two of its outputs may be one value, whose gradient counts once.
    std::ranges::transform(call.outputs, of_outputs.begin(),
                           [&](int v) { return std::exchange(sums_[v], {}); });
    const Tensors terms = op.PullBack(Inputs(call), of_outputs, wanted);
    for (size_t i = 0; i < wanted.size(); ++i) Add(call.inputs[wanted[i]], terms[i]);
  }

  // The form of the gradient of operand `i`, if the call is a contraction, and the other factor.
  std::optional<Contraction> FormOf(const Node& call, int i, int& other) const {
    const auto describe = call.op.def().contract;
    std::vector<Shape> shapes(call.inputs.size() + 1, ShapeOf(tensor_of_(call.outputs[0])));
    for (int j = 0; j < std::ssize(call.inputs); ++j) shapes[j] = ShapeOf(Input(call, j));
    Contraction form;
    if (describe == nullptr || !describe(call.op.attributes(), shapes, form)) return std::nullopt;
    const auto slot = static_cast<int>(std::ranges::find(form.operands, i) - form.operands.begin());
    other = form.operands[slot ^ 1];
    return form.GradientOf(slot);
  }

  // `sum`, which may be undefined, plus the gradient that `call` gives its operand `i`.
  Tensor WithTerm(const Tensor& sum, const Node& call, int i) const {
    const Tensor& dy = sums_.at(call.outputs[0]);
    const ProductForm* product = AsProduct(call.op);
    if (product != nullptr && i == 0) {
      const Op back =
          ProductOp({.transposed = !product->transposed,
                     .gradient_of = product->gradient_of.value_or(product->transposed)});
      const Tensor weight = Input(call, 1);
      return (sum.defined() ? Run(back, {dy, weight, sum}) : Run(back, {dy, weight}))[0];
    }
    const bool is_term = product != nullptr || call.op.traits().adds;
    if (is_term && ShapeOf(Input(call, i)) == ShapeOf(dy)) return Plus(sum, dy);

    const int count = static_cast<int>(call.inputs.size());
    PullbackOp op = {call.op, call.dtype, count, i};
    Tensors operands = {dy};
    const auto add_operand = [&](const Tensor& tensor) {
      if (Access::IsSymbol(tensor)) op.lined_up.Add(static_cast<int>(operands.size()));
      operands.push_back(tensor);
    };
    const auto add_part = [&](const Tensor& tensor, bool read) {
      const int place = read ? static_cast<int>(operands.size()) : -1;
      op.parts.push_back({{ShapeOf(tensor), tensor.dtype()}, Access::IsSymbol(tensor), place});
      if (read) add_operand(tensor);
    };
    int other = Contraction::kOne;
    const std::optional<Contraction> form = FormOf(call, i, other);
    // Outputs only save the kernel work: its derivatives go by the operands that they come from.
    const auto reads_output = [&](int j) { return !form && call.op.traits().reads_outputs.Has(j); };
    const bool reads_all = std::ranges::any_of(
        std::views::iota(0, static_cast<int>(call.outputs.size())), reads_output);
    for (int j = 0; j < count; ++j) {
      const bool read = form ? j == other : reads_all || call.op.traits().reads_inputs.Has(j);
      add_part(Input(call, j), read);
    }
    for (int j = 0; j < std::ssize(call.outputs); ++j) {
      const Tensor output = tensor_of_(call.outputs[j]);
      add_part(reads_output(j) ? Detach(output) : output, reads_output(j));
    }
    op.adds = sum.defined();
    if (op.adds) add_operand(sum);
    return form ? Apply(EinsumPullbackOp{std::move(op), *form}, operands)
                : Apply(std::move(op), operands);
  }

  absl::FunctionRef<Tensor(int)> tensor_of_;
  std::set<int> active_;
  std::map<int, Tensor> sums_;
};

}  // namespace

Tensors RowwiseGradients(absl::Span<const Node> calls, absl::FunctionRef<Tensor(int)> tensor_of,
                         absl::Span<const Tensor> variables, absl::Span<const Tensor> results) {
  Sweep sweep(tensor_of, variables);
  if (!std::ranges::all_of(calls, [&](const Node& call) { return sweep.Follow(call); })) return {};
  for (const Tensor& result : results) sweep.Seed(result);
  for (const Node& call : std::views::reverse(calls)) sweep.PullBack(call);
  Tensors gradients(variables.size());
  std::ranges::transform(variables, gradients.begin(),
                         [&](const Tensor& variable) { return sweep.GradientOf(variable); });
  return gradients;
}

}  // namespace lode::internal
