#include "lode/autograd/apply.h"

#include "lode/autograd/recording.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/tracer.h"

namespace lode::internal {
namespace {

// A large tensor in another shape. Its gradient is handed on as it is, where a kernel would copy
// it.
class Reshaped : public Block {
 public:
  static constexpr int64_t kLeastElements = 4096;  // A smaller copy costs less than this entry.

  Reshaped(std::string_view name, const Tensor& input)
      : name_(name), input_(Access::Hollow(Access::Type(input), Access::OriginOf(input))) {}

  std::string_view name() const override { return name_; }
  void Backward(Recording& tape, absl::Span<Tensor> gradients) override {
    tape.GradientOf(input_).Add(
        Gradient{Access::Alias(std::exchange(gradients[0], {}), Access::Type(input_))});
  }

 private:
  std::string_view name_;
  Tensor input_;
};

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
  }

  Recording* recording = Recording::Active();
  if (recording != nullptr && recording->options().check_finite) {
    CheckForward(call, verdict.results, {recording->place()});
  }
  if (!tracked || !op.def().differentiable() || !IsFloat(verdict.dtype)) return outputs;
  if (shares && outputs[0].size() == inputs[0].size() &&
      inputs[0].size() >= Reshaped::kLeastElements) {
    recording->Record(std::make_unique<Reshaped>(op.name(), inputs[0]), inputs.first(1),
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
