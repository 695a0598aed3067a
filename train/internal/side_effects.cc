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
// A set that the run was not given has no number.
std::string ForeignKey(const Parameter& parameter, const std::string& set = "") {
  return "other" + set + '/' + parameter.name();
}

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
    const auto set =
        std::ranges::find_if(others_, [&](const auto& s) { return Holds(s, parameter); });
    if (Holds(trained_.root(), parameter)) {
      changed_[OwnKey(parameter)] = parameter;
    } else if (set != others_.end()) {
      changed_[ForeignKey(parameter, Text(set - others_.begin()))] = parameter;
    } else if (training && parameter.is_statistic()) {
      std::string twin;  // No resumed run can tell which of two with one name is which.
      while (!changed_.emplace(ForeignKey(parameter, twin), parameter).second) twin += '+';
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
  std::multimap<std::string, Parameter> unnumbered;
  for (size_t set = 0; set < others_.size(); ++set) {
    for (const Parameter& parameter : others_[set].All()) {
      known[ForeignKey(parameter, Text(set))] = parameter;
      unnumbered.emplace(ForeignKey(parameter), parameter);
    }
  }
  for (const auto& [key, parameter] : unnumbered) {
    if (unnumbered.count(key) == 1) known.emplace(key, parameter);
  }
  for (const auto& [key, value] : values) {
    const std::string name = Quoted(key.substr(key.find('/') + 1));
    const auto found = known.find(key);
    if (found == known.end()) {
      Refuse("the run changed ", name, ", which is not in the optimiser's set of parameters; ",
             "to resume, add its set to the option `others`. Sets that share a name must be there "
             "from the start");
    }
    if (value.shape() != found->second.shape() || value.dtype() != found->second.dtype()) {
      Refuse(name, " is misshapen");
    }
  }
  for (const auto& [key, value] : values) (changed_[key] = known[key]).Assign(value);
}

}  // namespace lode::internal
