#include "lode/data/internal/quantized.h"

#include "lode/data/internal/encoding.h"
#include "lode/data/internal/input.h"
#include "lode/framework/access.h"
#include "lode/framework/float_mode.h"

namespace lode::internal {
namespace {

Shape ScalesShape(const Shape& weight, Channels channels) {
  if (channels == Channels::kColumns) return weight.With(weight.rank() - 2, 1);
  if (channels == Channels::kInnerRows) return weight.With(weight.rank() - 1, 1);
  Shape shape = weight;
  for (int axis = 1; axis < shape.rank(); ++axis) shape = shape.With(axis, 1);
  return shape;
}

// A weight as matrices, each of which has a scale for every row or for every column.
struct Matrices {
  Matrices(const Shape& shape, Channels channels)
      : by_rows(channels != Channels::kColumns),
        count(by_rows ? 1 : shape.Product(0, shape.rank() - 2)),
        cols(channels == Channels::kRows ? shape.cols() : shape.back()),
        rows(shape.elements() / count / cols) {}

  View<float> Of(const Tensor& tensor, int64_t i) const {
    return {Access::Data<float>(tensor) + i * rows * cols, rows, cols, cols};
  }
  // Calls `body(element, scale)` with the place of each.
  template <class Body>
  void ForElements(const Body& body) const {
    for (int64_t row = 0; row < count * rows; ++row) {
      const int64_t first = by_rows ? row : row / rows * cols;
      for (int64_t c = 0; c < cols; ++c) body(row * cols + c, by_rows ? first : first + c);
    }
  }

  bool by_rows;
  int64_t count, cols, rows;
};

}  // namespace

bool SuitsInt8(const Tensor& weight, Channels channels) {
  if (weight.dtype() != DType::kFloat32 || weight.rank() < 2 || weight.size() == 0) return false;
  if (channels == Channels::kInnerRows)
    return weight.rank() > 2 && !IsNarrow(weight.dim(weight.rank() - 2), weight.shape().back());
  const Matrices matrices(weight.shape(), channels);
  // A convolution's weight is as narrow as its inputs.
  return !IsNarrow(matrices.rows, matrices.by_rows ? weight.dim(1) : matrices.cols);
}

Tensor RoundedToInt8(const Tensor& weight, Channels channels) {
  const FloatMode mode;
  const Matrices matrices(weight.shape(), channels);
  Tensor rounded = Access::Allocate({weight.shape(), DType::kFloat32});
  for (int64_t i = 0; i < matrices.count; ++i)
    RoundToInt8(matrices.Of(weight, i), matrices.by_rows, matrices.Of(rounded, i));
  return rounded;
}

std::optional<Quantized> AsQuantized(const Tensor& weight) {
  const FloatMode mode;
  for (const Channels channels : {Channels::kRows, Channels::kColumns, Channels::kInnerRows}) {
    if (!SuitsInt8(weight, channels) || BytesOf(RoundedToInt8(weight, channels)) != BytesOf(weight))
      continue;
    const Matrices matrices(weight.shape(), channels);
    Quantized form = {std::string(weight.size(), 0),
                      Access::Allocate({ScalesShape(weight.shape(), channels), DType::kFloat32})};
    float* scales = Access::Data<float>(form.scales);
    for (int64_t i = 0; i < matrices.count; ++i)
      Int8Scales(matrices.Of(weight, i), matrices.by_rows, scales + i * matrices.cols);
    matrices.ForElements([&, values = Access::Data<float>(weight)](int64_t at, int64_t scale) {
      const float number = Int8Of(values[at], Int8Inverse(scales[scale]));
      form.numbers[at] = static_cast<char>(static_cast<int8_t>(number));
    });
    return form;
  }
  return std::nullopt;
}

void ApplyScales(const std::string& name, const Tensor& numbers, const Tensor& scales) {
  const FloatMode mode;
  for (const Channels channels : {Channels::kRows, Channels::kColumns, Channels::kInnerRows}) {
    if (!SuitsInt8(numbers, channels) || scales.dtype() != DType::kFloat32 ||
        scales.shape() != ScalesShape(numbers.shape(), channels)) {
      continue;
    }
    return Matrices(numbers.shape(), channels)
        .ForElements([values = Access::Data<float>(numbers), factors = Access::Data<float>(scales)](
                         int64_t at, int64_t scale) { values[at] *= factors[scale]; });
  }
  Refuse("tensor ", Quoted(name), " is ", numbers.shape(), ", which its scales, ", scales.dtype(),
         ' ', scales.shape(), ", do not fit");
}

}  // namespace lode::internal
