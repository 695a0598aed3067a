// The definition of an op, and the registry.
//
// An op is a struct. Its fields are its attributes, and it has:
//
//   static constexpr OpTraits kTraits = {.name = "Cube"};
//   void Infer(Rule& rule) const;                                 // the shape and LoD rule
//   template <class T> void Forward(const Kernel<T>& k) const;
//   template <class T> void Backward(const Kernel<T>& k) const;   // optional
//
// In place of the two kernels, an op that is made of other ops but must see real lengths or values
// has `Tensor Expand(absl::Span<const Tensor> inputs) const`. Its rule declares no outputs.
//
// `Apply` in lode/autograd/apply.h runs one.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lode/framework/kernel.h"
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
};

// An entry of the registry.
struct OpInfo {
  std::string_view name;
  bool has_gradient_kernel = false;
};

// Every op that the program contains, a user's own included, by name.
std::vector<OpInfo> RegisteredOps();

namespace internal {

struct Contraction;

using KernelFunction = void (*)(const void* attributes, const Call& call);

struct OpDef {
  OpTraits traits;
  void (*infer)(const void* attributes, Rule& rule) = nullptr;
  std::array<KernelFunction, 3> forward = {};  // By dtype.
  std::array<KernelFunction, 3> backward = {};
  Tensors (*expand)(const void* attributes, absl::Span<const Tensor> inputs) = nullptr;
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
  if constexpr (std::is_floating_point_v<T>) {
    if constexpr (requires(const Definition& op, const Kernel<T>& k) { op.Backward(k); }) {
      def.backward[kIndex] = [](const void* op, const Call& call) {
        static_cast<const Definition*>(op)->Backward(Kernel<T>(call));
      };
    }
  }
}

template <class Definition>
constexpr OpDef Define() {
  OpDef def{Definition::kTraits};
  def.infer = [](const void* op, Rule& rule) { static_cast<const Definition*>(op)->Infer(rule); };
  if constexpr (requires { &Definition::AsContraction; }) {
    def.contract = [](const void* op, absl::Span<const Shape> shapes, Contraction& form) {
      return static_cast<const Definition*>(op)->AsContraction(shapes, form);
    };
  }
  if constexpr (requires { &Definition::Expand; }) {
    def.expand = [](const void* op, absl::Span<const Tensor> inputs) {
      return Tensors{static_cast<const Definition*>(op)->Expand(inputs)};
    };
  } else {
    DefineKernels<Definition, float>(def);
    DefineKernels<Definition, double>(def);
    if constexpr (Definition::kTraits.integers) DefineKernels<Definition, int64_t>(def);
  }
  return def;
}

// A constant, so running an op depends on no initialiser and looks up no name.
template <class Definition>
inline constexpr OpDef kOpDef = Define<Definition>();

// Only the listing rests on an initialiser, which any use of the op brings with it.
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

}  // namespace internal
}  // namespace lode
