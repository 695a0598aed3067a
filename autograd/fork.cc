#include "lode/autograd/fork.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

#include "lode/autograd/random_key.h"
#include "lode/autograd/recording.h"
#include "lode/framework/parameter.h"
#include "lode/framework/threads.h"
#include "lode/framework/tracer.h"

namespace lode {
namespace {

using internal::Access;
using internal::Recording;

// Each branch has a recording of its own.
class Branches : public internal::Block {
 public:
  Branches(Recording& tape, size_t count, int64_t cycles) : cycles_(cycles) {
    while (children_.size() < count) {
      children_.push_back(std::make_unique<Recording>(tape.options(), &tape));
    }
  }

  Recording* child(size_t branch) const { return children_[branch].get(); }

  // Records the block, and makes the results that came from the children values of `tape`.
  static void Record(std::unique_ptr<Branches> self, Recording& tape,
                     std::vector<std::vector<Tensor>>& results) {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Tensor*> places;
    for (size_t branch = 0; branch < results.size(); ++branch) {
      Recording* child = self->child(branch);
      for (const Recording::Leaf& leaf : child->leaves()) inputs.push_back(leaf.outer);
      for (Tensor& result : results[branch]) {
        if (!child->Made(result)) continue;
        self->outputs_.emplace_back(child, Access::Hollow({}, Access::OriginOf(result)));
        outputs.push_back(result);
        places.push_back(&result);
      }
    }
    if (outputs.empty()) return;
    tape.Record(std::move(self), inputs, absl::MakeSpan(outputs));
    for (size_t i = 0; i < outputs.size(); ++i) *places[i] = std::move(outputs[i]);
  }

  std::string_view name() const override { return "Fork"; }

  void Backward(Recording& /*tape*/, absl::Span<Tensor> gradients) override {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      outputs_[i].first->GradientOf(outputs_[i].second).Add(Gradient{std::move(gradients[i])});
    }
    ParallelForEach(std::ssize(children_), 2 * cycles_, [&](int64_t i) { child(i)->Unwind(); });
    // Last first, as if they had run one after another.
    for (const auto& child : std::views::reverse(children_)) child->HandUp();
  }

 private:
  int64_t cycles_;
  std::vector<std::unique_ptr<Recording>> children_;
  std::vector<std::pair<Recording*, Tensor>> outputs_;
};

// `assigned` has the parameters to which each branch gave a value.
void RequireOneWriterEach(const std::vector<std::vector<Parameter>>& assigned) {
  std::vector<Parameter> all;
  for (const std::vector<Parameter>& own : assigned) {
    for (const Parameter& parameter : own) {
      internal::Require(std::ranges::count(all, parameter) == 0, "Fork", "two branches change ",
                        parameter.name(),
                        ", so its value depends on their timing; join their "
                        "inputs into one batch, or run them one after the other");
      all.push_back(parameter);
      internal::AssignmentWatch::Note(parameter);
    }
  }
}

}  // namespace

std::vector<std::vector<Tensor>> Fork(
    absl::Span<const std::function<std::vector<Tensor>()>> branches, const ForkOptions& options) {
  const Tensor key = internal::NextKey();
  return internal::SideBySide(std::ssize(branches), options.cycles, [&](int64_t i) {
    const internal::RandomBranch own(key, i);
    return branches[i]();
  });
}

std::vector<std::vector<Tensor>> internal::SideBySide(
    int64_t count, int64_t cycles, absl::FunctionRef<std::vector<Tensor>(int64_t)> branch) {
  std::vector<std::vector<Tensor>> results(count);
  // A trace is one list of ops, and so is a search for the first fault.
  Recording* tape = Recording::Active();
  if (internal::Tracer::Current() != nullptr || (tape != nullptr && tape->options().check_finite)) {
    for (int64_t i = 0; i < count; ++i) results[i] = branch(i);
    return results;
  }

  const bool paused = tape == nullptr && internal::RecordOn::InsideTape();
  auto block = tape ? std::make_unique<Branches>(*tape, count, cycles) : nullptr;
  std::vector<std::vector<Parameter>> assigned(count);
  ParallelForEach(count, cycles, [&](int64_t i) {
    const AssignmentWatch watch(assigned[i]);
    const internal::RecordOn scope(block ? block->child(i) : nullptr, paused);
    results[i] = branch(i);
  });
  RequireOneWriterEach(assigned);
  if (block) Branches::Record(std::move(block), *tape, results);
  return results;
}

}  // namespace lode
