// A loop's backward pass: the shards first, then the gradients of what all tokens share.
#include <utility>

#include "lode/autograd/reads.h"
#include "lode/graph/run/loop.h"
#include "lode/ops/kernel/product.h"

namespace lode::internal {

void Loop::Backward(Recording& tape, absl::Span<Tensor> gradients) {
  Seed(gradients);
  ForShards(&Shard::Backward);
  for (Shard& shard : shards_) {
    if (shard.bridge().recording() != nullptr) shard.bridge().recording()->HandUp();
  }
  ForValues([&](int v, const Program::Entry& entry) {
    if (entry.lane_sums.defined()) SumLanes(entry.lane_sums, tape.GradientOf(data_.frame[v]));
    if (!IsFromOutside(v) || !entry.gradient.defined()) return;
    tape.GradientOf(data_.frame[v]).Add(Gradient{data_.slabs[entry.gradient.slab]});
  });
  RunDeferred(tape);
  for (size_t m = 0; m < initial_.size(); ++m) {
    if (!tape.Reaches(initial_[m])) continue;
    const Tensor& all = data_.slabs[program().state_gradients[m].slab];
    tape.GradientOf(initial_[m]).Add(Gradient{Access::Alias(all, Access::Type(initial_[m]))});
  }
}

void Loop::Seed(absl::Span<Tensor> gradients) {
  Tensor* next = gradients.data() + initial_.size();
  std::vector<int> seeded;
  std::vector<Tensor> seeds;
  ForValues([&](int v, const Program::Entry& entry) {
    if (!entry.exported || !entry.value.defined() || !(next++)->defined()) return;
    seeded.push_back(v);
    seeds.push_back(std::move(next[-1]));
  });
  ForPieces([&](int /*v*/, Shard& shard, const Tensor& piece) {
    Gradient gradient = {std::move(*next++)};
    if (shard.bridge().recording()->Reaches(piece))
      shard.bridge().recording()->GradientOf(piece).Add(std::move(gradient));
  });

  data_.program = &data_.executable->Backward(program(), seeded);
  data_.slabs.resize(program().slabs.size());
  for (size_t i = 0; i < seeded.size(); ++i)
    data_.slabs[program().entries[seeded[i]].seed.slab] = std::move(seeds[i]);
  for (size_t m = 0; m < initial_.size(); ++m) {
    const Ref& ref = program().state_gradients[m];
    if (!ref.defined()) continue;
    data_.slabs[ref.slab] =
        gradients[m].defined() ? std::move(gradients[m]) : Access::Zeros(TypeOf(ref));
    Access::Own(data_.slabs[ref.slab]);
  }
  ForValues([&](int /*v*/, const Program::Entry& entry) {
    if (const Ref& sums = entry.lane_sums; sums.defined())
      data_.slabs[sums.slab] =
          Access::Zeros({{schedule().lane_count, sums.cols}, sums.type->dtype});
    const Ref& ref = entry.gradient;
    if (!ref.defined() || entry.is_view || data_.slabs[ref.slab].defined()) return;
    if (program().slabs[ref.slab].extent == Extent::kTokens) Allocate(ref);
  });
}

void Loop::SumLanes(const Ref& sums, Accumulator& gradient) const {
  const Operand to = gradient.Open(*sums.type);
  WithFloat(sums.type->dtype, [&]<class T>() {
    SumRows(Operand::Of(data_.slabs[sums.slab]).view<const T>(), to.view<T>().data,
            to.request == Request::kAdd);
  });
}

void Loop::RunDeferred(Recording& tape) {
  // A convolution adds to the gradient of an input in place, if that is not held here too.
  std::vector<bool> read(data_.slabs.size());
  for (const Ref& ref : program().deferred.refs) {
    if (ref.defined()) read[ref.slab] = true;
  }
  for (size_t slab = 0; slab < read.size(); ++slab) {
    if (!read[slab] && program().slabs[slab].extent == Extent::kTokens) data_.slabs[slab] = {};
  }
  Machine machine(graph(), program(), program().deferred, data_.slabs, /*tile_rows=*/{0});
  machine.Seek(0, 0, schedule().tokens());
  for (const Instruction& instruction : program().deferred.instructions) {
    const Node& node = graph().nodes[instruction.subject];
    Operand* gradients = machine.operands(instruction) + node.inputs.size() + node.outputs.size();
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const int v = node.inputs[i];
      if (node.lined_up.Has(i) || !program().entries[v].wanted || node.op.traits().constant.Has(i))
        continue;
      const auto same = [&](int j) {
        return Access::OriginOf(data_.frame[node.inputs[j]]) == Access::OriginOf(data_.frame[v]);
      };
      gradients[i] = tape.GradientOf(data_.frame[v])
                         .OpenFor(Access::Type(data_.frame[v]), node.op.traits().sparse.Has(i),
                                  SharesGradient(static_cast<int>(node.inputs.size()), same));
    }
    machine.Execute(instruction);
  }
}

}  // namespace lode::internal
