// The constants of a function's file: base64 in the graph, or tensors beside the weights.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "lode/data/internal/graph_json.h"
#include "lode/data/internal/tensor_file.h"

namespace lode::internal {

class ConstantWriter {
 public:
  explicit ConstantWriter(TensorFile& file) : file_(file) {}

  // What stands for `constant` in the graph.
  Json Write(const Tensor& constant);

 private:
  TensorFile& file_;
  // PyTorch's strict loading refuses any tensor that is not a weight, so a few stay in the graph.
  size_t room_in_graph_ = 256 << 10;
  std::map<std::pair<std::string, std::string_view>, std::string> names_;  // By type and bytes.
};

Tensor ReadConstant(const Json& json, const TensorFile& file);

}  // namespace lode::internal
