#include "lode/graph/grad/grad_op.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/forward.h"
#include "lode/autograd/result_types.h"
#include "lode/framework/allowance.h"

namespace lode::internal {
namespace {

constexpr std::string_view kName = GradOp::kTraits.name;

Tensors Constants(absl::Span<const Tensor> tensors) {
  Tensors constants(tensors.size());
  std::ranges::transform(tensors, constants.begin(),
                         [](const Tensor& x) { return Access::Alias(x, Access::Type(x)); });
  return constants;
}

TapeOptions OptionsOfTape() {
  const Recording* tape = Recording::Active();
  return tape != nullptr ? tape->options() : TapeOptions{.training = false};
}

// The op on a tape. It keeps only its operands.
class GradBlock : public Block {
 public:
  GradBlock(GradOp op, absl::Span<const Tensor> operands, std::vector<int> tracked)
      : op_(std::move(op)),
        operands_(operands.begin(), operands.end()),
        tracked_(std::move(tracked)) {}

  std::string_view name() const override { return kName; }

  void Backward(Recording& tape, absl::Span<Tensor> of_outputs) override {
    const Tracer::Hide hide;
    for (size_t i = 0; i < of_outputs.size(); ++i) {
      if (of_outputs[i].defined())
        of_outputs[i] = Access::Alias(of_outputs[i], Access::Type(operands_[i]));
    }
    Tensors gradients = op_.PullBack(Constants(operands_), of_outputs, tracked_);
    for (size_t i = 0; i < tracked_.size(); ++i)
      tape.GradientOf(operands_[tracked_[i]]).Add(Gradient{std::move(gradients[i])});
  }

 private:
  GradOp op_;
  Tensors operands_;
  std::vector<int> tracked_;
};

// The op's outputs, once its function has run on `own`, from `watched` to `results`.
Tensors Finish(const GradOp& op, absl::Span<const Tensor> operands, Recording& own,
               absl::Span<const Tensor> watched, Tensors results) {
  const Tracer::Hide hide;
  for (const Tensor& result : results) {
    if (!own.Made(result)) continue;
    own.GradientOf(result).Add(Gradient{Tensor::Full(result.shape(), 1, result.dtype())});
  }
  results.clear();
  own.Unwind();
  Tensors gradients(watched.size());
  for (size_t i = 0; i < watched.size(); ++i) {
    const TensorType& type = Access::Type(watched[i]);
    gradients[i] = Access::Alias(own.GradientOf(watched[i]).TakeDense(type), type);
  }

  std::vector<int> tracked;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (Recording::Tracks(operands[i], kName)) tracked.push_back(i);
  }
  if (!tracked.empty()) {
    Recording::Active()->Record(std::make_unique<GradBlock>(op, operands, std::move(tracked)),
                                operands, absl::MakeSpan(gradients));
  }
  return gradients;
}

// The gradients of the slope of `function`. `all` has its operands and then their tangents, and
// `wanted` names places in that.
Tensors GradientsOfSlope(const Graph& function, Tensors all, absl::Span<const int> wanted) {
  Tensors variables(wanted.size());
  std::ranges::transform(wanted, variables.begin(), [&](int i) { return all[i]; });
  const auto slopes = [&](absl::Span<const Tensor> symbols) {
    for (size_t i = 0; i < wanted.size(); ++i) all[wanted[i]] = symbols[i];
    const absl::Span<const Tensor> operands(all.data(), all.size() / 2);
    Tensors tangents(all.begin() + operands.size(), all.end());
    PushForward([&](absl::Span<const Tensor> duals) { return MakeCalls(function, duals); },
                operands, tangents);
    const auto is_zero = [](const Tensor& tangent) { return !tangent.defined(); };
    tangents.erase(std::remove_if(tangents.begin(), tangents.end(), is_zero), tangents.end());
    return tangents;
  };
  return GradientsOf(slopes, variables);
}

// The gradient sums its function's results anyway, and without a last sum of everything the
// function may be row-wise.
Graph WithoutLastSums(Graph graph) {
  for (int& output : graph.outputs) {
    const Node* last = graph.Maker(output);
    if (last != nullptr && last->op.traits().sums && graph.values[output].type.shape.rank() == 0)
      output = last->inputs[0];
  }
  return Prune(std::move(graph));
}

}  // namespace

void GradOp::Fields(FieldVisitor& visit) {
  visit("function", function);
  visit("variables", variables);
}

void GradOp::Infer(Rule& rule) const {
  rule.AllowUnknown();
  rule.Require(function != nullptr && variables > 0 && variables <= rule.size(),
               "its fields do not fit its ", rule.size(), " operands");
  Operands of_step;
  bool in_step = false;
  for (int i = 0; i < rule.size(); ++i) {
    if (rule.in_step(i)) of_step.Add(i);
    in_step |= rule.in_step(i);
  }
  for (int i = 0; i < variables; ++i) {
    rule.Require(IsFloat(rule.dtype(i)), "an ", rule.dtype(i), " tensor has no gradient");
    rule.Require(!in_step || rule.in_step(i), "variable ", i, ", ", rule.shape(i),
                 ", is shared by the live sequences, so its gradient would mix them; give each "
                 "sequence its own, as a memory that starts from it");
    rule.Result(rule.shape(i), rule.lod(i), rule.dtype(i));
  }
  rule.PerSequence(of_step);
}

// While a file is checked, this runs the rules of the function's ops. Each further order of
// derivative takes over twice the work, which counts against the file's limit.
Tensors GradOp::Compose(absl::Span<const Tensor> operands) const {
  Tensors gradients = Run(Op::Of(*this), operands);
  const int64_t& allowance = ThreadState::Current().allowance;
  const int64_t before = allowance;
  if (before < 0 || !Access::IsTraced(gradients[0])) return gradients;
  FollowTypes(
      kName, [&](absl::Span<const Tensor> symbols) { return MakeCalls(*function, symbols); },
      operands);
  Spend((before - allowance) * 3 / 2, "the work of differentiating its ops");
  return gradients;
}

Tensors GradOp::Expand(absl::Span<const Tensor> operands) const {
  Recording own(OptionsOfTape());
  Tensors given = Constants(operands);
  for (int i = 0; i < variables; ++i) given[i] = own.Watch(given[i]);
  Tensors results;
  {
    const Tracer::Hide hide;
    const RecordOn scope(&own);
    results = MakeCalls(*function, given);
  }
  return Finish(*this, operands, own, absl::MakeConstSpan(given).first(variables),
                std::move(results));
}

// The slope is linear in the variables' tangents, and its gradient by those is the op's value. So
// if they all have one, a single pass gives both.
Tensors GradOp::Dual(absl::Span<const Tensor> operands, Tensors& tangents) const {
  const bool both = std::all_of(tangents.begin(), tangents.begin() + variables,
                                [](const Tensor& tangent) { return tangent.defined(); });
  Tensors all(operands.begin(), operands.end());
  all.insert(all.end(), tangents.begin(), tangents.end());
  std::vector<int> wanted(both ? 2 * variables : variables);
  std::iota(wanted.begin(), wanted.begin() + variables, 0);
  std::iota(wanted.begin() + variables, wanted.end(), static_cast<int>(operands.size()));
  const Tensors gradients = GradientsOfSlope(*function, std::move(all), wanted);
  tangents.assign(gradients.begin(), gradients.begin() + variables);
  return both ? Tensors(gradients.begin() + variables, gradients.end())
              : Run(Op::Of(*this), operands);
}

// A gradient times a direction is the slope in that direction.
Tensors GradOp::PullBack(absl::Span<const Tensor> operands, absl::Span<const Tensor> of_outputs,
                         absl::Span<const int> wanted) const {
  Tensors all(operands.begin(), operands.end());
  all.insert(all.end(), of_outputs.begin(), of_outputs.end());
  all.resize(2 * operands.size());
  return GradientsOfSlope(*function, std::move(all), wanted);
}

// Unless a tracer is to have the op, the run that traces the function is also its forward pass.
Tensors GradientsOf(TensorCode code, absl::Span<const Tensor> variables) {
  std::optional<Recording> own;
  if (std::ranges::none_of(variables, Access::IsTraced) &&
      Tracer::Current(Tracer::kModel) == nullptr) {
    own.emplace(OptionsOfTape());
  }
  Calls calls = TraceCalls(code, variables, own ? &*own : nullptr);
  const GradOp op = {std::make_shared<const Graph>(WithoutLastSums(std::move(calls.graph))),
                     static_cast<int>(variables.size())};
  if (own && Tracer::For(calls.operands, kName) == nullptr)
    return Finish(op, calls.operands, *own, calls.variables, std::move(calls.results));
  own.reset();
  return Run(Op::Of(op), calls.operands);
}

}  // namespace lode::internal
