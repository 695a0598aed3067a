#include "lode/graph/derivatives.h"

#include <algorithm>
#include <string>
#include <utility>

#include "lode/autograd/forward.h"
#include "lode/autograd/stand_ins.h"
#include "lode/autograd/tangent.h"
#include "lode/graph/grad/grad_op.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/layout.h"
#include "lode/ops/precision.h"

namespace lode {
namespace {

using internal::Access;
using internal::LoDOf;
using internal::Require;
using internal::ShapeOf;
using internal::Tensors;
using Span = absl::Span<const Tensor>;

void RequireFloats(const Tensor& tensor, std::string_view who, const auto&... what) {
  Require(tensor.defined(), who, what..., " is an undefined tensor");
  Require(internal::IsFloat(tensor.dtype()), who, what..., " is ", tensor.dtype(),
          ", which has no derivative");
  internal::Tracer::For({tensor}, who);  // Refuses a symbol that has outlived its function.
}

void RequireLike(const Tensor& tensor, const Shape& shape, DType dtype, std::string_view who,
                 const auto&... what) {
  RequireFloats(tensor, who, what...);
  Require(internal::SizesAgree(internal::SizesOf(tensor), shape) && tensor.dtype() == dtype, who,
          what..., " is ", tensor.dtype(), ' ', ShapeOf(tensor), ", but must be ", dtype, ' ',
          shape);
}

// `f`, with its result checked.
auto Checked(internal::OfSeveral f, std::string_view who) {
  return [=](Span xs) {
    Tensor result = f({xs.begin(), xs.end()});
    RequireFloats(result, who, "the function's result");
    return Tensors{std::move(result)};
  };
}

// Direction `i` of a `Jvp`, with the LoD of its `x`.
Tensor DirectionFor(const Tensor& x, const Tensor& direction, size_t i) {
  Require(Access::IsSymbol(direction) == Access::IsSymbol(x), "Jvp", "variable ", i,
          " and its direction must both be step tensors, or neither; see step.Static");
  RequireLike(direction, internal::SizesOf(x), x.dtype(), "Jvp", "direction ", i);
  const LoD& own = LoDOf(direction);
  if (own == LoDOf(x)) return direction;
  Require(own.levels() == 0 || LoDOf(x).levels() == 0, "Jvp", "LoDs differ: variable ", i, " has ",
          LoDOf(x), ", its direction ", own);
  return direction.WithLoD(x.lod());
}

// Some parameters as the variables of a function.
class Variables {
 public:
  void Add(const Parameter& parameter) {
    parameters_.push_back(parameter);
    // A view, which `StandIns` does not take for a snapshot.
    values_.push_back(Reshape(parameter, parameter.shape()));
  }
  const std::vector<Tensor>& values() const { return values_; }

  auto FunctionOf(absl::FunctionRef<Tensor()> f) const {
    return [this, f](const std::vector<Tensor>& symbols) {
      internal::StandIns stand_ins(/*strict=*/true);
      for (size_t i = 0; i < symbols.size(); ++i) stand_ins.Add(parameters_[i], symbols[i]);
      return f();
    };
  }

 private:
  std::vector<Parameter> parameters_;
  std::vector<Tensor> values_;
};

// `value` in the precision of `parameter`. A compiled function follows that of its own parameters.
Tensor InPlaceOf(const Parameter& parameter, Tensor value) {
  const internal::Tracer* model = internal::Tracer::Current(internal::Tracer::kModel);
  // `Compile` would take a snapshot for its parameter, and follow that.
  const internal::Origin::Kind kind = Access::OriginOf(value).kind;
  const bool snapshot = kind == internal::Origin::kParameter || kind == internal::Origin::kFrozen;
  if (snapshot && model != nullptr) value = Access::Alias(value, Access::Type(value));
  if (value.rank() < 2 || value.dtype() != DType::kFloat32) return value;
  if (model != nullptr && model->Has(parameter)) return internal::WithPrecisionOf(value, parameter);
  const Precision precision = parameter.precision();
  return Access::PrecisionOf(value) == precision ? value : WithPrecision(value, precision);
}

// A row like those of `like`, of zeros but for a 1 at `position`.
Tensor Unit(const Tensor& like, int64_t position) {
  Tensor unit = Tensor::Zeros(ShapeOf(like).Without(0), like.dtype());
  internal::WithFloat(like.dtype(), [&]<class T>() { Access::Data<T>(unit)[position] = 1; });
  return unit;
}

// Throws unless the rules of a function's ops show that it takes each row of some operands on its
// own. `by_row` says which operands those are.
void RequireRowsApart(const internal::Graph& function, Span operands,
                      const std::vector<bool>& by_row) {
  using internal::Verdict;
  std::vector<bool> follows(function.value_count());  // Whether a derivative of those reaches it.
  internal::Frame frame(function.values.size());
  for (int v = 0; v < function.value_count(); ++v) {
    if (function.Maker(v) != nullptr) continue;
    frame[v] = internal::Named(operands, function.values[v].index);
    follows[v] = by_row[function.values[v].index];
  }
  for (const internal::Node& node : function.nodes) {
    Rerun(node, frame);
    Tensors inputs;
    std::vector<bool> moves;
    for (const int v : node.inputs) {
      moves.push_back(follows[v] && !node.op.traits().constant.Has(static_cast<int>(moves.size())));
      inputs.push_back(frame[v]);
    }
    if (std::ranges::count(moves, true) == 0) continue;
    for (const int v : node.outputs) follows[v] = internal::IsFloat(frame[v].dtype());
    if (const auto* grad = node.op.As<internal::GradOp>()) {
      std::fill_n(moves.begin(), grad->variables, true);
      RequireRowsApart(*grad->function, inputs, moves);
      continue;
    }
    Verdict verdict;
    node.op.Infer(inputs, verdict);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      // Where there is no LoD, each row stands for a sequence.
      const int levels = LoDOf(inputs[i]).levels() + LoDOf(frame[node.outputs[0]]).levels();
      const bool apart = verdict.kind == Verdict::kRowwise ||
                         (verdict.kind == Verdict::kPerSequence && levels == 0);
      Require(!moves[i] || (apart && verdict.lined_up.Has(i)), "Jacobian",
              "the function must take each row on its own, but ", node.op.name(),
              " may mix the rows of its operand ", i,
              "; for derivatives across rows, use Jvp or Grad");
    }
  }
}

}  // namespace

std::vector<Tensor> internal::GradOf(OfSeveral f, const std::vector<Tensor>& xs) {
  Require(!xs.empty(), "Grad", "there is no variable, or no parameter that is not frozen");
  for (size_t i = 0; i < xs.size(); ++i) RequireFloats(xs[i], "Grad", "variable ", i);
  const Tensors gradients = GradientsOf(Checked(f, "Grad"), xs);
  return {gradients.begin(), gradients.end()};
}

Dual internal::JvpOf(OfSeveral f, const std::vector<Tensor>& xs,
                     const std::vector<Tensor>& directions) {
  Require(xs.size() == directions.size(), "Jvp", "there are ", xs.size(), " variables, but ",
          directions.size(), " directions");
  Require(std::ranges::any_of(directions, &Tensor::defined), "Jvp", "no direction is defined");
  Tensors tangents(xs.size());
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!directions[i].defined()) continue;
    RequireFloats(xs[i], "Jvp", "variable ", i);
    tangents[i] = DirectionFor(xs[i], directions[i], i);
  }
  const Tensor value = PushForward(Checked(f, "Jvp"), xs, tangents)[0];
  return {value, tangents[0].defined() ? tangents[0] : ZerosLike(value)};
}

// The function is traced once, so that every pass has the same dropout. It is traced without the
// LoD, so that an op on sequences objects.
Tensor internal::JacobianOf(OfOne f, const Tensor& x) {
  constexpr std::string_view kName = "Jacobian";
  RequireFloats(x, kName, "x");
  Require(x.rank() > 0, kName, "x is a scalar, which has no rows");
  const auto of_one = [&](const std::vector<Tensor>& xs) { return f(xs[0]); };
  const Calls calls = TraceCalls(Checked(of_one, kName), {x.WithLoD({})});
  const Tensor& y = calls.results[0];
  const Shape& in = ShapeOf(x);
  const Shape& out = ShapeOf(y);
  Require(out.rank() > 0 && out[0] == in[0] && in.cols() > 0 && out.cols() > 0, kName,
          "the function takes ", in, " to ", out, ", but must give a row for each row");
  {
    const RecordOn pause(nullptr);
    std::vector<bool> by_row(calls.operands.size());
    by_row[0] = true;
    RequireRowsApart(calls.graph, calls.operands, by_row);
  }
  const auto again = [&](Span xs) {
    Tensors operands = calls.operands;
    operands[0] = xs[0];
    return MakeCalls(calls.graph, operands);
  };

  const bool forward = in.cols() <= out.cols();
  std::vector<Tensor> lines(std::min(in.cols(), out.cols()));
  for (int64_t i = 0; i < std::ssize(lines); ++i) {
    if (forward) {
      Tensors tangents = {ZerosLike(x) + Unit(x, i)};
      const Tensor value = PushForward(again, {x}, tangents)[0];
      lines[i] = tangents[0].defined() ? tangents[0] : ZerosLike(value);
    } else {
      lines[i] = GradientsOf([&](Span xs) { return Tensors{again(xs)[0] * Unit(y, i)}; }, {x})[0];
    }
  }
  Shape shape = out.With(0, -1);
  for (int axis = 1; axis < in.rank(); ++axis) shape = shape.Inserting(shape.rank(), in[axis]);
  return Reshape(Stack(lines, forward ? -1 : 1), shape);
}

TensorMap Grad(absl::FunctionRef<Tensor()> f, const Parameters& parameters) {
  TensorMap gradients = parameters.ToTensors();
  std::erase_if(gradients, [&](const auto& entry) { return parameters.Get(entry.first).frozen(); });
  Variables variables;
  for (const auto& [name, unused] : gradients) variables.Add(parameters.Get(name));
  const std::vector<Tensor> all = internal::GradOf(variables.FunctionOf(f), variables.values());
  auto next = all.begin();
  for (auto& [name, gradient] : gradients) gradient = *next++;
  return gradients;
}

Dual Jvp(absl::FunctionRef<Tensor()> f, const Parameters& parameters, const TensorMap& directions) {
  Variables variables;
  std::vector<Tensor> all;
  all.reserve(directions.size());
  for (const auto& [name, direction] : directions) {
    const Parameter parameter = parameters.Get(name);
    RequireLike(direction, parameter.shape(), parameter.dtype(), "Jvp", "the direction of ", name);
    variables.Add(parameter);
    all.push_back(direction);
  }
  return internal::JvpOf(variables.FunctionOf(f), variables.values(), all);
}

TensorMap Hvp(absl::FunctionRef<Tensor()> f, const Parameters& parameters,
              const TensorMap& directions) {
  return Grad([&] { return Jvp(f, parameters, directions).tangent; }, parameters);
}

Tensor WithValues(absl::FunctionRef<Tensor()> f, const Parameters& parameters,
                  const TensorMap& values) {
  internal::StandIns stand_ins(/*strict=*/false);
  for (const auto& [name, value] : values) {
    const Parameter parameter = parameters.Get(name);
    Require(value.defined() && !Access::IsSymbol(value) && ShapeOf(value) == parameter.shape() &&
                value.dtype() == parameter.dtype(),
            "WithValues", name, " is ", parameter.dtype(), ' ', parameter.shape(),
            ", but its value is ", value.dtype(), ' ', ShapeOf(value));
    stand_ins.Add(parameter, InPlaceOf(parameter, value));
  }
  return f();
}

}  // namespace lode
