// The constants of a function's file: base64 in the graph, or tensors beside the weights.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "lode/data/internal/graph_json.h"
#include "lode/data/internal/tensor_file.h"
#include "lode/framework/precision.h"

namespace lode::internal {

class ConstantWriter {
 public:
  explicit ConstantWriter(TensorFile& file) : file_(file) {}

  // What stands for `constant` in the graph.
  Json Write(const Tensor& constant);
  // Whether one of them had another precision than float32.
  bool wrote_precision() const { return wrote_precision_; }

 private:
  Json WriteValues(const Tensor& constant);

  TensorFile& file_;
  // PyTorch's strict loading refuses any tensor that is not a weight, so a few stay in the graph.
  size_t room_in_graph_ = 256 << 10;
  std::map<std::pair<std::string, std::string_view>, std::string> names_;  // By type and bytes.
  bool wrote_precision_ = false;
};

Tensor ReadConstant(const Json& json, const TensorFile& file);

// The key "precision" of a constant or a parameter, which float32 leaves out. Writing returns
// whether it wrote it.
bool WritePrecision(Precision precision, Json& json);
Precision ReadPrecision(const Json& json);

}  // namespace lode::internal
