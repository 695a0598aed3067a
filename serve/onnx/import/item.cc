#include "lode/serve/onnx/import/item.h"

#include <algorithm>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"

namespace lode::internal::onnx_import {

std::vector<Size> ShapeOfItem(const Item& item) {
  if (std::holds_alternative<Failed>(item)) throw Skipped();
  if (const auto* sizes = std::get_if<Sizes>(&item))
    return {sizes->dims.begin(), sizes->dims.end()};
  if (const auto* square = std::get_if<Square>(&item)) return square->shape;
  if (const auto* ramp = std::get_if<Ramp>(&item)) return ramp->start.shape();
  if (const auto* threshold = std::get_if<Threshold>(&item)) return threshold->mask.shape();
  if (const auto* places = std::get_if<Places>(&item)) return places->index.shape();
  if (const auto* weight = std::get_if<Initializer>(&item)) return weight->value.shape();
  Needs(std::holds_alternative<Value>(item), "an operand is a list, and not a tensor");
  return std::get<Value>(item).shape();
}

const Value* KnownIn(const Item& item) {
  if (const auto* weight = std::get_if<Initializer>(&item)) return &weight->value;
  const auto* value = std::get_if<Value>(&item);
  return value != nullptr && value->known() ? value : nullptr;
}

std::optional<Sizes> SizesIn(const Item& item) {
  constexpr int64_t kMost = 4096;
  if (const auto* sizes = std::get_if<Sizes>(&item)) return *sizes;
  const Value* value = KnownIn(item);
  if (value == nullptr || ProductOf(value->dims) > kMost) return std::nullopt;
  Sizes sizes = {{}, value->dims, value->dtype()};
  const Tensor plain = value->Plain();
  if (sizes.dtype == DType::kInt64) {
    for (const int64_t n : plain.data<int64_t>()) sizes.all.emplace_back(std::max(n, -INT64_MAX));
    return sizes;
  }
  for (const double number : Cast(plain, DType::kFloat64).ToVector<double>()) {
    const std::optional<Size> size = Size::Of(number);
    if (!size) return std::nullopt;
    sizes.all.push_back(*size);
  }
  return sizes;
}

Item ItemOf(Sizes sizes) {
  if (std::ranges::all_of(sizes.all, &Size::fixed)) return ValueOf(sizes);
  return sizes;
}

Value ValueOf(const Sizes& sizes) {
  if (std::ranges::all_of(sizes.all, &Size::fixed)) {
    std::vector<Tensor> numbers = {Tensor::Zeros({0}, sizes.dtype)};
    for (const Size& size : sizes.all) numbers.push_back(size.ForEachSequence(sizes.dtype));
    return Value::Of(Reshape(Concat(numbers, 0), sizes.dims));
  }
  Values entries = {Value::Of(Tensor::Zeros({0}, sizes.dtype))};
  for (const Size& size : sizes.all) {
    const Value rows = {.has_rows = !size.fixed()};
    entries.push_back(rows.With(size.ForEachSequence(sizes.dtype), {1}, {}));
  }
  return Reshaped(Joined(entries, 0), sizes.dims);
}

Value ValueOf(const Ramp& ramp) {
  const Time& time = *ramp.start.time;
  Value positions = WithRows(ramp.start);
  const Tensor steps = Cast(SequencePositions(positions.data), ramp.start.dtype());
  positions =
      positions.With(steps * static_cast<double>(ramp.slope), Dims(positions.rank(), 1), {});
  Value sum = positions.WithoutTime() + ramp.start.WithoutTime();
  sum.time = time;
  return sum;
}

}  // namespace lode::internal::onnx_import
