#include "lode/rnn/stream/streamed.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "lode/graph/compiled.h"
#include "lode/graph/plan/open.h"
#include "lode/ops/sequence_expand.h"
#include "lode/rnn/call/recurrence_op.h"
#include "lode/rnn/stream/window_op.h"

namespace lode::internal {
namespace {

constexpr std::string_view kNeedsAll =
    "it needs a whole sequence, or the whole batch. For a running figure use SequenceCumulativeSum "
    "or a recurrence, and for neighbouring rows SequenceWindows or a Convolution; or compile the "
    "model up to that op, and apply the rest to the stream's rows";

constexpr std::string_view kMeetsStatic =
    "it lines a sequence of .statics up with the stream's rows, but that is known whole before the "
    "stream starts. Attend to it; or, if it arrives with the first input, leave it out of .statics "
    "and push both";

constexpr std::string_view kAboutSignals =
    ". An input that is known from the start belongs in .statics; any other comes with each push";

class StatePass {
 public:
  StatePass(Model opened, int signals, std::string_view who)
      : who_(who),
        signals_(signals),
        model_(std::move(opened)),
        graph_(model_.graph),
        uses_(graph_.UseCounts()),
        clock_of_(uses_.size(), -1),
        of_source_(uses_.size()),
        renamed_(uses_.size()) {
    std::iota(renamed_.begin(), renamed_.end(), 0);
  }

  Streamed Run() && {
    for (int v = 0; v < graph_.value_count(); ++v) {
      Value& value = graph_.values[v];
      if (value.source != Value::kInput) continue;
      inputs_.resize(std::max<size_t>(inputs_.size(), value.index + 1));
      inputs_[value.index] = v;
      of_source_[v] = value.index >= signals_;
      if (!of_source_[v]) clock_of_[v] = 0;
      if (value.index > 0) value.index += Streamed::kFirstFurther - 1;
    }
    before_ = AddValue({{{0}, DType::kInt64}, Value::kInput, 1});
    after_ = AddValue({{{0}, DType::kInt64}, Value::kInput, 2});
    for (Node& node : std::exchange(graph_.nodes, {})) Add(std::move(node));

    for (const Graph::Memory& memory : graph_.memories) {
      Fail(who_, "the model gives the parameter ", model_.parameters[memory.initial].name(),
           " a new value, which a stream cannot");
    }
    const auto results = static_cast<int>(graph_.outputs.size());
    for (int i = 0; i < results; ++i) {
      graph_.outputs[i] = renamed_[graph_.outputs[i]];
      Require(clock_of_[graph_.outputs[i]] >= 0, who_, "result ", i,
              " does not depend on the input");
    }
    for (int v = 0; v < graph_.value_count(); ++v) {
      if (IsInTime(v)) graph_.values[v].type.lod = EmptyLoD(1);
    }
    graph_.outputs.insert(graph_.outputs.end(), next_state_.begin(), next_state_.end());
    graph_.Renumber();
    layout_->shared_count = memories_ + std::ssize(shared_pasts_);
    Graph sources = Sources();
    return {std::make_unique<ModelRunner>(std::move(model_)),
            layout_,
            std::move(clock_of_),
            {inputs_.begin(), inputs_.begin() + signals_},
            {inputs_.begin() + signals_, inputs_.end()},
            results,
            std::move(sources),
            std::move(of_source_)};
  }

 private:
  Graph Sources() const {
    if (std::ssize(inputs_) == signals_) return {};
    Graph sources = {.values = graph_.values};
    std::vector<bool> known(graph_.values.size());
    for (int v = 0; v < graph_.value_count(); ++v) {
      const Value::Kind source = graph_.values[v].source;
      known[v] = source == Value::kInput ? of_source_[v] : source != Value::kComputed;
    }
    for (const Node& node : graph_.nodes) {
      const bool is_known = std::ranges::all_of(node.inputs, [&](int v) { return known[v]; });
      for (const int output : node.outputs) known[output] = is_known;
      if (is_known) sources.nodes.push_back(node);
      // Keys are drawn here, all of them, so that they come in the order of a whole call.
      if (is_known && node.op.traits().draws) sources.outputs.push_back(node.outputs[0]);
      for (const int input : node.inputs) {
        if (!is_known && of_source_[input]) sources.outputs.push_back(input);
      }
    }
    return Prune(std::move(sources));
  }

  int AddValue(Value value, int clock = -1) {
    of_source_.push_back(false);
    clock_of_.push_back(clock);
    return graph_.AddValue(std::move(value));
  }
  TensorType RowOf(int value) const {
    return {graph_.values[value].type.shape, graph_.values[value].type.dtype};
  }
  bool IsInTime(int value) const { return clock_of_[value] >= 0; }

  void Add(Node node) {
    for (int& input : node.inputs) input = renamed_[input];
    const OpTraits& traits = node.op.traits();
    const auto in_time = [&](int input) { return IsInTime(input); };
    if (std::ranges::none_of(node.inputs, in_time)) return AddOutOfTime(std::move(node));
    // Every value in time has the sequences of its clock, whatever LoD the model gives it.
    if (traits.passes_on && traits.linear && std::ranges::all_of(node.inputs, in_time)) {
      renamed_[node.outputs[0]] = node.inputs[0];
      return;
    }
    const int clock = Align(node);
    if (const auto* recurrence = node.op.As<RecurrenceOp>())
      return AddRecurrence(*recurrence, node, clock);
    if (node.op.def().in_time != nullptr) return AddWindow(std::move(node), clock);
    const bool has_its_rows = traits.passes_on && !traits.linear && IsInTime(node.inputs[0]);
    if (!node.rowwise && !has_its_rows && !traits.names_rows) Refuse(who_, node.op, kNeedsAll);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (of_source_[node.inputs[i]] && node.lined_up.Has(i))
        node.inputs[i] = Repeated(node, node.inputs[i], clock);
    }
    for (const int output : node.outputs) clock_of_[output] = clock;
    graph_.nodes.push_back(std::move(node));
  }

  // A static's row for each stream, as often as `reader` has rows.
  int Repeated(const Node& reader, int value, int clock) {
    if (graph_.values[value].type.lod.levels() > 0) Refuse(who_, reader.op, kMeetsStatic);
    const int like = *std::ranges::find_if(reader.inputs, [&](int v) { return IsInTime(v); });
    const int repeated = AddValue({RowOf(value)});
    AddWindow({.op = SequenceExpandAsOp(),
               .inputs = {value, like},
               .outputs = {repeated},
               .rowwise = false,
               .lined_up = {0, 1},
               .dtype = RowOf(value).dtype},
              clock);
    return repeated;
  }

  void AddOutOfTime(Node node) {
    if (std::ranges::any_of(node.inputs, [&](int input) { return of_source_[input]; })) {
      for (const int output : node.outputs) of_source_[output] = true;
    } else {
      // Its readers are planned for the sizes of its results, where an unknown one shows as 0.
      node.tried_sizes.clear();
      for (int i = 0; i < node.results; ++i)
        node.tried_sizes.push_back(RowOf(node.outputs[i]).shape);
    }
    graph_.nodes.push_back(std::move(node));
  }

  // Puts all the node's inputs on a clock that is ahead of none of theirs, and returns that.
  int Align(Node& node) {
    Clocks& clocks = layout_->clocks;
    const auto lead = [&](int clock, int other) {
      const std::optional<int64_t> rows = clock == other ? 0 : clocks.Lead(clock, other);
      if (rows) return *rows;
      Refuse(who_, node.op,
             "its operands have sequences of different lengths; give their branches the same "
             "stride, and padding that keeps the length");
    };
    int latest = -1;
    for (const int input : node.inputs) {
      const int own = clock_of_[input];
      if (latest < 0 || (own >= 0 && clocks[own].latency > clocks[latest].latency)) latest = own;
    }
    // Rows that come in bursts may be late on the whole, and still be early at times.
    int64_t early = 0;
    for (const int input : node.inputs)
      early = IsInTime(input) ? std::max(early, lead(latest, clock_of_[input])) : early;
    latest = clocks.After(latest, {}, 1 + early, who_);
    for (int& input : node.inputs) {
      if (!IsInTime(input) || clock_of_[input] == latest) continue;
      layout_->meetings.push_back({std::string(node.op.name()), clock_of_[input], latest});
      input = Delayed(input, latest, lead(clock_of_[input], latest));
    }
    return latest;
  }

  int Delayed(int value, int clock, int64_t rows) {
    const int delayed = AddValue({graph_.values[value].type}, clock);
    original_[delayed] = delays_.try_emplace({OriginalOf(value), clock}, delayed).first->second;
    Node node = {.inputs = {value, before_, after_},
                 .outputs = {delayed},
                 .rowwise = false,
                 .dtype = RowOf(value).dtype};
    WindowOp delay = {CopyOp(), {.current = {0}}, layout_, clock_of_[value], clock};
    delay.pasts = {AddPast(node, value, {.row = RowOf(value), .rows = rows, .reader = clock})};
    node.op = Op::Of(std::move(delay));
    graph_.nodes.push_back(std::move(node));
    return delayed;
  }

  // The first value that is the same delay of the same value.
  int OriginalOf(int value) const {
    return original_.contains(value) ? original_.at(value) : value;
  }

  // Adds a tensor to the state, and returns the input for it.
  int AddKept(Kept kept, int next) {
    const Shape& row = kept.row.shape;
    const TensorType type = {
        kept.is_memory ? row : row.Inserting(1, std::max<int64_t>(kept.rows, 0)), kept.row.dtype};
    if (kept.is_memory) kept.name = kept.shared_name = Text("memory.", memories_++);
    graph_.values[next].type = type;
    next_state_.push_back(next);
    layout_->kept.push_back(std::move(kept));
    const int further = static_cast<int>(inputs_.size()) - 1;
    return AddValue({type, Value::kInput, Streamed::kFirstFurther + further + LastKept()});
  }
  int LastKept() const { return static_cast<int>(layout_->kept.size()) - 1; }

  // The same as a further operand and output of `node`. Returns its place in the layout.
  int AddToNode(Node& node, Kept kept) {
    node.outputs.push_back(AddValue({}));
    node.inputs.push_back(AddKept(std::move(kept), node.outputs.back()));
    return LastKept();
  }

  // Each reader has a past of its own, so that the state is the same with dropout and without.
  int AddPast(Node& node, int value, Kept past) {
    const std::tuple key(OriginalOf(value), past.rows, past.tail, past.fill);
    past.clock = clock_of_[value];
    past.name = Text("past.", std::ssize(layout_->kept) - memories_);
    past.shared_name =
        Text("past.", shared_pasts_.try_emplace(key, shared_pasts_.size()).first->second);
    return AddToNode(node, std::move(past));
  }

  Reach ReachOf(const Node& node) const {
    std::vector<Shape> shapes(node.inputs.size());
    std::ranges::transform(node.inputs, shapes.begin(), [&](int v) { return RowOf(v).shape; });
    const Reach reach = node.op.def().in_time(node.op.attributes(), shapes);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (reach.whole.Has(i) && IsInTime(node.inputs[i]))
        Refuse(who_, node.op, Text(reach.advice, signals_ > 1 ? kAboutSignals : ""));
    }
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (reach.whole.Has(i) || IsInTime(node.inputs[i]) == node.lined_up.Has(i)) continue;
      Refuse(who_, node.op,
             "the operands that have sequences must follow the input's, and its weights must not");
    }
    for (const int64_t size : {reach.start, reach.span, reach.stride, reach.extra, reach.ahead,
                               reach.spread, reach.warm_up, reach.last}) {
      if (size < -kFarthest || size > kFarthest) Refuse(who_, node.op, "it reaches too far");
    }
    return reach;
  }

  void AddWindow(Node node, int clock) {
    const absl::InlinedVector<int, 4> operands = node.inputs;
    const Reach reach = ReachOf(node);
    const bool all = reach.span == Reach::kAll;
    const int64_t end = all ? 1 : reach.start + reach.span;
    // A result waits for the rows that it reads, and until it is sure not to be cut off at the end.
    const int64_t sure = layout_->clocks[clock].spare * reach.spread + reach.extra;
    int64_t need = std::max(end + reach.ahead, 1 - sure);
    if (reach.warm_up == 0) need = std::max<int64_t>(need, 1);
    WindowOp window = {
        node.op,     reach, layout_, clock, layout_->clocks.After(clock, reach, need, who_),
        node.results};
    const auto in_rows = [&](int64_t places) {
      return std::max<int64_t>(CeilingOf(places, reach.spread), 0);
    };
    node.view_offset = -1;
    node.outputs.resize(node.results);
    for (const int output : node.outputs) clock_of_[output] = window.to;
    node.inputs.insert(node.inputs.end(), {before_, after_});
    for (int i = 0; i < std::ssize(operands); ++i) {
      Kept past = {.row = RowOf(operands[i]), .rows = in_rows(need - 1), .reader = window.to};
      if (!reach.current.Has(i)) {
        past.rows =
            all ? Reach::kAll
                : std::max({in_rows(need - 1 - reach.start), reach.warm_up - 1, reach.last});
        past.tail = in_rows(reach.extra - 1 + end);
        past.fill = reach.fill;
      }
      past.shares = past.holds_all() && node.op.def().slide_branches[0] != nullptr;
      int& place = window.pasts.emplace_back(IsInTime(operands[i]) ? WindowOp::kNewRows
                                             : reach.whole.Has(i)  ? WindowOp::kWhole
                                                                   : WindowOp::kWeight);
      if (IsInTime(operands[i]) && (past.rows != 0 || window.to != clock))
        place = AddPast(node, operands[i], past);
    }
    if (reach.feeds_back) {
      window.memory = AddToNode(node, {.row = RowOf(node.outputs[0]),
                                       .is_memory = true,
                                       .clock = window.to,
                                       .reader = window.to});
    }
    node.op = Op::Of(std::move(window));
    graph_.nodes.push_back(std::move(node));
  }

  void AddRecurrence(const RecurrenceOp& op, Node node, int clock) {
    const auto require = [&](bool condition, std::string_view why) {
      if (!condition) Refuse(who_, node.op, why);
    };
    require(
        !op.options.reverse,
        "a reversed recurrence, as in a bidirectional layer, starts from the sequence's end. Use "
        "a forward one, after a Convolution that looks a few frames ahead");
    const Graph& step = op.body.executable()->graph();
    for (const Value& value : step.values) {
      const int first = value.source == Value::kCaptured ? 1 + op.body.argument_count() : 1;
      if (value.source == Value::kInput) {
        require(IsInTime(node.inputs[first + value.index]),
                "an input of its step does not follow the sequences of the model's input");
      } else if (value.source == Value::kStatic || value.source == Value::kCaptured) {
        require(
            !IsInTime(node.inputs[first + value.index]),
            "its step reads a whole sequence. Use Attention with .causal = true outside the step");
      }
    }
    require(IsInTime(node.inputs[0]), "it does not run over the sequences of the input");
    for (size_t i = 0; i < step.outputs.size(); ++i) clock_of_[node.outputs[i]] = clock;

    std::vector<int> memories;
    for (const auto& [row, initial, next] : step.memories) {
      const TensorType type = WithBands(row, op.bands);
      const int final = node.outputs[step.outputs.size() + memories.size()];
      require(uses_[final] == 0,
              "the model uses a final memory, which is known only at the sequence's end. Use the "
              "output instead, whose last row is the same");
      const int start = initial >= 0 ? node.inputs[1 + initial] : -1;
      require(start < 0 || of_source_[start] || (!IsInTime(start) && RowOf(start).shape[0] == 1),
              "a memory must start from a single row, which all streams share, or from a further "
              "input");
      memories.push_back(AddKept({.row = type,
                                  .is_memory = true,
                                  .reader = clock,
                                  .start = start,
                                  .starts_from_static = start >= 0 && of_source_[start]},
                                 final));
      if (start < 0) continue;
      const int given = std::exchange(memories.back(), AddValue({type}));
      graph_.nodes.push_back({StartOp(), {given, before_, start}, {memories.back()}, false});
    }
    node.inputs.insert(node.inputs.begin() + 1 + op.body.argument_count(), memories.begin(),
                       memories.end());
    node.op = Op::Of(RecurrenceOp{op.body.FromGivenMemories(op.bands), op.options, op.bands});
    graph_.nodes.push_back(std::move(node));
  }

  const std::string_view who_;
  const int signals_;
  Model model_;
  Graph& graph_;
  const std::vector<int> uses_;
  const std::shared_ptr<Layout> layout_ = std::make_shared<Layout>();
  std::vector<int> clock_of_;
  std::vector<bool> of_source_;
  std::vector<int> renamed_;  // By value: the one that stands for it.
  std::vector<int> inputs_;   // The values of the model's.
  int before_ = -1;
  int after_ = -1;
  std::vector<int> next_state_;
  int64_t memories_ = 0;
  // For `Kept::shared_name`: the delays by value and clock, and the pasts by what they hold.
  std::map<std::pair<int, int>, int> delays_;
  std::map<int, int> original_;
  std::map<std::tuple<int, int64_t, int64_t, double>, size_t> shared_pasts_;
};

}  // namespace

void Refuse(std::string_view who, const Op& op, std::string_view why) {
  Fail(who, op.name(), " cannot stream: ", why);
}

void Streamed::CheckSignals(absl::Span<const Tensor> given, std::string_view who) const {
  Require(given.size() == signals.size(), who, "the model takes ", signals.size(),
          " inputs with each push, but was given ", given.size(), kAboutSignals);
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor& x = given[i];
    const std::string name = given.size() == 1 ? "the input" : Text("input ", i);
    Require(x.defined(), who, name, " is an undefined tensor");
    Require(x.rank() > 0 && HasRowsOf(x, 1, frames(i)) && x.lod().levels() == 1, who, name,
            " must be ", TensorSpec{frames(i).dtype, frames(i).shape.With(0, -1), 1},
            ", but it is ", TensorSpec{x.dtype(), x.shape(), x.lod().levels()});
    Require(i == 0 || LoDOf(x) == LoDOf(given[0]), who, "the inputs arrive together, but ", name,
            " has the lengths ", LoDOf(x), " and input 0 ", LoDOf(given[0]));
  }
}

Streamed MakeStateExplicit(const Model& model, int signals, bool training, std::string_view who) {
  return StatePass(Open(model, training), signals, who).Run();
}

void CheckStatics(const Function& function, absl::Span<const Tensor> statics, int64_t sources,
                  std::string_view unit, std::string_view who) {
  const auto inputs = absl::MakeConstSpan(Compiled::Of(function, who).inputs).last(statics.size());
  for (size_t i = 0; i < statics.size(); ++i) {
    RequireFits(statics[i], inputs[i], Text("statics[", i, "]"), who);
    if (statics[i].rank() == 0) continue;
    const int64_t items = ItemCount(Access::Type(statics[i]));
    Require(items == sources, who, "statics[", i, "] has ", items,
            inputs[i].levels > 0 ? " sequences" : " rows", ", but needs one for each ", unit,
            ", of which there are ", sources);
  }
}

std::shared_ptr<const Streamed> StreamedOf(const Function& function, size_t statics, bool training,
                                           std::string_view who) {
  const Compiled& compiled = Compiled::Of(function, who);
  const std::vector<TensorSpec>& inputs = compiled.inputs;
  Require(!inputs.empty(), who, "the function has no input");
  Require(inputs[0].levels == 1, who, "needs a function whose input has one LoD level, not ",
          inputs[0], "; give Compile an example that has sequences");
  Require(statics < inputs.size(), who, "the function has ", inputs.size(),
          inputs.size() == 1 ? " input" : " inputs", ", but was given ", statics,
          " in .statics, which cannot include the first");
  const size_t signals = inputs.size() - statics;
  for (size_t i = 1; i < signals; ++i) {
    Require(inputs[i].levels == 1, who, "input ", i, " of ", inputs.size(), " inputs is ",
            inputs[i],
            ", which cannot come with each push; give it, and all after it, in .statics");
  }
  const ModelRunner& runner =
      training && compiled.training ? *compiled.training : *compiled.inference;
  const auto suits = [&](const Streamed& known) { return known.signals.size() == signals; };
  return runner.streamed[training ? 1 : 0].Get(suits, [&] {
    Streamed streamed = MakeStateExplicit(runner.model(), static_cast<int>(signals), training, who);
    streamed.identity.emplace("function", compiled.inference->model().graph, Frame());
    return streamed;
  });
}

}  // namespace lode::internal
