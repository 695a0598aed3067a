#include "lode/framework/parameter.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "lode/framework/access.h"
#include "lode/framework/sanitizers.h"
#include "lode/framework/storage.h"
#include "lode/framework/symbols.h"
#include "lode/framework/tracer.h"

namespace lode {

using internal::Access;
using internal::Origin;
using internal::Require;

namespace {

thread_local std::vector<Parameter>* watched_assignments = nullptr;

}  // namespace

struct Parameter::State {
  // The caller holds the mutex.
  Tensor Snapshot() const {
    Tensor snapshot = value;
    Access::SetOrigin(snapshot, {id, 0, frozen ? Origin::kFrozen : Origin::kParameter});
    return snapshot;
  }

  // `values` as a constant of this precision, in memory that nobody else changes.
  Tensor Owned(const Tensor& values) const {
    Require(Access::StorageOf(values) != nullptr, "Parameter", name,
            " cannot start from a tensor that is being traced");
    Tensor owned = Access::Alias(values, type);
    if (Access::StorageOf(owned)->borrowed()) Access::Own(owned);
    Access::SetPrecision(owned, precision);
    return owned;
  }

  const std::string name;
  const internal::TensorType type;
  const uint64_t id = internal::NewOwner();

  internal::Mutex mutex;
  Tensor value;
  bool frozen = false;
  bool statistic = false;
  std::vector<int64_t> pinned_rows;
  std::atomic<Precision> precision = Precision::kFloat32;
  std::atomic<uint64_t> version = 0;
};

Parameter::Parameter(std::string name, const Tensor& initial) {
  Require(initial.defined(), "Parameter", name, " has no initial value");
  Require(internal::IsFloat(initial.dtype()), "Parameter", name,
          " must be float32 or float64, not ", initial.dtype());
  state_.reset(new State{std::move(name), {initial.shape(), initial.dtype()}});
  state_->value = state_->Owned(initial);
}

Parameter Parameter::Statistic(std::string name, const Tensor& initial) {
  Require(initial.defined(), "Parameter", name, " has no initial value");
  Parameter statistic;
  statistic.state_.reset(new State{std::move(name), {initial.shape(), initial.dtype()}});
  statistic.state_->statistic = statistic.state_->frozen = true;
  statistic.state_->value = statistic.state_->Owned(initial);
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
  Tensor snapshot = own.Snapshot();
  lock.unlock();
  return internal::Tracer::Show(*this, std::move(snapshot));
}

void Parameter::Assign(const Tensor& value) const {
  internal::ManyParameters::Assign({{*this, value}});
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

void Parameter::SetPrecision(Precision precision) const {
  Require(internal::IsPrecision(precision), "SetPrecision", "there is no precision ", precision);
  Require(precision == Precision::kFloat32 || dtype() == DType::kFloat32, "SetPrecision", name(),
          " is ", dtype(), ", but only float32 weights can be multiplied in ", precision);
  const std::lock_guard lock(state().mutex);
  if (state_->precision == precision) return;
  Access::SetPrecision(state_->value, precision);
  state_->precision = precision;
  ++state_->version;
}

Precision Parameter::precision() const { return state().precision; }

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
  Access::SetPrecision(parameter.state_->value, parameter.state_->precision);
  ++parameter.state_->version;
}

uint64_t internal::ParameterWriter::Id(const Parameter& parameter) { return parameter.state().id; }

uint64_t internal::ParameterWriter::Version(const Parameter& parameter) {
  return parameter.state().version;
}

std::vector<internal::ManyParameters::Snapshot> internal::ManyParameters::Read(
    absl::Span<const Parameter> parameters) {
  std::vector<Snapshot> snapshots(parameters.size());
  do {
    // Dropped first, or a writer that this waits for would have to copy them.
    std::ranges::fill(snapshots, Snapshot{});
    for (size_t i = 0; i < parameters.size(); ++i) {
      Parameter::State& own = parameters[i].state();
      const std::lock_guard lock(own.mutex);
      snapshots[i] = {own.Snapshot(), own.version};
    }
  } while (
      !std::ranges::equal(parameters, snapshots, {}, ParameterWriter::Version, &Snapshot::version));
  for (size_t i = 0; i < parameters.size(); ++i) {
    snapshots[i].value = Tracer::Show(parameters[i], std::move(snapshots[i].value));
  }
  return snapshots;
}

void internal::ManyParameters::Assign(std::vector<std::pair<Parameter, Tensor>> changes) {
  for (auto& [parameter, value] : changes) {
    Require(
        value.defined() && value.shape() == parameter.shape() && value.dtype() == parameter.dtype(),
        "Assign", parameter.name(), " is ", parameter.dtype(), ' ', parameter.shape(),
        ", but the value is ", value.dtype(), ' ', value.shape());
    // A model that is being compiled assigns at each call, and not now.
    Tracer* tracer = Tracer::OfModel();
    if (Access::IsTraced(value) && (tracer != nullptr || Access::StorageOf(value) == nullptr))
      tracer = &Tracer::Of(Access::OriginOf(value), "Assign");
    if (tracer != nullptr) tracer->Assign(parameter, value);
    if (tracer != nullptr || TypesOnly::Active()) {
      value = {};
      continue;
    }
    value = parameter.state().Owned(value);
    AssignmentWatch::Note(parameter);
  }
  std::vector<std::unique_lock<Mutex>> locks;
  locks.reserve(changes.size());
  for (auto& [parameter, value] : changes) {
    if (!value.defined()) continue;
    if (locks.size() == kMostLocks) locks.clear();
    locks.emplace_back(parameter.state().mutex);
    Access::SetPrecision(value, parameter.precision());  // Another thread may just have set it.
    std::swap(parameter.state().value, value);
    ++parameter.state().version;
  }
}

internal::AssignmentWatch::AssignmentWatch(std::vector<Parameter>& assigned)
    : outer_(std::exchange(watched_assignments, &assigned)) {}

internal::AssignmentWatch::~AssignmentWatch() { watched_assignments = outer_; }

void internal::AssignmentWatch::Note(const Parameter& parameter) {
  if (watched_assignments != nullptr && std::ranges::count(*watched_assignments, parameter) == 0) {
    watched_assignments->push_back(parameter);
  }
}

}  // namespace lode
