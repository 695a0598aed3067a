// `RenormalizeRows` is no op: it changes a parameter in place.
#include <algorithm>
#include <cmath>

#include "lode/framework/float_mode.h"
#include "lode/framework/threads.h"
#include "lode/framework/tracer.h"
#include "lode/ops/gather.h"
#include "lode/ops/kernel/rows.h"

namespace lode {

void RenormalizeRows(const Parameter& table, const Tensor& ids, const RenormalizeOptions& options) {
  constexpr std::string_view kName = "RenormalizeRows";
  internal::Require(internal::Tracer::Current(internal::Tracer::kModel) == nullptr, kName,
                    "it changes a parameter in place, which a compiled function cannot; call it "
                    "before each call of the function");
  const Shape& shape = table.shape();
  const double p = options.norm_type;
  internal::Require(options.max_norm > 0 && p > 0, kName, "max_norm is ", options.max_norm,
                    " and norm_type ", p, ", but both must be positive");
  internal::Require(ids.dtype() == DType::kInt64, kName, "the ids must be int64, not ",
                    ids.dtype());
  const absl::Span<const int64_t> all = ids.data<int64_t>();
  for (size_t i = 0; i < all.size(); ++i) {
    internal::Require(all[i] >= 0 && all[i] < shape.rows(), kName, "index ", all[i],
                      " at position ", i, " is out of range for ", shape.rows(), " rows");
  }
  const internal::RowGroups groups({all.data(), ids.size(), 1, 1});
  const internal::FloatMode mode;
  internal::WithFloat(table.dtype(), [&]<class T>() {
    const internal::ParameterWriter writer(table);
    ParallelForEach(groups.size(), 4 * shape.cols(), [&](int64_t group) {
      const absl::Span<T> row(writer.data<T>() + groups.ids[group] * shape.cols(), shape.cols());
      double norm = 0;
      for (const double x : row) {
        norm = std::isinf(p) ? std::max(norm, std::abs(x))
                             : norm + (p == 2 ? x * x : std::pow(std::abs(x), p));
      }
      if (!std::isinf(p)) norm = std::pow(norm, 1 / p);
      if (norm <= options.max_norm) return;
      for (T& x : row) x = static_cast<T>(x * options.max_norm / (norm + 1e-7));
    });
  });
}

}  // namespace lode
