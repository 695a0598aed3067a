#include "lode/rnn/run/loop.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"
#include "lode/rnn/run/shard.h"

namespace lode::internal {
namespace {

// Cuts the lanes into at most `count` ranges of about equal cost.
std::vector<int64_t> CutLanes(const Waves& schedule, int64_t count) {
  std::vector<int64_t> cuts = {0};
  if (count > 1) {
    std::vector<int64_t> costs(schedule.lane_count);
    for (const int64_t lane : schedule.lanes) ++costs[lane];
    // The longest sequence ends in waves of one or two rows, which cost about as much as three.
    const int64_t tail = schedule.is_tree ? 0 : schedule.waves();
    const int64_t total = schedule.tokens() + tail;
    for (int64_t lane = 0, sum = tail; lane + 1 < schedule.lane_count; ++lane) {
      sum += costs[lane];
      const bool due = (2 * sum + costs[lane + 1]) * count >= 2 * total * std::ssize(cuts);
      if (due && sum < total && std::ssize(cuts) < count) cuts.push_back(lane + 1);
    }
  }
  cuts.push_back(schedule.lane_count);
  return cuts;
}

// The loop stage, as one entry on the tape. Its outputs are the state arrays, then the dense
// exported values, then the pieces of the ragged ones.
class Loop : public Block {
 public:
  Loop(LoopData data, std::vector<Tensor> initial, Recording* tape)
      : data_(std::move(data)), initial_(std::move(initial)) {
    const int64_t cycles = schedule().tokens() * program().row_cycles;
    // Ops on tensors add up the weights' gradients shard by shard, so for the same bits on any
    // number of threads their shards depend on the batch alone.
    const bool fixed = program().uses_tensors && tape != nullptr;
    const int64_t most =
        fixed ? std::clamp<int64_t>(schedule().lane_count / 32 * 2, 2, 8) : ThreadCount();
    const std::vector<int64_t> cuts = CutLanes(schedule(), std::min(most, cycles / kTaskCycles));
    for (size_t i = 0; i + 1 < cuts.size(); ++i)
      shards_.emplace_back(data_, cuts[i], cuts[i + 1], tape);
  }

  std::string_view name() const override { return "Loop"; }

  std::vector<Tensor> Forward() {
    data_.slabs.resize(program().slabs.size());
    std::vector<Tensor> outputs;
    for (size_t m = 0; m < initial_.size(); ++m) {
      outputs.push_back(Allocate(program().states[m]));
      WithElement(initial_[m].dtype(), [&]<class T>() {
        const View<const T> from = Operand::Of(initial_[m]).view<const T>();
        CopyRows<T>(from, Operand::Of(outputs[m]).view<T>().Rows(0, from.rows));
      });
    }
    ForValues([&](int v, const Program::Entry& entry) {
      if (!entry.value.defined() || entry.is_view) return;
      if (data_.plan->stages[v] < Stage::kLoop) {
        data_.slabs[entry.value.slab] = data_.frame[v];
      } else if (program().slabs[entry.value.slab].extent == Extent::kTokens) {
        const Tensor& rows = Allocate(entry.value);
        if (entry.exported) outputs.push_back(rows);
      }
    });
    ForShards(&Shard::Forward);
    ForPieces([&](int /*v*/, Shard& /*shard*/, const Tensor& piece) { outputs.push_back(piece); });
    LetGoOfUnread();
    return outputs;
  }

  // Hands out what `Forward` returned, once the tape has seen it.
  void Distribute(const std::vector<Tensor>& outputs, Frame& frame, std::vector<Tensor>& states) {
    auto next = outputs.begin();
    for (Tensor& state : states) state = *next++;
    std::vector<std::vector<Tensor>> pieces(program().uses_tensors ? frame.size() : 0);
    ForValues([&](int v, const Program::Entry& entry) {
      if (entry.exported)
        frame[v] = entry.value.defined() ? *next++ : Access::Allocate(graph().values[v].type);
    });
    ForPieces(
        [&](int v, Shard& /*shard*/, const Tensor& /*piece*/) { pieces[v].push_back(*next++); });
    for (size_t v = 0; v < pieces.size(); ++v) {
      if (!pieces[v].empty()) frame[v] = Concat(pieces[v], 0);
    }
  }

  void Backward(Recording& tape, absl::Span<Tensor> gradients) override {
    Seed(gradients);
    ForShards(&Shard::Backward);
    for (const Shard& shard : shards_) {
      if (shard.recording() != nullptr) shard.recording()->HandUp();
    }
    RunDeferred(tape);
    ForValues([&](int v, const Program::Entry& entry) {
      if (entry.lane_sums.defined()) SumLanes(entry.lane_sums, tape.GradientOf(data_.frame[v]));
      if (data_.plan->stages[v] >= Stage::kLoop || !entry.gradient.defined()) return;
      tape.GradientOf(data_.frame[v]).Add(Gradient{data_.slabs[entry.gradient.slab]});
    });
    for (size_t m = 0; m < initial_.size(); ++m) {
      if (!tape.Reaches(initial_[m])) continue;
      const Tensor& all = data_.slabs[program().state_gradients[m].slab];
      tape.GradientOf(initial_[m]).Add(Gradient{Access::Alias(all, Access::Type(initial_[m]))});
    }
  }

 private:
  const Graph& graph() const { return data_.plan->graph; }
  const Waves& schedule() const { return *data_.schedule; }
  const Program& program() const { return data_.program; }

  template <class Visit>
  void ForValues(const Visit& visit) const {
    for (int v = 0; v < graph().value_count(); ++v) visit(v, program().entries[v]);
  }

  // In the order of the tokens, value by value.
  template <class Visit>
  void ForPieces(const Visit& visit) {
    ForValues([&](int v, const Program::Entry& entry) {
      for (int64_t wave = 0; entry.exported && !entry.value.defined() && wave < schedule().waves();
           ++wave) {
        for (Shard& shard : shards_) {
          if (shard.piece(v, wave).defined()) visit(v, shard, shard.piece(v, wave));
        }
      }
    });
  }

  void ForShards(void (Shard::*pass)()) {
    ParallelForEach(std::ssize(shards_), kTaskCycles, [&](int64_t i) { (shards_[i].*pass)(); });
  }

  TensorType TypeOf(const Ref& ref) const {
    const bool by_state = program().slabs[ref.slab].extent == Extent::kStates;
    return {ref.type->shape.With(0, by_state ? schedule().state_rows() : schedule().tokens()),
            ref.type->dtype};
  }

  const Tensor& Allocate(const Ref& ref) {
    return data_.slabs[ref.slab] = Access::Allocate(TypeOf(ref));
  }

  // Keeps only the buffers that gradient kernels read. The hoisted gates are usually not among
  // them.
  void LetGoOfUnread() {
    for (size_t slab = 0; slab < data_.slabs.size(); ++slab) {
      const Slab& own = program().slabs[slab];
      if (own.extent != Extent::kShared && !own.read_backward) data_.slabs[slab] = {};
    }
    for (Tensor& tensor : data_.frame)
      tensor = Access::Hollow(Access::Type(tensor), Access::OriginOf(tensor));
  }

  // Compiles the backward pass for the gradients that came, and gives it its buffers.
  void Seed(absl::Span<Tensor> gradients) {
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
      if (shard.recording()->Reaches(piece))
        shard.recording()->GradientOf(piece).Add(std::move(gradient));
    });

    CompileBackward(*data_.plan, seeded, data_.program);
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

  void SumLanes(const Ref& sums, Accumulator& gradient) const {
    const Operand to = gradient.Open(*sums.type);
    WithFloat(sums.type->dtype, [&]<class T>() {
      SumRows(Operand::Of(data_.slabs[sums.slab]).view<const T>(), to.view<T>().data,
              to.request == Request::kAdd);
    });
  }

  void RunDeferred(Recording& tape) {
    Machine machine(*data_.plan, program(), program().deferred, data_.slabs, /*tile_rows=*/0);
    machine.Seek(0, 0, schedule().tokens());
    for (const Instruction& instruction : program().deferred.instructions) {
      const Node& node = graph().nodes[instruction.subject];
      Operand* gradients = machine.operands(instruction) + node.inputs.size() + node.outputs.size();
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        const int v = node.inputs[i];
        if (node.lined_up.Has(i) || !program().entries[v].wanted ||
            node.op.traits().constant.Has(i))
          continue;
        const auto same = [&](int other) {
          return Access::OriginOf(data_.frame[other]) == Access::OriginOf(data_.frame[v]);
        };
        gradients[i] = tape.GradientOf(data_.frame[v])
                           .OpenFor(graph().values[v].type, node.op.traits().sparse.Has(i),
                                    std::ranges::count_if(node.inputs, same) > 1);
      }
      machine.Execute(instruction);
    }
  }

  LoopData data_;
  std::vector<Tensor> initial_;
  std::deque<Shard> shards_;
};

void RunLoop(const std::shared_ptr<const Plan>& plan, const std::shared_ptr<const Waves>& schedule,
             Frame& frame, std::vector<Tensor>& states) {
  Recording* tape = Recording::Active();
  std::vector<bool> wanted;
  std::vector<Tensor> inputs;
  if (tape != nullptr) {
    const auto reaches = [&](const Tensor& tensor) { return tape->Reaches(tensor); };
    for (const Tensor& tensor : frame) wanted.push_back(reaches(tensor));
    std::ranges::copy_if(frame, std::back_inserter(inputs), reaches);
    std::ranges::copy_if(states, std::back_inserter(inputs), reaches);
  }
  if (inputs.empty()) {
    tape = nullptr;
    wanted.clear();
  }
  auto owner = std::make_unique<Loop>(
      LoopData{plan, schedule, CompileForward(*plan, wanted), {}, frame}, states, tape);
  Loop& loop = *owner;
  std::vector<Tensor> outputs = loop.Forward();
  if (tape != nullptr) tape->Record(std::move(owner), inputs, absl::MakeSpan(outputs));
  loop.Distribute(outputs, frame, states);
}

// Runs the stage before or after the loop on all tokens.
void RunHoisted(const Plan& plan, Stage stage, int64_t tokens, Frame& frame) {
  constexpr int64_t kFewestTokens = 256;  // Fewer stay in L2 as they are.
  std::optional<Plan> tiled = tokens >= kFewestTokens ? Tile(plan, stage) : std::nullopt;
  if (!tiled) return plan.Replay(stage, frame);
  Waves wave = {
      .offsets = {0, tokens}, .lanes = std::vector<int64_t>(tokens), .lane_count = tokens};
  std::iota(wave.lanes.begin(), wave.lanes.end(), 0);
  std::vector<Tensor> no_states;
  RunLoop(std::make_shared<const Plan>(*std::move(tiled)),
          std::make_shared<const Waves>(std::move(wave)), frame, no_states);
}

}  // namespace

std::vector<Tensor> RunPlan(const std::shared_ptr<const Plan>& plan,
                            const std::shared_ptr<const Waves>& schedule, Frame frame,
                            std::vector<Tensor>& states) {
  const Graph& graph = plan->graph;
  // A static row is repeated for each token, and is then like an input. A static sequence is not:
  // the loop takes it by lane.
  std::vector<bool> spread(graph.values.size());
  const auto by_token = [&](int v) -> const Tensor& {
    if (plan->stages[v] == Stage::kStatic && !spread[v])
      frame[v] = TakeItems(frame[v], 0, schedule->lanes);
    spread[v] = true;
    return frame[v];
  };
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs) {
      if (plan->StageOf(node) > Stage::kStatic && !graph.values[input].ragged()) by_token(input);
    }
  }
  for (const Graph::Memory& memory : graph.memories) by_token(memory.next);

  RunHoisted(*plan, Stage::kBefore, schedule->tokens(), frame);
  RunLoop(plan, schedule, frame, states);
  RunHoisted(*plan, Stage::kAfter, schedule->tokens(), frame);
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const int output : graph.outputs) outputs.push_back(by_token(output));
  return outputs;
}

}  // namespace lode::internal
