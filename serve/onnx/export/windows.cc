// The ops that slide windows along a sequence, or that spread its rows.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/extend.h"
#include "lode/ops/layout.h"
#include "lode/ops/select.h"
#include "lode/serve/onnx/export/writers.h"

namespace lode::internal::onnx_export {
namespace {

Reach ReachOfUse(const Use& u) {
  std::vector<Shape> shapes(u.in.size());
  for (int i = 0; i < std::ssize(shapes); ++i) shapes[i] = u.type(i).shape;
  return u.node.op.def().in_time(u.node.op.attributes(), shapes);
}

// The rows of the result, as in `Reach::Count`.
Name CountOf(const Use& u) {
  const Builder& g = u.g;
  const Reach reach = ReachOfUse(u);
  const Name length = g.Size(u.in[0]);
  const Name places = g("Add", {g("Mul", {length, g.Vector({reach.spread})}),
                                g.Vector({reach.extra + reach.stride - 1})});
  const Name count = g("Max", {g("Div", {places, g.Vector({reach.stride})}), g.Scalar(0)});
  return reach.fills_empty ? count : g("Mul", {count, g("Min", {length, g.Scalar(1)})});
}

// As many rows of `y` as the result has, from `first` on.
Name Counted(const Use& u, const Name& y, int64_t first) {
  return u.g.Slice(y, u.g.Vector({first}), u.g("Add", {CountOf(u), u.g.Vector({first})}));
}

Name WithRowsAround(const Use& u, int64_t before, int64_t after, double fill) {
  Sizes pads(2 * static_cast<size_t>(u.rank()));
  pads[0] = std::max<int64_t>(before, 0);
  pads[u.rank()] = std::max<int64_t>(after, 0);
  return std::max(before, after) > 0 ? u.g("Pad", {u.in[0], u.g.Vector(pads), u.Number(fill)})
                                     : u.in[0];
}

// The windows beyond the last, which see to it that there is one: `Conv` needs that.
int64_t SpareWindows(const Use& u) {
  const Reach reach = ReachOfUse(u);
  return u.spare.value_or(std::max<int64_t>(CeilingOf(1 - reach.extra, reach.stride), 0));
}

// Operand 0, laid out so that window j starts at row `j * stride`, up to the last spare one.
Name ForWindows(const Use& u) {
  const Reach reach = ReachOfUse(u);
  const int64_t before = u.spare ? 0 : -reach.start;
  const int64_t after =
      SpareWindows(u) * reach.stride + (u.spare ? 0 : reach.start + reach.span + reach.extra - 1);
  const Name rows = WithRowsAround(u, before, after, reach.fill);
  if (std::min(before, after) >= 0) return rows;
  return u.g.Slice(rows, u.g.Vector({std::max<int64_t>(-before, 0)}),
                   u.g.Vector({after < 0 ? after : INT64_MAX}));
}

// The results for such windows along `axis`, without the spare ones, or those of padding alone.
Name WithoutSpare(const Use& u, const Name& y, int64_t axis = 0) {
  const Builder& g = u.g;
  if (SpareWindows(u) > 0) return g.Slice(y, g.Vector({0}), g.Vector({-SpareWindows(u)}), axis);
  return u.spare ? y : g.Slice(y, g.Vector({0}), CountOf(u), axis);
}

// One sequence of `rank` axes that has its channels last, as a batch that has them first; and back.
Name ChannelsFirst(const Builder& g, const Name& x, int rank) {
  return g.Unsqueeze(g.Transpose(x, rank == 2 ? Sizes{1, 0} : Sizes{2, 0, 1}), 0);
}
Name ChannelsLast(const Builder& g, const Name& x, int rank) {
  return g.Transpose(g.Squeeze(x, 0), rank == 2 ? Sizes{1, 0} : Sizes{1, 2, 0});
}

Name Spread(const Builder& g, int rank, Names operands, const Attributes& attributes) {
  operands[0] = ChannelsFirst(g, operands[0], rank);
  return ChannelsLast(g, g("ConvTranspose", operands, attributes), rank);
}

// A field for time and, if the op has one, for height.
Sizes ByAxis(const Use& u, const std::string& name) {
  Sizes all = {u.Get(name)};
  if (const auto height = u.Find("height_" + name)) all.push_back(*height);
  return all;
}

Attributes WindowAttributes(const Use& u, const Sizes& size) {
  Attributes all = {{"dilations", ByAxis(u, "dilation")},
                    {"kernel_shape", size},
                    {"strides", ByAxis(u, "stride")}};
  if (const auto padding = u.Find("height_padding")) all["pads"] = Sizes{0, *padding, 0, *padding};
  if (const auto groups = u.Find("groups")) all["group"] = *groups;
  return all;
}

Attributes FilterAttributes(const Use& u) {
  return WindowAttributes(u, {u.type(1).shape.begin() + 2, u.type(1).shape.end()});
}

Name Convolved(const Use& u) {
  Names operands = u.in;
  operands[0] = ChannelsFirst(u.g, ForWindows(u), u.rank());
  return ChannelsLast(u.g, WithoutSpare(u, u.g("Conv", operands, FilterAttributes(u)), 2),
                      u.rank());
}

// Rows of zeros at the end stand for the output padding, and see to it that there is a row.
Name ConvolvedBack(const Use& u) {
  const Builder& g = u.g;
  const Sizes more = ByAxis(u, "output_padding");
  Sizes pads(2 * static_cast<size_t>(u.rank()));
  for (size_t axis = 0; axis < more.size(); ++axis)
    pads[u.rank() + axis] = more[axis] / ByAxis(u, "stride")[axis] + 1;
  Names operands = u.in;
  operands[0] = g("Pad", {u.in[0], g.Vector(pads)});
  Attributes attributes = FilterAttributes(u);
  attributes.erase("pads");
  const Name y = Counted(u, Spread(g, u.rank(), operands, attributes), u.Get("padding"));
  if (u.rank() == 2) return y;
  const int64_t first = u.Get("height_padding");
  return g.Slice(y, g.Vector({first}), g.Vector({first + u.result().shape[1]}), 1);
}

Name MaxPooled(const Use& u) {
  u.Needs(u.in.size() == 1, " in the form that its derivatives take");
  const Sizes size = ByAxis(u, "size");
  const Shape& shape = u.type(0).shape;
  const Name rows =
      size.size() == 2 ? ForWindows(u) : u.g.Reshape(ForWindows(u), {-1, shape.cols()});
  const int rank = static_cast<int>(size.size()) + 1;
  const auto largest = [&](const Name& x) {
    return u.g("MaxPool", {x}, WindowAttributes(u, size));
  };
  const Name y = KeepingNan(u, ChannelsFirst(u.g, rows, rank), largest, largest);
  return WithoutSpare(u, u.g.Reshape(ChannelsLast(u.g, y, rank), u.result().shape.With(0, -1)));
}

// The windows as [count, size, ...].
Name Gathered(const Use& u, int64_t dilation) {
  const Builder& g = u.g;
  const Reach reach = ReachOfUse(u);
  const Name rows = ForWindows(u);
  const Name count = g("Div", {g("Add", {g.Size(rows), g.Scalar(reach.stride - reach.span)}),
                               g.Scalar(reach.stride)});
  return WithoutSpare(u, g.Windows(rows, count, u.Get("size"), reach.stride, dilation));
}

Name Unfolded(const Use& u) {
  Sizes taps_last(u.rank() + 1);
  std::iota(taps_last.begin(), taps_last.end(), 0);
  std::rotate(taps_last.begin() + 1, taps_last.begin() + 2, taps_last.end());
  return u.g.Transpose(Gathered(u, u.Get("dilation")), taps_last);
}

Name Extended(const Use& u) {
  const Builder& g = u.g;
  const int64_t before = u.Get("before");
  const auto mode = static_cast<PadMode>(u.Get("mode"));
  if (mode == PadMode::kConstant) {
    return Counted(u, WithRowsAround(u, before, u.Get("after"), u.Get<double>("value")),
                   std::max<int64_t>(-before, 0));
  }
  const Name x = OrZeros(u, 0);
  const Name last = g("Sub", {g.Size(x), g.Scalar(1)});
  const Name places = g("Sub", {g.Range(CountOf(u)), g.Scalar(before)});
  if (mode == PadMode::kEdge)
    return g("Gather", {x, g("Min", {g("Max", {places, g.Scalar(0)}), last})});
  const Name period = g("Max", {g("Add", {last, last}), g.Scalar(1)});
  const Name distance = g("Max", {places, g("Sub", {g.Scalar(0), places})});
  const Name phase = g("Mod", {distance, period});
  return g("Gather", {x, g("Min", {phase, g("Sub", {period, phase})})});
}

// The Fourier transform, or its `inverse`, as a matrix [terms, size]: every runtime has products.
Name FourierMatrix(const Use& u, bool inverse) {
  const int64_t size = u.Get("size");
  u.Needs(size <= 4096, " for frames of over 4096 samples");
  const Tensor matrix = Tensor::Generate<double>({2 * (size / 2 + 1), size}, [&](auto all) {
    for (int64_t bin = 0; 2 * bin <= size; ++bin) {
      const double copies = 2 * bin % size == 0 ? 1 : 2;
      const double scale = inverse ? copies / static_cast<double>(size) : 1;
      for (int64_t i = 0; i < size; ++i) {
        const double turns = static_cast<double>(i * bin % size) / static_cast<double>(size);
        all[2 * bin * size + i] = scale * std::cos(2 * std::numbers::pi * turns);
        all[(2 * bin + 1) * size + i] = -scale * std::sin(2 * std::numbers::pi * turns);
      }
    }
  });
  return u.g.Constant(Cast(matrix, u.result().dtype));
}

Name Analysed(const Use& u) {
  const Builder& g = u.g;
  const Name frames = g.Reshape(Gathered(u, 1), {-1, u.Get("size")});
  const Name matrix = g.Transpose(g("Mul", {FourierMatrix(u, /*inverse=*/false), u.in[1]}), {1, 0});
  return g.Reshape(g("MatMul", {frames, matrix}), u.result().shape.With(0, -1));
}

Name TransformedBack(const Use& u) {
  const Name terms = u.g.Reshape(u.in[0], {-1, u.type(0).shape.cols()});
  return u.g("MatMul", {terms, FourierMatrix(u, /*inverse=*/true)});
}

// A frame is cut into hops. Each place in a hop is a group of a transposed convolution, which
// delays hop k by k rows.
Name OverlappingSum(const Use& u, const Name& frames) {
  const Builder& g = u.g;
  const int64_t size = u.Get("size");
  const int64_t hop = u.Get("hop");
  const int64_t hops = CeilingOf(size, hop);
  u.Needs(size <= 4096, " for frames of over 4096 samples");
  const Name padded = g("Pad", {frames, g.Vector({0, 0, 1, hops * hop - size})});
  const Name by_place = g.Transpose(g.Reshape(padded, {-1, hops, hop}), {0, 2, 1});
  const Tensor delays = Cast(lode::OneHot(Arange(hop * hops) % hops, hops), u.result().dtype);
  const Name sums =
      Spread(g, 2, {g.Reshape(by_place, {-1, hop * hops}), g.Constant(Unsqueeze(delays, 1))},
             {{"dilations", Sizes{1}},
              {"group", hop},
              {"kernel_shape", Sizes{hops}},
              {"strides", Sizes{1}}});
  return Counted(u, g.Reshape(sums, {-1}), u.Get<bool>("pad") ? size - hop : 0);
}

Name Overlapped(const Use& u) {
  const Builder& g = u.g;
  const Name sums = OverlappingSum(u, g("Mul", {u.in[0], u.in[1]}));
  const Name envelope = OverlappingSum(u, g.Repeat(u.in[2], g.Size(u.in[0]), u.type(0).shape));
  return g("Where",
           {g("Less", {envelope, u.Number(1e-11)}), u.Number(0), g("Div", {sums, envelope})});
}

}  // namespace

Writers WindowWriters() {
  return {
      {"SequenceConv", Convolved},
      {"SequenceConv2d", Convolved},
      {"SequenceConvTransposed", ConvolvedBack},
      {"SequenceConvTransposed2d", ConvolvedBack},
      {"MaxPool1d", MaxPooled},
      {"MaxPool2d", MaxPooled},
      {"SequenceWindows", Unfolded},
      {"SequenceExtend", Extended},
      {"Spectrum", Analysed},
      {"InverseFourier", TransformedBack},
      {"OverlapAdd", Overlapped},
  };
}

}  // namespace lode::internal::onnx_export
