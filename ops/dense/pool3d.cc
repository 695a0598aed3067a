#include "lode/ops/pool3d.h"

#include <cmath>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/layout.h"
#include "lode/ops/select.h"

namespace lode {
namespace {

Shape AsShape(const Size3d& size) { return Shape(absl::MakeConstSpan(size.sizes)); }

void Visit(FieldVisitor& visit, std::string_view op, std::string_view name, Size3d& size) {
  Shape sizes = AsShape(size);
  visit(name, sizes);
  internal::Require(sizes.rank() == 3, op, "its field \"", name, "\" must have three sizes");
  size = {sizes[0], sizes[1], sizes[2]};
}

// Checks operand 0, and returns the axis of time.
int TimeAxis(const Rule& rule) {
  const Shape& shape = rule.shape(0);
  rule.Require(shape.rank() == 4 || shape.rank() == 5,
               "needs [N, C, T, H, W] or [C, T, H, W], not ", shape);
  return shape.rank() - 3;
}

// The same elements, with a row for each channel's volume.
template <class T>
View<T> Volumes(const View<T>& all, const Shape& shape) {
  const int time = shape.rank() - 3;
  const int64_t size = shape.Product(time, shape.rank());
  return {all.data, all.rows * shape.Product(1, time), size, size};
}

// The positions inside the volume of one window's taps, along one axis.
struct Taps {
  int64_t first;
  int64_t end;
};

struct PoolOp {
  static constexpr OpTraits kTraits = {
      .name = "MaxPool3d", .reads_inputs = {}, .reads_outputs = {1}};
  MaxPool3dOptions options;

  void Fields(FieldVisitor& visit) {
    Visit(visit, kTraits.name, "kernel", options.kernel);
    Visit(visit, kTraits.name, "stride", options.stride);
    Visit(visit, kTraits.name, "padding", options.padding);
    Visit(visit, kTraits.name, "dilation", options.dilation);
    visit("ceil_mode", options.ceil_mode);
  }

  int64_t Reach(int i) const {
    return (options.kernel.sizes[i] - 1) * options.dilation.sizes[i] + 1;
  }

  Taps TapsOf(int i, int64_t window, int64_t size) const {
    const int64_t start = window * options.stride.sizes[i] - options.padding.sizes[i];
    const int64_t step = options.dilation.sizes[i];
    return {start < 0 ? (start % step + step) % step : start, std::min(start + Reach(i), size)};
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    constexpr int64_t kMost = int64_t{1} << 30;  // Keeps every tap's position from overflowing.
    const LoD& lod = rule.Rowwise({0});
    const int time = TimeAxis(rule);
    Shape shape = rule.shape(0);
    for (int i = 0; i < 3; ++i) {
      for (const auto& [size, name] : {std::pair(&options.kernel, "kernel "),
                                       {&options.stride, "stride "},
                                       {&options.dilation, "dilation "}}) {
        rule.Require(size->sizes[i] > 0 && size->sizes[i] <= kMost, "the ", name, AsShape(*size),
                     " must be between 1 and ", kMost);
      }
      const int64_t padding = options.padding.sizes[i];
      const int64_t stride = options.stride.sizes[i];
      const int64_t size = shape[time + i];
      rule.Require(padding >= 0 && padding <= options.kernel.sizes[i] / 2, "the padding ",
                   AsShape(options.padding), " must be between 0 and half the kernel ",
                   AsShape(options.kernel));
      if (size == Rule::kUnknown) continue;
      const int64_t slack = size + 2 * padding - Reach(i) + (options.ceil_mode ? stride - 1 : 0);
      int64_t windows = slack < 0 ? 0 : slack / stride + 1;
      if (windows > 0 && (windows - 1) * stride >= size + padding) --windows;
      bool fits = windows > 0;
      for (int64_t window = 0; fits && window < windows; ++window) {
        fits = TapsOf(i, window, size).first < TapsOf(i, window, size).end;
      }
      rule.Require(fits, "the kernel ", AsShape(options.kernel), " does not fit the volumes of ",
                   rule.shape(0));
      shape = shape.With(time + i, windows);
    }
    rule.Output(shape, lod);
    rule.Output(shape, lod, DType::kInt64);
  }

  template <class T>
  int64_t Winner(const T* volume, const int64_t* sizes, const std::array<Taps, 3>& taps) const {
    const std::array<int64_t, 3>& steps = options.dilation.sizes;
    int64_t best = (taps[0].first * sizes[1] + taps[1].first) * sizes[2] + taps[2].first;
    for (int64_t t = taps[0].first; t < taps[0].end; t += steps[0]) {
      for (int64_t h = taps[1].first; h < taps[1].end; h += steps[1]) {
        for (int64_t w = taps[2].first; w < taps[2].end; w += steps[2]) {
          const int64_t place = (t * sizes[1] + h) * sizes[2] + w;
          if (std::isnan(volume[place])) return place;
          best = volume[place] > volume[best] ? place : best;
        }
      }
    }
    return best;
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = Volumes(k.in(0), k.shape(0));
    const View<T> y = Volumes(k.out(0), k.out_shape());
    const View<int64_t> indices = Volumes(k.out_ids(1), k.out_shape());
    const int64_t* sizes = k.shape(0).end() - 3;
    const int64_t* windows = k.out_shape().end() - 3;
    ParallelForEach(x.rows, 4 * x.cols + 20 * y.cols, [&](int64_t v) {
      for (int64_t t = 0, i = 0; t < windows[0]; ++t) {
        for (int64_t h = 0; h < windows[1]; ++h) {
          for (int64_t w = 0; w < windows[2]; ++w, ++i) {
            indices[v][i] =
                Winner(x[v], sizes,
                       {TapsOf(0, t, sizes[0]), TapsOf(1, h, sizes[1]), TapsOf(2, w, sizes[2])});
            y[v][i] = x[v][indices[v][i]];
          }
        }
      }
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const View<T> dx = Volumes<T>(k.din(0), k.shape(0));
    const View<const T> dy = Volumes(k.dout(), k.out_shape());
    const View<int64_t> indices = Volumes(k.out_ids(1), k.out_shape());
    ParallelForEach(dx.rows, dx.cols + 2 * dy.cols, [&](int64_t v) {
      if (!k.din(0).add()) dx.Rows(v, v + 1).Fill(0);
      for (int64_t i = 0; i < dy.cols; ++i) dx[v][indices[v][i]] += dy[v][i];
    });
  }

  Tensor Tangent(const Tangents& t) const {
    const auto flat = [](const Tensor& x) {
      const int64_t volume = x.dim(-3) * x.dim(-2) * x.dim(-1);
      return Reshape(x, x.rank() == 5 ? Shape{-1, x.dim(1), volume} : Shape{-1, volume});
    };
    return Reshape(GatherAlong(flat(t.din(0)), flat(t.out(1))),
                   internal::ShapeOf(t.out()).With(0, -1));
  }
};

struct UnpoolOp {
  static constexpr OpTraits kTraits = {
      .name = "MaxUnpool3d", .reads_inputs = {1}, .reads_outputs = {}, .linear = true};
  Size3d size;

  void Fields(FieldVisitor& visit) { Visit(visit, kTraits.name, "size", size); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const LoD& lod = rule.Rowwise({0, 1});
    const int time = TimeAxis(rule);
    rule.RequireIds(1, "the indices");
    Shape shape = rule.shape(0);
    rule.Require(rule.Same(rule.shape(1), shape), "the values are ", shape, ", but the indices ",
                 rule.shape(1));
    for (int i = 0; i < 3; ++i) {
      rule.Require(size.sizes[i] > 0, "the output size ", AsShape(size), " must be positive");
      shape = shape.With(time + i, size.sizes[i]);
    }
    rule.Output(shape, lod);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = Volumes(k.in(0), k.shape(0));
    const View<const int64_t> indices = Volumes(k.ids(1), k.shape(0));
    const View<T> y = Volumes(k.out(), k.out_shape());
    // Of the errors in a parallel loop, the first range's is the one thrown.
    ParallelForEach(y.rows, y.cols + 2 * x.cols, [&, sizes = AsShape(size)](int64_t v) {
      y.Rows(v, v + 1).Fill(0);
      for (int64_t i = 0; i < x.cols; ++i) {
        const int64_t index = indices[v][i];
        k.Require(index >= 0 && index < y.cols, "index ", index, " at position ", v * x.cols + i,
                  " is outside the output volume ", sizes);
        y[v][index] = x[v][i];
      }
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const GradientView<T> dx = {Volumes<T>(k.din(0), k.shape(0)), k.din(0).request};
    const View<const int64_t> indices = Volumes(k.ids(1), k.shape(0));
    const View<const T> dy = Volumes(k.dout(), k.out_shape());
    ParallelFor(dx.rows, 4 * dx.cols, [&](int64_t begin, int64_t end) {
      const internal::Scratch<int64_t> winners(dy.cols);
      for (int64_t v = begin; v < end; ++v) {
        for (int64_t i = 0; i < dx.cols; ++i) winners[indices[v][i]] = i;
        for (int64_t i = 0; i < dx.cols; ++i) {
          dx.Put(v, i, winners[indices[v][i]] == i ? dy[v][indices[v][i]] : 0);
        }
      }
    });
  }
};

}  // namespace

Pooled MaxPool3d(const Tensor& volume, const MaxPool3dOptions& options) {
  PoolOp op = {options};
  if (!options.stride.given) op.options.stride = options.kernel;
  std::vector<Tensor> outputs = ApplyAll(op, {volume});
  return {std::move(outputs[0]), std::move(outputs[1])};
}

Tensor MaxUnpool3d(const Tensor& values, const Tensor& indices, const Size3d& output_size) {
  return Apply(UnpoolOp{output_size}, {values, indices});
}

}  // namespace lode
