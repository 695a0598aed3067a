#include "lode/autograd/result_types.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "lode/autograd/trials.h"
#include "lode/framework/allowance.h"
#include "lode/framework/tracer.h"

namespace lode::internal {
namespace {

bool HasUnknownSize(const Tensor& tensor) { return Access::OriginOf(tensor).open_axes != 0; }

// Follows the types through the ops that another is made of, and keeps nothing else.
class TypeTracer final : public Tracer {
 public:
  explicit TypeTracer(Tracer* model) : Tracer(kModel), model_(model) {}

  // All that it has found, but for the types.
  const ResultTypes& found() const { return found_; }

  Tensor Add(const SymbolType& type) {
    types_.push_back(type);
    return type.AsSymbol(id(), static_cast<int>(types_.size()) - 1);
  }

  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override {
    std::optional<ResultTypes> own = DeclaredTypes(op, inputs);
    if (!own) own = ResultTypes{.types = TryOut(op, inputs), .tried = true};
    found_.pins |= own->pins;
    found_.tried |= own->tried;
    Tensors symbols;
    for (const SymbolType& type : own->types) symbols.push_back(Add(type));
    return symbols;
  }

  Tensor Symbol(const Origin& origin) const override {
    return types_[origin.slot].AsSymbol(id(), origin.slot);
  }
  Tensor Keys(const Origin& /*symbol*/, bool /*per_sequence*/) override { return {}; }
  bool Training() override { return model_ != nullptr && model_->Training(); }

 private:
  Tracer* model_;
  std::vector<SymbolType> types_;  // By slot.
  ResultTypes found_;
};

// Whether `verdict` has the types for every batch. A rule that does not allow unknown sizes has
// seen 0 for each. That does no harm to a row-wise op's rows, since its kernels take any range.
bool HoldsForAnyBatch(const Op& op, absl::Span<const Tensor> operands, const Verdict& verdict) {
  if (verdict.allows_unknown) return !verdict.symbols.empty();
  if (op.def().expand != nullptr) return false;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (!HasUnknownSize(operands[i])) continue;
    const bool by_row = verdict.kind == Verdict::kRowwise && verdict.lined_up.Has(i);
    if (!by_row || HasUnknownWidth(operands[i]) || op.def().compose != nullptr) return false;
  }
  return true;
}

// A symbol takes no memory, but a file must not name a tensor that no call could afford.
void SpendOnResults(const SymbolTypes& types) {
  for (const SymbolType& symbol : types) {
    const Shape& shape = symbol.type.shape;
    CheckedElements(shape);
    uint64_t bytes = SizeOf(symbol.type.dtype);
    for (const int64_t size : shape) bytes *= std::max<int64_t>(size, 1);
    Spend(bytes, "a result of the shape ", shape);
  }
}

}  // namespace

std::optional<ResultTypes> FollowTypes(std::string_view who, TensorCode code,
                                       absl::Span<const Tensor> operands) {
  Tracer* model = Tracer::Current(Tracer::kModel);
  const Tracer::Hide hide;
  const TypesOnly scope;
  TypeTracer tracer(model);
  Tensors symbols(operands.begin(), operands.end());
  for (Tensor& symbol : symbols) {
    if (!Access::IsTraced(symbol)) continue;
    SymbolType type = SymbolType::Of(symbol);
    if (Access::IsSymbol(symbol)) type.Forget(0);
    symbol = tracer.Add(type);
  }
  try {
    const Tensors results = code(symbols);
    ResultTypes found = tracer.found();
    for (const Tensor& result : results) {
      Require(result.defined(), who, "a result is an undefined tensor");
      found.types.push_back(SymbolType::Of(result));
    }
    return found;
  } catch (const NotKnown&) {
    return std::nullopt;
  }
}

std::optional<ResultTypes> DeclaredTypes(const Op& op, absl::Span<const Tensor> operands) {
  const OpDef& def = op.def();
  const auto follow = [&](auto* member) {
    const auto code = [&](absl::Span<const Tensor> inputs) {
      return member(op.attributes(), inputs);
    };
    return FollowTypes(op.name(), code, operands);
  };
  if (def.infer == nullptr) return follow(def.compose);

  Verdict verdict = {.for_tracer = true};
  try {
    op.Infer(operands, verdict);
  } catch (const NotKnown&) {
    return std::nullopt;
  } catch (const Error&) {
    if (verdict.allows_unknown || std::ranges::none_of(operands, HasUnknownSize)) throw;
    return std::nullopt;
  }
  if (!HoldsForAnyBatch(op, operands, verdict)) return std::nullopt;
  if (verdict.view_offset < 0 && !def.traits.passes_on) SpendOnResults(verdict.symbols);

  // An op that only rearranges leaves its rows to `Expand`, which constant lengths can settle.
  const bool settles = def.expand != nullptr && def.traits.linear &&
                       verdict.symbols[0].open_axes != 0 &&
                       std::ranges::none_of(operands, HasUnknownSize);
  if (settles) {
    if (std::optional<ResultTypes> exact = follow(def.expand)) return exact;
  }
  return ResultTypes{std::move(verdict.symbols), verdict.pins};
}

void CompleteInStep(const Op& op, absl::Span<const Tensor> operands, Verdict& verdict) {
  const bool expands = op.def().expand != nullptr;
  const bool open = std::ranges::any_of(operands, HasUnknownSize);
  if (!expands && (!open || verdict.allows_unknown)) return;

  SymbolTypes types;
  if (verdict.allows_unknown) {
    Verdict declared = {.for_tracer = true};
    op.Infer(operands, declared);
    types = std::move(declared.symbols);
  }
  if (types.empty()) types = open ? TryOut(op, operands) : TryOnEmptyBatch(op, operands);
  verdict.outputs.clear();
  for (SymbolType& symbol : types) verdict.outputs.push_back(std::move(symbol.type));
  if (expands) verdict.results = static_cast<int>(types.size());
}

}  // namespace lode::internal
