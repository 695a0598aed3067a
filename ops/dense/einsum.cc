#include "lode/ops/einsum.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "lode/autograd/apply.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/layout.h"
#include "lode/ops/matmul.h"
#include "lode/ops/reduce.h"
#include "lode/ops/select.h"
#include "lode/ops/transpose.h"

namespace lode {
namespace {

using internal::Access;
using internal::Contraction;
using internal::Require;
using internal::ShapeOf;

constexpr std::string_view kEinsum = "Einsum";
// Axes that the equation has no letter for: those of "...", from the last back, and an added axis
// 0.
constexpr char kLastUnnamed = '@';
constexpr char kAdded = '~';

void InferFromEquation(std::string_view equation, Rule& rule);

// The planner makes these too, with a form and no equation.
struct EinsumOp {
  static constexpr OpTraits kTraits = {.name = kEinsum, .reads_outputs = {}};
  std::string equation;
  // These follow from the equation and the shapes, so a kept graph finds them again.
  Contraction form;
  Operands lined_up;
  std::optional<Shape> row;

  void Fields(FieldVisitor& visit) { visit("equation", equation); }
  Tensor Compose(absl::Span<const Tensor> inputs) const {
    if (equation.empty() && row) return Apply(*this, inputs);
    Require(inputs.size() == 1 || inputs.size() == 2, kEinsum, "cannot take ", inputs.size(),
            " operands");
    return inputs.size() == 1 ? Einsum(equation, inputs[0])
                              : Einsum(equation, inputs[0], inputs[1]);
  }
  Tensor Tangent(const Tangents& t) const {
    if (t.size() == 1) return Compose({t.din(0)});
    return internal::ProductRule(
        t, 0, [&](const Tensor& a, const Tensor& b) { return Einsum(equation, a, b); });
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    if (!row && rule.tracing()) return InferFromEquation(equation, rule);
    rule.Require(row.has_value(), "the sizes of its operands are not known");
    const LoD& lod = rule.Rowwise(lined_up);
    rule.SameDType(Operands::All());
    int first = 0;
    while (!lined_up.Has(first)) ++first;
    rule.Output(row.value_or(Shape()).Inserting(0, rule.shape(first).rows()), lod);
  }
  bool AsContraction(absl::Span<const Shape> /*shapes*/, Contraction& own) const {
    own = form;
    return row.has_value();
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    ContractForward(form, lined_up, k.call());
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    ContractBackward(form, lined_up, k.call());
  }
};

bool Has(std::string_view letters, char letter) { return letters.find(letter) != letters.npos; }

std::string Spelled(char letter) {
  return absl::ascii_isalpha(letter) ? std::string(1, letter) : "...";
}

// Those of `letters` that `keep` holds for.
template <class Keep>
std::string Only(std::string letters, const Keep& keep) {
  std::erase_if(letters, [&](char letter) { return !keep(letter); });
  return letters;
}

// A tensor with a letter for each axis.
struct Named {
  Tensor tensor;
  std::string letters;

  int AxisOf(char letter) const { return static_cast<int>(letters.find(letter)); }
  int64_t SizeOf(char letter) const { return ShapeOf(tensor)[AxisOf(letter)]; }
  bool has_sequences() const {
    return Access::IsSymbol(tensor) || internal::LoDOf(tensor).levels() > 0;
  }

  // The same elements in `shape`, whose axis 0 is this one's.
  void Regroup(const Shape& shape) {
    if (shape != ShapeOf(tensor))
      tensor = Reshape(tensor, Access::IsSymbol(tensor) ? shape.With(0, -1) : shape);
  }
  // Puts the axes in the order that their letters have in `order`.
  void Arrange(const std::string& order) {
    const std::string arranged = Only(order, [&](char letter) { return Has(letters, letter); });
    std::vector<int> axes;
    for (const char letter : arranged) axes.push_back(AxisOf(letter));
    *this = {Permute(tensor, axes), arranged};
  }
  void SumOver(char letter) {
    tensor = Sum(tensor, AxisOf(letter));
    std::erase(letters, letter);
  }
  // Where a letter occurs twice, keeps the diagonal.
  void TakeDiagonals() {
    for (int second = 0; second < std::ssize(letters); ++second) {
      const int first = AxisOf(letters[second]);
      if (first == second) continue;
      const int64_t size = ShapeOf(tensor)[first];
      Require(ShapeOf(tensor)[second] == size && (first > 0 || !has_sequences()), kEinsum,
              ShapeOf(tensor), " has no diagonal along axes ", first, " and ", second);
      std::vector<int> axes;
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        if (axis != second) axes.push_back(axis);
        if (axis == first) axes.push_back(second);
      }
      tensor = Permute(tensor, axes);
      Regroup(ShapeOf(tensor).Without(first + 1).With(first, size * size));
      std::vector<int64_t> diagonal(size);
      for (int64_t i = 0; i < size; ++i) diagonal[i] = i * (size + 1);
      tensor = Gather(tensor, Tensor::From<int64_t>(diagonal), first);
      letters.erase(second--, 1);
    }
  }
};

// Gives the operands their letters, and returns the result's.
std::string Parse(std::string_view equation, std::vector<Named>& operands) {
  const auto require = [&](bool condition, const auto&... parts) {
    Require(condition, kEinsum, "in \"", equation, "\", ", parts...);
  };
  const std::vector<std::string> sides = absl::StrSplit(
      Only(std::string(equation), [](char c) { return c != ' '; }), absl::MaxSplits("->", 1));
  const int64_t named_operands = std::ranges::count(sides[0], ',') + 1;
  require(named_operands == std::ssize(operands), "there are ", named_operands, " operands, but ",
          operands.size(), " are given");
  const std::vector<std::string> inputs = absl::StrSplit(sides[0], ',');
  // Replaces "..." by as many axes as `count` gives for the number of letters.
  const auto spell = [&](std::string text, const auto& count) {
    const size_t dots = text.find("...");
    if (dots != text.npos) text.erase(dots, 3);
    require(std::ranges::all_of(text, absl::ascii_isalpha), "an axis must be a letter");
    const int64_t unnamed = dots != text.npos ? count(std::ssize(text)) : 0;
    for (int i = 0; i < unnamed; ++i) text.insert(dots, 1, static_cast<char>(kLastUnnamed - i));
    return text;
  };
  std::string all;
  int64_t unnamed = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& tensor = operands[i].tensor;
    require(tensor.defined(), "operand ", i, " is an undefined tensor");
    operands[i].letters = spell(inputs[i], [&](int64_t named) {
      unnamed = std::max(unnamed, tensor.rank() - named);
      return tensor.rank() - named;
    });
    require(std::ssize(operands[i].letters) == tensor.rank(), "\"", inputs[i],
            "\" does not fit operand ", i, ", ", ShapeOf(tensor));
    all += operands[i].letters;
  }
  std::string once = Only(all, [&](char letter) {
    return absl::ascii_isalpha(letter) && std::ranges::count(all, letter) == 1;
  });
  std::ranges::sort(once);
  std::string out =
      spell(sides.size() > 1 ? sides[1] : "..." + once, [&](int64_t) { return unnamed; });
  for (const char letter : out) {
    require(Has(all, letter), "no operand has the result's axis ", letter);
    require(std::ranges::count(out, letter) == 1, "the result has the axis ", letter, " twice");
  }
  for (const Named& operand : operands) {
    if (!operand.has_sequences()) continue;
    const bool summed = !Has(out, operand.letters[0]) && !Access::IsSymbol(operand.tensor);
    require(summed || out.starts_with(operand.letters[0]), "axis 0 of ", ShapeOf(operand.tensor),
            " has sequences, so it must be axis 0 of the result");
  }
  return out;
}

// The rule of a call that is kept whole, since its sizes may change.
void InferFromEquation(std::string_view equation, Rule& rule) {
  rule.Takes(1, 2);
  rule.SameDType(Operands::All());
  std::vector<Named> operands(rule.size());
  for (int i = 0; i < rule.size(); ++i) operands[i].tensor = internal::Placeholder(rule, i);
  const std::string out = Parse(equation, operands);

  std::map<char, int64_t> sizes;
  Operands lined_up;
  bool rowwise = true;
  LoD lod;
  for (int i = 0; i < rule.size(); ++i) {
    const Named& operand = operands[i];
    const Shape& shape = rule.shape(i);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const char letter = operand.letters[axis];
      const int first = operand.AxisOf(letter);
      rule.Require(first == axis || (rule.Same(shape[first], shape[axis]) &&
                                     (first > 0 || !operand.has_sequences())),
                   shape, " has no diagonal along axes ", first, " and ", axis);
      int64_t& size = sizes.try_emplace(letter, 1).first->second;
      const bool is_rows = out.starts_with(letter);
      if (is_rows && axis == 0 && (shape[0] != 1 || operand.has_sequences())) lined_up.Add(i);
      if (shape[axis] == 1) continue;
      rowwise &= !is_rows || axis == 0;
      rule.Require(size == 1 || rule.Same(size, shape[axis]), "in \"", equation,
                   "\", the sizes of ", Spelled(letter), " differ: the operands are ",
                   rule.shape(0), " and ", shape);
      if (size == 1 || size == Rule::kUnknown) size = shape[axis];
    }
    if (lined_up.Has(i) && operand.has_sequences()) lod = rule.lod(i);
  }
  Shape result;
  for (const char letter : out) result = result.Inserting(result.rank(), sizes[letter]);
  if (rowwise && (lined_up.Has(0) || lined_up.Has(1))) rule.Rowwise(lined_up);
  rule.Output(result, lod);
}

// Checks the sizes of the letters that both have, and drops the axes that broadcast.
void MatchSizes(std::string_view equation, Named& own, const Named& other) {
  for (const char letter : std::string(own.letters)) {
    if (!Has(other.letters, letter) || own.SizeOf(letter) == other.SizeOf(letter)) continue;
    if (own.SizeOf(letter) == 1 && (own.AxisOf(letter) > 0 || !own.has_sequences())) {
      own.Regroup(ShapeOf(own.tensor).Without(own.AxisOf(letter)));
      std::erase(own.letters, letter);
    } else if (other.SizeOf(letter) != 1 || (other.AxisOf(letter) == 0 && other.has_sequences())) {
      const bool live =
          std::ranges::any_of(std::array<const Named*, 2>{&own, &other}, [&](const Named* operand) {
            return Access::IsSymbol(operand->tensor) && operand->letters[0] == letter;
          });
      internal::Fail(kEinsum, "in \"", equation, "\", the sizes of ", Spelled(letter),
                     " differ: the operands are ", ShapeOf(own.tensor), " and ",
                     ShapeOf(other.tensor),
                     live ? "; that axis is the live sequences, so pass a tensor from outside the "
                            "step through step.Static"
                          : "");
    }
  }
}

// The product of two operands, every letter of which is in the other or in the result. The result's
// first letter is axis 0 of `a`, and of `b` if that has it.
class LetteredProduct {
 public:
  LetteredProduct(Named a, Named b, const std::string& out)
      : a_(std::move(a)),
        b_(std::move(b)),
        out_(out),
        both_(Only(out, [&](char c) { return Has(a_.letters, c) && Has(b_.letters, c); })),
        left_(Only(out, [&](char c) { return !Has(b_.letters, c); })),
        right_(Only(out, [&](char c) { return !Has(a_.letters, c); })),
        summed_(Only(a_.letters, [&](char c) { return !Has(out, c); })) {}

  Tensor Run() {
    const bool has_weight = left_.starts_with(out_[0]);
    if (Size(summed_) > 1 && Size(right_) > 1 && (has_weight || Size(left_) > 1))
      return AsMatrices(has_weight);
    if (!Form().Vectorizes()) {
      for (Named* operand : {&a_, &b_}) operand->Arrange(out_ + summed_);
    }
    const Operands lined_up = has_weight ? Operands{0} : Operands{0, 1};
    return Apply(EinsumOp{Equation(), Form(), lined_up, Sizes(out_.substr(1))},
                 {a_.tensor, b_.tensor});
  }

 private:
  // With a letter of the alphabet for every axis.
  std::string Equation() const {
    constexpr std::string_view kAlphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const std::string all = a_.letters + b_.letters;
    const auto spell = [&](std::string letters) {
      for (char& letter : letters) letter = kAlphabet[all.find(letter)];
      return letters;
    };
    return spell(a_.letters) + ',' + spell(b_.letters) + "->" + spell(out_);
  }

  Shape Sizes(const std::string& letters) const {
    std::vector<int64_t> sizes;
    for (const char letter : letters)
      sizes.push_back((Has(a_.letters, letter) ? a_ : b_).SizeOf(letter));
    return sizes;
  }
  int64_t Size(const std::string& letters) const { return Sizes(letters).elements(); }

  Contraction Form() const {
    // In the order of the largest tensor, so that neighbouring axes merge.
    const auto row = [&](const std::string& letters) {
      return Only(letters, [&](char letter) { return letter != out_[0]; });
    };
    std::string order = std::ranges::max({row(out_), row(a_.letters), row(b_.letters)}, {},
                                         [&](const std::string& letters) { return Size(letters); });
    order += Only(row(out_ + summed_), [&](char letter) { return !Has(order, letter); });
    Contraction form = {.operands = {0, 1, Contraction::kOne, Contraction::kOne}};
    for (const char letter : order) {
      const auto stride = [&](const std::string& letters) {
        return Has(letters, letter) ? Size(letters.substr(letters.find(letter) + 1)) : 0;
      };
      form.axes.push_back(
          {Size({letter}), {stride(a_.letters), stride(b_.letters), 0, 0, stride(out_)}});
    }
    return form;
  }

  Tensor AsMatrices(bool has_weight) {
    const std::string row = out_.substr(0, 1);
    (has_weight ? left_ : both_).erase(0, 1);
    const std::string letters = row + both_ + left_ + right_;
    const Shape sizes = Sizes(letters);
    Shape first = {sizes[0], Size(both_), Size(left_), Size(summed_)};
    Shape second = {sizes[0], Size(both_), Size(summed_), Size(right_)};
    if (has_weight) second = second.Without(0);
    if (has_weight && both_.empty()) {  // An ordinary product, which the planner can take apart.
      first = left_.empty() ? Shape{first[0], first[3]} : first.Without(1);
      second = second.Without(0);
    }
    a_.Arrange(row + both_ + left_ + summed_);
    b_.Arrange(row + both_ + summed_ + right_);
    a_.Regroup(first);
    b_.Regroup(second);
    Named result = {MatMul(a_.tensor, b_.tensor), letters};
    result.Regroup(sizes);
    result.Arrange(out_);
    return result.tensor;
  }

  Named a_;
  Named b_;
  std::string out_;
  std::string both_, left_, right_, summed_;  // The letters of both operands, of each, and summed.
};

Tensor Evaluate(std::string_view equation, std::vector<Named> operands) {
  std::string out = Parse(equation, operands);
  for (Named& operand : operands) {
    Require(internal::IsFloat(operand.tensor.dtype()), kEinsum,
            "there is no kernel for int64; it takes float32 and float64");
    if (operand.has_sequences() && !Has(out, operand.letters[0]))
      operand.tensor = operand.tensor.WithLoD({});
    operand.TakeDiagonals();
  }
  Named& a = operands.front();
  Named& b = operands.back();
  const bool alone = &a == &b;
  const auto sum_own = [&](Named& own, const Named& other) {
    for (const char letter : std::string(own.letters)) {
      if (!Has(out, letter) && (alone || !Has(other.letters, letter))) own.SumOver(letter);
    }
  };
  if (alone) {
    sum_own(a, a);
    if (!out.empty()) a.Arrange(out);
    return a.tensor;
  }
  MatchSizes(equation, a, b);
  MatchSizes(equation, b, a);
  sum_own(a, b);
  sum_own(b, a);

  if (out.empty()) {
    a.tensor = Reshape(a.tensor, ShapeOf(a.tensor).Inserting(0, 1));
    return Reshape(LetteredProduct({a.tensor, kAdded + a.letters}, b, {kAdded}).Run(), {});
  }
  for (Named& operand : operands) {
    if (operand.AxisOf(out[0]) <= 0) continue;
    operand.Arrange(out[0] + Only(operand.letters, [&](char letter) { return letter != out[0]; }));
  }
  return Has(a.letters, out[0]) ? LetteredProduct(a, b, out).Run()
                                : LetteredProduct(b, a, out).Run();
}

// `letters` as an equation has them, with "..." for the axes that have none.
std::string Written(const std::string& letters) {
  std::string text;
  for (const char letter : letters) {
    if (absl::ascii_isalpha(letter) || !Has(text, '.')) text += Spelled(letter);
  }
  return text;
}

// The letters that the product of two operands must keep for the result and for a third: the
// result's first, in its order.
std::string KeptOf(const Named& a, const Named& b, const Named& third, const std::string& out) {
  std::string kept;
  for (const char letter : out + third.letters) {
    if (!Has(kept, letter) && (Has(a.letters, letter) || Has(b.letters, letter))) kept += letter;
  }
  return kept;
}

}  // namespace

// The pair that leaves the fewest axes goes first. Sizes do not count, since a row's bits would
// then depend on its batch.
Tensor Einsum(std::string_view equation, const Tensor& a, const Tensor& b, const Tensor& c) {
  std::vector<Named> all = {{a}, {b}, {c}};
  const std::string out = Parse(equation, all);
  for (Named& operand : all) {
    if (operand.has_sequences() && !Has(out, operand.letters[0]))
      operand.tensor = operand.tensor.WithLoD({});
  }
  const auto kept_without = [&](int last) {
    return KeptOf(all[last == 0 ? 1 : 0], all[last == 2 ? 1 : 2], all[last], out);
  };
  const int last = std::ranges::min({2, 1, 0}, {}, [&](int i) { return kept_without(i).size(); });
  const std::string kept = Written(kept_without(last));
  const Named& first = all[last == 0 ? 1 : 0];
  const Named& second = all[last == 2 ? 1 : 2];
  const Tensor pair = Einsum(Written(first.letters) + ',' + Written(second.letters) + "->" + kept,
                             first.tensor, second.tensor);
  return Einsum(kept + ',' + Written(all[last].letters) + "->" + Written(out), pair,
                all[last].tensor);
}

Tensor Einsum(std::string_view equation, const Tensor& a, const Tensor& b) {
  if (internal::SizesMayChange({a, b}, kEinsum))
    return Apply(EinsumOp{std::string(equation)}, {a, b});
  return Evaluate(equation, {{a}, {b}});
}

Tensor Einsum(std::string_view equation, const Tensor& a) {
  if (internal::SizesMayChange({a}, kEinsum)) return Apply(EinsumOp{std::string(equation)}, {a});
  return Evaluate(equation, {{a}});
}

internal::Op internal::ContractionOp(Contraction form, Operands lined_up, const Shape& row) {
  return Op::Of(EinsumOp{{}, std::move(form), lined_up, row});
}

const Contraction* internal::AsContraction(const Op& op) {
  const EinsumOp* own = op.As<EinsumOp>();
  return own != nullptr && own->row ? &own->form : nullptr;
}

}  // namespace lode
