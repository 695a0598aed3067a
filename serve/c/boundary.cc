#include "lode/serve/c/boundary.h"

#include <array>
#include <cstdio>
#include <exception>
#include <utility>

#include "lode/data/internal/input.h"
#include "lode/framework/access.h"
#include "lode/version.h"

namespace lode::internal {
namespace {

static_assert(LODE_FLOAT32 == static_cast<int>(DType::kFloat32) &&
              LODE_FLOAT64 == static_cast<int>(DType::kFloat64) &&
              LODE_INT64 == static_cast<int>(DType::kInt64));

// A string could fail to grow, and its destructor would keep the library from being unloaded.
thread_local std::array<char, 1024> last_error = {};

void Keep(const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
}

}  // namespace

Described::Described(const TensorSpec& spec)
    : shape(spec.shape),
      view{.dtype = static_cast<int64_t>(spec.dtype),
           .rank = shape.rank(),
           .shape = shape.begin(),
           .levels = spec.levels,
           .sequences = spec.levels > 0 ? -1 : 0} {}

Described::Described(Tensor result)
    : Described(TensorSpec{result.dtype(), result.shape(), result.lod().levels()}) {
  tensor = std::move(result);
  const LoD lod = tensor.lod();
  for (int level = 0; level < lod.levels(); ++level) {
    const std::vector<int64_t> own = lod.Lengths(level);
    lengths.insert(lengths.end(), own.begin(), own.end());
  }
  view.data = Access::Data(tensor);
  view.lengths = lengths.data();
  if (lod.levels() > 0) view.sequences = lod.sequences(0);
}

Tensor Copied(const lode_tensor& x, const TensorSpec& spec, const std::string& name) {
  Require(x.dtype == static_cast<int64_t>(spec.dtype) && x.rank == spec.shape.rank() &&
              x.levels == spec.levels,
          name, "it must be ", spec, ", but has dtype number ", x.dtype, ", rank ", x.rank, " and ",
          x.levels, " levels");
  std::vector<std::vector<int64_t>> lengths(x.levels);
  const int64_t* next = x.lengths;
  int64_t count = x.sequences;
  for (std::vector<int64_t>& level : lengths) {
    Require(count >= 0, name, "it cannot have ", count, " sequences");
    const absl::Span<const int64_t> own = Array(next, count, "lengths");
    level.assign(own.begin(), own.end());
    next += count;
    count = LoD::FromLengths({level}).rows();
  }
  const Shape shape(Array(x.shape, x.rank, "shape"));
  const int64_t size = CheckedElements(shape);
  const Tensor values = WithElement(spec.dtype, [&]<class T>() {
    return Tensor::From<T>(Array(static_cast<const T*>(x.data), size, "data"), shape);
  });
  return values.WithLoD(LoD::FromLengths(lengths));
}

void KeepError() noexcept {
  try {
    throw;
  } catch (const FileError& error) {
    Keep(error.cause.c_str());
  } catch (const std::exception& error) {
    Keep(error.what());
  } catch (...) {
    Keep("an unknown exception");
  }
}

}  // namespace lode::internal

const char* lode_last_error() { return lode::internal::last_error.data(); }

// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a literal.
const char* lode_version() { return lode::kVersion.data(); }
