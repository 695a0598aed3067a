#include "lode/framework/fields.h"

#include <utility>

#include "lode/framework/error.h"

namespace lode {

void FieldVisitor::Refuse(std::string_view name) const {
  internal::Fail(op_, "its field \"", name, "\" has a value of the wrong kind or out of range");
}

template <class T>
void FieldVisitor::Exchange(std::string_view name, T& field) {
  if (!loading_) {
    fields_.emplace(name, field);
    return;
  }
  const auto found = fields_.find(name);
  if (found == fields_.end()) return;
  if (!std::holds_alternative<T>(found->second)) Refuse(name);
  field = std::get<T>(std::move(found->second));
  fields_.erase(found);
}

void FieldVisitor::Integer(std::string_view name, int64_t& field) { Exchange(name, field); }

void FieldVisitor::operator()(std::string_view name, bool& field) { Exchange(name, field); }
void FieldVisitor::operator()(std::string_view name, double& field) { Exchange(name, field); }
void FieldVisitor::operator()(std::string_view name, std::string& field) { Exchange(name, field); }

void FieldVisitor::operator()(std::string_view name, std::vector<int64_t>& field) {
  Exchange(name, field);
}

void FieldVisitor::operator()(std::string_view name, std::vector<double>& field) {
  Exchange(name, field);
}

void FieldVisitor::operator()(std::string_view name,
                              std::shared_ptr<const internal::Graph>& field) {
  Exchange(name, field);
}

void FieldVisitor::operator()(std::string_view name, float& field) {
  double wide = field;
  Exchange(name, wide);
  field = static_cast<float>(wide);
}

void FieldVisitor::operator()(std::string_view name, Shape& field) {
  std::vector<int64_t> sizes(field.begin(), field.end());
  Exchange(name, sizes);
  if (std::ssize(sizes) > Shape::kMaxRank) Refuse(name);
  field = sizes;
}

void FieldVisitor::operator()(std::string_view name, DType& field) {
  std::string text = internal::Text(field);
  Exchange(name, text);
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kInt64}) {
    field = dtype;
    if (text == internal::Text(dtype)) return;
  }
  Refuse(name);
}

}  // namespace lode
