// Products of matrices.
#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

bool IsOneMatrix(const Value& x) {
  return !x.has_rows && !x.time && ProductOf(absl::MakeSpan(x.dims).first(x.rank() - 2)) == 1;
}

Value Swapped(const Value& x) { return Moved(x, x.rank() - 1, x.rank() - 2); }

// Both have the same rank. The weight is taken as it lies, so that it is packed only once.
Value TimesWeight(const Value& x, const Value& weight) {
  const int last = x.rank() - 1;
  Axes order = x.Others({last});
  const bool is_vector = ProductOf(x.dims) == x.dims[last] && x.dims[last] > 0;
  const Tensor rows = is_vector ? x.Stored({{last}}) : x.Stored({order, {last}});
  const bool plain =
      std::ranges::find(weight.order, last - 1) < std::ranges::find(weight.order, last);
  const Tensor y = plain ? MatMul(rows, weight.AsWeight({{last - 1}, {last}}))
                         : Affine(rows, weight.AsWeight({{last}, {last - 1}}));
  order.push_back(last);
  Dims dims = x.dims;
  dims[last] = weight.dims[last];
  return x.With(y, dims, order);
}

// Gives each axis a letter, with `dots` for those of "...", and no letter twice.
std::string Spelled(const std::string& term, int rank, const std::string& dots) {
  const size_t at = term.find("...");
  const int64_t count = rank + 3 - std::ssize(term);
  Needs(at == std::string::npos ? count == 3 : count >= 0 && count <= std::ssize(dots),
        "its equation does not suit an operand of ", rank, " axes");
  return at == std::string::npos
             ? term
             : term.substr(0, at) + dots.substr(dots.size() - count) + term.substr(at + 3);
}

// `x` with an axis for each of `all` the letters. One that it has twice is a diagonal.
Value OnLetters(Value x, std::string letters, const std::string& all) {
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const auto first = static_cast<int>(letters.find(letters[axis]));
    if (first == axis) continue;
    const int64_t size = x.SizeOf(axis).number();
    Dims diagonal(size);
    for (int64_t i = 0; i < size; ++i) diagonal[i] = i * (size + 1);
    x = Taken(Regrouped(Moved(x, axis, first), first, 2, {ProductOf({size, size})}), first,
              diagonal);
    letters.erase(axis, 1);
  }
  Axes axes;
  for (const char letter : all) {
    if (letters.find(letter) == std::string::npos) {
      x = Unsqueezed(x, x.rank());
      letters += letter;
    }
    axes.push_back(static_cast<int>(letters.find(letter)));
  }
  return Transposed(x, axes);
}

// The sum of products along `summed`, as a product of matrices. Those axes stay, with size 1.
Value Contracted(const Value& a, const Value& b, const Axes& summed) {
  Axes batch, rows, inner, cols;
  for (int axis = 0; axis < a.rank(); ++axis) {
    const bool in_a = a.dims[axis] != 1;
    const bool in_b = b.dims[axis] != 1;
    const bool sums = std::ranges::count(summed, axis) > 0;
    const bool in_time = a.InTime(axis) || b.InTime(axis);
    (in_time || in_a == in_b ? (in_a && sums && !in_time ? inner : batch)
     : in_a                  ? rows
                             : cols)
        .push_back(axis);
  }
  const auto count = static_cast<int>(batch.size());
  const auto sizes = [](const Value& x, const Axes& axes) {
    Dims dims;
    for (const int axis : axes) dims.push_back(x.dims[axis]);
    return dims;
  };
  const auto in_order = [&](std::initializer_list<Axes> groups) {
    Axes all = batch;
    for (const Axes& group : groups) all.insert(all.end(), group.begin(), group.end());
    return all;
  };
  const auto as_matrices = [&](const Value& x, const Axes& first, const Axes& second,
                               const Axes& none) {
    return Regrouped(Transposed(x, in_order({first, second, none})), count, x.rank() - count,
                     {ProductOf(sizes(x, first)), ProductOf(sizes(x, second))});
  };
  Value y = Multiplied(as_matrices(a, rows, inner, cols), as_matrices(b, inner, cols, rows));
  y = Regrouped(Regrouped(y, count + 1, 1, sizes(b, cols)), count, 1, sizes(a, rows));
  y = Regrouped(y, y.rank(), 0, Dims(inner.size(), 1));
  const Axes order = in_order({rows, cols, inner});
  Axes back(order.size());
  for (int i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  return Reduced(Transposed(y, back), summed, Reduction::kSum);
}

Value Einstein(const Use& u) {
  const Values operands = u.All();
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(u.String("equation", ""), {{" ", ""}}), "->");
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  Needs(terms.size() == operands.size() && sides.size() <= 2,
        "its equation does not suit its operands");
  std::string dots;
  for (size_t i = 0; i < terms.size(); ++i) {
    const bool has_dots = terms[i].find("...") != std::string::npos;
    while (has_dots && std::ssize(dots) < operands[i].rank() + 3 - std::ssize(terms[i]))
      dots += static_cast<char>(1 + dots.size());
  }
  std::string result = sides.size() == 2 ? absl::StrReplaceAll(sides[1], {{"...", dots}}) : dots;
  for (char letter = 'A'; sides.size() == 1 && letter <= 'z'; ++letter) {
    if (std::ranges::count(sides[0], letter) == 1) result += letter;
  }
  std::string all = result;
  for (size_t i = 0; i < terms.size(); ++i) {
    terms[i] = Spelled(terms[i], operands[i].rank(), dots);
    for (const char letter : terms[i])
      all += all.find(letter) == std::string::npos ? std::string(1, letter) : "";
  }
  Value y = OnLetters(operands[0], terms[0], all);
  const Axes summed = AxesFrom(static_cast<int>(result.size()), y.rank());
  for (size_t i = 1; i < terms.size(); ++i)
    y = Contracted(y, OnLetters(operands[i], terms[i], all),
                   i + 1 == terms.size() ? summed : Axes());
  return Regrouped(Reduced(y, summed, Reduction::kSum), static_cast<int>(result.size()),
                   static_cast<int>(summed.size()), {});
}

Value Gemm(const Use& u) {
  const auto matrix = [&](int i, const char* transposed) {
    const Value x = u.In(i);
    Needs(x.rank() == 2, "operand ", i, " has ", x.rank(), " axes, not 2");
    return u.Int(transposed, 0) != 0 ? Swapped(x) : x;
  };
  const auto scaled = [&](const Value& x, const char* factor) {
    return u.Float(factor, 1) == 1 ? x : x.With(x.data * u.Float(factor, 1));
  };
  const Value y = scaled(Multiplied(matrix(0, "transA"), matrix(1, "transB")), "alpha");
  return u.Has(2) && u.Float("beta", 1) != 0 ? y + scaled(u.In(2), "beta") : y;
}

}  // namespace

Value Multiplied(const Value& a, const Value& b) {
  Needs(a.rank() > 0 && b.rank() > 0, "it cannot multiply a scalar");
  if (b.rank() == 1) return Squeezed(Multiplied(a, Unsqueezed(b, 1)), a.rank() - 1);
  if (a.rank() == 1) return Squeezed(Multiplied(Unsqueezed(a, 0), b), b.rank() - 2);
  const int rank = std::max(a.rank(), b.rank());
  const Value left = WithRank(a, rank);
  const Value right = WithRank(b, rank);
  if (left.InTime(rank - 1) && right.InTime(rank - 2)) {
    const Value terms = Unsqueezed(left, rank) * Unsqueezed(right, rank - 2);
    return Squeezed(Reduced(terms, {rank - 1}, Reduction::kSum), rank - 1);
  }
  Needs(!left.InTime(rank - 1) && !right.InTime(rank - 2),
        "it sums along time with weights for a fixed length; import the graph as one of a frame");
  Needs(left.dims[rank - 1] == right.dims[rank - 2], "inner sizes differ: ", Shape(a.dims), " and ",
        Shape(b.dims));
  if (IsOneMatrix(right)) return TimesWeight(left, right);
  if (IsOneMatrix(left)) return Swapped(TimesWeight(Swapped(right), Swapped(left)));
  // As [..., rows, inner, 1] and [..., 1, inner, cols], they line up as an elementwise op's
  // operands.
  const Values both = Aligned({Unsqueezed(left, rank), Unsqueezed(right, rank - 2)});
  std::vector<Axes> first(rank);
  for (int axis = 0; axis < rank; ++axis) first[axis] = {axis};
  std::vector<Axes> second = first;
  second[rank - 2] = {rank - 1};
  second[rank - 1] = {rank};
  const Tensor y = MatMul(both[0].Stored(first), both[1].Stored(second));
  Value product = both[both[0].has_rows ? 0 : 1];
  product = product.With(y, {ShapeOf(y).begin() + 1, ShapeOf(y).end()}, AxesFrom(0, rank));
  if (product.InTime(rank)) product.time->axis = rank - 1;
  return product;
}

Operators ProductOperators() {
  return {
      {"MatMul", One([](const Use& u) { return Multiplied(u.In(0), u.In(1)); })},
      {"Gemm", One(Gemm)},
      {"Einsum", One(Einstein)},
  };
}

}  // namespace lode::internal::onnx_import
