// An op's attributes by name, which is how a model's file holds them.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "lode/framework/dtype.h"
#include "lode/framework/shape.h"

namespace lode {
namespace internal {

struct Graph;

using Field = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>,
                           std::vector<double>, std::shared_ptr<const Graph>>;
using FieldMap = std::map<std::string, Field, std::less<>>;

}  // namespace internal

// What an op's `Fields` is given, both to save the op and to load it:
//
//   void Fields(FieldVisitor& visit) { visit("limit", limit); }
//
// A field is a bool, an integer, an enum, a float, a string, a `DType`, a `Shape`, a vector of
// `int64_t` or of `double`, or an optional of one of those. One that a file lacks keeps its
// default. A file may hold any values, so the op's rule must check them.
class FieldVisitor {
 public:
  FieldVisitor(std::string_view op, internal::FieldMap& fields, bool loading)
      : op_(op), fields_(fields), loading_(loading) {}

  // True if the fields are being set from a file.
  bool loading() const { return loading_; }

  void operator()(std::string_view name, bool& field);
  void operator()(std::string_view name, double& field);
  void operator()(std::string_view name, float& field);
  void operator()(std::string_view name, std::string& field);
  void operator()(std::string_view name, DType& field);
  void operator()(std::string_view name, Shape& field);
  void operator()(std::string_view name, std::vector<int64_t>& field);
  void operator()(std::string_view name, std::vector<double>& field);
  void operator()(std::string_view name, std::shared_ptr<const internal::Graph>& field);

  template <class T>
    requires std::integral<T> || std::is_enum_v<T>
  void operator()(std::string_view name, T& field) {
    auto number = static_cast<int64_t>(field);
    Integer(name, number);
    field = static_cast<T>(number);
    if (static_cast<int64_t>(field) != number) Refuse(name);
  }

  template <class T>
  void operator()(std::string_view name, std::optional<T>& field) {
    if (loading_) field = fields_.contains(name) ? std::optional<T>(T{}) : std::nullopt;
    if (field) (*this)(name, *field);
  }

  // For a field that an op gains after files and stream states have been saved. It is saved only if
  // it differs from `usual`, so a model that does not use it is still the same model.
  template <class T>
  void Later(std::string_view name, T& field, const std::type_identity_t<T>& usual) {
    if (loading_ || field != usual) (*this)(name, field);
  }

 private:
  template <class T>
  void Exchange(std::string_view name, T& field);
  void Integer(std::string_view name, int64_t& field);
  [[noreturn]] void Refuse(std::string_view name) const;

  std::string_view op_;
  internal::FieldMap& fields_;  // Loading takes out those that it has read.
  bool loading_;
};

}  // namespace lode
