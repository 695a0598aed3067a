// The definition of an op, and the registry.
//
// An op is a struct. Its fields are its attributes, and it has:
//
//   static constexpr OpTraits kTraits = {.name = "Cube"};
//   void Infer(Rule& rule) const;                                 // the shape and LoD rule
//   template <class T> void Forward(const Kernel<T>& k) const;
//   template <class T> void Backward(const Kernel<T>& k) const;   // optional
//
// These are optional, and each lets it do one thing more:
//
//   void Fields(FieldVisitor& visit);            // be saved with its attributes; see fields.h
//   Tensor Tangent(const Tangents& t) const;     // Jvp and second derivatives; see tangent.h
//   Reach InTime(...) const;  void Slide(...)    // stream, though not row-wise; see reach.h
//   auto OnLastRows() const;                     // resume at less cost; see reach.h
//   void SlideBranches(...)                      // share rows within a beam; see reach.h
//
// An op that is made of other ops has one of these in place of the two kernels, and takes its
// derivatives from those ops. Either may return a `std::vector<Tensor>` instead.
//
//   Tensor Expand(absl::Span<const Tensor> inputs) const;
//     It must see real lengths or values. Its rule declares no outputs.
//   Tensor Compose(absl::Span<const Tensor> inputs) const;
//     It chooses by shapes alone, and has no rule. A compiled function keeps it as one call, and
//     opens it to plan, stream or export it.
//
// An op that has a rule may have a `Compose` too, which a kept graph then calls in place of the op:
// that is for attributes that follow from the operands' shapes.
//
// A member that has one of these names and another signature does not compile.
//
// `Apply` in lode/autograd/apply.h runs one.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lode/framework/fields.h"
#include "lode/framework/hooks.h"
#include "lode/framework/kernel.h"
#include "lode/framework/memory.h"
#include "lode/framework/reach.h"
#include "lode/framework/rule.h"

namespace lode {

// What is known of an op before it runs.
struct OpTraits {
  // The name in errors, plans and profiles.
  std::string_view name;
  // Whether the forward kernel takes int64, besides float32 and float64.
  bool integers = false;
  // The operands and outputs whose values the gradient kernel reads. The others are not kept.
  Operands reads_inputs = Operands::All();
  Operands reads_outputs = Operands::All();
  // Operands that take no gradient although they are floats.
  Operands constant = {};
  // Operands whose gradient is given by rows, through `Kernel::AddRows`.
  Operands sparse = {};
  // Whether the kernels of an elementwise op may get one buffer for operand 0 and the output, and
  // one for their gradients.
  bool in_place = false;
  // Whether its first output is linear in all the floats that take a gradient, taken together. It
  // then needs no `Tangent`.
  bool linear = false;
  // Whether it moves the thread's `RandomState`, so that a kept graph must run it at every call.
  bool draws = false;
  // Whether its output is the sum of its operands, so that those of its size share its gradient.
  bool adds = false;
  // Whether its output is the sum of its one operand's elements, all of them or along an axis.
  bool sums = false;
  // Whether its output is its operands side by side.
  bool joins = false;
  // Whether its output has the values of operand 0, so that a stream need not run it.
  bool passes_on = false;
  // Whether its output is elements of its operands, in any order, and so keeps the precision
  // that they all have; and whether that order swaps the axes of a matrix.
  bool rearranges = false;
  bool transposes = false;
  // Weights that int8 may stand for, with a scale for each item of axis 0, for each column, or for
  // each row of each of their matrices.
  Operands scaled_by_rows = {};
  Operands scaled_by_columns = {};
  Operands scaled_by_inner_rows = {};
  // Whether it reads no values, and only tells another op the precision of a weight; and whether it
  // only gives operand 0 a precision.
  bool tells_precision = false;
  bool sets_precision = false;
  // Whether it only names rows for a random op, so that the names may start again in each window,
  // and a stream may give names of its own.
  bool names_rows = false;
  // Whether the forward kernel of a sequence op takes memory other than `Scratch`, so that a stream
  // cannot run it within a row.
  bool allocates = false;
  // Whether only Lode's own passes make it, or only calls that no tracer sees. It is then in no
  // file, and not in the registry.
  bool of_planner = false;
};

// An entry of the registry.
struct OpInfo {
  std::string_view name;
  bool has_gradient_kernel = false;
  // True if derivatives pass through it in reverse mode, but it has no forward-mode rule.
  bool lacks_tangent = false;
};

// Every op that the program contains, a user's own included, by name.
std::vector<OpInfo> RegisteredOps();

namespace internal {

class Op;

using KernelFunction = void (*)(const void* attributes, const Call& call);

struct OpDef {
  OpTraits traits;
  void (*infer)(const void* attributes, Rule& rule) = nullptr;
  std::array<KernelFunction, 3> forward = {};  // By dtype.
  std::array<KernelFunction, 3> backward = {};
  Tensors (*expand)(const void* attributes, absl::Span<const Tensor> inputs) = nullptr;
  Tensors (*compose)(const void* attributes, absl::Span<const Tensor> inputs) = nullptr;
  // Null for an op that has attributes and no `Fields`.
  void (*save)(const void* attributes, FieldVisitor& visit) = nullptr;
  Op (*load)(FieldVisitor& visit) = nullptr;
  Tensor (*tangent)(const void* attributes, const Tangents& t) = nullptr;
  // In place of that, for an op whose `Dual` finds outputs and tangents in one pass. It is called
  // as `RunWithTangents` is.
  Tensors (*dual)(const void* attributes, absl::Span<const Tensor> inputs,
                  Tensors& tangents) = nullptr;
  Reach (*in_time)(const void* attributes, absl::Span<const Shape> shapes) = nullptr;
  std::array<void (*)(const void* attributes, const Call& call, int64_t first), 3> slide = {};
  std::array<void (*)(const void* attributes, const Call& trunk, absl::Span<const Call> branches,
                      int64_t first),
             3>
      slide_branches = {};
  Op (*on_last_rows)(const void* attributes) = nullptr;
  // For an elementwise op that is one link of a chain; see ops/simd/chain.h.
  void (*formula)(const void* attributes, simd::Formula& formula) = nullptr;
  // For an op whose rows are sums of products, given the shapes of its operands and then of its
  // output: puts that form in `form`, and returns true. The planner fuses such ops.
  bool (*contract)(const void* attributes, absl::Span<const Shape> shapes,
                   Contraction& form) = nullptr;

  bool differentiable() const { return backward[0] != nullptr; }
};

template <class Definition, class T>
constexpr void DefineKernels(OpDef& def) {
  constexpr auto kIndex = static_cast<size_t>(kDTypeOf<T>);
  def.forward[kIndex] = [](const void* op, const Call& call) {
    static_cast<const Definition*>(op)->Forward(Kernel<T>(call));
  };
  if constexpr (Hooks<Definition>::kSlide) {
    def.slide[kIndex] = [](const void* op, const Call& call, int64_t first) {
      static_cast<const Definition*>(op)->Slide(Kernel<T>(call), first);
    };
  }
  if constexpr (Hooks<Definition>::kSlideBranches) {
    def.slide_branches[kIndex] = [](const void* op, const Call& trunk,
                                    absl::Span<const Call> branches, int64_t first) {
      const Scratch<Kernel<T>> kernels(std::ssize(branches));
      for (size_t i = 0; i < branches.size(); ++i) std::construct_at(&kernels[i], branches[i]);
      static_cast<const Definition*>(op)->SlideBranches(
          Kernel<T>(trunk), absl::MakeConstSpan(kernels.data(), branches.size()), first);
    };
  }
  if constexpr (std::is_floating_point_v<T> && Hooks<Definition>::kBackward) {
    def.backward[kIndex] = [](const void* op, const Call& call) {
      static_cast<const Definition*>(op)->Backward(Kernel<T>(call));
    };
  }
}

inline Tensors AsTensors(Tensor one) { return {std::move(one)}; }
inline Tensors AsTensors(Tensors all) { return all; }
inline Tensors AsTensors(const std::vector<Tensor>& all) { return {all.begin(), all.end()}; }

template <class Definition>
Op LoadOp(FieldVisitor& visit);

template <class Definition>
Op LastRowsOp(const void* op);

template <class Definition>
constexpr OpDef Define() {
  OpDef def{Definition::kTraits};
  using Has = Hooks<Definition>;
  if constexpr (Has::kInfer) {
    def.infer = [](const void* op, Rule& rule) { static_cast<const Definition*>(op)->Infer(rule); };
  }
  if constexpr (Has::kFields) {
    def.save = [](const void* op, FieldVisitor& visit) {
      Definition(*static_cast<const Definition*>(op)).Fields(visit);
    };
    def.load = LoadOp<Definition>;
  } else if constexpr (std::is_empty_v<Definition>) {
    def.save = [](const void* /*op*/, FieldVisitor& /*visit*/) {};
    def.load = LoadOp<Definition>;
  }
  if constexpr (Has::kTangent) {
    def.tangent = [](const void* op, const Tangents& t) {
      return static_cast<const Definition*>(op)->Tangent(t);
    };
  }
  if constexpr (Has::kDual) {
    def.dual = [](const void* op, absl::Span<const Tensor> inputs, Tensors& tangents) {
      return static_cast<const Definition*>(op)->Dual(inputs, tangents);
    };
  }
  if constexpr (Has::kInTime) {
    def.in_time = [](const void* op, absl::Span<const Shape> shapes) {
      return static_cast<const Definition*>(op)->InTime(shapes);
    };
  }
  if constexpr (Has::kOnLastRows) def.on_last_rows = LastRowsOp<Definition>;
  if constexpr (Has::kAsFormula) {
    def.formula = [](const void* op, simd::Formula& formula) {
      static_cast<const Definition*>(op)->AsFormula(formula);
    };
  }
  if constexpr (Has::kCompose) {
    def.compose = [](const void* op, absl::Span<const Tensor> inputs) {
      return AsTensors(static_cast<const Definition*>(op)->Compose(inputs));
    };
  }
  if constexpr (Has::kAsContraction) {
    def.contract = [](const void* op, absl::Span<const Shape> shapes, Contraction& form) {
      return static_cast<const Definition*>(op)->AsContraction(shapes, form);
    };
  }
  if constexpr (Has::kExpand) {
    def.expand = [](const void* op, absl::Span<const Tensor> inputs) {
      return AsTensors(static_cast<const Definition*>(op)->Expand(inputs));
    };
  } else if constexpr (Has::kInfer) {
    DefineKernels<Definition, float>(def);
    DefineKernels<Definition, double>(def);
    if constexpr (Definition::kTraits.integers) DefineKernels<Definition, int64_t>(def);
  }
  return def;
}

// A constant, so running an op depends on no initialiser and looks up no name.
template <class Definition>
inline constexpr OpDef kOpDef = Define<Definition>();

// Only the registry rests on an initialiser, which any use of the op brings with it.
bool Register(const OpDef& def);
template <class Definition>
inline const bool kRegistered = Register(kOpDef<Definition>);

// A definition with its attributes.
class Op {
 public:
  Op() = default;
  template <class Definition>
  static Op Of(Definition definition) {
    static_cast<void>(kRegistered<Definition>);
    Op op;
    op.def_ = &kOpDef<Definition>;
    if constexpr (std::is_empty_v<Definition>) {
      static constexpr Definition kOnly{};
      op.attributes_ = std::shared_ptr<const void>(std::shared_ptr<void>(), &kOnly);
    } else {
      op.attributes_ = std::make_shared<const Definition>(std::move(definition));
    }
    return op;
  }

  // The registered op of this name, with these attributes. Throws if there is none, or if it does
  // not have all of those.
  static Op Load(std::string_view name, FieldMap fields);
  // Its attributes. Throws if it has some, but no `Fields`.
  FieldMap Save() const;

  const OpDef& def() const { return *def_; }
  const OpTraits& traits() const { return def_->traits; }
  std::string_view name() const { return def_->traits.name; }
  const void* attributes() const { return attributes_.get(); }

  // The attributes, if this is that op; otherwise null.
  template <class Definition>
  const Definition* As() const {
    return def_ == &kOpDef<Definition> ? static_cast<const Definition*>(attributes()) : nullptr;
  }

  // Runs the rule, and checks that there is a kernel for the dtype.
  void Infer(absl::Span<const Tensor> inputs, Verdict& verdict) const;
  // Run the kernels. The caller holds a `FloatMode`.
  void Forward(DType dtype, const Call& call) const;
  void Backward(DType dtype, const Call& call) const;

 private:
  const OpDef* def_ = nullptr;
  std::shared_ptr<const void> attributes_;
};

template <class Definition>
Op LoadOp(FieldVisitor& visit) {
  Definition op{};
  if constexpr (Hooks<Definition>::kFields) op.Fields(visit);
  return Op::Of(std::move(op));
}

template <class Definition>
Op LastRowsOp(const void* op) {
  return Op::Of(static_cast<const Definition*>(op)->OnLastRows());
}

}  // namespace internal

// Lets `LoadFunction` find an op that the program never applies. One that it does needs no call.
template <class Definition>
void RegisterOp() {
  static_cast<void>(internal::kRegistered<Definition>);
}

}  // namespace lode
