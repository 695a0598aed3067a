#include "lode/graph/parameters.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "lode/data/internal/encoding.h"
#include "lode/data/internal/input.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/mutex.h"

namespace lode {

using internal::Require;
using internal::Text;

namespace {

Tensor ConvertedTo(DType dtype, const Tensor& values) {
  if (values.dtype() == dtype) return values;
  const internal::FloatMode mode;
  return internal::WithFloat(dtype, [&]<class To>() {
    return Tensor::Generate<To>(values.shape(), [&](absl::Span<To> converted) {
      internal::WithFloat(values.dtype(), [&]<class From>() {
        std::ranges::transform(values.data<From>(), converted.begin(),
                               [](From value) { return static_cast<To>(value); });
      });
    });
  });
}

// Whether `other` is `weight` under a second name. Unrelated tensors may both be zeros, or ones.
bool IsTiedTo(const Tensor& weight, const Tensor& other) {
  if (!other.defined() || other.shape() != weight.shape() || other.dtype() != weight.dtype())
    return false;
  const std::string_view bytes = internal::BytesOf(weight);
  const size_t each = internal::SizeOf(weight.dtype());
  return bytes == internal::BytesOf(other) && bytes.size() > each &&
         bytes.substr(each) != bytes.substr(0, bytes.size() - each);
}

// The tensor of this name or, if safetensors' `save_model` left that out as tied, its twin.
TensorMap::const_iterator FindOrTwin(const TensorMap& tensors, const std::string& name) {
  const auto twin = tensors.metadata.find(name);
  return tensors.find(tensors.contains(name) || twin == tensors.metadata.end() ? name
                                                                               : twin->second);
}

// Adds "<kind>: a, b, c" to `lists`, unless there are no names.
void ListNames(std::string_view kind, absl::Span<const std::string> names,
               std::vector<std::string>& lists) {
  constexpr size_t kShown = 50;
  if (names.empty()) return;
  lists.push_back(Text(kind, ": ", absl::StrJoin(names.subspan(0, kShown), ", ")));
  if (names.size() > kShown) lists.back() += Text(" and ", names.size() - kShown, " more");
}

}  // namespace

struct Parameters::Set {
  const ParametersOptions options;
  internal::Mutex mutex;
  std::vector<Parameter> in_order;
  std::map<std::string, Parameter> by_name;
};

Parameters::Parameters(const ParametersOptions& options) : set_(new Set{options}) {
  Require(internal::IsFloat(options.dtype), "Parameters",
          "the dtype must be float32 or float64, not ", options.dtype);
}

DType Parameters::dtype() const { return set_->options.dtype; }

std::string Parameters::FullName(std::string_view who, std::string_view name) const {
  Require(!name.empty() && !name.starts_with('.') && !name.ends_with('.'), who, "the name \"", name,
          "\" is empty, or starts or ends with a dot");
  return scope_.empty() ? std::string(name) : Text(scope_, '.', name);
}

std::string Parameters::RelativeName(const Parameter& parameter) const {
  return parameter.name().substr(scope_.empty() ? 0 : scope_.size() + 1);
}

Parameters Parameters::operator/(std::string_view name) const {
  Parameters inner = *this;
  inner.scope_ = FullName("Parameters", name);
  return inner;
}

Parameters Parameters::root() const {
  Parameters all = *this;
  all.scope_.clear();
  return all;
}

Parameter Parameters::Add(std::string_view name, const Shape& shape,
                          const Initializer& initializer) const {
  constexpr std::string_view kWho = "Parameters::Add";
  const std::string full_name = FullName(kWho, name);
  Require(initializer != nullptr, kWho, full_name, " has no initialiser");
  Tensor values;
  try {
    const internal::FloatMode mode;
    internal::CheckedElements(shape);
    values = initializer(shape, dtype(), Random(set_->options.seed).Split(full_name));
  } catch (const Error& error) {
    internal::Fail(kWho, full_name, ": ", error.what());
  }
  Require(!values.defined() || values.shape() == shape, kWho, full_name, " is ", shape,
          ", but its initialiser made ", values.shape());
  return Add(name, values);
}

Parameter Parameters::Add(std::string_view name, const Tensor& values) const {
  constexpr std::string_view kWho = "Parameters::Add";
  const std::string full_name = FullName(kWho, name);
  Require(values.defined() && internal::IsFloat(values.dtype()), kWho, full_name,
          " needs float32 or float64 values");
  return Declare(Parameter(full_name, ConvertedTo(dtype(), values)));
}

Parameter Parameters::AddStatistic(std::string_view name, const Tensor& values) const {
  const bool converts = values.defined() && internal::IsFloat(values.dtype());
  return Declare(Parameter::Statistic(FullName("Parameters::AddStatistic", name),
                                      converts ? ConvertedTo(dtype(), values) : values));
}

Parameter Parameters::Declare(Parameter parameter) const {
  const std::lock_guard lock(set_->mutex);
  Require(set_->by_name.emplace(parameter.name(), parameter).second, "Parameters::Add",
          "duplicate name: ", parameter.name(), " is declared already");
  set_->in_order.push_back(parameter);
  return parameter;
}

Parameter Parameters::Get(std::string_view name) const {
  const std::string full_name = FullName("Parameters::Get", name);
  const std::lock_guard lock(set_->mutex);
  const auto found = set_->by_name.find(full_name);
  Require(found != set_->by_name.end(), "Parameters::Get", "there is no parameter ", full_name);
  return found->second;
}

std::vector<Parameter> Parameters::All() const {
  const std::string prefix = scope_.empty() ? "" : scope_ + '.';
  const std::lock_guard lock(set_->mutex);
  std::vector<Parameter> all;
  for (const Parameter& parameter : set_->in_order) {
    if (parameter.name().starts_with(prefix)) all.push_back(parameter);
  }
  return all;
}

void Parameters::SetFrozen(bool frozen) const {
  const std::vector<Parameter> all = All();
  Require(!all.empty(), "Parameters::SetFrozen", "the scope \"", scope_, "\" has no parameters");
  for (const Parameter& parameter : all) parameter.SetFrozen(frozen);
}

void Parameters::SetPrecision(Precision precision) const {
  const std::vector<Parameter> all = All();
  Require(!all.empty(), "Parameters::SetPrecision", "the scope \"", scope_, "\" has no parameters");
  for (const Parameter& parameter : all) {
    if (!parameter.is_statistic()) parameter.SetPrecision(precision);
  }
}

TensorMap Parameters::ToTensors() const {
  const std::vector<Parameter> all = All();
  const auto snapshots = internal::ManyParameters::Read(all);
  TensorMap tensors;
  for (size_t i = 0; i < all.size(); ++i) tensors[RelativeName(all[i])] = snapshots[i].value;
  return tensors;
}

absl::Status Parameters::Save(const std::string& path, const Metadata& metadata) const {
  TensorMap tensors = ToTensors();
  tensors.metadata = metadata;
  return SaveTensors(path, tensors);
}

absl::Status Parameters::Assign(std::string_view source, const TensorMap& tensors,
                                const LoadOptions& options) const {
  std::string prefix = options.prefix;
  if (!prefix.empty() && !prefix.ends_with('.')) prefix += '.';

  std::vector<std::pair<Parameter, Tensor>> updates;
  std::vector<Tensor> taken;
  std::set<std::string> wanted;
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
  std::vector<std::string> misshapen;
  for (const Parameter& parameter : All()) {
    const std::string& name = *wanted.insert(prefix + RelativeName(parameter)).first;
    const auto found = FindOrTwin(tensors, name);
    if (found == tensors.end() || !found->second.defined()) {
      missing.push_back(name);
    } else if (const Tensor& values = found->second;
               values.shape() != parameter.shape() ||
               internal::IsFloat(values.dtype()) != internal::IsFloat(parameter.dtype())) {
      misshapen.push_back(Text(name, " (", values.dtype(), ' ', values.shape(), ", not ",
                               parameter.dtype(), ' ', parameter.shape(), ')'));
    } else {
      taken.push_back(values);
      updates.emplace_back(parameter, ConvertedTo(parameter.dtype(), values));
    }
  }
  for (const auto& entry : tensors) {
    const auto is_tied = [&](const Tensor& weight) { return IsTiedTo(weight, entry.second); };
    if (entry.first.starts_with(prefix) && !wanted.contains(entry.first) &&
        std::ranges::none_of(taken, is_tied)) {
      unexpected.push_back(internal::Quoted(entry.first));
    }
  }

  std::vector<std::string> faults;
  if (options.strict || (updates.empty() && !wanted.empty())) {
    ListNames("missing", missing, faults);
    ListNames("unexpected", unexpected, faults);
  }
  ListNames("misshapen", misshapen, faults);
  if (!faults.empty()) {
    return absl::InvalidArgumentError(
        Text(source, ": the tensors do not fit the parameters; ", absl::StrJoin(faults, "; ")));
  }
  internal::ManyParameters::Assign(std::move(updates));
  return absl::OkStatus();
}

absl::Status Parameters::Load(const TensorMap& tensors, const LoadOptions& options) const {
  return Assign("Parameters::Load", tensors, options);
}

absl::Status Parameters::Load(const std::string& path, const LoadOptions& options) const {
  const absl::StatusOr<TensorMap> tensors = LoadTensors(path);
  return tensors.ok() ? Assign(path, *tensors, options) : tensors.status();
}

absl::Status Parameters::LoadFromMemory(std::string_view bytes, const LoadOptions& options) const {
  const absl::StatusOr<TensorMap> tensors = ParseTensors(bytes);
  return tensors.ok() ? Load(*tensors, options) : tensors.status();
}

}  // namespace lode
