#include "tests/ops/onnx_ops.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace lode::testing {

const onnx::AttributeProto* OnnxCall::Find(const std::string& name) const {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}
int OnnxCall::Int(const std::string& name, int otherwise) const {
  return Find(name) != nullptr ? static_cast<int>(Find(name)->i()) : otherwise;
}
double OnnxCall::Float(const std::string& name, double otherwise) const {
  return Find(name) != nullptr ? Find(name)->f() : otherwise;
}
std::string OnnxCall::String(const std::string& name, const std::string& otherwise) const {
  return Find(name) != nullptr ? Find(name)->s() : otherwise;
}
std::vector<int64_t> OnnxCall::Ints(const std::string& name, std::vector<int64_t> otherwise) const {
  if (Find(name) == nullptr) return otherwise;
  return {Find(name)->ints().begin(), Find(name)->ints().end()};
}

namespace {

using Tensors = std::vector<Tensor>;
using Sizes = std::vector<int64_t>;
using Call = const OnnxCall&;
using Operator = std::function<Tensors(Call)>;

void LeaveOutIf(bool condition, const char* reason) {
  if (condition) throw LeftOut{reason};
}

Sizes SizesOf(const Tensor& x) { return Cast(x, DType::kInt64).ToVector<int64_t>(); }

Tensor Index(const Tensor& x) {
  LeaveOutIf(std::ranges::min(SizesOf(x)) < 0, "A negative index is an error");
  return Cast(x, DType::kInt64);
}

Sizes Iota(int64_t count) {
  Sizes all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Tensor MoveAxis(const Tensor& x, int from, int to) {
  const Sizes order = Iota(x.rank());
  std::vector<int> axes(order.begin(), order.end());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + (to + x.rank()) % x.rank(), from);
  return Permute(x, axes);
}

Operator Unary(Tensor (*f)(const Tensor&)) {
  return [f](Call c) { return Tensors{f(c.in[0])}; };
}

// Folds any number of inputs.
Operator Binary(Tensor (*f)(const Tensor&, const Tensor&)) {
  return [f](Call c) {
    return Tensors{
        std::accumulate(c.in.begin() + 1, c.in.begin() + c.node.input_size(), c.in[0], f)};
  };
}

Operator Reduce(Tensor (*f)(const Tensor&, int, const ReduceOptions&)) {
  return [f](Call c) {
    Tensor x = c.in[0];
    Sizes axes = c.in[1].defined() ? SizesOf(c.in[1]) : c.Ints("axes");
    if (axes.empty() && c.Int("noop_with_empty_axes", 0) == 0) axes = Iota(x.rank());
    for (const int64_t axis : std::views::reverse(axes)) {
      x = f(x, static_cast<int>(axis), {c.Int("keepdims", 1) == 1});
    }
    return Tensors{x};
  };
}

Operator Arg(Tensor (*f)(const Tensor&, int, const ReduceOptions&)) {
  return [f](Call c) {
    LeaveOutIf(c.Int("select_last_index", 0) == 1, "The first of equals always wins");
    return Tensors{f(c.in[0], c.Int("axis", 0), {c.Int("keepdims", 1) == 1})};
  };
}

Tensors Power(Call c) {
  LeaveOutIf(c.in[0].dtype() == DType::kInt64, "`Pow` takes floats only");
  return {Pow(c.in[0], Cast(c.in[1], c.in[0].dtype()))};
}

Tensors Clip(Call c) {
  const auto bound = [&](int i, double none) {
    return c.in[i].defined() ? c.in[i].Item<float>() : none;
  };
  return {Clamp(c.in[0], bound(1, -INFINITY), bound(2, INFINITY))};
}

// Each picture [channels, H, W] becomes a sequence along H.
Tensors Convolved(Call c) {
  const Tensor& x = c.in[0];
  const Sizes pads = c.Ints("pads", Sizes(4, c.String("auto_pad", "").empty() ? 0 : 1));
  const Sizes strides = c.Ints("strides", {1, 1});
  const Tensor rows = Reshape(MoveAxis(x, 1, -1), {-1, x.dim(3), x.dim(1)})
                          .WithLoD(LoD::FromLengths({Sizes(x.dim(0), x.dim(2))}));
  const Tensor padded = Pad(SequenceExtend(rows, pads[0], pads[2]), pads[1], pads[3]);
  const Tensor y = SequenceConv2d(padded, c.in[1], c.in[2], {.stride = {strides[0], strides[1]}});
  return {MoveAxis(Reshape(y.WithLoD({}), {x.dim(0), -1, y.dim(1), y.dim(2)}), 3, 1)};
}

Tensors Gemm(Call c) {
  const Tensor a = c.Int("transA", 0) == 1 ? Transpose(c.in[0]) : c.in[0];
  const Tensor y = c.Int("transB", 0) == 1 ? Affine(a, c.in[1]) : MatMul(a, c.in[1]);
  return {AddProduct(c.in[2].defined() ? c.in[2] : 0 * y, y, Tensor::Full({}, 1),
                     {c.Float("alpha", 1), c.Float("beta", 1)})};
}

Tensors Reshaped(Call c) {
  Sizes shape = SizesOf(c.in[1]);
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] == 0 && c.Int("allowzero", 0) == 0) shape[i] = c.in[0].dim(i);
  }
  return {Reshape(c.in[0], shape)};
}

Tensors Sliced(Call c) {
  Tensor x = c.in[0];
  const Sizes axes = c.in[3].defined() ? SizesOf(c.in[3]) : Iota(c.in[1].size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const int64_t step = c.in[4].defined() ? SizesOf(c.in[4])[i] : 1;
    const int64_t size = x.dim(axis);
    // Counted from the end that the slice starts at.
    const auto place = [&](int operand) {
      const int64_t given = SizesOf(c.in[operand])[i];
      const int64_t position = given < 0 ? given + size : given;
      return step > 0 ? position : size - 1 - std::clamp<int64_t>(position, -1, size - 1);
    };
    LeaveOutIf(place(2) > size, "A slice past the end is an error");
    x = Slice(step > 0 ? x : Flip(x, axis), place(1), place(2), axis, std::abs(step));
  }
  return {x};
}

Tensors Parts(Call c) {
  if (!c.in[1].defined()) return Split(c.in[0], c.node.output_size(), c.Int("axis", 0));
  Tensors parts;
  int64_t begin = 0;
  for (const int64_t size : SizesOf(c.in[1])) {
    parts.push_back(Slice(c.in[0], begin, begin + size, c.Int("axis", 0)));
    begin += size;
  }
  return parts;
}

Tensors Transposed(Call c) {
  Sizes reversed = Iota(c.in[0].rank());
  std::ranges::reverse(reversed);
  const Sizes axes = c.Ints("perm", reversed);
  return {Permute(c.in[0], std::vector<int>(axes.begin(), axes.end()))};
}

Tensors Hot(Call c) {
  const Tensor hot = OneHot(Index(c.in[0]), SizesOf(c.in[1])[0], DType::kInt64);
  return {MoveAxis(Gather(c.in[2], hot), hot.rank() - 1, c.Int("axis", -1))};
}

Tensors Scatter(Call c) {
  const std::string reduction = c.String("reduction", "none");
  LeaveOutIf(reduction == "mul", "Rows are copied or added, not multiplied");
  return {(reduction == "add" ? IndexAdd : IndexCopy)(c.in[0], Reshape(c.in[1], {-1}), c.in[2])};
}

Tensors Loss(Call c) {
  const Tensor labels = Reshape(c.in[1], {-1});
  CrossEntropyOptions options = {.class_weights = c.in[2]};
  if (c.Find("ignore_index") != nullptr) options.ignore_index = c.Int("ignore_index", 0);
  const Tensor logits = Reshape(MoveAxis(c.in[0], 1, -1), {-1, c.in[0].dim(1)});
  Tensor loss = Reshape(CrossEntropy(logits, labels, options), c.in[1].shape());
  if (c.String("reduction", "mean") != "none") loss = Sum(loss);
  if (c.String("reduction", "mean") == "mean") {
    // ONNX divides by the weights of the rows that count.
    const Tensor counts = NotEqual(labels, static_cast<double>(options.ignore_index.value_or(-1)));
    const Tensor weights = c.in[2].defined() ? c.in[2] : Tensor::Full({logits.dim(1)}, 1);
    loss = loss / Sum(Where(counts, Gather(weights, labels * counts), 0));
  }
  return {loss, LogSoftmax(c.in[0], 1)};
}

// Up to three sizes, with `fill` for the axes that an image or a line lacks.
Size3d InThree(Sizes sizes, int64_t fill) {
  sizes.insert(sizes.begin(), 3 - sizes.size(), fill);
  return {sizes[0], sizes[1], sizes[2]};
}

Tensor AsVolumes(Tensor x) {
  while (x.rank() < 5) x = Reshape(x, x.shape().Inserting(2, 1));
  return x;
}

Tensor WithRank(Tensor x, int rank) {
  while (x.rank() > rank) x = Reshape(x, x.shape().Without(2));
  return x;
}

Tensors MaxPool(Call c) {
  const Tensor& x = c.in[0];
  const Sizes kernel = c.Ints("kernel_shape");
  const size_t axes = kernel.size();
  const Sizes strides = c.Ints("strides", Sizes(axes, 1));
  Sizes pads = c.Ints("pads", Sizes(2 * axes, 0));
  for (size_t i = 0; i < axes; ++i) {
    if (c.Find("auto_pad") != nullptr) {
      const int64_t size = x.dim(static_cast<int>(2 + i));
      const int64_t total = (size - 1) / strides[i] * strides[i] + kernel[i] - size;
      pads[i] = total / 2;
      pads[axes + i] = total - total / 2;
    }
    LeaveOutIf(pads[i] != pads[axes + i] || pads[i] > kernel[i] / 2,
               "Padding is the same on both sides, and at most half the kernel");
  }
  LeaveOutIf(c.Int("storage_order", 0) == 1, "Indices are row-major, within the output volume");
  pads.resize(axes);
  const Pooled pooled =
      MaxPool3d(AsVolumes(x), {InThree(kernel, 1), InThree(strides, 1), InThree(pads, 0),
                               InThree(c.Ints("dilations"), 1), c.Int("ceil_mode", 0) == 1});
  return {WithRank(pooled.values, x.rank()), WithRank(pooled.indices, x.rank())};
}

Tensors MaxUnpool(Call c) {
  LeaveOutIf(c.in[2].defined(), "Indices are row-major, within the output volume");
  Sizes size = c.Ints("kernel_shape");
  for (int i = 0; i < std::ssize(size); ++i)
    size[i] += (c.in[0].dim(2 + i) - 1) * c.Ints("strides")[i];
  return {WithRank(MaxUnpool3d(AsVolumes(c.in[0]), AsVolumes(c.in[1]), InThree(size, 1)),
                   c.in[0].rank())};
}

Tensors Reversed(Call c) {
  const bool time_major = c.Int("time_axis", 0) == 0;
  const Tensor x = time_major ? Transpose(c.in[0], 0, 1) : c.in[0];
  const Tensor reversed = SequencePad(SequenceReverse(SequenceUnpad(x, c.in[1])), {x.dim(1)});
  const Tensor y = Where(SequenceMask(c.in[1], x.dim(1)), reversed, x);
  return {time_major ? Transpose(y, 0, 1) : y};
}

// The inputs of RNN, GRU and LSTM, in one direction and without padding.
struct Recurrence {
  explicit Recurrence(Call c)
      : batch_major(c.Int("layout", 0) == 1), hidden(c.Int("hidden_size", 0)) {
    const Tensor padded = batch_major ? c.in[0] : Transpose(c.in[0], 0, 1);
    x = SequenceUnpad(padded, c.in[4].defined()
                                  ? c.in[4]
                                  : Tensor::Full({padded.dim(0)}, padded.dim(1), DType::kInt64));
    w = WithoutDirection(c.in[1]);
    r = WithoutDirection(c.in[2]);
    biases =
        Split(c.in[3].defined() ? WithoutDirection(c.in[3]) : Tensor::Zeros({2 * w.dim(0)}), 2, 0);
    const auto state = [&](int i) {
      return c.in[i].defined() ? Reshape(c.in[i], {-1, hidden})
                               : Tensor::Zeros({padded.dim(0), hidden});
    };
    h0 = state(5);
    c0 = state(6);
  }

  static Tensor WithoutDirection(const Tensor& t) { return Reshape(t, t.shape().Without(0)); }

  Tensors Outputs(const Tensor& output, const Tensor& final) const {
    const Tensor y = Stack({SequencePad(output)}, 2);
    return {batch_major ? y : Permute(y, {1, 2, 0, 3}), Stack({final}, batch_major ? 1 : 0)};
  }

  // Runs a built-in layer, whose gates are ONNX's in this `order`.
  template <class Layer>
  Tensors Run(const Sizes& order, const RecurrentState& state) const {
    const Parameters parameters;
    const Layer layer(parameters, x.dim(1), hidden);
    const Tensors values = {w, r, biases[0], biases[1]};
    for (size_t i = 0; i < values.size(); ++i) {
      const Tensor gates = Reshape(values[i], {order.size(), -1});
      parameters.All()[i].Assign(
          Reshape(Gather(gates, Tensor::From<int64_t>(order)), values[i].shape()));
    }
    const RecurrentResult result = layer(x, state);
    return Outputs(result.output, result.final);
  }

  bool batch_major;
  int64_t hidden;
  Tensor x, w, r, h0, c0;
  Tensors biases;
};

Tensors SimpleRnn(Call c) {
  const Recurrence n(c);
  return n.Run<Rnn>({0}, {.h = {n.h0}});
}

// ONNX resets the state before its product and PyTorch after it, so this is a cell of its own.
Tensors OnnxGru(Call c) {
  const Recurrence n(c);
  const Tensors r = Split(n.r, 3, 0);
  const RnnResult result = DynamicRnn(n.x.lod(), [&](Step& step) {
    const StepMemory h = step.Memory(n.h0);
    const Tensors x = Split(Affine(step.Input(n.x), n.w, n.biases[0] + n.biases[1]), 3);
    const Tensor keep = Sigmoid(x[0] + Affine(h.previous(), r[0]));
    const Tensor reset = Sigmoid(x[1] + Affine(h.previous(), r[1]));
    const Tensor next =
        (1 - keep) * Tanh(x[2] + Affine(reset * h.previous(), r[2])) + keep * h.previous();
    h.Update(next);
    step.Output(next);
  });
  return n.Outputs(result.outputs[0], result.finals[0]);
}

Tensors OnnxLstm(Call c) {
  const Recurrence n(c);
  if (!c.in[7].defined()) return n.Run<Lstm>({0, 2, 3, 1}, {{n.h0}, {n.c0}});
  const Tensors peepholes = Split(c.in[7], 3);
  const RnnResult result = DynamicRnn(n.x.lod(), [&](Step& step) {
    const StepMemory h = step.Memory(n.h0);
    const StepMemory cell = step.Memory(n.c0);
    const Tensors g = Split(
        Affine(step.Input(n.x), n.w, n.biases[0]) + Affine(h.previous(), n.r, n.biases[1]), 4);
    const Tensor old = cell.previous();
    const Tensor kept =
        Sigmoid(g[2] + peepholes[2] * old) * old + Sigmoid(g[0] + peepholes[0] * old) * Tanh(g[3]);
    const Tensor next = Sigmoid(g[1] + peepholes[1] * kept) * Tanh(kept);
    cell.Update(kept);
    h.Update(next);
    step.Output(next);
  });
  return n.Outputs(result.outputs[0], result.finals[0]);
}

}  // namespace

#define ONE(...) [](Call c) { return Tensors{__VA_ARGS__}; }

const std::map<std::string, Operator>& OnnxOps() {
  static const std::map<std::string, Operator> operators = {
      {"Abs", Unary(Abs)},
      {"Add", Binary(operator+)},
      {"ArgMax", Arg(Argmax)},
      {"ArgMin", Arg(Argmin)},
      {"Cast", ONE(Cast(c.in[0], c.Int("to", 0) == onnx::TensorProto::FLOAT ? DType::kFloat32 : DType::kFloat64))},
      {"Clip", Clip},
      {"Concat", ONE(Concat(absl::MakeSpan(c.in).first(c.node.input_size()), c.Int("axis", 0)))},
      {"Conv", Convolved},
      {"Cos", Unary(Cos)},
      {"Div", Binary(operator/)},
      {"Dropout",
       [](Call c) {
         LeaveOutIf(c.node.output_size() > 1, "`Dropout` does not return its mask");
         const double rate = c.in[1].defined() ? c.in[1].Item<float>() : c.Float("ratio", 0.5);
         const Tape tape({.training = c.in[2].defined() && c.in[2].Item<int64_t>() == 1});
         LeaveOutIf(IsTraining() && rate > 0, "The mask comes from NumPy's random numbers");
         return Tensors{Dropout(c.in[0], rate)};
       }},
      {"Elu", ONE(Elu(c.in[0], c.Float("alpha", 1)))},
      {"Equal", Binary(Equal)},
      {"Erf", Unary(Erf)},
      {"Exp", Unary(Exp)},
      {"Floor", Unary(Floor)},
      {"GRU", OnnxGru},
      {"Gather", ONE(Gather(c.in[0], Index(c.in[1]), c.Int("axis", 0)))},
      {"GatherElements", ONE(GatherAlong(c.in[0], Index(c.in[1]), c.Int("axis", 0)))},
      {"Gemm", Gemm},
      {"Greater", Binary(Greater)},
      {"GreaterOrEqual", Binary(GreaterEqual)},
      {"LSTM", OnnxLstm},
      {"LayerNormalization", ONE(LayerNorm(c.in[0], c.in[1], c.in[2], {c.Float("epsilon", 1e-5)}))},
      {"LeakyRelu", ONE(LeakyRelu(c.in[0], c.Float("alpha", 0.01)))},
      {"Less", Binary(Less)},
      {"LessOrEqual", Binary(LessEqual)},
      {"Log", Unary(Log)},
      {"LogSoftmax", ONE(LogSoftmax(c.in[0], c.Int("axis", -1)))},
      {"MatMul", Binary(MatMul)},
      {"Max", Binary(Maximum)},
      {"MaxPool", MaxPool},
      {"MaxUnpool", MaxUnpool},
      {"Min", Binary(Minimum)},
      {"Mul", Binary(operator*)},
      {"Neg", Unary(operator-)},
      {"OneHot", Hot},
      {"Pow", Power},
      {"RNN", SimpleRnn},
      {"ReduceLogSumExp", Reduce(LogSumExp)},
      {"ReduceMax", Reduce(Max)},
      {"ReduceMean", Reduce(Mean)},
      {"ReduceMin", Reduce(Min)},
      {"ReduceSum", Reduce(Sum)},
      {"Relu", Unary(Relu)},
      {"Reshape", Reshaped},
      {"ReverseSequence", Reversed},
      {"Round", Unary(Round)},
      {"ScatterND", Scatter},
      {"Sigmoid", Unary(Sigmoid)},
      {"Sign", Unary(Sign)},
      {"Sin", Unary(Sin)},
      {"Slice", Sliced},
      {"Softmax", ONE(Softmax(c.in[0], c.Int("axis", -1)))},
      {"SoftmaxCrossEntropyLoss", Loss},
      {"Softplus", Unary(Softplus)},
      {"Split", Parts},
      {"Sqrt", Unary(Sqrt)},
      {"Sub", Binary(operator-)},
      {"Tanh", Unary(Tanh)},
      {"TopK",
       [](Call c) {
         const TopKResult top = TopK(c.in[0], c.in[1].Item<int64_t>(), {c.Int("axis", -1), c.Int("largest", 1) == 1});
         return Tensors{top.values, top.indices};
       }},
      {"Transpose", Transposed},
      {"Where", ONE(Where(c.in[0], c.in[1], c.in[2]))},
  };
  return operators;
}

}  // namespace lode::testing
