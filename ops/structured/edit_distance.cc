#include "lode/ops/edit_distance.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/access.h"
#include "lode/framework/threads.h"
#include "lode/ops/paths.h"
#include "lode/ops/structured/operands.h"

namespace lode {
namespace {

struct EditDistancesOp {
  static constexpr OpTraits kTraits = {.name = "EditDistances", .constant = Operands::All()};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.PerSequence({0, 1});
    internal::RequireLabels(kTraits.name, "a", internal::TypeOf(rule, 0));
    internal::RequireLabels(kTraits.name, "b", internal::TypeOf(rule, 1));
    internal::RequirePaired(rule, rule.lod(0), rule.lod(1));
    rule.Result({rule.lod(0).sequences(-1)}, internal::OuterLevels(rule.lod(0)));
  }

  Tensor Expand(absl::Span<const Tensor> inputs) const {
    const Tensor& a = inputs[0];
    const Tensor& b = inputs[1];
    const auto sequence = [](const Tensor& x, int64_t i) {
      const absl::Span<const int64_t> offsets = internal::InnerOffsets(internal::LoDOf(x));
      return x.data<int64_t>().subspan(offsets[i], offsets[i + 1] - offsets[i]);
    };
    std::vector<int64_t> distances(internal::InnerOffsets(a.lod()).size() - 1);
    const int64_t count = std::ssize(distances);
    ParallelForEach(
        count, 100 + 4 * (a.size() / (count + 1)) * (b.size() / (count + 1)),
        [&](int64_t i) { distances[i] = EditDistance(sequence(a, i), sequence(b, i)); });
    return Tensor::From<int64_t>(distances).WithLoD(internal::OuterLevels(a.lod()));
  }
};

}  // namespace

int64_t EditDistance(absl::Span<const int64_t> a, absl::Span<const int64_t> b) {
  std::vector<int64_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const int64_t label : a) {
    int64_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const int64_t best =
          std::min({diagonal + (label != b[j] ? 1 : 0), row[j] + 1, row[j + 1] + 1});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

Tensor EditDistances(const Tensor& a, const Tensor& b) { return Apply(EditDistancesOp{}, {a, b}); }

}  // namespace lode
