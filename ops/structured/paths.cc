#include "lode/ops/paths.h"

#include "lode/framework/access.h"
#include "lode/ops/structured/operands.h"

namespace lode::internal {

Hypotheses PackPaths(const std::vector<std::vector<Path>>& paths, const Tensor& scores) {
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

void RequireScores(std::string_view who, std::string_view name, const TensorType& scores) {
  const Shape& shape = scores.shape;
  Require(IsFloat(scores.dtype) && shape.rank() == 2 && shape[1] != 0, who, name,
          " must be float [rows, classes], not ", scores.dtype, ' ', shape);
  Require(scores.lod.levels() > 0, who, name, " must have a LoD, to say where sequences end");
}

void RequireScores(std::string_view who, std::string_view name, const Tensor& scores) {
  Require(scores.defined(), who, name, " is undefined");
  RequireScores(who, name, TensorType{SizesOf(scores), scores.dtype(), LoDOf(scores)});
}

void RequireLabels(std::string_view who, std::string_view name, const TensorType& labels) {
  Require(labels.dtype == DType::kInt64 && labels.shape.rank() == 1, who, name,
          " must be an int64 vector, not ", labels.dtype, ' ', labels.shape);
  Require(labels.lod.levels() > 0, who, name, " must have a LoD, to say where sequences end");
}

void RequireLabels(std::string_view who, std::string_view name, const Tensor& labels) {
  Require(labels.defined(), who, name, " is undefined");
  RequireLabels(who, name, Access::Type(labels));
}

void ResultsAreHypotheses(Rule& rule) {
  const int levels = rule.lod(0).levels();
  rule.Result({Rule::kUnknown}, EmptyLoD(levels + 1), DType::kInt64);
  rule.Result({Rule::kUnknown}, EmptyLoD(levels), rule.dtype(0));
}

void RequirePaired(const Rule& rule, const LoD& a, const LoD& b) {
  rule.Require(
      rule.Same(a.sequences(-1), b.sequences(-1)) && rule.Same(OuterLevels(a), OuterLevels(b)),
      "the sequences do not pair up: ", a, " has ", InnerOffsets(a).size() - 1, " and ", b, " has ",
      InnerOffsets(b).size() - 1);
}

}  // namespace lode::internal
