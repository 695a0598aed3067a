#include "lode/autograd/check.h"

#include <cmath>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "lode/autograd/recording.h"
#include "lode/framework/random.h"

namespace lode {
namespace {

using internal::Access;
using internal::Require;

// The function as one of its inputs and parameters, which are numbered together.
class Subject {
 public:
  Subject(const std::function<Tensor(const std::vector<Tensor>&)>& function,
          const std::vector<Tensor>& inputs, const std::vector<Parameter>& parameters)
      : function_(function), inputs_(inputs), parameters_(parameters) {}

  size_t size() const { return inputs_.size() + parameters_.size(); }
  Tensor value(size_t i) const { return is_input(i) ? inputs_[i] : parameter(i).value(); }
  std::string name(size_t i) const {
    return is_input(i) ? internal::Text("input ", i) : parameter(i).name();
  }

  // The weighted output, with one element of one variable moved by `shift`.
  double Loss(size_t i, int64_t element, double shift) const {
    const Tensor original = Detach(value(i));
    Tensor moved = original;
    Access::Own<double>(moved)[element] += shift;
    std::vector<Tensor> inputs = inputs_;
    const auto set = [&](const Tensor& to) {
      is_input(i) ? static_cast<void>(inputs[i] = to) : parameter(i).Assign(to);
    };
    set(moved);
    const absl::Cleanup restore = [&] { set(original); };
    const Tape tape;
    const Tensor output = Call(inputs);
    const Tensor weights = Weights(output);
    double loss = 0;
    for (int64_t j = 0; j < output.size(); ++j) {
      loss += output.data<double>()[j] * weights.data<double>()[j];
    }
    return loss;
  }

  // Its gradient. With `together` every input is watched and the function runs twice, so that
  // kernels add; otherwise only this one is, so that they skip the others and write this.
  Tensor Slope(size_t i, bool together) const {
    const Tape tape;
    internal::Recording& recording = *internal::Recording::Active();
    std::vector<Tensor> inputs = inputs_;
    for (size_t j = 0; j < inputs.size(); ++j) {
      const bool watched = (together || j == i) && internal::IsFloat(inputs[j].dtype());
      inputs[j] = watched ? recording.Watch(inputs[j]) : Detach(inputs[j]);
    }
    for (int call = 0; call < (together ? 2 : 1); ++call) {
      const Tensor output = Call(inputs);
      if (recording.Reaches(output)) recording.GradientOf(output).Add(Gradient{Weights(output)});
    }
    recording.Unwind();
    const Tensor variable = is_input(i) ? inputs[i] : value(i);
    return recording.GradientOf(variable).TakeDense(Access::Type(variable));
  }

 private:
  bool is_input(size_t i) const { return i < inputs_.size(); }
  const Parameter& parameter(size_t i) const { return parameters_[i - inputs_.size()]; }

  Tensor Call(const std::vector<Tensor>& inputs) const {
    SetRandomState(random_state_);
    Tensor output = function_(inputs);
    Require(output.defined() && output.dtype() == DType::kFloat64, "CheckGradient",
            "the function must return float64, not ", output.dtype());
    return output;
  }

  static Tensor Weights(const Tensor& output) {
    return Tensor::Generate<double>(output.shape(), [](absl::Span<double> weights) {
      for (size_t j = 0; j < weights.size(); ++j) weights[j] = Random(0).Normal(j);
    });
  }

  const std::function<Tensor(const std::vector<Tensor>&)>& function_;
  const std::vector<Tensor>& inputs_;
  const std::vector<Parameter>& parameters_;
  const RandomState random_state_ = GetRandomState();
};

}  // namespace

GradientCheck CheckGradient(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                            const std::vector<Tensor>& inputs,
                            const GradientCheckOptions& options) {
  const Subject subject(function, inputs, options.parameters);
  GradientCheck check;
  bool checked = false;
  for (size_t i = 0; i < subject.size(); ++i) {
    const DType dtype = subject.value(i).dtype();
    if (dtype == DType::kInt64) continue;
    Require(dtype == DType::kFloat64, "CheckGradient", subject.name(i), " is ", dtype,
            ", but finite differences need float64");
    checked = true;
    const std::vector<double> written = subject.Slope(i, false).ToVector<double>();
    const std::vector<double> added = subject.Slope(i, true).ToVector<double>();
    for (int64_t j = 0; j < std::ssize(written); ++j) {
      const double expected =
          (subject.Loss(i, j, options.step) - subject.Loss(i, j, -options.step)) /
          (2 * options.step);
      for (const auto& [actual, how] :
           {std::pair(written[j], "written"), {added[j] / 2, "added"}}) {
        double error = std::abs(actual - expected) / (1 + std::abs(expected));
        if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
        if (error <= check.max_error) continue;
        check.max_error = error;
        if (error <= options.tolerance) continue;
        check.passed = false;
        check.message =
            internal::Text(subject.name(i), ", element ", j, ": the gradient, when ", how, ", is ",
                           actual, ", but finite differences give ", expected);
      }
    }
  }
  Require(checked, "CheckGradient", "there is no float64 input or parameter to check");
  return check;
}

}  // namespace lode
