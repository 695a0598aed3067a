#include "lode/ops/convolution.h"

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/threads.h"
#include "lode/ops/sequence/filter.h"
#include "lode/ops/sequence/rounded_filter.h"
#include "lode/ops/sequence/windows.h"
#include "lode/ops/simd/turn.h"

namespace lode {
namespace {

template <class T>
internal::Windows WindowsOf(const Kernel<T>& k, int64_t size, const WindowOptions& options) {
  const LoD& windows = k.out_lod().levels() > 0 ? k.out_lod() : k.lod(0);
  return {size, options, k.lod(0).Offsets(-1), windows.Offsets(-1)};
}

struct WindowsOp {
  static constexpr OpTraits kTraits = {.name = "SequenceWindows",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true};
  int64_t size = 1;
  WindowOptions options;
  int64_t fill = 0;

  void Fields(FieldVisitor& visit) {
    visit("size", size);
    internal::WindowFields(visit, options);
    visit("fill", fill);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.Require(options.groups == 1, "groups is ", options.groups,
                 ", but only SequenceConv has groups");
    rule.Require(fill == 0 || rule.dtype(0) == DType::kInt64, "floats are padded with zeros");
    const LoD lod = internal::InferWindows(rule, size, options);
    rule.Output(rule.shape(0).With(0, lod.rows()).Inserting(rule.shape(0).rank(), size), lod);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    if (x.cols == 0) return;
    const auto outside = static_cast<T>(fill);
    const auto copy = [=, step = size, y = k.out()](int64_t window, int64_t tap, int64_t row) {
      for (int64_t c = 0; c < x.cols; ++c)
        y[window][c * step + tap] = row < 0 ? outside : x[row][c];
    };
    // A window is its rows transposed; and with a stride of 1, so is a run of windows.
    const auto turn = [&, y = k.out()](int64_t window, int64_t row, int64_t count) {
      const int64_t each = options.stride == 1 ? count : 1;
      for (int64_t i = 0; i < count; i += each) {
        internal::simd::Transpose<T>(
            {x[row + i * options.stride], size, each * x.cols, options.dilation * x.stride},
            {y[window + i], each * x.cols, size, size});
      }
    };
    ParallelFor(k.out().rows, size * (x.cols + 5), [&](int64_t begin, int64_t end) {
      WindowsOf(k, size, options).ByWindow(begin, end, turn, copy);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    const auto add = [&, dy = k.dout()](int64_t tap, int64_t window, int64_t row, int64_t count) {
      for (; count > 0; --count, ++window, row += options.stride) {
        for (int64_t c = 0; c < dx.cols; ++c) dx[row][c] += dy[window][c * size + tap];
      }
    };
    ParallelFor(dx.rows, size * (dx.cols + 5), [&](int64_t begin, int64_t end) {
      if (!dx.add()) dx.Rows(begin, end).Fill(0);
      WindowsOf(k, size, options).ByRun(begin, end, add);
    });
  }

  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    constexpr int64_t kExact = int64_t{1} << 53;
    internal::Require(fill >= -kExact && fill <= kExact, "SequenceEnumerate",
                      "a stream cannot pad with ", fill, "; choose a number within 2^53 of zero");
    Reach reach = internal::ReachOf(size, options);
    reach.fill = static_cast<double>(fill);
    return reach;
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    const View<const T> x = k.in(0);
    const View<T> y = k.out();
    for (int64_t window = 0; window < y.rows; ++window) {
      for (int64_t tap = 0; tap < size; ++tap) {
        const T* row = x[window * options.stride + tap * options.dilation];
        for (int64_t c = 0; c < x.cols; ++c) y[window][c * size + tap] = row[c];
      }
    }
  }
};

// Operands: x, the weight, and perhaps a bias.
struct ConvOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceConv", .reads_inputs = {0, 1}, .reads_outputs = {}, .scaled_by_rows = {1}};
  WindowOptions options;

  void Fields(FieldVisitor& visit) {
    internal::WindowFields(visit, options);
    visit("groups", options.groups);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 3);
    const Shape& x = rule.shape(0);
    const Shape& weight = rule.shape(1);
    const int64_t groups = options.groups;
    rule.Require(rule.lod(0).levels() > 0, "needs sequences, but x has no LoD; ",
                 internal::kAboutPadding);
    rule.Require(groups > 0, "groups is ", groups, ", but must be positive");
    const auto divides = [&](int64_t size) { return size == Rule::kUnknown || size % groups == 0; };
    const auto share = [&](int64_t size) { return size == Rule::kUnknown ? size : size / groups; };
    rule.Require(
        x.rank() == 2 && weight.rank() == 3 && divides(x[1]) && rule.Same(share(x[1]), weight[1]),
        "needs x [N, inputs] and a weight [outputs, inputs / groups, size], but they are ", x,
        " and ", weight, ", and groups is ", groups);
    rule.Require(divides(weight[0]), "the outputs of the weight, ", weight, ", do not divide into ",
                 groups, " groups");

    const bool any_size = weight[2] == Rule::kUnknown;
    const LoD lod = internal::InferWindows(rule, any_size ? 1 : weight[2], options);
    rule.Require(groups == 1 || weight.elements() != 0, "the weight, ", weight, ", is empty");
    if (rule.size() > 2) {
      rule.Require(rule.Same(rule.shape(2), Shape{weight[0]}), "the bias, ", rule.shape(2),
                   ", does not match the weight, ", weight);
    }
    rule.SameDType(Operands::All());
    rule.Output({any_size ? Rule::kUnknown : lod.rows(), weight[0]}, lod);
    // With other groups, the kernel may first reorder all of x.
    const bool in_place = groups == 1 || (weight[0] == groups && weight[1] == 1);
    const Reach reach = internal::ReachOf(weight[2], options);
    if (in_place && reach.stride == 1 && reach.extra == 0) rule.OutputInTiles();
  }

  // Calls `body(filter)` with the arithmetic of the weight's precision.
  template <class T, class Body>
  void WithFilter(const Kernel<T>& k, const Body& body) const {
    const internal::Operand& weight = k.call().in(1);
    if constexpr (std::is_same_v<T, float>) {
      if (internal::RoundedFilter::Suits(weight, options.groups))
        return body(internal::RoundedFilter(weight, options.groups));
    }
    body(internal::Filter<T>(weight, options.groups));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    WithFilter(k, [&](const auto& filter) {
      filter.Forward(WindowsOf(k, k.shape(1)[2], options), k.in(0),
                     k.size() > 2 ? k.in(2).data : nullptr, k.out(), k.call().first_row);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const internal::Windows windows = WindowsOf(k, k.shape(1)[2], options);
    WithFilter(k, [&](const auto& filter) {
      filter.Backward(windows, k.in(0), k.dout(), k.din(0), k.din(1),
                      k.size() > 2 ? k.din(2) : GradientView<T>());
    });
  }

  Tensor Tangent(const Tangents& t) const { return internal::FilterTangent(t); }

  Reach InTime(absl::Span<const Shape> operands) const {
    return internal::ReachOf(operands[1][2], options);
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    WithFilter(k, [&](const auto& filter) {
      filter.Slide(options, k.in(0), k.size() > 2 ? k.in(2).data : nullptr, k.out());
    });
  }
};

}  // namespace

Tensor SequenceWindows(const Tensor& x, int64_t size, const WindowOptions& options) {
  return Apply(WindowsOp{size, options}, {x});
}

Tensor SequenceEnumerate(const Tensor& ids, int64_t size, int64_t padding) {
  internal::Require(ids.dtype() == DType::kInt64 && ids.rank() == 1 && ids.lod().levels() > 0,
                    "SequenceEnumerate", "needs an int64 vector with a LoD, not ", ids.dtype(), " ",
                    internal::ShapeOf(ids), " with ", ids.lod());
  return Apply(WindowsOp{size, {.start = 0}, padding}, {ids});
}

Tensor SequenceConv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const WindowOptions& options) {
  const ConvOp op = {options};
  return bias.defined() ? Apply(op, {x, weight, bias}) : Apply(op, {x, weight});
}

}  // namespace lode
