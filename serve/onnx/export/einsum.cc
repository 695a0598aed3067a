// `Einsum` as products and sums. Runtimes differ in the equations that they take, and some end the
// process on an empty operand.
#include <algorithm>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "lode/serve/onnx/export/writers.h"

namespace lode::internal::onnx_export {
namespace {

// A tensor with a letter for each axis. A size that varies is 0.
struct Lettered {
  Name name;
  std::string letters;
  Shape shape;

  bool Has(char letter) const { return letters.find(letter) != std::string::npos; }
  int AxisOf(char letter) const { return static_cast<int>(letters.find(letter)); }
  void Drop(int axis) {
    letters.erase(axis, 1);
    shape = shape.Without(axis);
  }
};

void SumOver(const Builder& g, Lettered& x, int axis) {
  x.name = g("ReduceSum", {x.name, g.Vector({axis})}, {{"keepdims", 0}});
  x.Drop(axis);
}

// With the axes `wanted`, of size 1 where it has none.
Name InOrder(const Builder& g, const Lettered& x, const std::string& wanted) {
  Sizes order;
  Sizes added;
  for (int64_t i = 0; i < std::ssize(wanted); ++i) {
    x.Has(wanted[i]) ? order.push_back(x.AxisOf(wanted[i])) : added.push_back(i);
  }
  const Name moved = std::ranges::is_sorted(order) ? x.name : g.Transpose(x.name, order);
  return added.empty() ? moved : g("Unsqueeze", {moved, g.Vector(added)});
}

// It has each letter once, and none of size 1.
Lettered OperandOf(const Use& u, int i, const std::string& term, const std::string& dots) {
  const Builder& g = u.g;
  const size_t count = std::max<int64_t>(u.rank(i) + 3 - std::ssize(term), 0);
  Lettered x = {
      u.in[i],
      absl::StrReplaceAll(term, {{"...", dots.substr(dots.size() - std::min(count, dots.size()))}}),
      u.type(i).shape};
  for (int axis = u.rank(i) - 1; axis >= 0; --axis) {
    const int first = x.AxisOf(x.letters[axis]);
    if (first < axis && x.shape[axis] != 1) {
      const auto places = [&](int along) {
        return InOrder(g, {g.Range(g.Size(x.name, along)), "a"},
                       "a" + std::string(x.letters.size() - 1 - along, '_'));
      };
      x.name = g("Where", {g("Equal", {places(first), places(axis)}), x.name, u.Number(0)});
    }
    if (first < axis || x.shape[axis] == 1) SumOver(g, x, axis);
  }
  return x;
}

// One axis of each goes into a `MatMul`, and the others broadcast.
Lettered ProductOf(const Use& u, const Lettered& a, const Lettered& b, const std::string& result) {
  std::string all = a.letters;
  for (const char letter : b.letters) all += a.Has(letter) ? "" : std::string(1, letter);
  std::string matrix = "<=>";  // Its rows, inner axis and columns; these stand for none.
  for (const char letter : all) {
    const bool kept = result.find(letter) != std::string::npos;
    if (!a.Has(letter) || !b.Has(letter) || !kept)
      matrix[!kept ? 1 : a.Has(letter) ? 0 : 2] = letter;
  }
  std::string batch = all;
  std::erase_if(batch, [&](char letter) { return matrix.find(letter) != std::string::npos; });
  const Builder& g = u.g;
  if (matrix[1] == '=' || u.result().dtype == DType::kFloat64)
    return {g("Mul", {InOrder(g, a, all), InOrder(g, b, all)}), all, Sizes(all.size())};
  // `MatMul` fails on an empty axis too, so such an axis gets a place of zeros for the while.
  const auto filled = [&](Lettered x) {
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      if (x.shape[axis] == 0) x.name = g.OrZeros(x.name, x.shape.rank(), axis);
    }
    return x;
  };
  const std::string letters = batch + matrix[0] + matrix[2];
  Name y = g("MatMul", {InOrder(g, filled(a), batch + matrix.substr(0, 2)),
                        InOrder(g, filled(b), batch + matrix.substr(1))});
  for (int axis = 0; axis < std::ssize(letters); ++axis) {
    const Lettered& own = a.Has(letters[axis]) ? a : b;
    if (own.Has(letters[axis]) && own.shape[own.AxisOf(letters[axis])] == 0)
      y = g.Slice(y, g.Vector({0}), g.Size(own.name, own.AxisOf(letters[axis])), axis);
  }
  return {y, letters, Sizes(letters.size())};
}

}  // namespace

Name WriteEinsum(const Use& u) {
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(u.Get<std::string>("equation"), {{" ", ""}}), "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  std::string dots;
  for (int i = 0; i < std::ssize(terms); ++i) {
    while (terms[i].find('.') != std::string::npos &&
           std::ssize(dots) < u.rank(i) + 3 - std::ssize(terms[i]))
      dots += static_cast<char>(1 + dots.size());
  }
  std::string result = sides.size() == 2 ? absl::StrReplaceAll(sides[1], {{"...", dots}}) : dots;
  for (char letter = 'A'; sides.size() == 1 && letter <= 'z'; ++letter) {
    if (std::ranges::count(sides[0], letter) == 1) result += letter;
  }
  std::vector<Lettered> operands;
  operands.reserve(terms.size());
  for (int i = 0; i < std::ssize(terms); ++i) operands.push_back(OperandOf(u, i, terms[i], dots));
  const auto sum_all_but = [&](Lettered& x, const std::string& kept) {
    for (int axis = x.shape.rank() - 1; axis >= 0; --axis) {
      if (kept.find(x.letters[axis]) == std::string::npos) SumOver(u.g, x, axis);
    }
  };
  Lettered& y = operands[0];
  if (operands.size() == 2) {
    sum_all_but(y, result + operands[1].letters);
    sum_all_but(operands[1], result + y.letters);
    y = ProductOf(u, y, operands[1], result);
  }
  sum_all_but(y, result);
  return InOrder(u.g, y, result);
}

}  // namespace lode::internal::onnx_export
