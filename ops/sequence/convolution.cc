#include "lode/ops/convolution.h"

#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/layout.h"
#include "lode/ops/matmul.h"
#include "lode/ops/sequence/depthwise.h"
#include "lode/ops/sequence/windows.h"

namespace lode {
namespace {

using internal::ShapeOf;

struct WindowsOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceWindows", .integers = true, .reads_inputs = {}, .reads_outputs = {}};
  int64_t size;
  WindowOptions options;
  int64_t padding = 0;

  void Infer(Rule& rule) const {
    internal::CheckWindows(kTraits.name, size, options);
    const LoD lod = internal::InferWindows(rule, size, options);
    rule.Output(rule.shape(0).With(0, lod.rows()).Inserting(rule.shape(0).rank(), size), lod);
  }

  template <class T>
  internal::Windows WindowsOf(const Kernel<T>& k) const {
    return {size, options, k.lod(0).Offsets(-1), k.out_lod().Offsets(-1)};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    const auto outside = static_cast<T>(padding);
    const auto copy = [=, step = size, y = k.out()](int64_t window, int64_t tap, int64_t row) {
      for (int64_t c = 0; c < x.cols; ++c)
        y[window][c * step + tap] = row < 0 ? outside : x[row][c];
    };
    ParallelFor(k.out().rows, size * (x.cols + 5),
                [&](int64_t begin, int64_t end) { WindowsOf(k).ByWindow(begin, end, copy); });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    const auto add = [&, dy = k.dout()](int64_t row, int64_t tap, int64_t window) {
      if (tap == 0 && !dx.add()) dx.Rows(row, row + 1).Fill(0);
      for (int64_t c = 0; window >= 0 && c < dx.cols; ++c) dx[row][c] += dy[window][c * size + tap];
    };
    ParallelFor(dx.rows, size * (dx.cols + 5),
                [&](int64_t begin, int64_t end) { WindowsOf(k).ByRow(begin, end, add); });
  }
};

// The convolution of one group: a product with a copy of the windows.
Tensor Dense(const Tensor& x, const Tensor& weight, const Tensor& bias,
             const WindowOptions& options) {
  const int64_t taps = weight.dim(1) * weight.dim(2);
  return Affine(Reshape(Apply(WindowsOp{weight.dim(2), options}, {x}), {-1, taps}),
                Reshape(weight, {weight.dim(0), taps}), bias);
}

}  // namespace

Tensor SequenceWindows(const Tensor& x, int64_t size, const WindowOptions& options) {
  internal::Require(options.groups == 1, "SequenceWindows", "groups is ", options.groups,
                    ", but only SequenceConv has groups");
  return Apply(WindowsOp{size, options}, {x});
}

Tensor SequenceEnumerate(const Tensor& ids, int64_t size, int64_t padding) {
  internal::Require(ids.dtype() == DType::kInt64 && ids.rank() == 1 && ids.lod().levels() > 0,
                    "SequenceEnumerate", "needs an int64 vector with a LoD, not ", ids.dtype(), " ",
                    ShapeOf(ids), " with ", ids.lod());
  return Apply(WindowsOp{size, {.start = 0}, padding}, {ids});
}

Tensor SequenceConv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const WindowOptions& options) {
  constexpr std::string_view kName = "SequenceConv";
  const int64_t groups = options.groups;
  internal::Require(groups > 0, kName, "groups is ", groups, ", but must be positive");
  internal::Require(
      x.rank() == 2 && weight.rank() == 3 && x.dim(1) % groups == 0 &&
          x.dim(1) / groups == weight.dim(1),
      kName, "needs x [N, inputs] and a weight [outputs, inputs / groups, size], but they are ",
      ShapeOf(x), " and ", ShapeOf(weight), ", and groups is ", groups);
  internal::Require(weight.dim(0) % groups == 0, kName, "the outputs of the weight, ",
                    ShapeOf(weight), ", do not divide into ", groups, " groups");
  internal::Require(x.lod().levels() > 0, kName, "needs sequences, but x has no LoD; see WithLoD");
  internal::CheckWindows(kName, weight.dim(2), options);
  if (groups == 1) return Dense(x, weight, bias, options);
  internal::Require(weight.size() > 0, kName, "the weight, ", ShapeOf(weight), ", is empty");
  internal::Require(!bias.defined() || ShapeOf(bias) == Shape{weight.dim(0)}, kName, "the bias, ",
                    ShapeOf(bias), ", does not match the weight, ", ShapeOf(weight));

  // Vectors run across the groups or, in a product, across one group's outputs: whichever are more.
  const int64_t outputs = weight.dim(0) / groups;
  if (groups >= outputs) return internal::ConvolveAcrossGroups(x, weight, bias, options);
  std::vector<Tensor> parts = Split(x, groups);
  for (int64_t g = 0; g < groups; ++g) {
    const auto own = [&](const Tensor& all) {
      return Slice(all, g * outputs, (g + 1) * outputs, 0);
    };
    parts[g] = Dense(parts[g], own(weight), bias.defined() ? own(bias) : bias, options);
  }
  return Concat(parts);
}

}  // namespace lode
