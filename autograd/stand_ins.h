// Other tensors in place of parameters.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "lode/framework/parameter.h"
#include "lode/framework/tracer.h"

namespace lode::internal {

// While it lives, this thread reads the parameters that were added as the tensors given for them.
// It has no symbols, so it is handed no op.
class StandIns final : public Tracer {
 public:
  // If `strict`, an op may not take an earlier snapshot of one, which would count as a constant.
  explicit StandIns(bool strict) : Tracer(kForward), strict_(strict) {}

  void Add(const Parameter& parameter, Tensor value) {
    values_[ParameterWriter::Id(parameter)] = {parameter, std::move(value)};
  }

  Tensors Trace(const Op& /*op*/, absl::Span<const Tensor> /*inputs*/) override { return {}; }
  Tensor Symbol(const Origin& /*origin*/) const override { return {}; }
  Tensor Keys(const Origin& /*symbol*/, bool /*per_sequence*/) override { return {}; }

 private:
  Tensor Read(const Parameter& parameter, Tensor outside) override {
    const auto found = values_.find(ParameterWriter::Id(parameter));
    return found != values_.end() ? found->second.second : outside;
  }

  void MeetSnapshot(const Origin& origin, std::string_view who) const override {
    const auto found = values_.find(origin.owner);
    if (!strict_ || found == values_.end()) return;
    Fail(who, "an operand is a snapshot of ", found->second.first.name(),
         " from before the call of Grad or Jvp, so its derivative would be lost; read the "
         "parameter inside the function, or Detach the snapshot before the call");
  }

  const bool strict_;
  std::map<uint64_t, std::pair<Parameter, Tensor>> values_;
};

}  // namespace lode::internal
