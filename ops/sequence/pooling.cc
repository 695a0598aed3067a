#include "lode/ops/pooling.h"

#include <algorithm>
#include <limits>
#include <string_view>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/allowance.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence/grid.h"
#include "lode/ops/simd/pool.h"

namespace lode {
namespace {

// The kernels number a window's taps in float32.
constexpr int64_t kMostPooledTaps = int64_t{1} << 24;

// Of two operands it gives the second's values at the first's maxima, which its tangent needs.
template <int kAxes>
struct MaxPoolOp {
  static constexpr OpTraits kTraits = {
      .name = kAxes == 1 ? "MaxPool1d" : "MaxPool2d", .reads_inputs = {0}, .reads_outputs = {}};
  Size2d size = 1;
  internal::GridOptions<kAxes> grid;

  void Fields(FieldVisitor& visit) {
    visit("size", size.time);
    if (kAxes == 2) visit("height_size", size.height);
    grid.Fields(visit);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 2);
    Shape shape = rule.shape(0);
    rule.Require(kAxes == 1 || shape.rank() == 3, "x is ", shape,
                 ", but must be [N, height, channels]");
    internal::CheckWindows(rule, size.time, grid.time);
    internal::CheckWindows(rule, size.height, grid.height);
    const int64_t taps = size.time * size.height;
    rule.Require(taps <= kMostPooledTaps, "a window has over ", kMostPooledTaps, " taps");
    if (rule.tracing()) internal::Spend(taps * sizeof(int64_t), "a window of ", taps, " taps");
    if (kAxes == 2) shape = shape.With(1, grid.InferHeight(rule, size.height, shape[1]));
    const LoD lod = internal::InferReach(rule, internal::ReachOf(size.time, grid.time));
    rule.PerSequence(Operands::All());
    rule.SameDType(Operands::All());
    const int last = rule.size() - 1;
    rule.Require(
        rule.Same(rule.shape(last), rule.shape(0)) && rule.Same(rule.lod(last), rule.lod(0)),
        "its operands differ in shape");
    rule.Output(shape.With(0, lod.rows()), lod);
  }

  template <class View>
  static View Cells(const View& all, const Shape& shape) {
    return kAxes == 2 ? internal::AsMatrix(all, shape) : all;
  }

  // Calls `body(taps, first, last)` on chunks of the results in the rows [begin, end).
  template <class Body>
  static void ForChunks(const internal::Grid& windows, int64_t begin, int64_t end,
                        const Body& body) {
    constexpr int64_t kTogether = 1024;
    const int64_t each = windows.results();
    const int64_t chunk = std::max<int64_t>(kTogether / each / windows.taps(), 1);
    const internal::ScratchMatrix<int64_t> taps(windows.taps(), chunk * each);
    for (; begin < end; begin += chunk) {
      const int64_t stop = std::min(begin + chunk, end);
      const auto note = [to = taps.view, first = begin * each](int64_t i, int64_t tap,
                                                               int64_t cell = -1) {
        to[tap][i - first] = cell;
      };
      windows.ByWindow(begin, stop, note, note);
      body(taps.view, begin * each, stop * each);
    }
  }

  template <class T>
  void Pool(const Kernel<T>& k, const internal::Grid& windows) const {
    const View<const T> x = Cells(k.in(0), k.shape(0));
    const View<const T> values = Cells(k.in(k.size() - 1), k.shape(0));
    const View<T> y = Cells(k.out(), k.out_shape());
    const T none = k.size() == 1 ? -std::numeric_limits<T>::infinity() : 0;
    const auto take = [&](View<const int64_t> taps, int64_t first, int64_t last) {
      internal::simd::TakeWinners(taps, x, values, none, y.Rows(first, last));
    };
    ParallelFor(k.out().rows, windows.taps() * (k.out().cols / 2 + 4 * windows.results()),
                [&](int64_t begin, int64_t end) { ForChunks(windows, begin, end, take); });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    Pool(k, grid.Of(size, k.call().in(0), k.call().out(0)));
  }

  // Windows may overlap, so a task owns some rows of the gradient, and clears a few at a time.
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.size() > 1 && k.din(0)) k.din(0).Zeroed();
    const GradientView<T> all = k.din(k.size() - 1);
    if (!all || all.cols == 0) return;
    const internal::Grid windows = grid.Of(size, k.call().in(0), k.call().out(0));
    const View<const T> x = Cells(k.in(0), k.shape(0));
    const View<const T> dy = Cells(k.dout(), k.out_shape());
    const int64_t span = internal::ReachOf(size.time, grid.time).span;
    const int64_t chunk = std::max(8192 / all.cols, 4 * std::min(span, all.rows));
    ParallelForEach(internal::CeilingOf(all.rows, chunk), 2 * chunk * all.cols, [&](int64_t i) {
      const int64_t end = std::min((i + 1) * chunk, all.rows);
      const GradientView<T> rows = {all.Rows(i * chunk, end), all.request};
      const View<T> dx = Cells(rows.Zeroed(), k.shape(0));
      const auto [top, bottom] = windows.time().Spanning(i * chunk, end);
      ForChunks(windows, top, bottom, [&](View<const int64_t> taps, int64_t first, int64_t last) {
        internal::simd::GiveToWinners(taps, x, dy.Rows(first, last), dx,
                                      i * chunk * windows.cells());
      });
    });
  }

  Tensor Tangent(const Tangents& t) const { return t.Again({t.in(0), t.din(t.size() - 1)}); }

  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    Reach reach = internal::ReachOf(size.time, grid.time);
    reach.fill = -std::numeric_limits<double>::infinity();
    return reach;
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    const internal::Call& call = k.call();
    const internal::SlidingWindows time(size.time, grid.time, 0, call.in(0), call.out(0));
    Pool(k, grid.Along(time.windows(), size, call.in(0), call.out(0)));
  }
};

Window2dOptions PoolingWindows(std::string_view who, const Tensor& x, const Size2d& size,
                               const PoolingOptions<Size2d>& options) {
  const auto& [causal, stride, dilation, padding] = options;
  internal::Require(x.defined() && internal::LoDOf(x).levels() > 0, who,
                    "needs sequences, but x has no LoD; ", internal::kAboutPadding);
  for (const auto& [own, pad] :
       {std::pair(size.time, padding.time), {size.height, padding.height}}) {
    internal::Require(own > 0 && pad >= 0 && pad <= own / 2, who, "the size is ", own,
                      " and the padding ", pad,
                      ", but a size must be positive, and at least twice "
                      "its padding");
  }
  return {.causal = causal,
          .stride = {stride.time != 0 ? stride.time : size.time,
                     stride.height != 0 ? stride.height : size.height},
          .dilation = dilation,
          .padding = padding};
}

PoolingOptions<Size2d> InTimeAlone(const PoolingOptions<int64_t>& options) {
  return {options.causal, {options.stride, 1}, {options.dilation, 1}, {options.padding, 0}};
}

// A mean is a depthwise convolution with this weight.
Tensor EqualShares(std::string_view who, const Tensor& x, const Shape& weight) {
  internal::Require(internal::IsFloat(x.dtype()), who, "cannot take ", x.dtype());
  const auto taps = static_cast<double>(internal::CheckedElements(weight.Without(0)));
  return Tensor::Full(weight, 1 / taps, x.dtype());
}

}  // namespace

Tensor MaxPool1d(const Tensor& x, int64_t size, const PoolingOptions<int64_t>& options) {
  const Window2dOptions windows = PoolingWindows("MaxPool1d", x, {size, 1}, InTimeAlone(options));
  return Apply(MaxPoolOp<1>{{size, 1}, {internal::GridOptionsOf(windows).time}}, {x});
}

Tensor MaxPool2d(const Tensor& x, const Size2d& size, const PoolingOptions<Size2d>& options) {
  const Window2dOptions windows = PoolingWindows("MaxPool2d", x, size, options);
  return Apply(MaxPoolOp<2>{size, internal::GridOptionsOf(windows)}, {x});
}

Tensor MeanPool1d(const Tensor& x, int64_t size, const PoolingOptions<int64_t>& options) {
  constexpr std::string_view kName = "MeanPool1d";
  Window2dOptions windows = PoolingWindows(kName, x, {size, 1}, InTimeAlone(options));
  const int64_t width = internal::WidthOf(x);
  windows.groups = std::max<int64_t>(width, 1);
  const Tensor weight = EqualShares(kName, x, {width, 1, size});
  const WindowOptions time = internal::GridOptionsOf(windows).time;
  if (x.rank() == 2) return SequenceConv(x, weight, {}, time);
  const Tensor means = SequenceConv(Reshape(x, {-1, width}), weight, {}, time);
  return Reshape(means, internal::ShapeOf(x).With(0, -1));
}

Tensor MeanPool2d(const Tensor& x, const Size2d& size, const PoolingOptions<Size2d>& options) {
  constexpr std::string_view kName = "MeanPool2d";
  Window2dOptions windows = PoolingWindows(kName, x, size, options);
  internal::Require(x.rank() == 3, kName, "x is ", internal::ShapeOf(x),
                    ", but must be [N, height, channels]");
  windows.groups = std::max<int64_t>(x.dim(2), 1);
  return SequenceConv2d(x, EqualShares(kName, x, {x.dim(2), 1, size.time, size.height}), {},
                        windows);
}

}  // namespace lode
