#include "lode/autograd/apply.h"

#include <algorithm>

#include "lode/autograd/recording.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/tracer.h"

namespace lode::internal {
namespace {

// A large tensor in another shape, a sum of whole ones, or whole ones in a row. Its gradient is
// handed on as it is, where a kernel would copy it.
class HandsOn : public Block {
 public:
  // Whether that holds for these operands and this output, which may share the first's values.
  static bool Suits(const Op& op, absl::Span<const Tensor> inputs, const Tensor& output,
                    bool shares, bool in_a_row) {
    constexpr int64_t kLeastElements = 4096;  // A smaller copy costs less than this entry.
    const auto whole = [&](const Tensor& input) { return input.size() == output.size(); };
    return output.size() >= kLeastElements &&
           (shares ? whole(inputs[0])
                   : in_a_row || (op.traits().adds && std::ranges::all_of(inputs, whole)));
  }

  HandsOn(std::string_view name, absl::Span<const Tensor> inputs, bool in_a_row,
          const Recording& tape)
      : name_(name) {
    int64_t offset = 0;
    for (const Tensor& input : inputs) {
      if (tape.Reaches(input))
        inputs_.emplace_back(Access::Hollow(Access::Type(input), Access::OriginOf(input)), offset);
      if (in_a_row) offset += input.size();
    }
  }

  std::string_view name() const override { return name_; }
  void Backward(Recording& tape, absl::Span<Tensor> gradients) override {
    const Tensor gradient = std::exchange(gradients[0], {});
    for (const auto& [input, offset] : inputs_)
      tape.GradientOf(input).Add(Gradient{Access::Alias(gradient, Access::Type(input), offset)});
  }

 private:
  std::string_view name_;
  absl::InlinedVector<std::pair<Tensor, int64_t>, 2> inputs_;  // With their places in the output.
};

// That which all of `tensors` have, or float32.
Precision SharedPrecision(absl::Span<const Tensor> tensors) {
  const Precision first = Access::PrecisionOf(tensors[0]);
  const auto same = [&](const Tensor& tensor) { return Access::PrecisionOf(tensor) == first; };
  return std::ranges::all_of(tensors, same) ? first : Precision::kFloat32;
}

}  // namespace

Tensors Run(Op op, absl::Span<const Tensor> inputs) {
  Tracer* tracer = Tracer::For(inputs, op.name());
  if (op.def().infer == nullptr && (tracer == nullptr || tracer->kind() != Tracer::kModel))
    return op.def().compose(op.attributes(), inputs);
  if (tracer != nullptr) return tracer->Trace(op, inputs);

  Verdict verdict;
  op.Infer(inputs, verdict);
  const int input_count = static_cast<int>(inputs.size());
  bool tracked = false;
  for (int i = 0; i < input_count; ++i) {
    tracked |= !op.traits().constant.Has(i) && Recording::Tracks(inputs[i], op.name());
  }
  if (op.def().expand != nullptr) return op.def().expand(op.attributes(), inputs);

  Tensors outputs;
  const bool shares =
      verdict.view_offset >= 0 && (verdict.kind != Verdict::kRowwise ||
                                   verdict.outputs[0].shape.cols() == ShapeOf(inputs[0]).cols());
  for (TensorType& type : verdict.outputs) {
    outputs.push_back(shares ? Access::Alias(inputs[0], std::move(type), verdict.view_offset)
                             : Access::Allocate(std::move(type)));
  }
  absl::InlinedVector<Operand, 6> operands;
  for (const Tensor& input : inputs) operands.push_back(Operand::Of(input));
  for (const Tensor& output : outputs) operands.push_back(Operand::Of(output));
  const Call call{op.name(), operands.data(), input_count, static_cast<int>(outputs.size())};
  if (!shares) {
    const FloatMode mode;
    op.Forward(verdict.dtype, call);
    if (op.traits().rearranges) Access::SetPrecision(outputs[0], SharedPrecision(inputs));
  }

  Recording* recording = Recording::Active();
  if (recording != nullptr && recording->options().check_finite) {
    CheckForward(call, verdict.results, {recording->place()});
  }
  if (!tracked || !op.def().differentiable() || !IsFloat(verdict.dtype)) return outputs;
  const bool in_a_row = op.traits().joins && verdict.kind != Verdict::kRowwise;
  if (HandsOn::Suits(op, inputs, outputs[0], shares, in_a_row)) {
    const absl::Span<const Tensor> terms = shares ? inputs.first(1) : inputs;
    recording->Record(std::make_unique<HandsOn>(op.name(), terms, in_a_row, *recording), terms,
                      absl::MakeSpan(outputs));
  } else {
    recording->Record(std::move(op), verdict, inputs, absl::MakeSpan(outputs));
  }
  return outputs;
}

Tensors Rerun(const Op& op, absl::Span<const Tensor> inputs) {
  const bool again = op.def().compose != nullptr && op.def().infer != nullptr;
  return again ? op.def().compose(op.attributes(), inputs) : Run(op, inputs);
}

}  // namespace lode::internal
