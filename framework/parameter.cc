#include "lode/framework/parameter.h"

#include <atomic>
#include <utility>

#include "lode/framework/access.h"
#include "lode/framework/storage.h"
#include "lode/framework/tracer.h"

namespace lode {

using internal::Access;
using internal::Origin;
using internal::Require;

struct Parameter::State {
  const std::string name;
  const internal::TensorType type;
  const uint64_t id = internal::NewOwner();

  std::mutex mutex;
  Tensor value;
  bool frozen = false;
  bool statistic = false;
  std::vector<int64_t> pinned_rows;
  std::atomic<uint64_t> version = 0;
};

Parameter::Parameter(std::string name, const Tensor& initial) {
  Require(initial.defined(), "Parameter", name, " has no initial value");
  Require(internal::IsFloat(initial.dtype()), "Parameter", name,
          " must be float32 or float64, not ", initial.dtype());
  state_.reset(new State{std::move(name), {initial.shape(), initial.dtype()}});
  Assign(initial);
}

Parameter Parameter::Statistic(std::string name, const Tensor& initial) {
  Require(initial.defined(), "Parameter", name, " has no initial value");
  Parameter statistic;
  statistic.state_.reset(new State{std::move(name), {initial.shape(), initial.dtype()}});
  statistic.state_->statistic = statistic.state_->frozen = true;
  statistic.Assign(initial);
  return statistic;
}

Parameter::State& Parameter::state() const {
  Require(defined(), "Parameter", "the handle is undefined");
  return *state_;
}

const std::string& Parameter::name() const { return state().name; }
const Shape& Parameter::shape() const { return state().type.shape; }
DType Parameter::dtype() const { return state().type.dtype; }

Tensor Parameter::value() const {
  State& own = state();
  std::unique_lock lock(own.mutex);
  Tensor snapshot = own.value;
  Access::SetOrigin(snapshot, {own.id, 0, own.frozen ? Origin::kFrozen : Origin::kParameter});
  lock.unlock();
  return internal::Tracer::Show(*this, std::move(snapshot));
}

void Parameter::Assign(const Tensor& value) const {
  State& own = state();
  Require(value.defined() && value.shape() == shape() && value.dtype() == dtype(), "Assign",
          own.name, " is ", dtype(), ' ', shape(), ", but the value is ", value.dtype(), ' ',
          value.shape());
  if (Access::StorageOf(value) == nullptr) {
    return internal::Tracer::Of(Access::OriginOf(value), "Assign").Assign(*this, value);
  }
  Tensor next = Access::Alias(value, own.type);
  if (Access::StorageOf(next)->borrowed()) Access::Own(next);
  const std::lock_guard lock(own.mutex);
  std::swap(own.value, next);
  ++own.version;
}

void Parameter::SetFrozen(bool frozen) const {
  const std::lock_guard lock(state().mutex);
  state_->frozen = frozen || state_->statistic;
}

bool Parameter::frozen() const {
  const std::lock_guard lock(state().mutex);
  return state_->frozen;
}

bool Parameter::is_statistic() const { return state().statistic; }

void Parameter::PinRow(int64_t row) const {
  Require(shape().rank() > 0 && row >= 0 && row < shape()[0], "PinRow", name(), " is ", shape(),
          ", which has no row ", row);
  const std::lock_guard lock(state().mutex);
  state_->pinned_rows.push_back(row);
}

std::vector<int64_t> Parameter::pinned_rows() const {
  const std::lock_guard lock(state().mutex);
  return state_->pinned_rows;
}

internal::ParameterWriter::ParameterWriter(const Parameter& parameter)
    : lock_(parameter.state().mutex), data_(Access::Own(parameter.state_->value)) {
  ++parameter.state_->version;
}

uint64_t internal::ParameterWriter::Id(const Parameter& parameter) { return parameter.state().id; }

uint64_t internal::ParameterWriter::Version(const Parameter& parameter) {
  return parameter.state().version;
}

}  // namespace lode
