#include "lode/ops/convolution.h"

#include "lode/autograd/apply.h"
#include "lode/ops/blocks.h"
#include "lode/ops/layout.h"
#include "lode/ops/matmul.h"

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
    constexpr int64_t kMost = int64_t{1} << 30;  // Keeps every tap's position from overflowing.
    rule.PerSequence({0});
    internal::LevelOf(rule, 0);
    rule.Require(size > 0 && size <= kMost && options.dilation > 0 && options.dilation <= kMost,
                 "the size is ", size, " and the dilation ", options.dilation,
                 ", but both must be between 1 and ", kMost);
    rule.Require(!options.causal || !options.start, "give causal or start, not both");
    const int64_t start = options.start.value_or(0);
    rule.Require(start >= -kMost && start <= kMost, "the start ", start, " is too far");
    rule.Output(rule.shape(0).Inserting(rule.shape(0).rank(), size), rule.lod(0));
  }

  // Calls `body(row, tap, other)` for each tap of each row, where `other` is the row that lies
  // `direction` times the tap's distance away, or -1 if that is beyond the sequence.
  template <class Body>
  void ForTaps(const LoD& lod, int64_t width, int direction, const Body& body) const {
    const absl::Span<const int64_t> offsets = lod.Offsets(lod.levels() - 1);
    const int64_t start =
        options.start.value_or(-(options.causal ? size - 1 : size / 2) * options.dilation);
    ParallelFor(lod.rows(), size * (width + 5), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin, s = internal::SequenceOf(offsets, begin); row < end; ++row) {
        while (row >= offsets[s + 1]) ++s;
        for (int64_t tap = 0; tap < size; ++tap) {
          const int64_t other = row + direction * (start + tap * options.dilation);
          body(row, tap, other >= offsets[s] && other < offsets[s + 1] ? other : -1);
        }
      }
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    const auto outside = static_cast<T>(padding);
    ForTaps(k.lod(0), x.cols, 1,
            [=, step = size, y = k.out()](int64_t row, int64_t tap, int64_t other) {
              for (int64_t c = 0; c < x.cols; ++c)
                y[row][c * step + tap] = other < 0 ? outside : x[other][c];
            });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    ForTaps(k.lod(0), dx.cols, -1, [&, dy = k.dout()](int64_t row, int64_t tap, int64_t other) {
      if (tap == 0 && !dx.add()) dx.Rows(row, row + 1).Fill(0);
      for (int64_t c = 0; other >= 0 && c < dx.cols; ++c) dx[row][c] += dy[other][c * size + tap];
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
                    ShapeOf(ids), " with ", ids.lod());
  return Apply(WindowsOp{size, {.start = 0}, padding}, {ids});
}

Tensor SequenceConv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const WindowOptions& options) {
  constexpr std::string_view kName = "SequenceConv";
  internal::Require(x.rank() == 2 && weight.rank() == 3 && x.dim(1) == weight.dim(1), kName,
                    "needs x [N, inputs] and a weight [outputs, inputs, size], but they are ",
                    ShapeOf(x), " and ", ShapeOf(weight));
  internal::Require(x.lod().levels() > 0, kName, "needs sequences, but x has no LoD; see WithLoD");
  const int64_t taps = weight.dim(1) * weight.dim(2);
  return Affine(Reshape(SequenceWindows(x, weight.dim(2), options), {-1, taps}),
                Reshape(weight, {weight.dim(0), taps}), bias);
}

}  // namespace lode
