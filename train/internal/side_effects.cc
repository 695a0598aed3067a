#include "lode/train/internal/side_effects.h"

#include <algorithm>
#include <utility>

#include "lode/data/internal/input.h"

namespace lode::internal {
namespace {

bool Holds(const Parameters& set, const Parameter& parameter) {
  return std::ranges::count(set.All(), parameter) > 0;
}

std::string OwnKey(const Parameter& parameter) { return "own/" + parameter.name(); }
std::string ForeignKey(const Parameter& parameter) { return "other/" + parameter.name(); }

}  // namespace

std::vector<Parameter> OuterStatistics(const Parameters& scope) {
  if (scope.scope().empty()) return {};
  std::vector<Parameter> outer = scope.root().All();
  std::erase_if(outer, [&](const Parameter& parameter) {
    return !parameter.is_statistic() || parameter.name().starts_with(scope.scope() + '.');
  });
  return outer;
}

SideEffects::SideEffects(const Parameters& trained, const std::vector<Parameters>& others)
    : trained_(trained), others_(others) {
  for (const Parameter& parameter : trained.All()) {
    if (parameter.is_statistic()) changed_[OwnKey(parameter)] = parameter;
  }
}

void SideEffects::Watch(bool training, absl::FunctionRef<void()> work) {
  std::vector<Parameter> assigned;
  {
    const AssignmentWatch watch(assigned);
    work();
  }
  for (const Parameter& parameter : assigned) {
    const auto is_it = [&](const auto& entry) { return entry.second == parameter; };
    if (std::ranges::any_of(changed_, is_it) || Holds(trained_, parameter)) continue;
    const auto holds_it = [&](const Parameters& set) { return Holds(set, parameter); };
    if (holds_it(trained_.root())) {
      changed_[OwnKey(parameter)] = parameter;
    } else if ((training && parameter.is_statistic()) || std::ranges::any_of(others_, holds_it)) {
      changed_[ForeignKey(parameter)] = parameter;
    }
  }
}

TensorMap SideEffects::ToTensors() const {
  TensorMap values;
  for (const auto& [key, parameter] : changed_) values[key] = parameter.value();
  return values;
}

void SideEffects::Restore(const TensorMap& values) {
  std::map<std::string, Parameter> known = changed_;
  for (const Parameter& parameter : trained_.root().All()) known[OwnKey(parameter)] = parameter;
  for (const Parameters& set : others_) {
    for (const Parameter& parameter : set.All()) known[ForeignKey(parameter)] = parameter;
  }
  for (const auto& [key, value] : values) {
    const std::string name = Quoted(key.substr(key.find('/') + 1));
    const auto found = known.find(key);
    if (found == known.end()) {
      Refuse("the run changed ", name, ", which is not in the optimiser's set of parameters; ",
             "to resume, add its set to the option `others`");
    }
    if (value.shape() != found->second.shape() || value.dtype() != found->second.dtype()) {
      Refuse(name, " is misshapen");
    }
  }
  for (const auto& [key, value] : values) (changed_[key] = known[key]).Assign(value);
}

}  // namespace lode::internal
