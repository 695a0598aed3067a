// Tensors that have time along their last two axes. None is ever made: the scores stay the queries
// and keys that they come from, until a product with the values makes all of it one `Attention`.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/lines.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

bool IsSquare(const std::vector<Size>& shape) {
  return shape.size() >= 2 && shape.back().grows() && shape.end()[-2].grows();
}

const Value* ScalarIn(const Item& item) {
  const Value* known = KnownIn(item);
  return known != nullptr && ProductOf(known->dims) == 1 ? known : nullptr;
}

std::vector<Size> Broadcast(std::vector<Size> a, std::vector<Size> b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t i = 1; i <= b.size(); ++i) {
    if (Alike(a.end()[-i], 1)) a.end()[-i] = b.end()[-i];
  }
  return a;
}

// A comparison or a difference of the positions along the two axes.
std::optional<Item> OfTwoRamps(const Use& u) {
  const auto from_end = [&](int i) {
    return u.As<Ramp>(i)->start.rank() - u.As<Ramp>(i)->start.time->axis;
  };
  if (from_end(0) * from_end(1) != 2) return std::nullopt;
  const int of_keys = from_end(0) == 1 ? 0 : 1;
  const Ramp& keys = *u.As<Ramp>(of_keys);
  const Ramp& queries = *u.As<Ramp>(1 - of_keys);
  const bool by_distance = u.op() == "Sub" || u.op() == "Equal" || u.op().starts_with("Less") ||
                           u.op().starts_with("Greater");
  if (!by_distance || keys.slope != queries.slope || !keys.start.Uniform() ||
      !queries.start.Uniform())
    return std::nullopt;
  Use on_line = u;
  on_line.operands[of_keys] =
      Value::Of(Cast(Distances(), keys.start.dtype()) * static_cast<double>(keys.slope) +
                *keys.start.Uniform());
  on_line.operands[1 - of_keys] = Value::Number(*queries.start.Uniform(), queries.start.dtype());
  return Square{Broadcast(keys.start.shape(), queries.start.shape()),
                std::get<Value>(RunOnValues(on_line)[0]).AsWeight({{0}})};
}

// A mask for the longest sequence is cut to this one's length.
std::optional<Item> CutMask(const Use& u) {
  const auto* square = u.As<Square>(0);
  const Value* matrix = KnownIn(u.Given(0));
  if (square == nullptr && (matrix == nullptr || u.As<Sizes>(2) == nullptr)) return std::nullopt;
  const std::optional<Tensor> line = square != nullptr ? square->line : LineIn(*matrix);
  if (!line) return std::nullopt;
  Square result = square != nullptr ? *square : Square{matrix->shape(), *line};
  const int rank = static_cast<int>(result.shape.size());
  for (const auto& [axis, begin, end, step] : RangesOf(u, rank)) {
    Size& size = result.shape[axis];
    const bool to_length = size.fixed() && end.grows() && axis >= rank - 2;
    const bool whole = Alike(end, size) ||
                       (end.fixed() && end.number() >= (size.fixed() ? size.number() : INT32_MAX));
    if (!Alike(begin, 0) || step != 1 || (!to_length && !whole)) return std::nullopt;
    if (to_length) size = end;
  }
  return result;
}

std::optional<Item> NewSquare(const Use& u) {
  if (u.count() == 2 && u.As<Ramp>(0) != nullptr && u.As<Ramp>(1) != nullptr) return OfTwoRamps(u);
  if (u.op() == "Slice") return CutMask(u);
  if (u.op() == "ConstantOfShape" && IsSquare(u.SizesAt(0)))
    return Square{u.SizesAt(0), LineOf(FillOf(u))};
  if (u.op() == "Expand" && ScalarIn(u.Given(0)) != nullptr && IsSquare(u.SizesAt(1)))
    return Square{u.SizesAt(1), LineOf(u.Known(0).data)};
  if (u.op() != "MatMul" || u.As<Value>(0) == nullptr || u.As<Value>(1) == nullptr)
    return std::nullopt;
  const Value queries = u.In(0);
  const Value keys = u.In(1);
  if (!queries.InTime(queries.rank() - 2) || !keys.InTime(keys.rank() - 1) || keys.rank() < 2)
    return std::nullopt;
  std::vector<Size> rows = queries.shape();
  std::vector<Size> cols = keys.shape();
  rows.back() = cols.end()[-2] = 1;
  return Square{Broadcast(rows, cols), Tensor::Zeros({kEntries}, queries.dtype()), queries,
                Moved(keys, keys.rank() - 1, keys.rank() - 2)};
}

// An elementwise operator on masks and scalars.
std::optional<Item> OnLines(const Use& u) {
  Use on_lines = u;
  std::vector<Size> shape;
  for (std::optional<Item>& operand : on_lines.operands) {
    if (!operand) continue;
    shape = Broadcast(shape, ShapeOfItem(*operand));
    const auto* square = std::get_if<Square>(&*operand);
    if (square != nullptr ? !square->is_mask() : ScalarIn(*operand) == nullptr) return std::nullopt;
    operand = square != nullptr ? Value::Of(square->line) : Reshaped(*ScalarIn(*operand), {});
  }
  return Square{shape, std::get<Value>(RunOnValues(on_lines)[0]).AsWeight({{0}})};
}

// `x` with an axis for each of the square's before its last two, of the same size.
Value ForEachHead(const Value& x, std::vector<Size> shape) {
  shape.back() = shape.end()[-2] = 1;
  const Value all = Expanded(x, shape);
  return all.time ? AsSequence(all) : all;
}

// The same square in a shape with other axes in front.
std::optional<Item> InOtherShape(Square square, const std::vector<Size>& shape) {
  if (shape.size() < 2 || !Alike(shape.back(), square.shape.back()) ||
      !Alike(shape.end()[-2], square.shape.end()[-2]))
    return std::nullopt;
  Dims heads;
  for (size_t i = 0; i + 2 < shape.size(); ++i) heads.push_back(shape[i].number());
  for (std::optional<Value>* own : {&square.queries, &square.keys, &square.kept}) {
    if (*own)
      *own = Regrouped(ForEachHead(**own, square.shape), 0,
                       static_cast<int>(square.shape.size()) - 2, heads);
  }
  for (Bias& bias : square.biases)
    bias.weights = Regrouped(ForEachHead(bias.weights, square.shape), 0,
                             static_cast<int>(square.shape.size()) - 2, heads);
  square.shape = shape;
  return square;
}

// The operator runs on a stand-in, which has the queries' time and one key.
std::optional<Item> Rearranged(const Use& u, const Square& square) {
  const auto marked = [&](std::vector<Size> shape) {
    if (!shape.empty() && Alike(shape.back(), square.shape.back())) shape.back() = 1;
    return shape;
  };
  if (u.op() == "Expand") {
    Square wider = square;
    wider.shape = Broadcast(square.shape, u.SizesAt(1));
    return wider;
  }
  Use on_shape = u;
  on_shape.operands[0] = Filled(marked(square.shape), Tensor::Zeros({}));
  if (u.op() == "Reshape") {
    const std::vector<Size> wanted = marked(u.SizesAt(1));
    on_shape.operands[1] = ItemOf({wanted, {std::ssize(wanted)}});
  }
  std::vector<Size> shape = ShapeOfItem(RunOnValues(on_shape)[0]);
  if (shape.empty() || !Alike(shape.back(), 1)) return std::nullopt;
  shape.back() = square.shape.back();
  return InOtherShape(square, shape);
}

std::optional<Item> TransposedMask(const Use& u, Square mask) {
  const int64_t rank = std::ssize(mask.shape);
  Dims swapped = Arange(rank).ToVector<int64_t>();
  std::swap(swapped.back(), swapped.end()[-2]);
  if (!mask.is_mask() || u.Ints("perm", rank == 2 ? swapped : Dims()) != swapped)
    return std::nullopt;
  std::swap(mask.shape.back(), mask.shape.end()[-2]);
  mask.line = Flip(mask.line);
  return mask;
}

// Operand `i` as a square. In a file for one length, a mask is a constant matrix.
std::optional<Square> SquareAt(const Use& u, int i) {
  if (const auto* square = u.As<Square>(i)) return *square;
  const Value* matrix = KnownIn(u.Given(i));
  const std::optional<Tensor> line = matrix != nullptr ? LineIn(*matrix) : std::nullopt;
  if (!line) return std::nullopt;
  return Square{std::vector<Size>(matrix->rank(), 1), *line};
}

// Whether operand `i` has an entry for each key that serves all queries, as a mask of padding has.
bool IsByKey(const Use& u, int i) {
  const auto* x = u.As<Value>(i);
  return x != nullptr && x->InTime(x->rank() - 1) && (x->rank() == 1 || x->dims.end()[-2] == 1);
}

// The same with time where the keys have it.
Value LikeKeys(const Value& by_key, const Square& scores) {
  const int rank = static_cast<int>(scores.shape.size());
  return ForEachHead(Moved(WithRank(by_key, rank), rank - 1, rank - 2), scores.shape);
}

// Such a bias is one more feature of the keys, which is 1 in the queries.
Square WithBiasByKey(Square scores, const Value& bias) {
  // A finite floor keeps the sums finite.
  constexpr double kLowest = -1e30;
  const int features = static_cast<int>(scores.shape.size()) - 1;
  const Value column = LikeKeys(bias.With(Maximum(bias.data, kLowest)), scores);
  scores.keys = Joined({ForEachHead(*scores.keys, scores.shape), column}, features);
  scores.queries = Padded(ForEachHead(*scores.queries, scores.shape), features, 0, 1, {.value = 1});
  return scores;
}

// `Where` with scores, or their softmax, on one side.
std::optional<Item> Masked(const Use& u, int side) {
  Square scores = *u.As<Square>(side);
  const Value* other = ScalarIn(u.Given(3 - side));
  if (other == nullptr) return std::nullopt;
  const double fill = u.NumberAt(3 - side);
  if (const auto* from = u.As<Threshold>(0);
      from != nullptr && side == 1 && fill <= kHidden && !scores.normalized) {
    scores.first_key = std::max(scores.first_key, from->first);
    return scores;
  }
  if (IsByKey(u, 0) && (scores.normalized ? fill == 0 && !scores.kept : fill <= kHidden)) {
    const Value own = Value::Number(scores.normalized ? 1 : 0, other->dtype());
    const Value each = side == 1 ? Chosen(u.In(0), own, *other) : Chosen(u.In(0), *other, own);
    if (!scores.normalized) return WithBiasByKey(scores, each);
    scores.kept = LikeKeys(each, scores);
    return scores;
  }
  const std::optional<Square> mask = SquareAt(u, 0);
  if (!mask || !mask->is_mask()) return std::nullopt;
  const Tensor kept = side == 1 ? NotEqual(mask->line, 0) : Equal(mask->line, 0);
  if (scores.normalized) {
    // Only what is hidden anyway may be set to zero.
    const int64_t lost = Sum(Equal(kept, 0) * Greater(scores.line, kHidden)).Item<int64_t>();
    return lost == 0 && fill == 0 ? std::optional(scores) : std::nullopt;
  }
  scores.line = Where(kept, scores.line, -INFINITY);
  scores.shape = Broadcast(scores.shape, mask->shape);
  return fill <= kHidden ? std::optional(scores) : std::nullopt;
}

// A table that is looked up by distance, or a factor for each head.
std::optional<Item> NewBias(const Use& u) {
  const int side = u.As<Square>(0) != nullptr ? 0 : 1;
  const Square* mask = u.As<Square>(side);
  const bool is_index = u.op() == "Gather" && side == 1;
  if (mask == nullptr || !mask->is_mask() || (!is_index && u.op() != "Mul")) return std::nullopt;
  Value weights = u.In(1 - side);
  if (weights.has_rows || weights.time || weights.rank() == 0) return std::nullopt;
  if (is_index && (weights.Axis(u.Int("axis", 0)) != weights.rank() - 1 || mask->shape.size() != 2))
    return std::nullopt;
  weights = is_index ? Unsqueezed(weights, weights.rank() - 1)
                     : WithRank(weights, std::max(weights.rank(), 2));
  std::vector<Size> heads = weights.shape();
  if (is_index) heads.back() = 1;
  if (!Alike(heads.back(), 1) || !Alike(heads.end()[-2], 1)) return std::nullopt;
  return Square{.shape = Broadcast(mask->shape, heads),
                .line = Tensor::Zeros({kEntries}, weights.dtype()),
                .biases = {{weights, mask->line, is_index}}};
}

Value Attended(const Square& scores, const Value& values) {
  const Band band = BandOf(scores);
  const bool causal = band.last < kEntries - 1;
  const std::vector<Size> shape = Broadcast(scores.shape, values.shape());
  const int time = static_cast<int>(shape.size()) - 2;
  const auto flat = [&](const Value& x, int64_t hidden) {
    return Trimmed(ForEachHead(x, shape), time, hidden, 0).Stored({AxesFrom(0, time + 2)});
  };
  const Value queries = ForEachHead(*scores.queries, shape);
  AttentionOptions options = {
      .heads = ProductOf(absl::MakeSpan(queries.dims).first(time)),
      .causal = causal,
      .scale = 1,
      .window = causal && band.first > 0 ? std::optional(band.own - band.first + 1) : std::nullopt,
      .lookahead = causal ? band.last - band.own : 0};
  for (const Bias& bias : scores.biases)
    AddBias(bias, ForEachHead(bias.weights, shape).AsWeight({AxesFrom(0, time), {time + 1}}), band,
            options);

  Dims dims = queries.dims;
  dims.back() = values.dims.back();
  return queries.With(Attention(flat(queries, 0), flat(*scores.keys, scores.first_key),
                                flat(values, scores.first_key), options),
                      dims, AxesFrom(0, time + 2));
}

std::optional<Item> OnScores(const Use& u, int i) {
  Square scores = *u.As<Square>(i);
  const std::string& op = u.op();
  if (op == "Where") return i > 0 ? Masked(u, i) : std::nullopt;
  if (op == "Cast" && DTypeOf(u.Int("to")) == scores.line.dtype()) return scores;
  if (op == "IsNaN" && scores.normalized)
    return Square{scores.shape, Tensor::Zeros({kEntries}, DType::kInt64)};
  if (op == "MatMul" && i == 0 && scores.normalized && u.In(1).InTime(u.In(1).rank() - 2))
    return Attended(scores, scores.kept ? u.In(1) * *scores.kept : u.In(1));
  if (scores.normalized || i > 1) return std::nullopt;
  const int64_t last = std::ssize(scores.shape) - 1;
  if (op == "Softmax") {
    const int64_t axis = u.Int("axis", u.opset() < 13 ? 1 : -1);
    scores.normalized = true;
    return axis == -1 || axis == last ? std::optional(scores) : std::nullopt;
  }
  if (op != "Add" && op != "Mul" && ((op != "Div" && op != "Sub") || i > 0)) return std::nullopt;
  scores.shape = Broadcast(scores.shape, ShapeOfItem(u.Given(1 - i)));
  if (op == "Add" || op == "Sub") {
    if (IsByKey(u, 1 - i)) {
      const Value bias = u.In(1 - i);
      return WithBiasByKey(scores, op == "Add" ? bias : bias.With(-bias.data));
    }
    const std::optional<Square> mask = SquareAt(u, 1 - i);
    if (!mask || mask->queries) return std::nullopt;
    scores.line = op == "Add" ? scores.line + mask->line : scores.line - mask->line;
    for (Bias bias : mask->biases) {
      if (op == "Sub") bias.weights = bias.weights.With(-bias.weights.data);
      scores.biases.push_back(bias);
    }
    constexpr size_t kMostBiases = 4;
    return scores.biases.size() <= kMostBiases ? std::optional(scores) : std::nullopt;
  }
  // A factor goes to the queries, unless it differs from key to key or would change a mask.
  const Value factor = u.In(1 - i);
  if (!scores.biases.empty() || factor.time || (factor.rank() > 0 && factor.dims.back() != 1))
    return std::nullopt;
  if (Value::Of(scores.line).Uniform() != 0.0 || scores.first_key > 0) {
    if (ScalarIn(u.Given(1 - i)) == nullptr || u.NumberAt(1 - i) <= 0) return std::nullopt;
    scores.line = op == "Mul" ? scores.line * u.NumberAt(1 - i) : scores.line / u.NumberAt(1 - i);
  }
  scores.queries = op == "Mul" ? *scores.queries * factor : *scores.queries / factor;
  return scores;
}

std::optional<Item> WithSquare(const Use& u) {
  const auto* first = u.As<Square>(0);
  const std::string& op = u.op();
  if (first != nullptr) {
    if (op == "Reshape" || op == "Unsqueeze" || op == "Squeeze" || op == "Expand")
      return Rearranged(u, *first);
    if (op == "Transpose") return TransposedMask(u, *first);
    if (op == "Trilu" && first->is_mask()) {
      const double diagonal = u.Has(1) ? u.NumberAt(1) : 0;
      const Tensor kept = u.Int("upper", 1) != 0 ? GreaterEqual(Distances(), diagonal)
                                                 : LessEqual(Distances(), diagonal);
      return Square{first->shape, Where(kept, first->line, 0)};
    }
  }
  bool any = false;
  for (int i = 0; i < u.count(); ++i) {
    if (u.As<Square>(i) != nullptr && u.As<Square>(i)->queries) return OnScores(u, i);
    any |= u.As<Square>(i) != nullptr;
  }
  if (!any) return NewSquare(u);
  if (op == "Slice") return CutMask(u);
  const std::optional<Item> mask = IsElementwise(op) ? OnLines(u) : std::nullopt;
  return mask ? mask : NewBias(u);
}

// An `Einsum` such as "bhid,bhjd->bhij" is a `MatMul`, once its operands are transposed.
std::optional<Item> AsProduct(const Use& u) {
  const std::vector<std::string> terms =
      absl::StrSplit(absl::StrReplaceAll(u.String("equation", ""), {{" ", ""}, {"->", ","}}), ',');
  if (u.count() != 2 || terms.size() != 3 || terms[2].size() < 2) return std::nullopt;
  const std::string& result = terms[2];
  const size_t inner = terms[0].find_first_not_of(result);
  if (inner == std::string::npos) return std::nullopt;
  onnx::NodeProto node;
  node.set_op_type("MatMul");
  Use product = {u.scope, node, u.operands};
  for (const int i : {0, 1}) {
    std::string wanted = result;
    wanted.end()[-1 - i] = terms[0][inner];
    if (wanted == terms[i]) continue;
    const auto* x = u.As<Value>(i);
    if (x == nullptr || x->rank() != std::ssize(wanted)) return std::nullopt;
    Axes axes;
    for (const char letter : wanted) axes.push_back(static_cast<int>(terms[i].find(letter)));
    if (!std::ranges::is_permutation(axes, x->order)) return std::nullopt;
    product.operands[i] = Transposed(*x, axes);
  }
  return WithSquare(product);
}

}  // namespace

std::optional<Items> OnSquares(const Use& u) {
  std::optional<Item> result = u.op() == "Einsum" ? AsProduct(u) : WithSquare(u);
  return result ? std::optional(Items{*std::move(result)}) : std::nullopt;
}

}  // namespace lode::internal::onnx_import
