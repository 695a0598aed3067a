#include "lode/autograd/finite.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

namespace lode::internal {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

struct Finding {
  double value;
  int64_t row;
};

template <class Test>
std::optional<Finding> Find(const Operand& operand, const Test& test) {
  if (operand.data == nullptr || !IsFloat(operand.type->dtype)) return std::nullopt;
  return WithFloat(operand.type->dtype, [&]<class T>() -> std::optional<Finding> {
    const View<const T> view = operand.view<const T>();
    const T* found = std::find_if(view.data, view.data + view.size(), test);
    if (found == view.data + view.size()) return std::nullopt;
    return Finding{*found, (found - view.data) / view.cols};
  });
}

bool NotFinite(double value) { return !std::isfinite(value); }

std::string Name(double value) { return std::isnan(value) ? "NaN" : "an infinity"; }

// Where a row is; -1 stands for a tensor that all rows share.
std::string Locate(const LoD& lod, int64_t row, const Place* place) {
  if (place != nullptr) {
    for (int level = lod.levels() - 1; level >= 0 && row >= 0; --level) {
      row = SequenceOf(lod.Offsets(level), row);
    }
    return " at " + place->describe(row);
  }
  if (row < 0) return "";
  if (lod.levels() == 0) return Text(" at row ", row);
  const absl::Span<const int64_t> offsets = lod.Offsets(lod.levels() - 1);
  const int64_t sequence = SequenceOf(offsets, row);
  return Text(" at sequence ", sequence, ", time step ", row - offsets[sequence]);
}

}  // namespace

void CheckForward(const Call& call, int results, const Whereabouts& where) {
  if (where.place && !where.place->describe) return;
  const auto operand_with = [&](const auto& test) {
    int i = 0;
    while (i < call.inputs && !Find(call.in(i), test)) ++i;
    return i;
  };
  const bool masked = operand_with([](double x) { return x == kImpossible; }) < call.inputs;
  const auto bad = [masked](double x) { return NotFinite(x) && !(masked && x == kImpossible); };
  for (int i = 0; i < results; ++i) {
    const std::optional<Finding> found = Find(call.out(i), bad);
    if (!found) continue;
    const TensorType& type = *call.out(i).type;
    const int source = operand_with(bad);
    Fail(call.name, "made ", Name(found->value), " in the forward pass",
         Locate(type.lod, type.shape.rank() > 0 ? found->row : -1, where.place.get()),
         source < call.inputs ? Text("; operand ", source, " was not finite already") : "");
  }
}

void CheckBackward(const Call& call, const Whereabouts& where) {
  if (where.place && !where.place->describe) return;
  // Operands that have the batch's rows come first, since they tell which sequence it was.
  for (const bool by_rows : {true, false}) {
    for (int i = 0; i < call.inputs; ++i) {
      const LoD& lod = call.in(i).type->lod;
      if ((where.lined_up.Has(i) || lod.levels() > 0) != by_rows) continue;
      const Operand& gradient = call.din(i);
      const bool has_rows = gradient.pieces != nullptr && !gradient.pieces->empty();
      const std::optional<Finding> found =
          Find(has_rows ? Operand::Of(gradient.pieces->back().values) : gradient, NotFinite);
      if (!found) continue;
      Fail(call.name, "made ", Name(found->value), " in the backward pass",
           Locate(lod, by_rows && !has_rows ? found->row : -1, where.place.get()),
           ", in the gradient of operand ", i);
    }
  }
}

}  // namespace lode::internal
