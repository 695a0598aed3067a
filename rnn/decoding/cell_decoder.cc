#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "lode/graph/run/loop.h"
#include "lode/ops/cast.h"
#include "lode/ops/index/take.h"
#include "lode/ops/sequence/item_keys.h"
#include "lode/ops/softmax.h"
#include "lode/rnn/decoding/decoder.h"
#include "lode/rnn/run/bind.h"
#include "lode/rnn/run/stepwise.h"
#include "lode/rnn/trace/step_tracer.h"

namespace lode::internal {
namespace {

// The previous tokens are the first value that the tracer makes.
constexpr int kTokens = 0;

// A step is a loop of one wave, which is run again for as long as the sources stay the same.
class OfCell final : public Decoder {
 public:
  OfCell(Trace trace, const LoD& lod, const DecodeOptions& options) {
    Plan plan = PlanFor(options.executor, Prune(std::move(trace.graph)));
    Bound bound = Bind(plan.graph, trace.arguments, trace.captured, lod);
    plan.Replay(Stage::kConstant, bound.frame);
    plan.Replay(Stage::kStatic, bound.frame);
    Unhoist(plan);
    for (int v = kTokens + 1; v < plan.graph.value_count(); ++v) {
      const Value& value = plan.graph.values[v];
      if (value.source == Value::kInput && value.index < 0) names_.push_back(v);
    }
    executable_ = std::make_shared<const Executable>(std::move(plan));
    by_source_ = std::move(bound.frame);
    sources_.resize(lod.sequences(0));
    std::iota(sources_.begin(), sources_.end(), 0);
    states_ = std::move(bound.initial);
    Prepare(std::vector(sources_.size(), options.start));
  }

  View<const double> Predict() override {
    NameRows();
    loop_->Forward();
    return Operand::Of(frame_[executable_->graph().outputs[0]]).view<const double>();
  }

  void Continue(absl::Span<const int64_t> sources, absl::Span<const int64_t> parents,
                absl::Span<const int64_t> tokens) override {
    if (sources != absl::MakeConstSpan(sources_)) {
      sources_.assign(sources.begin(), sources.end());
      for (Tensor& state : states_) state = TakeRows(state, parents);
      return Prepare(tokens);
    }
    std::ranges::copy(tokens, Access::Data<int64_t>(frame_[kTokens]));
    if (std::ranges::adjacent_find(parents, std::greater_equal()) == parents.end()) return;
    for (const Tensor& state : states_)
      CopyOperand(Operand::Of(TakeRows(state, parents)), Operand::Of(state));
  }

 private:
  // A source's first hypothesis draws what its sequence would under `DynamicRnn`.
  void NameRows() {
    for (const int v : names_) {
      for (int64_t i = 0, rank = 0; i < std::ssize(sources_); ++i) {
        rank = i > 0 && sources_[i] == sources_[i - 1] ? rank + 1 : 0;
        Access::Data<int64_t>(frame_[v])[i] =
            static_cast<int64_t>(ItemNames(sources_[i]).Bits(steps_) + rank);
      }
    }
    ++steps_;
  }

  void Prepare(absl::Span<const int64_t> tokens) {
    const Plan& plan = executable_->plan();
    frame_ = by_source_;
    for (const int v : plan.StaticsInUse()) frame_[v] = TakeItems(by_source_[v], 0, sources_);
    for (const int v : names_) frame_[v] = Tensor::Zeros({std::ssize(tokens)}, DType::kInt64);
    frame_[kTokens] = Tensor::From<int64_t>(tokens);
    loop_.emplace(executable_, std::make_shared<const Waves>(Waves::OfOne(std::ssize(tokens))),
                  frame_, states_, nullptr);
    loop_->Distribute(loop_->Results(), frame_, states_);
  }

  std::shared_ptr<const Executable> executable_;
  Frame by_source_;
  Frame frame_;
  std::vector<int> names_;  // The values that name rows for random ops.
  int64_t steps_ = 0;
  std::vector<int64_t> sources_;
  std::vector<Tensor> states_;  // The loop's own.
  std::optional<Loop> loop_;
};

}  // namespace

std::unique_ptr<Decoder> CellDecoder(std::string_view who, int64_t sources, const DecoderCell& cell,
                                     const DecodeOptions& options) {
  Require(sources >= 0, who, "the number of sources, ", sources, ", is negative");
  Require(options.statics.empty(), who,
          "a cell has no further inputs; it captures what it needs, with step.Static or "
          "step.StaticSequence");
  const LoD lod = LoD::FromLengths({std::vector<int64_t>(sources)});
  const Domain domain = {who, Domain::kOpenEnded, Carrier(lod, who)};
  Trace trace = StepTracer::Record(domain, [&](Step& step, StepTracer& tracer) {
    const Tensor logits = cell(step, tracer.Supplied({}, DType::kInt64));
    Require(logits.rank() == 2 && logits.dim(1) > 0 && LoDOf(logits).levels() == 0, who,
            "the cell must return logits [live, vocabulary], not ", logits);
    CheckEnd(who, options, logits.dim(1));
    step.Output(Cast(LogSoftmax(logits), DType::kFloat64));
  });
  RequireValues(trace.arguments, who);
  RequireValues(trace.captured, who);
  trace.graph.outputs = {trace.graph.outputs.back()};
  return std::make_unique<OfCell>(std::move(trace), lod, options);
}

}  // namespace lode::internal
