#include "lode/serve/onnx/import/operators/windows.h"

#include <algorithm>

#include "lode/serve/onnx/import/moves.h"

namespace lode::internal::onnx_import {

std::vector<Window> ListedWindows(const Use& u, const Value& x, const Dims& sizes) {
  const size_t count = sizes.size();
  Needs(count > 0 && x.rank() == std::ssize(sizes) + 2, "its windows have ", count,
        " axes, and its operand ", x.rank());
  const auto checked = [](const Dims& all, size_t wanted, int64_t least, const char* name) {
    constexpr int64_t kMost = 1 << 24;
    Needs(all.size() == wanted && std::ranges::min(all) >= least && std::ranges::max(all) <= kMost,
          "its ", name, " must be ", wanted, " numbers from ", least, " to ", kMost);
    return all;
  };
  checked(sizes, count, 1, "sizes");
  const Dims strides = checked(u.Ints("strides", Dims(count, 1)), count, 1, "strides");
  const Dims dilations = checked(u.Ints("dilations", Dims(count, 1)), count, 1, "dilations");
  const Dims pads = checked(u.Ints("pads", Dims(2 * count, 0)), 2 * count, 0, "pads");
  std::vector<Window> windows;
  windows.reserve(count);
  for (size_t i = 0; i < count; ++i)
    windows.push_back(
        {static_cast<int>(i) + 2, sizes[i], strides[i], dilations[i], pads[i], pads[count + i]});
  return windows;
}

std::vector<Window> WindowsOn(const Use& u, Value& x, const Dims& sizes, double fill) {
  std::vector<Window> windows = ListedWindows(u, x, sizes);
  const std::string mode = u.String("auto_pad", "NOTSET");
  if (!mode.starts_with("SAME")) return windows;
  for (Window& window : windows) {
    Size length = x.SizeOf(window.axis);
    if (!length.fixed() && length.length()->declared > 0)
      length = length.At(length.length()->declared);
    const Size windowed = ((length / window.stride).Ceiling() - 1) * window.stride + window.span();
    const Size half = Larger(windowed - length, 0) / 2;
    const Size before = mode == "SAME_UPPER" ? half.Floor() : half.Ceiling();
    const Size after = window.span() - 1 - before;
    if (!before.fixed()) x = PaddedBy(x, window.axis, before, after, {.value = fill});
    window.before = before.fixed() ? before.number() : 0;
    window.after = before.fixed() ? after.number() : 0;
  }
  return windows;
}

}  // namespace lode::internal::onnx_import
