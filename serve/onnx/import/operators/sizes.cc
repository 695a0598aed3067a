// Arithmetic on shapes that hold the length of a sequence.
//
// Each entry gets a number in a list. An operator that only moves entries then runs on those
// numbers as on any constant, and so does broadcasting.
#include <algorithm>
#include <map>

#include "lode/framework/allowance.h"
#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

using Formula = Size (*)(const Size&, const Size&);

const std::map<std::string_view, Formula>& Formulas() {
  static const std::map<std::string_view, Formula> kAll = {
      {"Add", [](const Size& a, const Size& b) { return a + b; }},
      {"Sub", [](const Size& a, const Size& b) { return a - b; }},
      {"Mul", [](const Size& a, const Size& b) { return a * b; }},
      {"Div", [](const Size& a, const Size& b) { return a / b; }},
      {"Mod", [](const Size& a, const Size& b) { return a - (a / b).Floor() * b; }},
      {"Max", [](const Size& a, const Size& b) { return Larger(a, b); }},
      {"Min", [](const Size& a, const Size& b) { return Smaller(a, b); }},
      {"Equal", [](const Size& a, const Size& b) { return Size(IsEqual(a, b) ? 1 : 0); }},
      {"LessOrEqual", [](const Size& a, const Size& b) { return Size(IsAtMost(a, b) ? 1 : 0); }},
      {"GreaterOrEqual", [](const Size& a, const Size& b) { return Size(IsAtMost(b, a) ? 1 : 0); }},
      {"Less", [](const Size& a, const Size& b) { return Size(IsAtMost(b, a) ? 0 : 1); }},
      {"Greater", [](const Size& a, const Size& b) { return Size(IsAtMost(a, b) ? 0 : 1); }},
      {"Neg", [](const Size& a, const Size& /*same*/) { return -a; }},
      {"Abs", [](const Size& a, const Size& /*same*/) { return Larger(a, -a); }},
      {"Floor", [](const Size& a, const Size& /*same*/) { return a.Floor(); }},
      {"Ceil", [](const Size& a, const Size& /*same*/) { return a.Ceiling(); }},
  };
  return kAll;
}

// Whether operand `i` of such an operator has the entries that it moves.
bool MovesOperand(std::string_view op, int i) {
  static const std::set<std::string_view> kOfFirst = {"Expand",    "Flatten",  "Gather",  "Reshape",
                                                      "Slice",     "Split",    "Squeeze", "Tile",
                                                      "Transpose", "Unsqueeze"};
  return op == "Concat" || (op == "Where" && i > 0) || (op == "ScatterND" && i != 1) ||
         (i == 0 && kOfFirst.contains(op));
}

class Entries {
 public:
  Value Add(const Sizes& sizes) {
    const int64_t first = std::ssize(all_);
    all_.insert(all_.end(), sizes.all.begin(), sizes.all.end());
    return Reshaped(Value::Of(Arange(first, std::ssize(all_))), sizes.dims);
  }
  Sizes Named(const Value& numbers, DType dtype) const {
    Sizes sizes = {{}, numbers.dims, dtype};
    Spend(ProductOf({ProductOf(numbers.dims), sizeof(Size)}), "the arithmetic on sizes");
    for (const int64_t i : numbers.Plain().ToVector<int64_t>()) sizes.all.push_back(all_.at(i));
    return sizes;
  }

 private:
  std::vector<Size> all_;
};

std::optional<Items> MovedSizes(Use u) {
  Entries entries;
  std::optional<DType> dtype;
  for (int i = 0; i < u.count(); ++i) {
    if (!MovesOperand(u.op(), i) || !u.Has(i)) continue;
    const std::optional<Sizes> sizes = SizesIn(u.Given(i));
    if (!sizes) return std::nullopt;
    if (u.As<Sizes>(i) != nullptr) dtype = sizes->dtype;
    u.operands[i] = entries.Add(*sizes);
  }
  if (!dtype || u.Find("reduction") != nullptr) return std::nullopt;
  Items results = RunOnValues(u);
  for (Item& result : results) {
    if (KnownIn(result) == nullptr) return std::nullopt;
    result = ItemOf(entries.Named(*KnownIn(result), *dtype));
  }
  return results;
}

Sizes Calculated(const Use& u, Formula formula, const Sizes& a, const Sizes& b) {
  Entries entries;
  const Value first = entries.Add(a);
  const Value second = entries.Add(b);
  Sizes result = entries.Named(Expanded(first, second.shape()), a.dtype);
  const Sizes others = entries.Named(Expanded(second, first.shape()), a.dtype);
  for (size_t i = 0; i < result.all.size(); ++i) {
    Needs(u.Int("fmod", 0) == 0 || IsAtMost(0, result.all[i]), "the remainder is negative");
    result.all[i] = formula(result.all[i], others.all[i]);
    if (a.dtype == DType::kInt64) result.all[i] = result.all[i].Truncated();
  }
  if (u.op() == "Equal" || u.op().starts_with("Less") || u.op().starts_with("Greater"))
    result.dtype = DType::kInt64;
  return result;
}

std::optional<Sizes> Computed(const Use& u) {
  std::optional<Sizes> x = SizesIn(u.Given(0));
  if (!x) return std::nullopt;
  if (u.op() == "Cast") {
    x->dtype = DTypeOf(u.Int("to"));
    for (Size& size : x->all) {
      if (u.Int("to") == onnx::TensorProto::BOOL) size = IsEqual(size, 0) ? 0 : 1;
      if (x->dtype == DType::kInt64) size = size.Truncated();
    }
    return x;
  }
  if (u.op() == "ReduceProd" && x->dims.size() == 1) {
    Size product = 1;
    for (const Size& size : x->all) product = product * size;
    return Sizes{{product}, Dims(u.Int("keepdims", 1) != 0 ? 1 : 0, 1), x->dtype};
  }
  const auto formula = Formulas().find(u.op());
  const std::optional<Sizes> other = SizesIn(u.Given(u.count() - 1));
  if (formula == Formulas().end() || !other || u.count() > 2) return std::nullopt;
  return Calculated(u, formula->second, *x, *other);
}

}  // namespace

std::optional<Items> OnSizes(const Use& u) {
  const auto is_sizes = [](const std::optional<Item>& item) {
    return item && std::holds_alternative<Sizes>(*item);
  };
  if (std::ranges::none_of(u.operands, is_sizes) || !u.Has(0)) return std::nullopt;
  if (std::optional<Items> moved = MovedSizes(u)) return moved;
  try {
    if (std::optional<Sizes> result = Computed(u)) return Items{ItemOf(*std::move(result))};
  } catch (const Error&) {
    // It has no exact form. It is then computed for each sequence, and cannot be a shape.
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace lode::internal::onnx_import
