#include "lode/framework/op.h"

#include <algorithm>
#include <mutex>

#include "lode/framework/profile.h"

namespace lode {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<OpInfo> ops;
};

Registry& TheRegistry() {
  static Registry registry;
  return registry;
}

}  // namespace

std::vector<OpInfo> RegisteredOps() {
  const std::lock_guard lock(TheRegistry().mutex);
  return TheRegistry().ops;
}

namespace internal {

bool Register(const OpDef& def) {
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<OpInfo>& ops = TheRegistry().ops;
  const auto place = std::ranges::upper_bound(ops, def.traits.name, {}, &OpInfo::name);
  ops.insert(place, {def.traits.name, def.differentiable()});
  return true;
}

void Op::Infer(absl::Span<const Tensor> inputs, Verdict& verdict) const {
  Require(!inputs.empty(), name(), "needs at least one tensor");
  for (size_t i = 0; i < inputs.size(); ++i) {
    Require(inputs[i].defined(), name(), "operand ", i, " is an undefined tensor");
  }
  verdict.dtype = inputs[0].dtype();
  Rule rule(name(), inputs, verdict);
  def_->infer(attributes(), rule);
  if (def_->expand != nullptr) return;
  Require(verdict.results > 0, name(), "its rule declares no output");
  Require(def_->forward[static_cast<size_t>(verdict.dtype)] != nullptr, name(),
          "there is no kernel for ", verdict.dtype, "; it takes float32 and float64");
}

void Op::Forward(DType dtype, const Call& call) const {
  const ProfiledCall profiled(name(), /*backward=*/false);
  def_->forward[static_cast<size_t>(dtype)](attributes(), call);
}

void Op::Backward(DType dtype, const Call& call) const {
  const ProfiledCall profiled(name(), /*backward=*/true);
  def_->backward[static_cast<size_t>(dtype)](attributes(), call);
}

}  // namespace internal
}  // namespace lode
