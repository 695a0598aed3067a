// An ONNX file that is not trusted: its messages, and the tensors in it and beside it.
#pragma once

#include <google/protobuf/arena.h>
#include <onnx/onnx_pb.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "lode/data/internal/input.h"
#include "lode/framework/tensor.h"
#include "lode/framework/thread_state.h"

namespace lode::internal::onnx_import {

// While it lives, this thread's work has the allowance of a function's file of the same size.
class File {
 public:
  // Throws `FileError` or `Error`.
  explicit File(const Location& source);

  const onnx::GraphProto& graph() const { return model_->graph(); }
  const onnx::ModelProto& model() const { return *model_; }
  // The version of ONNX's own operators.
  int64_t opset() const { return opset_; }

  Tensor Read(const onnx::TensorProto& proto);

 private:
  std::string ExternalBytes(const onnx::TensorProto& proto, int64_t size);
  std::filesystem::path Beside(const std::string& location) const;

  const Location source_;
  ThreadState limits_ = {.thread_limit = 1, .allowed_for = "importing a file of this size"};
  const ThreadState::Lend lend_{limits_};
  google::protobuf::Arena arena_;
  onnx::ModelProto* model_;
  int64_t opset_ = 0;
  std::set<std::filesystem::path> counted_;  // The further files, which add to the allowance.
};

// The dtype that holds an element type of ONNX. Throws if there is none.
DType DTypeOf(int64_t element);

}  // namespace lode::internal::onnx_import
