// The statics of a live stream that may change, and the kernels whose results follow from them.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lode/graph/plan/plan.h"

namespace lode::internal {

// All that follows from a control keeps its memory, so whatever reads it sees the change.
class Controls {
 public:
  // Takes the next static, and returns the tensor that the stream is to read.
  Tensor Add(const Tensor& given);
  bool any() const;

  // Is told of each node that has been run, once, on `frame`, in their order.
  void NoteRun(const Node& node, const Frame& frame);
  // And of each op that will read `constant` at every push.
  void NoteReader(const Op& op, const Tensor& constant);
  // Both, for a step whose constants and statics are in `frame`.
  void NoteStep(const Plan& plan, const Frame& frame);

  // Gives a static new values. It allocates only to throw, in the name of `who`, and nothing has
  // changed then.
  void Set(int index, const void* values, int64_t size, DType dtype, std::string_view who);
  // Runs each kernel, so that its need for scratch space is known.
  void Rehearse() const;

 private:
  struct Update {
    Op op;
    DType dtype;
    int inputs;
    std::vector<Tensor> tensors;
    std::vector<Operand> operands = {};
  };
  struct Control {
    bool Moves(const Tensor& tensor) const { return moved.contains(Access::StorageOf(tensor)); }
    void Refresh() const;

    Tensor values;
    Tensor previous = {};
    std::string refusal = {};  // Why it cannot change, if it cannot.
    std::set<const Storage*> moved = {};
    std::vector<std::shared_ptr<const Update>> updates = {};
  };

  // Null unless the node is a row-wise kernel, since only those do not allocate.
  static std::shared_ptr<const Update> UpdateOf(const Node& node, const Frame& frame);

  std::vector<Control> controls_;
};

}  // namespace lode::internal
