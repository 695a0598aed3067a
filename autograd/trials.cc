#include "lode/autograd/trials.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/recording.h"
#include "lode/framework/allowance.h"
#include "lode/framework/tracer.h"

namespace lode::internal {
namespace {

struct Trial {
  int64_t sequences;
  int64_t length;
  double value;  // Of every element.
  // Whether a tensor with no LoD is [sequences, length, ...], or has the rows on each unknown axis.
  bool padded = false;
};

constexpr std::array<Trial, 5> kTrials = {
    {{0, 1, 0}, {1, 1, 0}, {3, 1, 1}, {2, 67, 0}, {2, 67, 2, true}}};

bool HasUnknownRows(const Tensor& tensor) {
  return Access::IsSymbol(tensor) || Access::OriginOf(tensor).open_axes % 2 == 1;
}

Tensor StandInFor(const Tensor& operand, const Trial& trial) {
  if (!Access::IsTraced(operand)) return operand;
  const int64_t rows = trial.sequences * trial.length;
  Shape shape = SizesOf(operand);
  LoD lod = LoDOf(operand);
  for (int axis = 1; axis < shape.rank(); ++axis) {
    if (shape[axis] == kUnknownSize) shape = shape.With(axis, trial.padded ? trial.length : rows);
  }
  if (HasUnknownRows(operand)) {
    std::vector<std::vector<int64_t>> lengths(lod.levels(),
                                              std::vector<int64_t>(trial.sequences, 1));
    if (!lengths.empty()) std::ranges::fill(lengths.back(), trial.length);
    lod = LoD::FromLengths(lengths);
    shape = shape.With(0, trial.padded && lengths.empty() ? trial.sequences : rows);
  }
  return Tensor::Full(shape, trial.value, operand.dtype()).WithLoD(lod);
}

SymbolTypes RunTrial(const Op& op, absl::Span<const Tensor> operands, const Trial& trial) {
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  const TypesOnly scope;
  const Refund refund;
  Tensors stand_ins;
  for (const Tensor& operand : operands) stand_ins.push_back(StandInFor(operand, trial));
  SymbolTypes types;
  if (op.def().expand == nullptr && op.def().compose == nullptr) {
    Verdict verdict;
    op.Infer(stand_ins, verdict);
    for (TensorType& type : verdict.outputs) types.push_back({std::move(type)});
  } else {
    for (const Tensor& result : Rerun(op, stand_ins)) {
      Require(result.defined(), op.name(), "a result is an undefined tensor");
      types.push_back({Access::Type(result)});
    }
  }
  for (const SymbolType& symbol : types) CheckedElements(symbol.type.shape);
  return types;
}

// Forgets each size of `known` in which `other` differs.
void KeepWhatAgrees(std::string_view op, SymbolType& known, const TensorType& other) {
  const TensorType& type = known.type;
  Require(other.shape.rank() == type.shape.rank() && other.dtype == type.dtype &&
              other.lod.levels() == type.lod.levels(),
          op, "cannot be compiled here, since the form of its result depends on the batch");
  if (other.lod != type.lod) known.Forget(0);
  for (int axis = 0; axis < other.shape.rank(); ++axis) {
    if (other.shape[axis] != type.shape[axis]) known.Forget(axis);
  }
}

}  // namespace

SymbolTypes TryOut(const Op& op, absl::Span<const Tensor> operands) {
  std::vector<SymbolTypes> passed;
  std::string fault;
  for (const Trial& trial : kTrials) {
    try {
      passed.push_back(RunTrial(op, operands, trial));
    } catch (const Error& error) {
      fault = error.what();
    }
  }
  if (passed.empty()) throw NotKnown(fault);

  // An op that is composed anew may not give the outputs that only its gradient kernel read.
  SymbolTypes types = std::ranges::min(passed, {}, &SymbolTypes::size);
  const bool open = std::ranges::any_of(operands, HasUnknownRows);
  for (size_t i = 0; i < types.size(); ++i) {
    for (const SymbolTypes& other : passed) KeepWhatAgrees(op.name(), types[i], other[i].type);
    const TensorType& type = types[i].type;
    for (int axis = 0; open && axis < type.shape.rank(); ++axis) {
      const bool counts_rows = axis == 0 && (type.lod.levels() > 0 || passed.size() == 1);
      if (counts_rows || type.shape[axis] == 0) types[i].Forget(axis);
    }
  }
  return types;
}

SymbolTypes TryOnEmptyBatch(const Op& op, absl::Span<const Tensor> operands) {
  return RunTrial(op, operands, kTrials[0]);
}

void RequireAsTried(const Op& op, absl::Span<const Shape> sizes, absl::Span<const Tensor> results) {
  for (size_t i = 0; i < std::min(sizes.size(), results.size()); ++i) {
    if (Access::IsSymbol(results[i])) continue;
    const Shape real = SizesOf(results[i]);
    Require(SizesAgree(real, sizes[i]), op.name(), "result ", i, " is ", real,
            ", but it was compiled as ", sizes[i],
            "; a size that values or lengths decide cannot stream, and an op of your own must "
            "declare it with AllowUnknown");
  }
}

}  // namespace lode::internal
