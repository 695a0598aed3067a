// ONNX's operators, in terms of Lode's.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lode/lode.h"

namespace lode::testing {

// Thrown for a case that Lode does not cover, with the reason that the manual gives.
struct LeftOut {
  std::string reason;
};

// One call of an operator.
struct OnnxCall {
  const onnx::NodeProto& node;
  std::vector<Tensor> in;  // Undefined where an optional input is absent.

  const onnx::AttributeProto* Find(const std::string& name) const;
  int Int(const std::string& name, int otherwise) const;
  double Float(const std::string& name, double otherwise) const;
  std::string String(const std::string& name, const std::string& otherwise) const;
  std::vector<int64_t> Ints(const std::string& name, std::vector<int64_t> otherwise = {}) const;
};

// By name, the operators that Lode shares with ONNX. Each returns its outputs in order, and may
// leave off the last ones if they are only intermediate values.
const std::map<std::string, std::function<std::vector<Tensor>(const OnnxCall&)>>& OnnxOps();

}  // namespace lode::testing
