#include "lode/framework/op.h"

#include <map>
#include <mutex>

#include "lode/framework/mutex.h"
#include "lode/framework/profile.h"

namespace lode {
namespace {

struct Registry {
  internal::Mutex mutex;
  std::multimap<std::string_view, const internal::OpDef*> ops;
};

Registry& TheRegistry() {
  static Registry registry;
  return registry;
}

}  // namespace

std::vector<OpInfo> RegisteredOps() {
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<OpInfo> all;
  for (const auto& [name, def] : TheRegistry().ops) {
    const bool passes = def->differentiable() || def->expand != nullptr;
    const bool has_rule = def->traits.linear || def->tangent != nullptr || def->dual != nullptr;
    all.push_back(
        {name, def->differentiable(), passes && !def->traits.constant.Has(63) && !has_rule});
  }
  return all;
}

namespace internal {

bool Register(const OpDef& def) {
  if (def.traits.of_planner) return false;
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().ops.emplace(def.traits.name, &def);
  return true;
}

Op Op::Load(std::string_view name, FieldMap fields) {
  std::unique_lock lock(TheRegistry().mutex);
  const size_t count = TheRegistry().ops.count(name);
  Require(count > 0, name,
          "this program has no such op; link the code that defines it, and call RegisterOp");
  Require(count == 1, name, "this program has ", count, " ops of that name; rename one");
  const OpDef& def = *TheRegistry().ops.find(name)->second;
  lock.unlock();
  Require(def.load != nullptr, name, "this program's op has attributes, but no Fields");
  FieldVisitor visit(name, fields, /*loading=*/true);
  Op op = def.load(visit);
  if (!fields.empty()) Fail(name, "this program's op has no field \"", fields.begin()->first, '"');
  return op;
}

FieldMap Op::Save() const {
  Require(def_->save != nullptr, name(),
          "the op has attributes, and cannot be saved without a Fields; see lode/framework/op.h");
  FieldMap fields;
  FieldVisitor visit(name(), fields, /*loading=*/false);
  def_->save(attributes(), visit);
  return fields;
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
