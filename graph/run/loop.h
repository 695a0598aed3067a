// The one runner: a plan's loop, over some waves. Recurrences, trees, hoisted stages and decoders
// all come down to this.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "lode/autograd/recording.h"
#include "lode/graph/run/shard.h"

namespace lode::internal {

// On a tape it is one entry. Its results are the state arrays, then the dense exported values, then
// the pieces of the ragged ones.
class Loop : public Block {
 public:
  // `frame` has the values of the earlier stages: the constants, a row for each token, and a static
  // sequence for each lane. `initial` has the first rows of each memory's state array. With a
  // `tape`, what the backward pass reads is kept.
  Loop(std::shared_ptr<const Executable> executable, std::shared_ptr<const Waves> waves,
       const Frame& frame, std::vector<Tensor> initial, Recording* tape);

  // Runs every wave. With no tape it may be called again, and then goes on from the states, and
  // reads what the rows of `frame` hold by then.
  void Forward();
  std::vector<Tensor> Results();
  // Puts the results, once the tape has seen them, in their places.
  void Distribute(const std::vector<Tensor>& results, Frame& frame, std::vector<Tensor>& states);
  // Keeps only the buffers that gradient kernels read. The hoisted gates are usually not among
  // them.
  void LetGoOfUnread();

  std::string_view name() const override { return "Loop"; }
  // REQUIRES: `Forward` has run once, with a tape.
  void Backward(Recording& tape, absl::Span<Tensor> gradients) override;

 private:
  const Graph& graph() const { return data_.executable->graph(); }
  const Waves& schedule() const { return *data_.schedule; }
  const Program& program() const { return *data_.program; }
  bool IsFromOutside(int v) const { return data_.executable->plan().stages[v] < Stage::kLoop; }

  template <class Visit>
  void ForValues(const Visit& visit) const {
    for (int v = 0; v < graph().value_count(); ++v) visit(v, program().entries[v]);
  }
  // In the order of the tokens, value by value.
  void ForPieces(absl::FunctionRef<void(int, Shard&, const Tensor&)> visit);
  void ForShards(void (Shard::*pass)());
  TensorType TypeOf(const Ref& ref) const;
  const Tensor& Allocate(const Ref& ref) {
    return data_.slabs[ref.slab] = Access::Allocate(TypeOf(ref));
  }

  // Finds the backward program for the gradients that came, and gives it its buffers.
  void Seed(absl::Span<Tensor> gradients);
  void SumLanes(const Ref& sums, Accumulator& gradient) const;
  void RunDeferred(Recording& tape);

  LoopData data_;
  std::vector<Tensor> initial_;
  std::deque<Shard> shards_;
};

}  // namespace lode::internal
