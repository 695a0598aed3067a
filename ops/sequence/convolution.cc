#include "lode/ops/convolution.h"

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/sequence/filter.h"
#include "lode/ops/sequence/rounded_filter.h"

namespace lode {
namespace {

using internal::AsMatrix;

// What a convolution and its transpose share. Operands: x, the weight, and perhaps a bias.
template <int kAxes, bool kTransposed>
struct Convolving {
  internal::GridOptions<kAxes> grid;

  static Size2d SizeOf(const Shape& weight) { return {weight[2], kAxes == 2 ? weight.back() : 1}; }

  // Checks the operands, and returns the number of outputs.
  int64_t InferChannels(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 3);
    const Shape& x = rule.shape(0);
    const Shape& weight = rule.shape(1);
    const int64_t groups = grid.time.groups;
    rule.Require(rule.lod(0).levels() > 0, "needs sequences, but x has no LoD; ",
                 internal::kAboutPadding);
    rule.Require(groups > 0, "groups is ", groups, ", but must be positive");
    const auto divides = [&](int64_t size) { return size == Rule::kUnknown || size % groups == 0; };
    const auto share = [&](int64_t size) { return size == Rule::kUnknown ? size : size / groups; };
    rule.Require(
        x.rank() == 1 + kAxes && weight.rank() == 2 + kAxes && divides(x.back()) &&
            (kTransposed ? rule.Same(x.back(), weight[0]) : rule.Same(share(x.back()), weight[1])),
        "needs x [N, ", kAxes == 2 ? "height, " : "", "inputs] and a weight [",
        kTransposed ? "inputs, outputs" : "outputs, inputs", " / groups, ",
        kAxes == 2 ? "time, height" : "size", "], but they are ", x, " and ", weight,
        ", and groups is ", groups);
    rule.Require(divides(weight[0]), "the ", kTransposed ? "inputs" : "outputs", " of the weight, ",
                 weight, ", do not divide into ", groups, " groups");
    const int64_t time = SizeOf(weight).time;
    internal::CheckWindows(rule, time == Rule::kUnknown ? 1 : time, grid.time);
    rule.Require(groups == 1 || weight.elements() != 0, "the weight, ", weight, ", is empty");

    int64_t outputs = weight[kTransposed ? 1 : 0];
    if (kTransposed && outputs != Rule::kUnknown)
      outputs = internal::CheckedElements({outputs, groups});
    if (rule.size() > 2) {
      rule.Require(rule.Same(rule.shape(2), Shape{outputs}), "the bias, ", rule.shape(2),
                   ", does not match the weight, ", weight);
    }
    rule.SameDType(Operands::All());
    return outputs;
  }

  static void Declare(Rule& rule, const Reach& reach, int64_t height, int64_t outputs) {
    const bool any_size = rule.shape(1)[2] == Rule::kUnknown;
    const LoD lod = internal::InferReach(rule, any_size ? Reach() : reach);
    const int64_t rows = any_size ? Rule::kUnknown : lod.rows();
    rule.Output(kAxes == 2 ? Shape{rows, height, outputs} : Shape{rows, outputs}, lod);
  }

  template <class T>
  bool IsRounded(const Kernel<T>& k) const {
    return std::is_same_v<T, float> &&
           internal::RoundedFilter::Suits(k.call().in(1), grid.time.groups, kTransposed);
  }

  // Calls `body(filter)` with the arithmetic of the weight's precision.
  template <class T, class Body>
  void WithFilter(const Kernel<T>& k, const Body& body) const {
    if constexpr (std::is_same_v<T, float>) {
      if (IsRounded(k)) return body(internal::RoundedFilter(k.call().in(1), grid.time.groups));
    }
    body(internal::Filter<T>(k.call().in(1), grid.time.groups));
  }

  template <class T>
  static const T* BiasOf(const Kernel<T>& k) {
    return k.size() > 2 ? k.in(2).data : nullptr;
  }

  Tensor Tangent(const Tangents& t) const { return internal::FilterTangent(t); }
};

template <int kAxes>
struct ConvOp : Convolving<kAxes, false> {
  static constexpr OpTraits kTraits = {.name = kAxes == 1 ? "SequenceConv" : "SequenceConv2d",
                                       .reads_inputs = {0, 1},
                                       .reads_outputs = {},
                                       .scaled_by_rows = {1}};
  using Base = Convolving<kAxes, false>;
  using Base::BiasOf, Base::grid, Base::SizeOf;

  void Fields(FieldVisitor& visit) {
    grid.Fields(visit);
    visit("groups", grid.time.groups);
  }

  void Infer(Rule& rule) const {
    const int64_t outputs = this->InferChannels(rule);
    const Shape& weight = rule.shape(1);
    const Size2d size = SizeOf(weight);
    const Reach reach = internal::ReachOf(size.time, grid.time);
    const int64_t height = kAxes == 2 ? grid.InferHeight(rule, size.height, rule.shape(0)[1]) : 1;
    Base::Declare(rule, reach, height, outputs);
    // With other groups, the kernel may first reorder all of x.
    const bool in_place = grid.time.groups == 1 || (outputs == grid.time.groups && weight[1] == 1);
    if (in_place && reach.stride == 1 && reach.extra == 0) rule.OutputInTiles();
  }

  template <class T>
  internal::Grid GridOf(const Kernel<T>& k) const {
    return grid.Of(SizeOf(k.shape(1)), k.call().in(0), k.call().out(0));
  }

  template <class T>
  void Convolve(const Kernel<T>& k, const internal::Grid& windows, int64_t top) const {
    this->WithFilter(k, [&](const auto& filter) {
      filter.Forward(windows, AsMatrix(k.in(0), k.shape(0)), BiasOf(k),
                     AsMatrix(k.out(), k.out_shape()), top);
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Convolve(k, GridOf(k), k.call().first_row);
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    this->WithFilter(k, [&](const auto& filter) {
      filter.Backward(GridOf(k), AsMatrix(k.in(0), k.shape(0)), AsMatrix(k.dout(), k.out_shape()),
                      AsMatrix(k.din(0), k.shape(0)), k.din(1),
                      k.size() > 2 ? k.din(2) : GradientView<T>());
    });
  }

  Reach InTime(absl::Span<const Shape> operands) const {
    return internal::ReachOf(operands[1][2], grid.time);
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    const internal::Call& call = k.call();
    if (kAxes == 1 && !this->IsRounded(k)) {
      return internal::Filter<T>(call.in(1), grid.time.groups)
          .Slide(grid.time, k.in(0), BiasOf(k), k.out());
    }
    const Size2d size = SizeOf(k.shape(1));
    const internal::SlidingWindows time(size.time, grid.time, 0, call.in(0), call.out(0));
    Convolve(k, grid.Along(time.windows(), size, call.in(0), call.out(0)), 0);
  }
};

// Its grid is that of the convolution which would take its result to x.
template <int kAxes>
struct TransposedConvOp : Convolving<kAxes, true> {
  static constexpr OpTraits kTraits = {
      .name = kAxes == 1 ? "SequenceConvTransposed" : "SequenceConvTransposed2d",
      .reads_inputs = {0, 1},
      .reads_outputs = {}};
  using Base = Convolving<kAxes, true>;
  using Base::BiasOf, Base::grid, Base::SizeOf;
  Size2d output_padding = 0;

  void Fields(FieldVisitor& visit) {
    grid.Fields(visit);
    visit("groups", grid.time.groups);
    visit("output_padding", output_padding.time);
    if (kAxes == 2) visit("height_output_padding", output_padding.height);
  }

  static Reach CheckedReach(const Rule& rule, int64_t size, const WindowOptions& options,
                            int64_t more) {
    if (size == Rule::kUnknown) size = 1;
    internal::CheckWindows(rule, size, options);
    rule.Require(options.padding.has_value(), "needs a padding");
    rule.Require(more >= 0 && more < std::max(options.stride, options.dilation),
                 "the output padding is ", more, ", but must be from 0 to less than the stride, ",
                 options.stride, ", or the dilation, ", options.dilation);
    return internal::TransposedReachOf(size, options, more);
  }

  void Infer(Rule& rule) const {
    const int64_t outputs = this->InferChannels(rule);
    const Size2d size = SizeOf(rule.shape(1));
    const Reach across = CheckedReach(rule, size.height, grid.height, output_padding.height);
    const int64_t cells = kAxes == 2 ? rule.shape(0)[1] : 1;
    int64_t height = Rule::kUnknown;
    if (cells != Rule::kUnknown && size.height != Rule::kUnknown) {
      internal::CheckedElements({cells, across.spread});
      height = across.Count(cells);
      rule.Require(height > 0, "the padding leaves nothing of the height ", cells);
    }
    Base::Declare(rule, CheckedReach(rule, size.time, grid.time, output_padding.time), height,
                  outputs);
  }

  template <class T>
  internal::Grid GridOf(const Kernel<T>& k) const {
    return grid.Of(SizeOf(k.shape(1)), k.call().out(0), k.call().in(0));
  }

  template <class T>
  void Convolve(const Kernel<T>& k, const internal::Grid& windows) const {
    this->WithFilter(k, [&](const auto& filter) {
      filter.ForwardTransposed(windows, AsMatrix(k.in(0), k.shape(0)), BiasOf(k),
                               AsMatrix(k.out(), k.out_shape()));
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Convolve(k, GridOf(k));
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const T> dy = AsMatrix(k.dout(), k.out_shape());
    this->WithFilter(k, [&](const auto& filter) {
      filter.BackwardTransposed(GridOf(k), AsMatrix(k.in(0), k.shape(0)), dy,
                                AsMatrix(k.din(0), k.shape(0)), k.din(1));
    });
    if (k.size() > 2 && k.din(2)) internal::SumRows(dy, k.din(2).data, k.din(2).add());
  }

  Reach InTime(absl::Span<const Shape> operands) const {
    return internal::TransposedReachOf(operands[1][2], grid.time, output_padding.time);
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    const internal::Call& call = k.call();
    const Size2d size = SizeOf(k.shape(1));
    const auto time =
        internal::SlidingWindows::Transposed(size.time, grid.time, first, call.in(0), call.out(0));
    Convolve(k, grid.Along(time.windows(), size, call.out(0), call.in(0)));
  }
};

template <class Definition>
Tensor Convolved(const Definition& op, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return bias.defined() ? Apply(op, {x, weight, bias}) : Apply(op, {x, weight});
}

}  // namespace

Tensor SequenceConv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const WindowOptions& options) {
  return Convolved(ConvOp<1>{{{options}}}, x, weight, bias);
}

Tensor SequenceConv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const Window2dOptions& options) {
  return Convolved(ConvOp<2>{{internal::GridOptionsOf(options)}}, x, weight, bias);
}

Tensor SequenceConvTransposed(const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const TransposedOptions<int64_t>& options) {
  const auto [stride, dilation, groups, padding, more] = options;
  const WindowOptions time = {
      .dilation = dilation, .stride = stride, .groups = groups, .padding = padding};
  return Convolved(TransposedConvOp<1>{{{time}}, {more, 0}}, x, weight, bias);
}

Tensor SequenceConvTransposed2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                const TransposedOptions<Size2d>& options) {
  const auto& [stride, dilation, groups, padding, more] = options;
  const auto grid = internal::GridOptionsOf({false, stride, dilation, groups, padding});
  return Convolved(TransposedConvOp<2>{{grid}, more}, x, weight, bias);
}

}  // namespace lode
