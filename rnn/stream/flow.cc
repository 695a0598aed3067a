#include "lode/rnn/stream/flow.h"

#include <algorithm>
#include <map>
#include <utility>

#include "lode/autograd/recording.h"
#include "lode/autograd/tape.h"
#include "lode/graph/compiled.h"
#include "lode/ops/layout.h"
#include "lode/rnn/call/recurrence_op.h"
#include "lode/rnn/stream/lower.h"

namespace lode::internal {
namespace {

// No reach goes beyond this, so that sums and products of two do not overflow.
constexpr int64_t kFarthest = int64_t{1} << 30;

class FlowBuilder {
 public:
  FlowBuilder(const TensorType& frames, bool whole_loops, std::string_view who)
      : whole_loops_(whole_loops), who_(who) {
    AddValue(frames, 0);
  }

  Flow Build(const Trace& trace) && {
    const Graph& graph = trace.graph;
    std::vector<int> own(graph.values.size(), Flow::kInput);
    for (int v = 1; v < graph.value_count(); ++v) {
      const Value& value = graph.values[v];
      if (value.source == Value::kComputed) continue;
      const auto& list = value.source == Value::kCaptured ? trace.captured : trace.arguments;
      own[v] = AddConstant(list[value.index]);
    }
    for (const Node& node : graph.nodes) {
      const std::vector<int> outputs = Add(Renamed(node, own), graph);
      for (size_t i = 0; i < outputs.size(); ++i) own[node.outputs[i]] = outputs[i];
    }
    for (const int output : graph.outputs) flow_.outputs.push_back(own[output]);
    return std::move(flow_);
  }

  Flow Build(const std::shared_ptr<const Executable>& loop, Bound bound) && {
    flow_.outputs = AddLoop(loop, std::move(bound), {Flow::kInput});
    return std::move(flow_);
  }

 private:
  using Values = absl::InlinedVector<int, 4>;

  static Node Renamed(Node node, const std::vector<int>& own) {
    for (int& input : node.inputs) input = own[input];
    return node;
  }

  int AddValue(const TensorType& type, int clock) {
    flow_.tensors.push_back(Access::Hollow({type.shape.With(0, 0), type.dtype}, {}));
    flow_.clock_of.push_back(clock);
    return static_cast<int>(flow_.tensors.size()) - 1;
  }

  int AddConstant(const Tensor& tensor) {
    flow_.tensors.push_back(tensor);
    flow_.clock_of.push_back(-1);
    return static_cast<int>(flow_.tensors.size()) - 1;
  }

  // The inputs of `node` are the flow's values, and its outputs still those of `graph`. Returns the
  // flow's values for them.
  std::vector<int> Add(Node node, const Graph& graph) {
    if (IsWithLoD(node)) return {node.inputs[0]};
    const int clock = Align(node);
    if (const auto* op = node.op.As<RecurrenceOp>()) {
      const LoD one = LoD::FromLengths({{0}});
      std::vector<Tensor> operands(node.inputs.size() - 1);
      std::transform(node.inputs.begin() + 1, node.inputs.end(), operands.begin(), [&](int v) {
        return flow_.clock_of[v] < 0 ? flow_.tensors[v] : Access::Zeros(flow_.type(v)).WithLoD(one);
      });
      return AddLoop(op->body.executable(), op->body.Bind(operands, one), node.inputs);
    }
    if (node.op.def().in_time != nullptr) return AddWindow(std::move(node), graph, clock);
    return AddStation({Station::kRows, std::move(node), clock}, graph);
  }

  std::vector<int> AddStation(Station station, const Graph& graph) {
    for (int& v : station.node.outputs) v = AddValue(graph.values[v].type, station.clock);
    const Values& outputs = flow_.stations.emplace_back(std::move(station)).node.outputs;
    return {outputs.begin(), outputs.end()};
  }

  // Puts all the node's inputs on the latest of their clocks, and returns that.
  int Align(Node& node) {
    int latest = -1;
    for (const int input : node.inputs) {
      const int own = flow_.clock_of[input];
      if (latest < 0 || (own >= 0 && flow_.clocks[own].first > flow_.clocks[latest].first))
        latest = own;
    }
    if (latest < 0) Refuse(who_, node.op.name(), "it does not depend on the input");
    for (int& input : node.inputs) {
      if (flow_.clock_of[input] < 0 || flow_.clock_of[input] == latest) continue;
      const Clock& from = flow_.clocks[flow_.clock_of[input]];
      const Clock& to = flow_.clocks[latest];
      if (from.period != to.period || std::abs(from.extra - to.extra) >= to.period) {
        Refuse(who_, node.op.name(),
               "its operands have sequences of different lengths; give their branches the same "
               "stride, and padding that keeps the length");
      }
      input = Delayed(input, latest, (to.first - from.first + to.period - 1) / to.period);
    }
    return latest;
  }

  int Delayed(int value, int clock, int64_t rows) {
    const auto [known, is_new] = delayed_.try_emplace({value, clock});
    if (!is_new) return known->second;
    const int past = PastOf({value, rows});
    known->second = AddValue(flow_.type(value), clock);
    flow_.stations.push_back(
        {Station::kDelay, {.inputs = {value}, .outputs = {known->second}}, clock, {past}});
    return known->second;
  }

  int PastOf(const Past& past) {
    const auto index = static_cast<int>(std::ranges::find(flow_.pasts, past) - flow_.pasts.begin());
    if (index < std::ssize(flow_.pasts)) return index;
    flow_.pasts.push_back(past);
    flow_.stations.push_back(
        {Station::kKeep, {.inputs = {past.value}}, flow_.clock_of[past.value], {index}});
    return index;
  }

  int ClockAfter(int parent, const Reach& reach, int64_t need) {
    if (reach.stride == 1 && reach.extra == 0 && need == 1) return parent;
    const auto same = std::ranges::find_if(flow_.clocks, [&](const Clock& clock) {
      return clock.parent == parent && clock.need == need && clock.reach.stride == reach.stride &&
             clock.reach.extra == reach.extra;
    });
    if (same != flow_.clocks.end()) return static_cast<int>(same - flow_.clocks.begin());
    const Clock from = flow_.clocks[parent];
    const Clock& own = flow_.clocks.emplace_back(
        Clock{parent, reach, need, reach.stride * from.period,
              (need - 1) * from.period + from.first, reach.extra * from.period + from.extra});
    Require(std::max({own.period, own.first, std::abs(own.extra)}) <= kFarthest, who_,
            "the model's strides or latency come to more than ", kFarthest, " frames");
    return static_cast<int>(flow_.clocks.size()) - 1;
  }

  std::vector<int> AddWindow(Node node, const Graph& graph, int clock) {
    std::vector<Shape> shapes(node.inputs.size());
    std::ranges::transform(node.inputs, shapes.begin(), [&](int v) { return flow_.type(v).shape; });
    const Reach reach = node.op.def().in_time(node.op.attributes(), shapes);
    for (const int64_t size : {reach.start, reach.span, reach.stride, reach.extra}) {
      if (size < -kFarthest || size > kFarthest) Refuse(who_, node.op.name(), "it reaches too far");
    }
    const bool all = reach.span == Reach::kAll;
    const int64_t end = all ? 1 : reach.start + reach.span;
    const int64_t need = std::max<int64_t>({end, 1 - reach.extra, 1});
    node.outputs.resize(node.results);
    Station station = {Station::kWindow, node, ClockAfter(clock, reach, need), {}, reach};
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      Past past = {node.inputs[i], need - 1};
      if (!reach.current.Has(i)) {
        past = {past.value, all ? Reach::kAll : std::max<int64_t>(need - 1 - reach.start, 0),
                std::max<int64_t>(reach.extra - 1 + end, 0), reach.fill};
      }
      const bool direct = past.rows == 0 && station.clock == clock;
      station.pasts.push_back(flow_.clock_of[past.value] < 0 || direct ? -1 : PastOf(past));
    }
    if (reach.feeds_back) {
      const TensorType& type = graph.values[node.outputs[0]].type;
      station.memory = static_cast<int>(flow_.memories.size());
      flow_.memories.push_back(Access::Zeros({type.shape.With(0, 1), type.dtype}));
    }
    return AddStation(std::move(station), graph);
  }

  // `operands` has the flow's value for the plan's input i at 1 + i.
  std::vector<int> AddLoop(const std::shared_ptr<const Executable>& loop, Bound bound,
                           const Values& operands) {
    const Plan& plan = loop->plan();
    const Graph& graph = plan.graph;
    const int clock = flow_.clock_of[operands[0]];
    Station station = {.kind = Station::kLoop,
                       .clock = clock,
                       .memory = static_cast<int>(flow_.memories.size()),
                       .loop = loop,
                       .frame = std::move(bound.frame),
                       .values = std::vector(graph.values.size(), -1)};
    flow_.memories.insert(flow_.memories.end(), bound.initial.begin(), bound.initial.end());
    for (int v = 0; v < graph.value_count(); ++v) {
      if (graph.values[v].source == Value::kInput)
        station.values[v] = operands[1 + graph.values[v].index];
    }
    if (whole_loops_) {
      station.node.outputs = {graph.outputs.begin(), graph.outputs.end()};
      return AddStation(std::move(station), graph);
    }
    if (const Node* node = FindNotRowwise(plan)) {
      Refuse(who_, node->op.name(),
             "in a step it is not row-wise, so it would allocate; call DynamicRnn on each chunk "
             "instead, and carry its finals over");
    }
    return Unpack(std::move(station), operands[0]);
  }

  // Adds what the plan does before its loop, the loop, and what it does after. `like` is any value
  // on their clock.
  std::vector<int> Unpack(Station station, int like) {
    const Plan& plan = station.loop->plan();
    const Graph& graph = plan.graph;
    plan.Replay(Stage::kConstant, station.frame);
    plan.Replay(Stage::kStatic, station.frame);
    std::vector<int>& own = station.values;
    const auto value_of = [&](int v) {
      if (own[v] >= 0) return own[v];
      own[v] = AddConstant(station.frame[v]);
      if (plan.stages[v] == Stage::kConstant) return own[v];
      const Node repeat = {.op = RepeatRowsOp(),
                           .inputs = {like, own[v]},
                           .outputs = {v},
                           .dtype = graph.values[v].type.dtype};
      return own[v] = AddStation({Station::kRows, repeat, station.clock}, graph)[0];
    };
    const auto add_stage = [&](Stage stage) {
      for (const Node& node : graph.nodes) {
        if (plan.StageOf(node) != stage) continue;
        std::ranges::for_each(node.inputs, value_of);
        const auto outputs = AddStation({Station::kRows, Renamed(node, own), station.clock}, graph);
        for (size_t i = 0; i < outputs.size(); ++i) own[node.outputs[i]] = outputs[i];
      }
    };

    add_stage(Stage::kBefore);
    const Program& program = station.loop->Forward();
    for (int v = 0; v < graph.value_count(); ++v) {
      if (program.entries[v].exported) {
        station.node.outputs.push_back(own[v] = AddValue(graph.values[v].type, station.clock));
      } else if (program.entries[v].value.defined() && plan.stages[v] < Stage::kLoop) {
        station.node.inputs.push_back(value_of(v));
      }
    }
    if (!program.forward.instructions.empty()) flow_.stations.push_back(station);
    add_stage(Stage::kAfter);
    std::vector<int> outputs(graph.outputs.size());
    std::ranges::transform(graph.outputs, outputs.begin(), value_of);
    return outputs;
  }

  const bool whole_loops_;
  const std::string_view who_;
  Flow flow_;
  std::map<std::pair<int, int>, int> delayed_;  // By value and clock.
};

Flow FlowOf(const Function& function, bool training, int64_t sequences, bool whole_loops,
            std::string_view who) {
  const Compiled& compiled = Compiled::Of(function, who);
  Require(compiled.inputs.size() == 1, who, "needs a function of one input, but this one has ",
          compiled.inputs.size(), "; put them side by side with Concat, and Split them inside");
  const TensorSpec& input = compiled.inputs[0];
  Require(input.levels == 1, who, "needs a function whose input has one LoD level, not ", input,
          "; give Compile an example that has sequences");
  const ModelRunner& runner =
      training && compiled.training ? *compiled.training : *compiled.inference;
  const Frame weights = runner.ReadWeights().frame;
  const Trace trace = Lower(runner.model(), weights, input, sequences, who);
  Flow flow = FlowBuilder(trace.graph.values[0].type, whole_loops, who).Build(trace);
  flow.original = {"function", compiled.inference->model().graph, whole_loops ? Frame() : weights};
  return flow;
}

}  // namespace

void Flow::CheckInput(const Tensor& x, std::string_view who) const {
  Require(x.defined(), who, "the input is an undefined tensor");
  const TensorType& own = type(kInput);
  Require(x.dtype() == own.dtype && x.rank() > 0 && x.shape().With(0, 0) == own.shape &&
              x.lod().levels() == 1,
          who, "the input must be ", TensorSpec{own.dtype, own.shape.With(0, -1), 1},
          ", but it is ", TensorSpec{x.dtype(), x.shape(), x.lod().levels()});
}

Flow FlowToStream(const Function& function, std::string_view who) {
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  return FlowOf(function, /*training=*/false, 1, /*whole_loops=*/false, who);
}

Flow FlowToTrain(const Function& function, int64_t sequences, std::string_view who) {
  return FlowOf(function, IsTraining(), sequences, /*whole_loops=*/true, who);
}

Flow FlowToStream(const TensorType& frames,
                  const std::function<void(Step&, const Tensor&)>& function) {
  constexpr std::string_view kName = "Stream";
  const RecordOn pause(nullptr);
  Trace trace =
      StepTracer::Record({kName, Domain::kOpenEnded}, [&](Step& step, StepTracer& tracer) {
        function(step, tracer.Supplied(frames.shape.Without(0), frames.dtype));
      });
  Original original = {"step", trace.graph, Frame(trace.graph.values.size())};
  for (int v = 0; v < trace.graph.value_count(); ++v) {
    const Value& value = trace.graph.values[v];
    if (value.source == Value::kCaptured) original.sources[v] = trace.captured[value.index];
    if (value.source == Value::kStatic) original.sources[v] = trace.arguments[value.index];
  }
  // Sums are regrouped as for a whole sequence, which is what makes the bits the same.
  const auto loop = std::make_shared<const Executable>(MakePlan(std::move(trace.graph)));
  Bound bound = Bind(loop->graph(), trace.arguments, trace.captured, LoD::FromLengths({{1}}));
  Flow flow = FlowBuilder(frames, /*whole_loops=*/false, kName).Build(loop, std::move(bound));
  flow.original = std::move(original);
  return flow;
}

}  // namespace lode::internal
