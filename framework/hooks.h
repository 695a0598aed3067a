// Which of its optional members an op has, and whether Lode can call them. A member with a wrong
// signature would otherwise count as absent, and the op would lose its gradient without a word.
#pragma once

#include <type_traits>

#include "absl/types/span.h"
#include "lode/framework/fields.h"
#include "lode/framework/kernel.h"
#include "lode/framework/reach.h"
#include "lode/framework/rule.h"

namespace lode {

class Tangents;

namespace internal {

struct Contraction;

namespace simd {
struct Formula;
}

struct HookNames {
  // NOLINTNEXTLINE(readability-identifier-naming)
  int Infer, Backward, Slide, Fields, Tangent, Dual, InTime, Compose, Expand, AsContraction,
      AsFormula, OnLastRows, SlideBranches;
};

// A name is ambiguous here if the op has it too, in any form: a template, overloaded or private.
template <class Definition>
struct WithHookNames : std::conditional_t<std::is_final_v<Definition>, std::true_type, Definition>,
                       HookNames {};

// Nothing derives from a final op, so for one of those the usual forms are tried.
// NOLINTBEGIN(bugprone-macro-parentheses): it is a name.
#define LODE_HAS_MEMBER(name)                                                               \
  (                                                                                         \
      !requires { &WithHookNames<Definition>::name; } || requires { &Definition::name; } || \
      requires { &Definition::template name<float>; })
// NOLINTEND(bugprone-macro-parentheses)

template <class Definition>
struct Hooks {
  static constexpr bool kInfer = LODE_HAS_MEMBER(Infer);
  static constexpr bool kBackward = LODE_HAS_MEMBER(Backward);
  static constexpr bool kSlide = LODE_HAS_MEMBER(Slide);
  static constexpr bool kFields = LODE_HAS_MEMBER(Fields);
  static constexpr bool kTangent = LODE_HAS_MEMBER(Tangent);
  static constexpr bool kDual = LODE_HAS_MEMBER(Dual);
  static constexpr bool kInTime = LODE_HAS_MEMBER(InTime);
  static constexpr bool kCompose = LODE_HAS_MEMBER(Compose);
  static constexpr bool kExpand = LODE_HAS_MEMBER(Expand);
  static constexpr bool kAsContraction = LODE_HAS_MEMBER(AsContraction);
  static constexpr bool kAsFormula = LODE_HAS_MEMBER(AsFormula);
  static constexpr bool kOnLastRows = LODE_HAS_MEMBER(OnLastRows);
  static constexpr bool kSlideBranches = LODE_HAS_MEMBER(SlideBranches);

  // A rule or a visitor that was taken by value would be filled in, and thrown away.
  static_assert(
      !kInfer || (requires(const Definition& op, Rule& rule) { op.Infer(rule); } &&
                  !requires(const Definition& op, const Rule& rule) { op.Infer(rule); }),
      "an op's Infer must be: void Infer(Rule& rule) const");
  static_assert(
      !kFields || (requires(Definition& op, FieldVisitor& visit) { op.Fields(visit); } &&
                   !requires(Definition& op, const FieldVisitor& visit) { op.Fields(visit); }),
      "an op's Fields must be: void Fields(FieldVisitor& visit)");
  static_assert(
      !kBackward ||
          requires(const Definition& op, const Kernel<float>& single, const Kernel<double>& twice) {
            requires std::is_void_v<decltype(op.Backward(single))>;
            op.Backward(twice);
          },
      "an op's Backward must be: template <class T> void Backward(const Kernel<T>& k) const");
  static_assert(
      !kSlide ||
          requires(const Definition& op, const Kernel<float>& single, const Kernel<double>& twice) {
            op.Slide(single, int64_t{0});
            op.Slide(twice, int64_t{0});
          },
      "an op's Slide must be: template <class T> void Slide(const Kernel<T>& k, int64_t first) "
      "const");
  static_assert(
      !kInTime || requires(const Definition& op, absl::Span<const Shape> shapes) {
        op.InTime(shapes);
      }, "an op's InTime must be: Reach InTime(absl::Span<const Shape> shapes) const");
  static_assert(kInTime == kSlide, "an op that streams needs both InTime and Slide");
  static_assert(
      !kTangent || requires(const Definition& op, const Tangents& t) { op.Tangent(t); },
      "an op's Tangent must be: Tensor Tangent(const Tangents& t) const");
  static_assert(
      !kCompose || requires(const Definition& op, absl::Span<const Tensor> inputs) {
        op.Compose(inputs);
      }, "an op's Compose must be: Tensor Compose(absl::Span<const Tensor> inputs) const");
  static_assert(
      !kExpand || requires(const Definition& op, absl::Span<const Tensor> inputs) {
        op.Expand(inputs);
      }, "an op's Expand must be: Tensor Expand(absl::Span<const Tensor> inputs) const");
  static_assert(kInfer || kCompose, "an op needs a rule: void Infer(Rule& rule) const");
};

#undef LODE_HAS_MEMBER

}  // namespace internal
}  // namespace lode
