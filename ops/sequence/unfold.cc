// The ops that write windows out.
#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/convolution.h"
#include "lode/ops/sequence/windows.h"
#include "lode/ops/simd/turn.h"

namespace lode {
namespace {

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
    internal::CheckWindows(rule, size, options);
    const LoD lod = internal::InferReach(rule, internal::ReachOf(size, options));
    rule.Output(rule.shape(0).With(0, lod.rows()).Inserting(rule.shape(0).rank(), size), lod);
  }

  template <class T>
  internal::Windows WindowsOf(const Kernel<T>& k) const {
    return {internal::Sweep::Of(size, options), k.lod(0).Offsets(-1), k.out_lod().Offsets(-1)};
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
    ParallelFor(k.out().rows, size * (x.cols + 5),
                [&](int64_t begin, int64_t end) { WindowsOf(k).ByWindow(begin, end, turn, copy); });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    const auto add = [&, dy = k.dout()](const internal::TapRun& run) {
      for (auto [tap, taps, window, row, count] = run; count > 0;
           --count, ++window, row += options.stride) {
        for (int64_t c = 0; c < dx.cols; ++c) dx[row][c] += dy[window][c * size + tap];
      }
    };
    ParallelFor(dx.rows, size * (dx.cols + 5), [&](int64_t begin, int64_t end) {
      if (!dx.add()) dx.Rows(begin, end).Fill(0);
      WindowsOf(k).ByRun(begin, end, /*bundles=*/false, add);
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

}  // namespace lode
