#include "lode/autograd/random_key.h"

#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/tracer.h"

namespace lode::internal {
namespace {

constexpr std::string_view kRandomKey = "RandomKey";

thread_local RandomBranch* innermost_branch = nullptr;

Tensor AsKey(uint64_t bits) { return Tensor::From<int64_t>({static_cast<int64_t>(bits)}, {}); }

uint64_t SeedOf(const Tensor& key, int64_t branch) {
  return Random(key.Item<int64_t>()).Bits(branch);
}

// The thread's next key or, in a branch, number `call` of those that follow from the operand.
struct RandomKeyOp {
  static constexpr OpTraits kTraits = {
      .name = kRandomKey, .constant = Operands::All(), .draws = true};
  int64_t branch = -1;
  int64_t call = 0;

  void Fields(FieldVisitor& visit) {
    visit("branch", branch);
    visit("call", call);
  }
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Result({}, {}, DType::kInt64);
  }
  Tensor Expand(absl::Span<const Tensor> inputs) const { return Compose(inputs); }
  Tensor Compose(absl::Span<const Tensor> inputs) const {
    if (branch < 0) return NextKey();
    if (Tracer* kept = Tracer::OfModel()) return kept->Trace(Op::Of(*this), inputs)[0];
    return AsKey(Random(SeedOf(inputs[0], branch)).Bits(call));
  }
};

}  // namespace

Tensor NextKey() {
  Tracer* model = Tracer::OfModel();
  if (model == nullptr) {
    const RandomState state = GetRandomState();
    SetRandomState({state.seed, state.calls + 1});
    return AsKey(Random(state.seed).Bits(state.calls));
  }
  if (innermost_branch == nullptr || Access::OriginOf(innermost_branch->key_).owner != model->id())
    return model->Trace(Op::Of(RandomKeyOp{}), {AsKey(0)})[0];
  return Apply(RandomKeyOp{innermost_branch->branch_, innermost_branch->calls_++},
               {innermost_branch->key_});
}

RandomBranch::RandomBranch(const Tensor& key, int64_t branch)
    : key_(key), branch_(branch), outer_(std::exchange(innermost_branch, this)) {
  if (!Access::IsTraced(key)) SetRandomState({.seed = SeedOf(key, branch)});
}

RandomBranch::~RandomBranch() { innermost_branch = outer_; }

}  // namespace lode::internal
