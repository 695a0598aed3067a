#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

#include "lode/ops/cast.h"
#include "lode/serve/onnx/writers.h"

namespace lode::internal::onnx_export {
namespace {

// Operand 0, laid out so that window j starts at row `j * stride`. There is room for one window at
// least, which `Conv` needs; only the first `count` are wanted.
struct Windows {
  Windows(const Use& u, const Name& fill) {
    const Builder& g = u.g;
    std::vector<Shape> shapes(u.in.size());
    for (int i = 0; i < std::ssize(shapes); ++i) shapes[i] = u.type(i).shape;
    const Reach reach = u.node.op.def().in_time(u.node.op.attributes(), shapes);
    Sizes pads(2 * static_cast<size_t>(u.rank()));
    pads[0] = std::max<int64_t>(-reach.start, 0);
    pads[u.rank()] =
        std::max<int64_t>(reach.start + reach.span + std::max<int64_t>(reach.extra, 0), 0);
    rows = g("Pad", {u.in[0], g.Vector(pads), fill});
    if (reach.start > 0) rows = g.Slice(rows, g.Vector({reach.start}), g.Size(rows));

    // As in `Reach::Count`.
    const Name length = g.Size(u.in[0]);
    const Name places = g("Add", {length, g.Vector({reach.extra + reach.stride - 1})});
    count = g("Mul", {g("Max", {g("Div", {places, g.Vector({reach.stride})}), g.Scalar(0)}),
                      g("Min", {length, g.Scalar(1)})});
  }

  Name rows;
  Name count;
};

Name Convolved(const Use& u) {
  const Builder& g = u.g;
  const Windows windows(u, u.Number(0));
  Names operands = u.in;
  operands[0] = g.Unsqueeze(g.Transpose(windows.rows, {1, 0}), 0);
  const Name y = g("Conv", operands,
                   {{"dilations", Sizes{u.Get("dilation")}},
                    {"group", u.Get("groups")},
                    {"kernel_shape", Sizes{u.type(1).shape[2]}},
                    {"strides", Sizes{u.Get("stride")}}});
  return g.Slice(g.Transpose(g.Squeeze(y, 0), {1, 0}), g.Vector({0}), windows.count);
}

// The windows as [count, size, ...].
Name Gathered(const Use& u, int64_t fill, int64_t stride, int64_t dilation) {
  const Builder& g = u.g;
  const Windows windows(u, u.Number(static_cast<double>(fill)));
  const Name firsts = g("Mul", {g.Range(windows.count), g.Vector({stride})});
  const Name taps = g("Mul", {g.Range(g.Vector({u.Get("size")})), g.Vector({dilation})});
  return g("Gather", {windows.rows, g("Add", {g.Unsqueeze(firsts, 1), taps})});
}

Name Unfolded(const Use& u) {
  Sizes taps_last(u.rank() + 1);
  std::iota(taps_last.begin(), taps_last.end(), 0);
  std::rotate(taps_last.begin() + 1, taps_last.begin() + 2, taps_last.end());
  return u.g.Transpose(Gathered(u, u.Get("fill"), u.Get("stride"), u.Get("dilation")), taps_last);
}

// As two products, which every runtime has.
Name Spectrum(const Use& u) {
  const Builder& g = u.g;
  const int64_t size = u.Get("size");
  u.Needs(u.in.size() == 1, " in the form that its derivatives take");
  u.Needs(size <= 4096, " for frames of over 4096 samples");
  const int64_t length = u.Get("window") > 0 ? u.Get("window") : size;
  const int64_t bins = size / 2 + 1;
  const auto angle = [](int64_t part, int64_t whole) {
    return 2 * std::numbers::pi * static_cast<double>(part % whole) / static_cast<double>(whole);
  };
  const Name frames = g.Reshape(Gathered(u, 0, u.Get("hop"), 1), {-1, size});
  const auto squared = [&](double phase) {
    std::vector<double> basis(size * bins);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t tap = (size - length) / 2 + i;
      const double hann = length == 1 ? 1 : 0.5 - 0.5 * std::cos(angle(i, length));
      for (int64_t bin = 0; bin < bins; ++bin)
        basis[tap * bins + bin] = hann * std::cos(angle(tap * bin, size) + phase);
    }
    const Tensor matrix = Cast(Tensor::From<double>(basis, {size, bins}), u.result().dtype);
    const Name part = g("MatMul", {frames, g.Constant(matrix)});
    return g("Mul", {part, part});
  };
  Name real = squared(0);
  return g("Add", {std::move(real), squared(std::numbers::pi / 2)});
}

Name Attended(const Use& u) {
  const Builder& g = u.g;
  u.Needs(u.Find("factors").value_or(0) == 0, " in the form that its derivatives take");
  const int64_t heads = u.Get("heads");
  const int64_t groups = u.Find("kv_heads").value_or(heads);
  // To [groups, heads in each, time, width], or in another `order`.
  const auto by_head = [&](int i, int64_t all, const Sizes& order) {
    return g.Transpose(g.Reshape(u.in[i], {-1, groups, all / groups, u.type(i).shape[1] / all}),
                       order);
  };
  const int64_t width = u.type(0).shape[1] / heads;
  const Name scale = u.Number(u.Find<double>("scale").value_or(1 / std::sqrt(width)));
  const Name products =
      g("MatMul", {by_head(0, heads, {1, 2, 0, 3}), by_head(1, groups, {1, 2, 3, 0})});
  Name weights = g("Mul", {products, scale});
  const bool causal = u.Get<bool>("causal");
  const bool slopes = u.Find<bool>("slopes").has_value();
  const bool table = u.Find<bool>("relative_bias").has_value();
  const Name back =
      causal || slopes || table
          ? g("Sub", {g.Unsqueeze(g.Range(g.Size(u.in[0])), 1), g.Range(g.Size(u.in[1]))})
          : "";
  if (slopes) {
    const Name each = g.Reshape(u.in[3], {groups, heads / groups, 1, 1});
    weights = g("Sub", {weights, g("Mul", {each, g("Abs", {g.Cast(back, u.result().dtype)})})});
  }
  if (table) {
    const int i = slopes ? 4 : 3;
    const int64_t last = u.type(i).shape[1] - 1;
    const int64_t middle = last / 2;
    const Name entries =
        g("Min", {g("Max", {g("Sub", {g.Scalar(middle), back}), g.Scalar(0)}), g.Scalar(last)});
    const Name each = g.Reshape(u.in[i], {groups, heads / groups, last + 1});
    weights = g("Add", {weights, g("Gather", {each, entries}, {{"axis", 2}})});
  }
  if (causal) {
    const Name window = g.Vector({u.Find("window").value_or(std::numeric_limits<int64_t>::max())});
    const Name nearest = g.Vector({-u.Find("lookahead").value_or(0)});
    const Name seen = g("And", {g("GreaterOrEqual", {back, nearest}), g("Less", {back, window})});
    weights = g("Where", {seen, weights, u.Number(std::numeric_limits<float>::lowest())});
    // A query may see no key at all.
    weights = g("Where", {seen, g("Softmax", {weights}), u.Number(0)});
  } else {
    weights = g("Softmax", {weights});
  }
  const Name y = g("MatMul", {weights, by_head(2, groups, {1, 2, 0, 3})});
  return g.Reshape(g.Transpose(y, {2, 0, 1, 3}), {-1, u.result().shape[1]});
}

Name Padded(const Use& u) {
  const Builder& g = u.g;
  const std::optional<int64_t> length = u.Find("length");
  if (!length) return g.Unsqueeze(u.in[0], 0);
  const Name row = u.in.size() > 1 ? u.in[1] : u.Number(u.Get<double>("value"));
  const Name rest =
      g.Repeat(row, g("Sub", {g.Vector({*length}), g.Size(u.in[0])}), u.type(0).shape);
  return g.Unsqueeze(g("Concat", {u.in[0], rest}, {{"axis", 0}}), 0);
}

Name Mask(const Use& u) {
  const Builder& g = u.g;
  const std::optional<int64_t> given = u.Find("width");
  const Name width = given ? g.Vector({*given}) : g("ReduceMax", {OrZeros(u, 0)});
  return g.Cast(g("Less", {g.Range(width), g.Unsqueeze(u.in[0], 1)}), DType::kInt64);
}

}  // namespace

Writers SequenceWriters() {
  return {
      {"Attention", NeverEmpty(Attended)},
      {"SequenceConv", Convolved},
      {"SequenceWindows", Unfolded},
      {"PowerSpectrum", Spectrum},
      {"SequencePad", Padded},
      {"SequenceMask", Mask},
      {"SequenceLengths", [](const Use& u) { return u.g.Size(u.in[0]); }},
      {"SequencePositions", [](const Use& u) { return u.g.Range(u.g.Size(u.in[0])); }},
      {"SequenceReverse", [](const Use& u) { return u.g.Reverse(u.in[0]); }},
      {"SequenceCumulativeSum",
       [](const Use& u) { return u.g("CumSum", {u.in[0], u.g.Scalar(0)}); }},
      {"SequenceConcat", [](const Use& u) { return u.g("Concat", u.in, {{"axis", 0}}); }},
      {"SequenceReshape", [](const Use& u) { return u.g.Reshape(u.in[0], {-1, u.Get("width")}); }},
      {"SequenceSlice",
       [](const Use& u) { return u.g.Slice(u.in[0], u.in[1], u.g("Add", {u.in[1], u.in[2]})); }},
      {"SequenceUnpad",
       [](const Use& u) { return u.g.Slice(u.g.Squeeze(u.in[0], 0), u.g.Vector({0}), u.in[1]); }},
      {"SequenceExpandAs",
       [](const Use& u) { return u.g.Repeat(u.in[0], u.g.Size(u.in[1]), u.type(0).shape); }},
  };
}

}  // namespace lode::internal::onnx_export
