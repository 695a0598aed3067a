#include "lode/autograd/gradients.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <numeric>
#include <utility>

#include "lode/autograd/accumulator.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/mutex.h"
#include "lode/framework/threads.h"

namespace lode {

using internal::Access;
using internal::Origin;
using internal::Require;

namespace {

template <class T>
double SumOfSquares(absl::Span<const T> values) {
  return internal::ParallelSum(std::ssize(values), 1, [&](int64_t begin, int64_t end) {
    std::array<double, 8> lanes = {};
    int64_t i = begin;
    for (; i + std::ssize(lanes) <= end; i += std::ssize(lanes)) {
      for (size_t j = 0; j < lanes.size(); ++j) lanes[j] += double{values[i + j]} * values[i + j];
    }
    for (; i < end; ++i) lanes[0] += double{values[i]} * values[i];
    return std::accumulate(lanes.begin(), lanes.end(), 0.0);
  });
}

}  // namespace

struct Gradients::Entry::Total {
  internal::Mutex mutex;
  Gradient gradient;
};

const Gradient& Gradients::Entry::Read() const {
  if (waiting_.empty()) return sum_;
  const std::lock_guard lock(total_->mutex);
  if (!total_->gradient.values.defined()) {
    internal::Accumulator all;
    all.Add(sum_);
    for (const Gradient& term : waiting_) all.Add(term);
    total_->gradient = all.Take(type_);
  }
  return total_->gradient;
}

Gradient& Gradients::Entry::Settle() {
  if (!waiting_.empty()) *this = {type_, Read()};
  return sum_;
}

void Gradients::Entry::Add(Gradient term) {
  if (sum_.sparse() && term.sparse()) {
    total_ = std::make_shared<Total>();
    waiting_rows_ += waiting_.emplace_back(std::move(term)).rows.size();
    if (waiting_rows_ >= sum_.rows.size()) Settle();
    return;
  }
  internal::Accumulator both;
  both.Add(std::exchange(Settle(), {}));
  both.Add(std::move(term));
  if (!both.empty()) sum_ = both.Take(type_);
}

Origin Gradients::KeyOf(const Tensor& of) const {
  Origin key = Access::OriginOf(of);
  if (key.kind == Origin::kFrozen) key.kind = Origin::kParameter;
  Require(key.kind == Origin::kParameter || entries_.contains(key), "Gradients",
          "the tensor is neither a parameter nor watched by this tape; compute with the tensor "
          "that tape.Watch returns, and ask for that one");
  return key;
}

const Gradient* Gradients::Find(const Tensor& of) const {
  const auto entry = entries_.find(KeyOf(of));
  if (entry == entries_.end() || !entry->second.Read().values.defined()) return nullptr;
  return &entry->second.Read();
}

Tensor Gradients::operator[](const Tensor& of) const {
  internal::Accumulator sum;
  if (const Gradient* gradient = Find(of)) sum.Add(*gradient);
  return Access::Alias(sum.TakeDense(Access::Type(of)), Access::Type(of));
}

void Gradients::Set(const Tensor& of, Gradient gradient) {
  const Origin key = KeyOf(of);
  Shape shape = of.shape();
  if (gradient.sparse()) {
    const absl::Span<const int64_t> rows = gradient.rows.data<int64_t>();
    const bool ascending = std::ranges::adjacent_find(rows, std::greater_equal()) == rows.end();
    Require(
        ascending && of.rank() > 0 && (rows.empty() || (rows[0] >= 0 && rows.back() < shape[0])),
        "Gradients::Set", "the rows must be ascending, distinct and within ", shape);
    shape = shape.With(0, std::ssize(rows));
  }
  const Tensor& values = gradient.values;
  Require(values.defined() && values.shape() == shape && values.dtype() == of.dtype(),
          "Gradients::Set", "needs ", of.dtype(), ' ', shape, ", but the values are ",
          values.dtype(), ' ', values.shape());
  gradient.values = Access::Alias(values, {shape, of.dtype()});
  entries_[key] = {Access::Type(of), std::move(gradient)};
}

Gradients& Gradients::operator+=(const Gradients& other) {
  for (const auto& [key, theirs] : other.entries_) {
    const auto [place, is_new] = entries_.try_emplace(key, theirs);
    if (!is_new) place->second.Add(theirs.Read());
  }
  in_norm_.insert(other.in_norm_.begin(), other.in_norm_.end());
  return *this;
}

Gradients& Gradients::operator*=(double factor) {
  const internal::FloatMode mode;
  for (auto& [key, entry] : entries_) {
    Tensor& values = entry.Settle().values;
    if (!values.defined()) continue;
    internal::WithFloat(values.dtype(), [&]<class T>() {
      T* data = Access::Own<T>(values);
      ParallelFor(
          values.size(), 1, [data, by = static_cast<T>(factor)](int64_t begin, int64_t end) {
            std::transform(data + begin, data + end, data + begin, [by](T x) { return x * by; });
          });
    });
  }
  return *this;
}

double Gradients::Norm() const {
  const internal::FloatMode mode;
  double sum = 0;
  for (const auto& [key, entry] : entries_) {
    if (!in_norm_.empty() && !in_norm_.contains(key)) continue;
    const Tensor& values = entry.Read().values;
    if (!values.defined()) continue;
    sum += internal::WithFloat(values.dtype(),
                               [&]<class T>() { return SumOfSquares(values.data<T>()); });
  }
  return std::sqrt(sum);
}

double Gradients::ClipNorm(double max_norm) {
  Require(max_norm > 0, "ClipNorm", "the norm ", max_norm, " is not positive");
  const double norm = Norm();
  if (std::isfinite(norm) && norm > max_norm) *this *= max_norm / norm;
  return norm;
}

void internal::CountInNorm(Gradients& gradients, const Tensor& of) {
  gradients.in_norm_.insert(gradients.KeyOf(of));
}

}  // namespace lode
