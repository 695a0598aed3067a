// The one value that changes.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/mutex.h"
#include "lode/framework/precision.h"
#include "lode/framework/tensor.h"

namespace lode {
namespace internal {
class ParameterWriter;
struct ManyParameters;
}  // namespace internal

// A shared handle to a named float tensor that training changes. It converts to a `Tensor`: a
// snapshot that never changes, and whose gradient is the parameter's. Every member is safe on any
// thread, and a snapshot is always a whole old value or a whole new one.
class Parameter {
 public:
  // Refers to nothing: `defined()` is false and the other members throw.
  Parameter() = default;
  // A new parameter. Models usually get theirs from `Parameters::Add`.
  Parameter(std::string name, const Tensor& initial);

  // A figure that a model keeps by `Assign`, such as a running mean. It is always frozen, and may
  // be int64. Models usually get theirs from `Parameters::AddStatistic`.
  static Parameter Statistic(std::string name, const Tensor& initial);

  // False for a default-constructed handle.
  bool defined() const { return state_ != nullptr; }
  // Its full name, such as "lstm.weight_ih_l0".
  const std::string& name() const;
  // The shape and dtype, which never change.
  const Shape& shape() const;
  DType dtype() const;

  // A snapshot of the current value.
  Tensor value() const;
  operator Tensor() const { return value(); }

  // Replaces the value. Throws unless the shape and dtype match. Under `Compile` it is not
  // done then, but at each call of the function.
  void Assign(const Tensor& value) const;

  // A frozen parameter gets no gradient, and optimisers leave it alone.
  void SetFrozen(bool frozen) const;
  bool frozen() const;
  bool is_statistic() const;

  // The precision of every product that has it, or a slice or transpose of it, as its weight. Its
  // values stay float32, and snapshots that were taken before keep their precision. Throws if the
  // dtype is another, unless that is asked for float32.
  void SetPrecision(Precision precision) const;
  Precision precision() const;

  // Keeps optimisers, and their weight decay, from moving one row: an embedding's padding.
  void PinRow(int64_t row) const;
  std::vector<int64_t> pinned_rows() const;

  // True for handles to the same parameter.
  bool operator==(const Parameter&) const = default;

 private:
  friend class internal::ParameterWriter;
  friend struct internal::ManyParameters;
  struct State;
  State& state() const;

  std::shared_ptr<State> state_;
};

namespace internal {

// Changes a parameter in place or, if a snapshot is alive, in a copy. Snapshots wait while it
// lives, so the thread that holds it must take none.
class ParameterWriter {
 public:
  explicit ParameterWriter(const Parameter& parameter);

  // The owner that its snapshots name, and a number that grows whenever its value or its
  // precision changes.
  static uint64_t Id(const Parameter& parameter);
  static uint64_t Version(const Parameter& parameter);

  template <class T>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  std::unique_lock<Mutex> lock_;
  void* data_;
};

// Reads and changes several parameters at one moment. A change holds the locks of all of them, as
// an optimiser's step does, and a reader starts again if a version has moved by the time that it is
// done.
struct ManyParameters {
  struct Snapshot {
    Tensor value;
    uint64_t version;
  };

  static std::vector<Snapshot> Read(absl::Span<const Parameter> parameters);
  // They must be distinct, and in the order of their declaration.
  static void Assign(std::vector<std::pair<Parameter, Tensor>> changes);
};

// While it lives, each parameter to which this thread assigns is added to `assigned`, once.
class AssignmentWatch {
 public:
  explicit AssignmentWatch(std::vector<Parameter>& assigned);
  ~AssignmentWatch();
  AssignmentWatch(const AssignmentWatch&) = delete;
  AssignmentWatch& operator=(const AssignmentWatch&) = delete;

  // Tells this thread's watch, if it has one.
  static void Note(const Parameter& parameter);

 private:
  std::vector<Parameter>* outer_;
};

}  // namespace internal
}  // namespace lode
