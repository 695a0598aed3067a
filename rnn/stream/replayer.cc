#include "lode/rnn/stream/replayer.h"

#include <utility>

#include "lode/autograd/recording.h"
#include "lode/framework/tracer.h"
#include "lode/graph/run/machine.h"
#include "lode/ops/index/take.h"
#include "lode/rnn/run/planned.h"

namespace lode::internal {

void ReplayLoop(const LiveLoop& loop, const Operand* operands, absl::Span<const Arrival> arrivals,
                States& states) {
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  const Plan& plan = loop.executable->plan();
  std::vector<int64_t> lengths, streams, sources;
  for (const Arrival& own : arrivals) {
    lengths.push_back(own.count());
    streams.push_back(own.stream);
    sources.push_back(loop.by_source ? states.source(own.stream) : 0);
  }
  const LoDRankTable table(LoD::FromLengths({lengths}), 0);
  if (table.lod().rows() == 0) return;

  Bound bound = {loop.constants};
  for (const int v : plan.StaticsInUse()) bound.frame[v] = TakeItems(loop.constants[v], 0, sources);
  const size_t inputs = loop.values.size() - plan.graph.outputs.size();
  for (size_t i = 0; i < inputs; ++i) {
    if (loop.values[i] < 0) continue;
    const TensorType& type = plan.graph.values[loop.values[i]].type;
    const Tensor rows =
        Access::Allocate({type.shape.With(0, operands[i].rows), type.dtype, table.lod()});
    CopyOperand(operands[i], Operand::Of(rows));
    bound.frame[loop.values[i]] = rows;
  }
  const auto memory = [&](size_t m) -> const History& {
    return states.history(loop.first_memory + static_cast<int>(m));
  };
  for (size_t m = 0; m < plan.graph.memories.size(); ++m)
    bound.initial.push_back(TakeRows(memory(m).tensor(), streams));

  const RnnResult result = RunFromStatics(loop.executable, std::move(bound), table);
  for (size_t i = 0; i < result.outputs.size(); ++i)
    CopyOperand(Operand::Of(result.outputs[i]), operands[inputs + i]);
  for (size_t m = 0; m < result.finals.size(); ++m) {
    for (int64_t i = 0; i < std::ssize(streams); ++i) {
      CopyOperand(RowsOf(Operand::Of(result.finals[m]), i, i + 1),
                  RowsOf(Operand::Of(memory(m).tensor()), streams[i], streams[i] + 1));
    }
  }
}

}  // namespace lode::internal
