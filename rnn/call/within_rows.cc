// `WithinRows` is a step with no memory, whose tensors have a sequence for each live row.
#include "lode/rnn/within_rows.h"

#include <string_view>
#include <vector>

#include "lode/autograd/wrapping_tracer.h"
#include "lode/graph/kernel_tracer.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence/reshape.h"
#include "lode/rnn/dynamic_rnn.h"
#include "lode/rnn/trace/one_row.h"

namespace lode {
namespace {

using internal::Access;
using internal::LoDOf;

constexpr std::string_view kWithinRows = "WithinRows";

// The length of the innermost sequences of a step tensor.
int64_t HeightOf(const Tensor& y) {
  const internal::Origin& origin = Access::OriginOf(y);
  const internal::Tracer& tracer = internal::Tracer::Of(origin, kWithinRows);
  if (const auto* wrapping = dynamic_cast<const internal::WrappingTracer*>(&tracer))
    return HeightOf(wrapping->Wrapped(origin.slot));
  const internal::Graph& step = dynamic_cast<const internal::KernelTracer&>(tracer).graph();
  const std::vector<int64_t> lengths = TypesForOneRow(step)[origin.slot].lod.Lengths(-1);
  return lengths.empty() ? 0 : lengths[0];
}

// A refusal may speak of a step, which the user has not written.
Tensor OnSequences(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  try {
    return function(internal::RowsAsSequences(x));
  } catch (const Error& error) {
    internal::Fail(
        kWithinRows,
        "its function is traced as a step is, with a sequence for each row: ", error.what());
  }
}

Tensor InThisStep(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  const Tensor y = OnSequences(x, function);
  const int added = LoDOf(y).levels() - LoDOf(x).levels();
  internal::Require(Access::IsSymbol(y) && (added == 0 || added == 1), kWithinRows,
                    "the function must return a sequence, or a row, for each that it is given");
  return added == 0 ? y : internal::SequencesAsRows(y, HeightOf(y));
}

}  // namespace

Tensor WithinRows(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  internal::Require(x.defined() && x.rank() >= 2, kWithinRows, "x is ", internal::ShapeOf(x),
                    ", but must be [N, height, ...]");
  if (internal::InStep(x)) return InThisStep(x, function);
  if (LoDOf(x).levels() == 0)
    return WithinRows(internal::RowsAsSequences(Unsqueeze(x, 1)), function).WithLoD({});
  const auto each_row = [&](Step& step) { step.Output(InThisStep(step.Input(x), function)); };
  return DynamicRnn(x.lod(), each_row).outputs[0];
}

}  // namespace lode
