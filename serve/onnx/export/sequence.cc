#include <cmath>
#include <limits>

#include "lode/serve/onnx/export/writers.h"

namespace lode::internal::onnx_export {
namespace {

Name Attended(const Use& u) {
  const Builder& g = u.g;
  u.Needs(u.Find("factors").value_or(0) == 0, " in the form that its derivatives take");
  const int64_t heads = u.Get("heads");
  const int64_t groups = u.Find("kv_heads").value_or(heads);
  // To [groups, heads in each, time, width], or in another `order`.
  const auto by_head = [&](int i, int64_t all, const Sizes& order) {
    return g.Transpose(g.Reshape(u.in[i], {-1, groups, all / groups, u.type(i).shape[1] / all}),
                       order);
  };
  const int64_t width = u.type(0).shape[1] / heads;
  const Name scale = u.Number(u.Find<double>("scale").value_or(1 / std::sqrt(width)));
  const Name products =
      g("MatMul", {by_head(0, heads, {1, 2, 0, 3}), by_head(1, groups, {1, 2, 3, 0})});
  Name weights = g("Mul", {products, scale});
  const bool causal = u.Get<bool>("causal");
  const bool slopes = u.Find<bool>("slopes").has_value();
  const bool table = u.Find<bool>("relative_bias").has_value();
  const Name keys = g.Range(g.Size(u.in[1]));
  Name queries = g.Range(g.Size(u.in[0]));
  if (!u.first_query.empty()) queries = g("Add", {queries, u.first_query});
  const Name back = g("Sub", {g.Unsqueeze(queries, 1), keys});
  const Name lowest = u.Number(std::numeric_limits<float>::lowest());
  if (slopes) {
    const Name each = g.Reshape(u.in[3], {groups, heads / groups, 1, 1});
    weights = g("Sub", {weights, g("Mul", {each, g("Abs", {g.Cast(back, u.result().dtype)})})});
  }
  if (table) {
    const int i = slopes ? 4 : 3;
    const int64_t last = u.type(i).shape[1] - 1;
    const int64_t middle = last / 2;
    const Name entries =
        g("Min", {g("Max", {g("Sub", {g.Scalar(middle), back}), g.Scalar(0)}), g.Scalar(last)});
    const Name each = g.Reshape(u.in[i], {groups, heads / groups, last + 1});
    weights = g("Add", {weights, g("Gather", {each, entries}, {{"axis", 2}})});
  }
  if (!u.first_key.empty())
    weights = g("Where", {g("GreaterOrEqual", {keys, g.Squeeze(u.first_key, 0)}), weights, lowest});
  if (causal) {
    const Name window = g.Vector({u.Find("window").value_or(std::numeric_limits<int64_t>::max())});
    const Name nearest = g.Vector({-u.Find("lookahead").value_or(0)});
    const Name seen = g("And", {g("GreaterOrEqual", {back, nearest}), g("Less", {back, window})});
    weights = g("Where", {seen, weights, lowest});
    // A query may see no key at all.
    weights = g("Where", {seen, g("Softmax", {weights}), u.Number(0)});
  } else {
    weights = g("Softmax", {weights});
  }
  const Name y = g("MatMul", {weights, by_head(2, groups, {1, 2, 0, 3})});
  return g.Reshape(g.Transpose(y, {2, 0, 1, 3}), {-1, u.result().shape[1]});
}

Name Padded(const Use& u) {
  const Builder& g = u.g;
  const std::optional<int64_t> length = u.Find("length");
  if (!length) return g.Unsqueeze(u.in[0], 0);
  const Name row = u.in.size() > 1 ? u.in[1] : u.Number(u.Get<double>("value"));
  const Name rest =
      g.Repeat(row, g("Sub", {g.Vector({*length}), g.Size(u.in[0])}), u.type(0).shape);
  return g.Unsqueeze(g("Concat", {u.in[0], rest}, {{"axis", 0}}), 0);
}

Name Mask(const Use& u) {
  const Builder& g = u.g;
  const std::optional<int64_t> given = u.Find("width");
  const Name width = given ? g.Vector({*given}) : g("ReduceMax", {OrZeros(u, 0)});
  return g.Cast(g("Less", {g.Range(width), g.Unsqueeze(u.in[0], 1)}), DType::kInt64);
}

}  // namespace

Writers SequenceWriters() {
  return {
      {"Attention", NeverEmpty(Attended)},
      {"RowsAsSequences",
       [](const Use& u) { return u.g.Reshape(u.in[0], u.result().shape.With(0, -1)); }},
      {"SequencesAsRows", [](const Use& u) { return u.g.Unsqueeze(u.in[0], 0); }},
      {"SequencePad", Padded},
      {"SequenceMask", Mask},
      {"SequenceLengths", [](const Use& u) { return u.g.Size(u.in[0]); }},
      {"SequencePositions", [](const Use& u) { return u.g.Range(u.g.Size(u.in[0])); }},
      {"SequenceReverse", [](const Use& u) { return u.g.Reverse(u.in[0]); }},
      {"SequenceCumulativeSum",
       [](const Use& u) { return u.g("CumSum", {u.in[0], u.g.Scalar(0)}); }},
      {"SequenceConcat", [](const Use& u) { return u.g("Concat", u.in, {{"axis", 0}}); }},
      {"SequenceReshape", [](const Use& u) { return u.g.Reshape(u.in[0], {-1, u.Get("width")}); }},
      {"SequenceSlice",
       [](const Use& u) { return u.g.Slice(u.in[0], u.in[1], u.g("Add", {u.in[1], u.in[2]})); }},
      {"SequenceTail",
       [](const Use& u) {
         return u.g.Slice(u.in[0], u.g.Vector({-u.Get("count")}), u.g.Vector({INT64_MAX}));
       }},
      {"SequenceUnpad",
       [](const Use& u) { return u.g.Slice(u.g.Squeeze(u.in[0], 0), u.g.Vector({0}), u.in[1]); }},
      {"SequenceExpandAs",
       [](const Use& u) { return u.g.Repeat(u.in[0], u.g.Size(u.in[1]), u.type(0).shape); }},
  };
}

}  // namespace lode::internal::onnx_export
