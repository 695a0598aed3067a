#include "lode/rnn/stream/live_plan.h"

#include <algorithm>
#include <utility>

#include "lode/ops/layout.h"
#include "lode/ops/sequence_expand.h"
#include "lode/rnn/call/recurrence_op.h"
#include "lode/rnn/stream/unnest.h"
#include "lode/rnn/stream/window_op.h"

namespace lode::internal {
namespace {

class LivePlanner {
 public:
  LivePlanner(const LiveModel& model, bool real_time, std::string_view who)
      : streamed_(*model.streamed),
        sources_(model.sources),
        real_time_(real_time),
        who_(who),
        graph_(plan_.graph),
        live_{.constants = model.weights, .controls = model.controls} {
    plan_.clocks = streamed_.clock_of;
  }

  LivePlan Run() && {
    const Graph& given = streamed_.runner->model().graph;
    graph_.values = given.values;
    for (Value& value : graph_.values) value.type.lod = {};
    for (const Node& node : given.nodes) Add(node);
    graph_.outputs.assign(given.outputs.begin(), given.outputs.begin() + streamed_.results);
    graph_.Renumber();

    plan_.stages.assign(graph_.values.size(), Stage::kLoop);
    for (int v = 0; v < graph_.value_count(); ++v) {
      Value& value = graph_.values[v];
      if (plan_.clocks[v] < 0) {
        value.source = Value::kCaptured;
        plan_.stages[v] = Stage::kConstant;
      } else if (value.source == Value::kInput) {
        plan_.stages[v] = Stage::kBefore;
      }
    }
    live_.executable = std::make_shared<const Executable>(std::move(plan_));
    return std::move(live_);
  }

 private:
  int AddValue(const TensorType& type, int clock, Tensor constant = {}) {
    plan_.clocks.push_back(clock);
    live_.constants.push_back(std::move(constant));
    return graph_.AddValue({{type.shape, type.dtype}});
  }

  void Add(Node node) {
    const auto is_constant = [&](int v) { return live_.constants[v].defined(); };
    const auto is_in_time = [&](int v) { return plan_.clocks[v] >= 0; };
    if (streamed_.of_source[node.outputs[0]] || is_constant(node.outputs[0])) return;
    if (std::ranges::all_of(node.inputs, is_constant)) return Rerun(node, live_.constants);
    if (std::ranges::none_of(node.inputs, is_in_time)) return;  // It only starts a memory.
    if (const auto* recurrence = node.op.As<RecurrenceOp>())
      return AddRecurrence(*recurrence, node);
    const auto* window = node.op.As<WindowOp>();
    for (const int v : node.inputs)
      live_.controls.NoteReader(window != nullptr ? window->op : node.op, live_.constants[v]);
    if (window != nullptr) {
      node.inputs.resize(window->pasts.size());
      node.outputs.resize(window->results);
      CheckWholeOperands(node, *window);
    }
    node.hosted = window != nullptr || node.op.traits().names_rows;
    node.rowwise |= node.hosted;
    CopyIfItPassesOn(graph_, node);
    graph_.nodes.push_back(std::move(node));
  }

  // The model may have captured them, and nothing has checked them against its input then.
  void CheckWholeOperands(const Node& node, const WindowOp& window) const {
    for (size_t i = 0; i < window.pasts.size(); ++i) {
      if (window.pasts[i] != WindowOp::kWhole) continue;
      const TensorType& type = Access::Type(live_.constants[node.inputs[i]]);
      if (type.lod.levels() <= 1 && ItemCount(type) == sources_) continue;
      Refuse(who_, window.op,
             Text("operand ", i, " must have one sequence, or one row, for each of the ", sources_,
                  " sources; make it a further input, and give that in .statics"));
    }
    window.RequireOneLoD([&](int i) { return LoDOf(live_.constants[node.inputs[i]]); });
  }

  LiveLoop LoopOf(const RecurrenceOp& op, const Node& node) {
    // It is bound to empty sequences: one for each source or, if it reads none, one for all.
    const bool by_source =
        std::ranges::any_of(node.inputs, [&](int v) { return streamed_.of_source[v]; });
    const int64_t count = by_source ? sources_ : 1;
    const LoD empty = LoD::FromLengths({std::vector<int64_t>(count)});
    std::vector<Tensor> operands;
    for (const int v : absl::MakeConstSpan(node.inputs).subspan(1)) {
      const auto& [shape, dtype, lod] = graph_.values[v].type;
      if (live_.constants[v].defined()) {
        operands.push_back(live_.constants[v]);
      } else {
        operands.push_back(plan_.clocks[v] >= 0 ? Access::Zeros({shape, dtype, empty})
                                                : Access::Zeros({shape.With(0, count), dtype}));
      }
    }
    Frame constants = op.body.Bind(operands, empty).frame;
    Plan plan = op.body.executable()->plan();
    plan.Replay(Stage::kConstant, constants);
    plan.Replay(Stage::kStatic, constants);
    live_.controls.NoteStep(plan, constants);
    const Node* allocates = Unnest(plan, constants, live_.controls);
    if (allocates != nullptr && (real_time_ || op.bands > 0)) {
      Refuse(who_, allocates->op,
             "in a step, or in WithinRows, it is not row-wise, so it would allocate; Compile the "
             "DynamicRnn or the model, and run that in a StreamSet, which may allocate");
    }
    if (op.bands > 0) Unhoist(plan);
    LiveLoop loop = {.constants = std::move(constants),
                     .bands = op.bands,
                     .by_source = by_source,
                     .replays = allocates != nullptr};
    if (!plan.graph.memories.empty()) {
      const std::vector<int>& outputs = streamed_.runner->model().graph.outputs;
      const auto first = std::ranges::find(outputs, node.outputs[plan.graph.outputs.size()]);
      loop.first_memory = static_cast<int>(first - outputs.begin()) - streamed_.results;
    }
    loop.executable = std::make_shared<const Executable>(std::move(plan));
    return loop;
  }

  void AddReplayed(LiveLoop loop, const Node& node) {
    const Graph& step = loop.executable->graph();
    Node hosted = {.op = node.op, .inputs = {node.inputs[0]}, .hosted = true};
    loop.values = {-1};
    for (int v = 0; v < step.value_count(); ++v) {
      if (step.values[v].source != Value::kInput) continue;
      hosted.inputs.push_back(node.inputs[1 + step.values[v].index]);
      loop.values.push_back(v);
    }
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (step.values[step.outputs[i]].ragged())
        Refuse(who_, node.op, "an output of its step has sequences of its own");
      hosted.outputs.push_back(node.outputs[i]);
      loop.values.push_back(step.outputs[i]);
    }
    live_.loops.emplace(graph_.nodes.size(), std::move(loop));
    graph_.nodes.push_back(std::move(hosted));
  }

  // Gives `output` the row of `rows` for each stream's source, as often as `like` has rows.
  void AddRepeated(int rows, int like, int output, bool by_source) {
    Node node = {.op = RepeatRowsOp(),
                 .inputs = {like, rows},
                 .outputs = {output},
                 .dtype = graph_.values[output].type.dtype};
    if (by_source) {
      const int clock = plan_.clocks[like];
      node.op = Op::Of(WindowOp{.op = SequenceExpandAsOp(),
                                .from = clock,
                                .to = clock,
                                .pasts = {WindowOp::kWhole, WindowOp::kNewRows}});
      node.inputs = {rows, like};
      node.hosted = true;
    }
    graph_.nodes.push_back(std::move(node));
  }

  // Adds what the plan does before its loop, the loop, and what it does after.
  void AddRecurrence(const RecurrenceOp& op, const Node& node) {
    LiveLoop loop = LoopOf(op, node);
    if (loop.replays) return AddReplayed(std::move(loop), node);
    const Plan& plan = loop.executable->plan();
    const Graph& step = plan.graph;
    const int like = node.inputs[0];
    const int clock = plan_.clocks[like];

    // Each of the step's values gets one here. An output's is that of the node, if it is new.
    std::vector<int> own(step.values.size(), -1);
    const auto make = [&](int v) {
      const auto output = std::ranges::find(step.outputs, v);
      return own[v] = output != step.outputs.end() ? node.outputs[output - step.outputs.begin()]
                                                   : AddValue(step.values[v].type, clock);
    };
    const auto value_of = [&](int v) {
      if (own[v] >= 0) return own[v];
      const Value& value = step.values[v];
      if (value.source == Value::kInput && plan_.clocks[node.inputs[1 + value.index]] >= 0)
        return own[v] = node.inputs[1 + value.index];
      const int constant = AddValue(Access::Type(loop.constants[v]), -1, loop.constants[v]);
      if (plan.stages[v] == Stage::kConstant) return own[v] = constant;
      AddRepeated(constant, like, make(v), loop.by_source && sources_ > 1);
      return own[v];
    };
    const auto add_stage = [&](Stage stage) {
      for (Node hoisted : step.nodes) {
        if (plan.StageOf(hoisted) != stage) continue;
        for (int& input : hoisted.inputs) input = value_of(input);
        for (int& output : hoisted.outputs) output = make(output);
        graph_.nodes.push_back(std::move(hoisted));
      }
    };

    add_stage(Stage::kBefore);
    // The first operand and the first result only give the node its clock.
    Node hosted = {
        .op = node.op, .inputs = {like}, .outputs = {AddValue({{0, 0}}, clock)}, .hosted = true};
    std::vector<int> results = {-1};
    loop.values = {-1};
    const Program& program = loop.executable->Forward();
    for (int v = 0; v < step.value_count(); ++v) {
      if (program.entries[v].exported) {
        hosted.outputs.push_back(make(v));
        results.push_back(v);
      } else if (program.entries[v].value.defined() && plan.stages[v] > Stage::kConstant &&
                 plan.stages[v] < Stage::kLoop) {
        hosted.inputs.push_back(value_of(v));
        loop.values.push_back(v);
      }
    }
    loop.values.insert(loop.values.end(), results.begin(), results.end());
    if (!program.forward.instructions.empty()) {
      live_.loops.emplace(graph_.nodes.size(), loop);
      graph_.nodes.push_back(std::move(hosted));
    }
    add_stage(Stage::kAfter);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const int result = value_of(step.outputs[i]);
      if (result == node.outputs[i]) continue;
      graph_.nodes.push_back({.op = CopyOp(),
                              .inputs = {result},
                              .outputs = {node.outputs[i]},
                              .dtype = graph_.values[result].type.dtype});
    }
  }

  const Streamed& streamed_;
  const int64_t sources_;
  const bool real_time_;
  const std::string_view who_;
  Plan plan_;
  Graph& graph_;
  LivePlan live_;
};

}  // namespace

LivePlan PlanLive(const LiveModel& model, bool real_time, std::string_view who) {
  return LivePlanner(model, real_time, who).Run();
}

}  // namespace lode::internal
