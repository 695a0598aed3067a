#include "lode/rnn/decoding/decoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lode/ops/cast.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/softmax.h"
#include "lode/rnn/trace/step_tracer.h"

namespace lode::internal {
namespace {

// The previous tokens are the first value that the tracer makes.
constexpr int kTokens = 0;

}  // namespace

Decoder::Decoder(std::string_view name, int64_t sources, const DecoderCell& cell,
                 const DecodeOptions& options)
    : name_(name) {
  Require(sources >= 0, name, "the number of sources, ", sources, ", is negative");
  Require(options.max_length >= 0, name, "max_length ", options.max_length, " is negative");
  const LoD lod = LoD::FromLengths({std::vector<int64_t>(sources)});
  const Domain domain = {name, Domain::kOpenEnded, Carrier(lod, name)};
  Trace trace = StepTracer::Record(domain, [&](Step& step, StepTracer& tracer) {
    const Tensor logits = cell(step, tracer.Supplied({}, DType::kInt64));
    Require(logits.rank() == 2 && logits.dim(1) > 0 && LoDOf(logits).levels() == 0, name,
            "the cell must return logits [live, vocabulary], not ", logits);
    const int64_t end = options.end.value_or(0);
    Require(end >= 0 && end < logits.dim(1), name, "the end token ", end, " is out of range for ",
            logits.dim(1), " logits");
    step.Output(Cast(LogSoftmax(logits), DType::kFloat64));
  });
  plan_ = MakePlan(std::move(trace.graph), options.executor);
  Bound bound = Bind(plan_.graph, trace.arguments, trace.captured, lod);
  plan_.Replay(Stage::kConstant, bound.frame);
  plan_.Replay(Stage::kStatic, bound.frame);
  frame_ = by_source_ = std::move(bound.frame);
  frame_[kTokens] = Tensor::From<int64_t>(std::vector(sources, options.start));
  memories_ = std::move(bound.initial);
  sources_.resize(sources);
  std::iota(sources_.begin(), sources_.end(), 0);
}

View<const double> Decoder::Predict() {
  const Graph& graph = plan_.graph;
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source == Value::kPrevious) frame_[v] = memories_[graph.values[v].index];
  }
  for (const Node& node : graph.nodes) {
    if (plan_.StageOf(node) > Stage::kStatic) Replay(node, frame_);
  }
  log_probabilities_ = frame_[graph.outputs.back()];
  const auto all = Operand::Of(log_probabilities_).view<const double>();
  const double* nan =
      std::find_if(all.data, all.data + all.size(), [](double x) { return std::isnan(x); });
  if (nan != all.data + all.size()) {
    Fail(name_, "the cell's logits for source ", sources_[(nan - all.data) / all.cols],
         " hold a NaN, or allow no token");
  }
  return all;
}

void Decoder::Continue(const std::vector<int64_t>& parents, const std::vector<int64_t>& tokens) {
  const Graph& graph = plan_.graph;
  for (size_t m = 0; m < memories_.size(); ++m)
    memories_[m] = TakeRows(frame_[graph.memories[m].next], parents);
  frame_[kTokens] = Tensor::From<int64_t>(tokens);
  std::vector<int64_t> sources(parents.size());
  std::ranges::transform(parents, sources.begin(),
                         [&](int64_t parent) { return sources_[parent]; });
  if (sources == sources_) return;
  sources_ = std::move(sources);
  // Only the statics that a step reads are laid out again.
  std::vector<int> read = graph.outputs;
  for (const Graph::Memory& memory : graph.memories) read.push_back(memory.next);
  for (const Node& node : graph.nodes) {
    if (plan_.StageOf(node) > Stage::kStatic)
      read.insert(read.end(), node.inputs.begin(), node.inputs.end());
  }
  for (int v = 0; v < graph.value_count(); ++v) {
    if (plan_.stages[v] == Stage::kStatic && std::ranges::count(read, v) > 0)
      frame_[v] = TakeItems(by_source_[v], 0, sources_);
  }
}

}  // namespace lode::internal
