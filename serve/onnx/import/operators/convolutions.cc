// `Conv` and `ConvTranspose`. ONNX has the channels first, and Lode last.
#include <algorithm>
#include <optional>
#include <utility>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/windows.h"

namespace lode::internal::onnx_import {
namespace {

struct Filter {
  Value x;
  Value weight;
  std::optional<Value> bias;
  std::vector<Window> windows;
  int64_t groups = 1;
  bool transposed = false;  // The padding is then what is cut off the result.
  Axes channels = {1};      // With the axes that one window covers whole.

  Tensor Bias() const { return bias ? bias->AsWeight({AxesFrom(0, bias->rank())}) : Tensor(); }
  int64_t outputs() const {
    return transposed ? ProductOf({weight.dims[1], groups}) : weight.dims[0];
  }
  Size Count(const Window& window) const {
    const Size length = x.SizeOf(window.axis);
    if (!transposed) return window.Count(length);
    return (length - 1) * window.stride + window.span() - window.before - window.after;
  }
};

// Drops the places that no window reads, and the taps that read only padding.
void Tighten(Filter& f, Window& window) {
  const int axis = window.axis;
  if (!f.x.InTime(axis)) {
    const int64_t length = f.x.dims[axis];
    const int64_t count = f.Count(window).number();
    Needs(count > 0, "no window fits an axis of size ", length);
    const int64_t reach = (count - 1) * window.stride;
    const int64_t first =
        std::clamp<int64_t>(CeilingOf(window.before - reach, window.dilation), 0, window.size - 1);
    const int64_t last =
        std::clamp(CeilingOf(window.before + length, window.dilation), first + 1, window.size);
    f.weight = Cut(f.weight, axis, first, last);
    window.size = last - first;
    window.before -= first * window.dilation;
    window.after = reach + window.span() - window.before - length;
    if (-window.before >= length || -window.after >= length ||
        (count == 1 && window.dilation > 1)) {
      f.x = Padded(f.x, axis, std::exchange(window.before, 0), std::exchange(window.after, 0));
      if (count == 1) f.x = Cut(f.x, axis, 0, f.x.dims[axis], std::exchange(window.dilation, 1));
    }
    if (count == 1) window.stride = 1;
  }
  f.x =
      Trimmed(f.x, axis, std::max<int64_t>(-window.before, 0), std::max<int64_t>(-window.after, 0));
  window.before = std::max<int64_t>(window.before, 0);
  window.after = std::max<int64_t>(window.after, 0);
}

// Whether the padding in front will do on both sides.
bool IsEven(Window window, const Size& length) {
  const Size count = window.Count(length);
  window.after = window.before;
  return Alike(window.Count(length), count);
}

// Sequences of `length` rows, of channels or of cells.
Tensor Forwards(const Filter& f, Tensor x, const Tensor& weight, const Window& lead,
                const std::optional<Window>& height, const Size& length) {
  const bool even = IsEven(lead, length);
  const bool fits = lead.before + lead.after == lead.span() - 1 && (!height || lead.after == 0);
  if (!even && !fits) x = SequenceExtend(x, lead.before, lead.after);
  const int64_t padding = even ? lead.before : 0;
  if (!height) {
    WindowOptions options = {.dilation = lead.dilation, .stride = lead.stride, .groups = f.groups};
    (fits ? options.start : options.padding) = fits ? -lead.before : padding;
    return SequenceConv(x, weight, f.Bias(), options);
  }
  const bool level = IsEven(*height, x.dim(1));
  if (!level) x = Pad(x, height->before, height->after);
  return SequenceConv2d(x, weight, f.Bias(),
                        {.causal = fits && !even,
                         .stride = {lead.stride, height->stride},
                         .dilation = {lead.dilation, height->dilation},
                         .groups = f.groups,
                         .padding = {padding, level ? height->before : 0}});
}

// The op cuts as much off both ends, and may give a few more places at the back.
Tensor Backwards(const Filter& f, const Tensor& x, const Tensor& weight, const Window& lead,
                 const std::optional<Window>& height) {
  const auto both = [](const Window& w) {
    return std::max<int64_t>(std::min(w.before, w.after), 0);
  };
  const auto more = [](const Window& w) { return std::max<int64_t>(-w.after, 0); };
  const auto front = [&](const Window& w) { return both(w) - w.before; };
  const auto back = [&](const Window& w) { return both(w) - w.after - more(w); };
  Tensor y = !height ? SequenceConvTransposed(
                           x, weight, f.Bias(),
                           {lead.stride, lead.dilation, f.groups, both(lead), more(lead)})
                     : SequenceConvTransposed2d(x, weight, f.Bias(),
                                                {{lead.stride, height->stride},
                                                 {lead.dilation, height->dilation},
                                                 f.groups,
                                                 {both(lead), both(*height)},
                                                 {more(lead), more(*height)}});
  if (height) y = Pad(y, front(*height), back(*height));
  return front(lead) == 0 && back(lead) == 0 ? y : SequenceExtend(y, front(lead), back(lead));
}

// The axes that no window slides along, and that are not channels.
Axes BatchOf(const Filter& f) {
  Axes used = f.channels;
  for (const Window& window : f.windows) used.push_back(window.axis);
  Axes batch = f.x.Others(used);
  std::erase_if(batch, [&](int axis) { return f.x.dims[axis] == 1; });
  return batch;
}

Value ResultOf(const Filter& f, const Tensor& y, Axes order) {
  Value result = f.x;
  for (const int axis : f.channels) result.dims[axis] = axis == 1 ? f.outputs() : 1;
  for (const Window& window : f.windows) {
    if (result.InTime(window.axis)) {
      result.time->rows = f.Count(window);
    } else {
      result.dims[window.axis] = f.Count(window).number();
    }
  }
  order.push_back(1);
  return result.With(y, result.dims, order);
}

// The first window slides along sequences: those of time, or one in each row. The second, or else
// the batch, is the height.
Value Slid(const Filter& f) {
  const Axes batch = BatchOf(f);
  Needs(f.windows.size() <= 2, "its windows slide along more than two axes");
  if (f.windows.size() == 2 && !batch.empty()) {
    Values items;
    for (int64_t i = 0; i < f.x.dims[batch[0]]; ++i) {
      Filter one = f;
      one.x = Cut(f.x, batch[0], i, i + 1);
      items.push_back(Slid(one));
    }
    Needs(!items.empty(), "its batch is empty");
    return Joined(items, batch[0]);
  }
  const Window& lead = f.windows[0];
  const bool in_time = f.x.InTime(lead.axis);
  std::optional<Window> height;
  std::vector<Axes> cells;
  std::vector<Axes> taps = {{0}, f.channels, lead.axis > 1 ? Axes{lead.axis} : Axes()};
  if (f.windows.size() == 2 || !batch.empty()) {
    height = batch.empty() ? f.windows[1] : Window{};
    cells.push_back(batch.empty() ? Axes{height->axis} : batch);
    taps.push_back(batch.empty() ? cells[0] : Axes());
  }
  Axes order = cells.empty() ? Axes() : cells[0];
  order.insert(order.begin(), lead.axis);
  cells.push_back(f.channels);
  if (!in_time) cells.insert(cells.begin(), {lead.axis});
  const Tensor weight = f.weight.AsWeight(taps);
  const auto layer = [&](const Tensor& x) {
    return f.transposed ? Backwards(f, x, weight, lead, height)
                        : Forwards(f, x, weight, lead, height, f.x.SizeOf(lead.axis));
  };
  const Tensor x = f.x.Stored(cells);
  return ResultOf(f, in_time ? layer(x) : WithinRows(x, layer), order);
}

Value Filtered(Filter f) {
  if (f.x.time) f.x = AsSequence(f.x);
  Needs(!f.x.InTime(1), "its channels are the axis of time");
  for (Window& window : f.windows) {
    if (f.transposed) break;
    Tighten(f, window);
    const bool covers = !f.x.InTime(window.axis) && window.size == f.x.dims[window.axis] &&
                        window.before + window.after == 0;
    if (!covers || f.groups > 1) continue;
    f.channels.push_back(window.axis);
    window = {};
  }
  const Window any = {f.x.time ? f.x.time->axis : 2};
  std::erase_if(f.windows, [](const Window& window) { return window.is_trivial(); });
  const Axes batch = BatchOf(f);
  if (f.windows.empty() && f.groups == 1 && !f.transposed) {
    const Tensor x = batch.empty() ? f.x.Stored({f.channels}) : f.x.Stored({batch, f.channels});
    return ResultOf(f, Affine(x, f.weight.AsWeight({{0}, f.channels}), f.Bias()), batch);
  }
  std::ranges::stable_partition(f.windows,
                                [&](const Window& window) { return f.x.InTime(window.axis); });
  const bool has_room =
      f.x.time && f.windows.size() == 1 && !f.x.InTime(f.windows[0].axis) && batch.empty();
  if (f.windows.empty() || has_room) f.windows.insert(f.windows.begin(), any);
  return Slid(f);
}

// A slice of the result is the same convolution with less padding. That is how a model which pads
// both ends and cuts one off comes to be causal, and computes only what it keeps.
Value Convolved(const Filter& f) {
  return WithShortcut(
      Filtered(f), {f.x},
      [rest = Filter{{}, f.weight.With(f.weight.data), f.bias, f.windows, f.groups}](
          const Values& held, int axis, int64_t front, int64_t back) -> std::optional<Value> {
        if (axis < 2) return std::nullopt;
        Filter less = rest;
        less.x = held[0];
        Window& window = less.windows[axis - 2];
        window.before -= ProductOf({front, window.stride});
        window.after -= ProductOf({back, window.stride});
        return Convolved(less);
      });
}

Filter FilterOf(const Use& u) {
  Filter f = {u.In(0), u.In(1), {}, {}, u.Int("group", 1)};
  if (u.Has(2)) f.bias = u.In(2).With(u.In(2).data);
  Needs(f.weight.rank() == f.x.rank() && f.x.rank() > 2 && f.groups > 0, "its operands are ",
        Shape(f.x.dims), " and ", Shape(f.weight.dims), ", in ", f.groups, " groups");
  return f;
}

Value Conv(const Use& u) {
  Filter f = FilterOf(u);
  f.windows = WindowsOn(u, f.x, {f.weight.dims.begin() + 2, f.weight.dims.end()}, 0);
  return Convolved(f);
}

// With no stride, it is a convolution with the weights turned round.
Filter Untransposed(Filter f) {
  const int64_t inputs = f.weight.dims[0] / f.groups;
  f.weight =
      Regrouped(Moved(Regrouped(f.weight, 0, 1, {f.groups, inputs}), 2, 1), 0, 2, {f.outputs()});
  f.transposed = false;
  for (Window& window : f.windows) {
    f.weight = Flipped(f.weight, window.axis);
    window.before = window.span() - 1 - window.before;
    window.after = window.span() - 1 - window.after;
  }
  return f;
}

Value ConvTranspose(const Use& u) {
  Filter f = FilterOf(u);
  f.transposed = true;
  f.windows = ListedWindows(u, f.x, {f.weight.dims.begin() + 2, f.weight.dims.end()});
  const size_t count = f.windows.size();
  const Dims more = u.Ints("output_padding", Dims(count, 0));
  const Dims shape = u.Ints("output_shape");
  const std::string mode = u.String("auto_pad", "NOTSET");
  Needs(more.size() == count && (shape.empty() || shape.size() >= count),
        "its attributes do not suit its weights");
  for (size_t i = 0; i < count; ++i) {
    Window& window = f.windows[i];
    if (!shape.empty() || mode.starts_with("SAME")) {
      const Size length = f.x.SizeOf(window.axis);
      const Size wanted = shape.empty() ? length * window.stride : shape[shape.size() - count + i];
      const int64_t total =
          ((length - 1) * window.stride + more[i] + window.span() - wanted).number();
      window.before = std::max<int64_t>(mode == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
      window.after = total - window.before;
    }
    window.after = (Size(window.after) - more[i]).number();
    Needs(std::abs(window.after) <= 1 << 24 && window.before <= 1 << 24, "its padding is too wide");
  }
  const bool strides = std::ranges::any_of(f.windows, [](const Window& w) { return w.stride > 1; });
  return strides ? Filtered(f) : Convolved(Untransposed(f));
}

}  // namespace

Operators ConvolutionOperators() {
  return {{"Conv", One(Conv)}, {"ConvTranspose", One(ConvTranspose)}};
}

}  // namespace lode::internal::onnx_import
