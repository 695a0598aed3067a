// The ops that make pairs, and those that work within each innermost sequence.
#include "lode/ops/reduce.h"
#include "lode/serve/onnx/export/writers.h"

namespace lode::internal::onnx_export {
namespace {

// Operand 0 as [sequences, length, ...].
Name AsGrid(const Use& u) {
  if (u.type(0).lod.levels() < 2) return u.g.Unsqueeze(u.in[0], 0);
  const Shape& rows = u.type(0).shape;
  const Name shape =
      u.g("Concat", {u.grid, u.g.Vector({rows.begin() + 1, rows.end()})}, {{"axis", 0}});
  return u.g("Reshape", {u.in[0], shape}, {{"allowzero", 1}});
}

// `grid`, with a row of zeros in each sequence if they are empty.
Name Filled(const Use& u, const Name& grid) { return u.g.OrZeros(grid, u.rank() + 1, 1); }

// A grid as the rows of the result.
Name AsRows(const Use& u, const Name& grid) {
  const Builder& g = u.g;
  const Shape& rows = u.result().shape;
  const Name count = g("Mul", {g.Size(grid, 0), g.Size(grid, 1)});
  const Name shape = g("Concat", {count, g.Vector({rows.begin() + 1, rows.end()})}, {{"axis", 0}});
  return g("Reshape", {grid, shape}, {{"allowzero", 1}});
}

Writer Within(const char* op) {
  return [op](const Use& u) { return AsRows(u, u.g(op, {AsGrid(u)}, {{"axis", 1}})); };
}

Name Pooled(const Use& u) {
  const Builder& g = u.g;
  const Name x = Filled(u, AsGrid(u));
  const auto mode = static_cast<Pool>(u.Get("mode"));
  if (mode == Pool::kFirst || mode == Pool::kLast)
    return g("Gather", {x, g.Scalar(mode == Pool::kFirst ? 0 : -1)}, {{"axis", 1}});
  const auto largest = [&](const Name& all) {
    return g("ReduceMax", {all}, {{"axes", Sizes{1}}, {"keepdims", 0}});
  };
  if (mode == Pool::kMax) return KeepingNan(u, x, largest, largest);
  Name sum = g("ReduceSum", {x, g.Vector({1})}, {{"keepdims", 0}});
  if (mode == Pool::kSum) return sum;
  const Name length = g.Cast(g.Size(x, 1), u.result().dtype);
  return g("Div", {sum, mode == Pool::kMean ? length : g("Sqrt", {length})});
}

Name Likeliest(const Use& u) {
  const Builder& g = u.g;
  const Name grid = AsGrid(u);
  const Name best =
      g("ArgMax", {NanAsInfinity(u, Filled(u, grid), 1)}, {{"axis", 1}, {"keepdims", 0}});
  return g("Min", {best, g("Sub", {g.Size(grid, 1), g.Scalar(1)})});
}

Name Picked(const Use& u) {
  const Builder& g = u.g;
  const Name grid = Filled(u, AsGrid(u));
  const Name firsts = g("Mul", {g.Range(g.Size(grid, 0)), g.Size(grid, 1)});
  return g("Gather", {AsRows(u, grid), g("Add", {firsts, g("Max", {u.in[1], g.Scalar(0)})})});
}

Name OuterDot(const Use& u) {
  const Builder& g = u.g;
  const Name all = g("MatMul", {OrZeros(u, 0, 0), g.Transpose(OrZeros(u, 0, 1), {1, 0})});
  return AsRows(u, g("Slice", {all, g.Vector({0, 0}), u.grid}));
}

}  // namespace

Writers PairWriters() {
  return {
      {"SequenceOuterAdd",
       [](const Use& u) { return AsRows(u, u.g("Add", {u.g.Unsqueeze(u.in[0], 1), u.in[1]})); }},
      {"SequenceOuterDot", OuterDot},
      {"SequenceSoftmax", Within("Softmax")},
      {"SequenceLogSoftmax", Within("LogSoftmax")},
      {"SequencePool", Pooled},
      {"SequenceArgmax", Likeliest},
      {"SequenceGather", Picked},
      {"WithLoD", [](const Use& u) { return u.in[0]; }},
  };
}

}  // namespace lode::internal::onnx_export
