#include "lode/autograd/check.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "lode/autograd/forward.h"
#include "lode/autograd/recording.h"
#include "lode/autograd/stand_ins.h"
#include "lode/framework/random.h"

namespace lode {
namespace {

using internal::Access;
using internal::Require;
using internal::Tensors;

Tensor Normal(const Shape& shape, uint64_t seed) {
  return Tensor::Generate<double>(shape, [&](absl::Span<double> values) {
    for (size_t j = 0; j < values.size(); ++j) values[j] = Random(seed).Normal(j);
  });
}

Tensor Weights(const Tensor& output) { return Normal(output.shape(), 0); }

double Dot(absl::Span<const double> a, const Tensor& b) {
  return std::inner_product(a.begin(), a.end(), b.data<double>().begin(), 0.0);
}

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
    return Dot(output.data<double>(), Weights(output));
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

  // Undefined for an int64 variable.
  Tensor Direction(size_t i) const {
    const Tensor like = value(i);
    return internal::IsFloat(like.dtype()) ? Normal(like.shape(), i + 1).WithLoD(like.lod())
                                           : Tensor();
  }

  // The tangent of the weighted output, as one variable moves along its direction.
  double Tangent(size_t i) const {
    const Tape tape;
    Tensors tangents(size());
    tangents[i] = Direction(i);
    internal::PushForward([&](auto all) { return CallWith(all); }, Moved(0), tangents);
    return tangents[0].defined() ? Dot(tangents[0].data<double>(), Weights(tangents[0])) : 0;
  }

  // With all variables moved `shift` along their directions: the gradients of the weighted output,
  // or of its tangent.
  std::vector<Tensor> Gradients(double shift, bool of_tangent) const {
    const Tape tape;
    internal::Recording& recording = *internal::Recording::Active();
    Tensors variables = Moved(shift);
    Tensors tangents(size());
    for (size_t i = 0; i < size(); ++i) {
      if (internal::IsFloat(variables[i].dtype())) variables[i] = recording.Watch(variables[i]);
      if (of_tangent) tangents[i] = Direction(i);
    }
    const Tensor value =
        internal::PushForward([&](auto all) { return CallWith(all); }, variables, tangents)[0];
    const Tensor& output = of_tangent ? tangents[0] : value;
    if (recording.Reaches(output)) recording.GradientOf(output).Add(Gradient{Weights(output)});
    recording.Unwind();
    std::vector<Tensor> gradients(size());
    for (size_t i = 0; i < size(); ++i) {
      if (recording.Made(variables[i]))
        gradients[i] = recording.GradientOf(variables[i]).TakeDense(Access::Type(variables[i]));
    }
    return gradients;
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

  // The output for these values of all the variables.
  Tensors CallWith(absl::Span<const Tensor> all) const {
    internal::StandIns stand_ins(/*strict=*/false);
    for (size_t i = inputs_.size(); i < size(); ++i) stand_ins.Add(parameter(i), all[i]);
    return {Call({all.begin(), all.begin() + inputs_.size()})};
  }

  Tensors Moved(double shift) const {
    Tensors all(size());
    for (size_t i = 0; i < size(); ++i) {
      all[i] = Detach(value(i));
      const Tensor direction = Direction(i);
      if (all[i].dtype() != DType::kFloat64) continue;
      double* values = Access::Own<double>(all[i]);
      for (const double along : direction.data<double>()) *values++ += shift * along;
    }
    return all;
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
  const auto compare = [&](double actual, double expected, const auto&... what) {
    double error = std::abs(actual - expected) / (1 + std::abs(expected));
    if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
    if (error <= check.max_error) return;
    check.max_error = error;
    if (error <= options.tolerance) return;
    check.passed = false;
    check.message =
        internal::Text(what..., " is ", actual, ", but finite differences give ", expected);
  };
  bool checked = false;
  for (size_t i = 0; i < subject.size(); ++i) {
    const DType dtype = subject.value(i).dtype();
    if (dtype == DType::kInt64) continue;
    const std::string name = subject.name(i);
    Require(dtype == DType::kFloat64, "CheckGradient", name, " is ", dtype,
            ", but finite differences need float64");
    checked = true;
    const std::vector<double> written = subject.Slope(i, false).ToVector<double>();
    const std::vector<double> added = subject.Slope(i, true).ToVector<double>();
    std::vector<double> expected(written.size());
    for (int64_t j = 0; j < std::ssize(written); ++j) {
      expected[j] = (subject.Loss(i, j, options.step) - subject.Loss(i, j, -options.step)) /
                    (2 * options.step);
      compare(written[j], expected[j], name, ", element ", j, ": the gradient, when written,");
      compare(added[j] / 2, expected[j], name, ", element ", j, ": the gradient, when added,");
    }
    if (options.tangents)
      compare(subject.Tangent(i), Dot(expected, subject.Direction(i)), name, ": the tangent");
  }
  Require(checked, "CheckGradient", "there is no float64 input or parameter to check");
  if (!options.second_derivatives) return check;

  const std::vector<Tensor> products = subject.Gradients(0, /*of_tangent=*/true);
  const std::vector<Tensor> after = subject.Gradients(options.step, false);
  const std::vector<Tensor> before = subject.Gradients(-options.step, false);
  for (size_t i = 0; i < subject.size(); ++i) {
    for (int64_t j = 0; products[i].defined() && j < products[i].size(); ++j) {
      const double change = after[i].data<double>()[j] - before[i].data<double>()[j];
      compare(products[i].data<double>()[j], change / (2 * options.step), subject.name(i),
              ", element ", j, ": the second derivative");
    }
  }
  return check;
}

}  // namespace lode
