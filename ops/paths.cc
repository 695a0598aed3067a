#include "lode/ops/paths.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "lode/framework/access.h"
#include "lode/framework/threads.h"

namespace lode {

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

Tensor EditDistances(const Tensor& a, const Tensor& b) {
  constexpr std::string_view kWho = "EditDistances";
  internal::RequireLabels(kWho, "a", a);
  internal::RequireLabels(kWho, "b", b);
  internal::RequirePaired(kWho, a.lod(), b.lod());
  const auto sequence = [](const Tensor& x, int64_t i) {
    const absl::Span<const int64_t> offsets = internal::InnerOffsets(internal::LoDOf(x));
    return x.data<int64_t>().subspan(offsets[i], offsets[i + 1] - offsets[i]);
  };
  std::vector<int64_t> distances(internal::InnerOffsets(a.lod()).size() - 1);
  const int64_t count = std::ssize(distances);
  ParallelForEach(count, 100 + 4 * (a.size() / (count + 1)) * (b.size() / (count + 1)),
                  [&](int64_t i) { distances[i] = EditDistance(sequence(a, i), sequence(b, i)); });
  return Tensor::From<int64_t>(distances).WithLoD(internal::OuterLevels(a.lod()));
}

namespace internal {

RankedPaths PackPaths(const std::vector<std::vector<Path>>& paths, const Tensor& scores) {
  std::vector<std::vector<int64_t>> labels;
  std::vector<double> values;
  std::vector<int64_t> offsets = {0};
  for (const std::vector<Path>& list : paths) {
    for (const Path& path : list) {
      labels.push_back(path.labels);
      values.push_back(path.score);
    }
    offsets.push_back(std::ssize(values));
  }
  const LoD lists = OuterLevels(scores.lod()).Nest(LoD::FromOffsets({offsets}));
  const Tensor flat = Ragged<int64_t>(labels);
  return {flat.WithLoD(lists.Nest(flat.lod())), WithFloat(scores.dtype(), [&]<class T>() {
            return Tensor::From<T>(std::vector<T>(values.begin(), values.end())).WithLoD(lists);
          })};
}

void RequireScores(std::string_view who, std::string_view name, const Tensor& scores) {
  Require(scores.defined(), who, name, " is undefined");
  const Shape& shape = ShapeOf(scores);
  Require(IsFloat(scores.dtype()) && shape.rank() == 2 && shape[1] > 0, who, name,
          " must be float [rows, classes], not ", scores.dtype(), ' ', shape);
  Require(LoDOf(scores).levels() > 0, who, name, " must have a LoD, to say where sequences end");
}

void RequireLabels(std::string_view who, std::string_view name, const Tensor& labels) {
  Require(labels.defined(), who, name, " is undefined");
  Require(labels.dtype() == DType::kInt64 && labels.rank() == 1, who, name,
          " must be an int64 vector, not ", labels.dtype(), ' ', ShapeOf(labels));
  Require(LoDOf(labels).levels() > 0, who, name, " must have a LoD, to say where sequences end");
}

void RequirePaired(std::string_view who, const LoD& a, const LoD& b) {
  Require(InnerOffsets(a).size() == InnerOffsets(b).size() && OuterLevels(a) == OuterLevels(b), who,
          "the sequences do not pair up: ", a, " has ", InnerOffsets(a).size() - 1, " and ", b,
          " has ", InnerOffsets(b).size() - 1);
}

}  // namespace internal
}  // namespace lode
