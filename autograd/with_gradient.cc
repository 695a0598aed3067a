#include <algorithm>
#include <memory>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/autograd/recording.h"
#include "lode/autograd/tape.h"
#include "lode/framework/tracer.h"

namespace lode {
namespace {

using internal::Access;
using internal::Recording;
using internal::Require;

constexpr std::string_view kWithGradient = "WithGradient";

class OwnGradient : public internal::Block {
 public:
  OwnGradient(std::shared_ptr<const GradientFunction> backward, Tensor value,
              absl::Span<const Tensor> inputs)
      : backward_(std::move(backward)),
        value_(std::move(value)),
        inputs_(inputs.begin(), inputs.end()) {}

  std::string_view name() const override { return kWithGradient; }

  void Backward(Recording& tape, absl::Span<Tensor> of_value) override {
    const std::vector<Tensor> gradients =
        (*backward_)(Access::Alias(of_value[0], Access::Type(value_)), value_, inputs_);
    Require(gradients.size() == inputs_.size(), kWithGradient, "the function gave ",
            gradients.size(), " gradients for ", inputs_.size(), " inputs");
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Tensor& input = inputs_[i];
      const Tensor& own = gradients[i];
      if (!own.defined() || !tape.Reaches(input)) continue;
      Require(own.shape() == input.shape() && own.dtype() == input.dtype(), kWithGradient, "input ",
              i, " is ", input.dtype(), ' ', input.shape(), ", but its gradient is ", own.dtype(),
              ' ', own.shape());
      tape.GradientOf(input).Add(Gradient{Access::Alias(own, Access::Type(input))});
    }
  }

 private:
  std::shared_ptr<const GradientFunction> backward_;
  Tensor value_;
  std::vector<Tensor> inputs_;
};

// Operands: the value, then the inputs.
struct WithGradientOp {
  static constexpr OpTraits kTraits = {.name = kWithGradient, .constant = {0}, .passes_on = true};
  std::shared_ptr<const GradientFunction> backward;

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    Operands of_step;
    for (int i = 0; i < rule.size(); ++i) {
      if (rule.in_step(i)) of_step.Add(i);
    }
    rule.PerSequence(of_step);
    rule.Result(rule.shape(0), rule.lod(0));
  }

  Tensor Compose(absl::Span<const Tensor> operands) const {
    return WithGradient(operands[0], {operands.begin() + 1, operands.end()}, *backward);
  }

  Tensor Expand(absl::Span<const Tensor> operands) const {
    Tensor value = Detach(operands[0]);
    const absl::Span<const Tensor> inputs = operands.subspan(1);
    Recording* tape = Recording::Active();
    const auto reached = [&](const Tensor& input) { return tape->Reaches(input); };
    if (tape != nullptr && std::ranges::any_of(inputs, reached)) {
      tape->Record(std::make_unique<OwnGradient>(backward, value, inputs), inputs, {&value, 1});
    }
    return value;
  }
};

}  // namespace

Tensor WithGradient(const Tensor& value, const std::vector<Tensor>& inputs,
                    GradientFunction backward) {
  Require(backward != nullptr, kWithGradient, "the function is empty");
  Require(internal::IsFloat(value.dtype()), kWithGradient, "an ", value.dtype(),
          " value has no gradient");
  // With nothing to take a derivative, a step stays row-wise, as a stream needs.
  using internal::Tracer;
  const auto is_open = [](Tracer::Kind kind) { return Tracer::Current(kind) != nullptr; };
  if (Access::IsSymbol(value) && Recording::Active() == nullptr && Tracer::OfModel() == nullptr &&
      !is_open(Tracer::kCalls) && !is_open(Tracer::kForward)) {
    return Detach(value);
  }
  std::vector<Tensor> operands = {value};
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return Apply(WithGradientOp{std::make_shared<GradientFunction>(std::move(backward))}, operands);
}

}  // namespace lode
