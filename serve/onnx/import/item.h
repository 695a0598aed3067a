// What a name of an ONNX graph stands for. Most are values; the rest say more, until an operator
// needs them as one.
#pragma once

#include <onnx/onnx_pb.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lode/serve/onnx/import/value.h"

namespace lode::internal::onnx_import {

// The result of a node that was refused.
struct Failed {};

// A weight of the file. It becomes a parameter unless it is only read as an attribute.
struct Initializer {
  Value value;
  const onnx::TensorProto* proto;
  std::string name;
};

// A small tensor that follows from shapes, and of which some entry is not fixed.
struct Sizes {
  std::vector<Size> all;
  Dims dims;
  DType dtype = DType::kInt64;
};

// `start + slope * position`, where `start` is in time and has no rows.
struct Ramp {
  Value start;
  int64_t slope;
};

// A mask that is true from a position on.
struct Threshold {
  Value mask;
  int64_t first;
};

// An index of `ScatterND` that names the same places in each row: entry `coordinate` of its last
// axis is the position, and the others are as in the `first` row.
struct Places {
  Value index;
  Value first;
  int coordinate;
};

// A term of attention's scores: the `weights` of each head times a function of the distance, or
// their entries that such a function names.
struct Bias {
  Value weights;
  Tensor line;
  bool is_index;
};

// A tensor whose last two axes are both time, as in attention: the queries, then the keys.
struct Square {
  std::vector<Size> shape;
  // A function of the distance between the two; see lines.h. The biases, and the
  // products of the queries with the keys, are added to it.
  Tensor line;
  std::optional<Value> queries = {};
  std::optional<Value> keys = {};
  // Like the keys: 0 for each whose weight is cleared after the softmax, and else 1.
  std::optional<Value> kept = {};
  std::vector<Bias> biases = {};
  int64_t first_key = 0;    // Those before it are hidden.
  bool normalized = false;  // Whether the softmax has been taken.

  bool is_mask() const { return !queries && biases.empty(); }
};

using Item =
    std::variant<Failed, Value, Initializer, Sizes, Ramp, Threshold, Places, Square, Values>;
using Items = std::vector<Item>;

// Thrown for a node that reads a `Failed` item, and so has no fault of its own.
struct Skipped {};

std::vector<Size> ShapeOfItem(const Item& item);
// Null unless its elements can be read now.
const Value* KnownIn(const Item& item);
// None unless its elements are known, or follow from shapes.
std::optional<Sizes> SizesIn(const Item& item);
// A plain value, if all of them are fixed.
Item ItemOf(Sizes sizes);

Value ValueOf(const Sizes& sizes);
Value ValueOf(const Ramp& ramp);

}  // namespace lode::internal::onnx_import
